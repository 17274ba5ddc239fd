/* What pools cost, with no network. It prints one JSON object. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/weft.h>

#include "compute.h"
#include "programs/bench/histogram.h"

#define LONG_TASK (100 * WEFT_MILLISECOND)

static const char *name;
static weft_time duration;
static uint64_t count;
static uint64_t serial_below = 2;

static bool finished;
static uint64_t done;

static int do_nothing(void *argument)
{
    return 1;
}

static int keep_offloading(void *argument)
{
    int error = 0;

    for (int result = 0; !finished && !error; done += (uint64_t)result)
        error = weft_offload(do_nothing, NULL, &result, WEFT_FOREVER);
    return error;
}

static int spawn_each(weft_scope *scope, int (*function)(void *))
{
    int error = 0;

    for (uint64_t i = 0; i < count && !error; i++)
        error = weft_scope_spawn(scope, function, NULL);
    return error;
}

static void print_rate(weft_time began)
{
    printf("{\"rate\": %f}\n", (double)done * WEFT_SECOND / (double)(weft_now() - began));
}

static int offloads(weft_scope *scope, void *argument)
{
    const weft_time began = weft_now();
    const int error = spawn_each(scope, keep_offloading);

    weft_sleep(duration);
    finished = true;
    print_rate(began);
    return error;
}

static __attribute__((noinline)) int serial_fibonacci(int n)
{
    if (n < 2)
        return n;

    int first = serial_fibonacci(n - 1);

    /* Go's compiler makes both calls. GCC would fold them into loops, and skew the comparison. */
    __asm__ volatile("" : "+r"(first));

    int second = serial_fibonacci(n - 2);

    __asm__ volatile("" : "+r"(second));
    return first + second;
}

static int fibonacci(void *argument)
{
    const int n = *(const int *)argument;
    int less = n - 1;
    weft_subtask first;

    if (n < (int)serial_below)
        return serial_fibonacci(n);
    weft_subtask_spawn(&first, fibonacci, &less);

    const int second = fibonacci(&(int){n - 2});

    return weft_subtask_wait(&first) + second;
}

static int fork_join(weft_scope *scope, void *argument)
{
    int n = (int)count;
    const int expected = serial_fibonacci(n);
    const weft_time began = weft_now();

    for (int result; weft_now() - began < duration; done++)
        if (weft_offload(fibonacci, &n, &result, WEFT_FOREVER) < 0 || result != expected)
            return -EPROTO;
    print_rate(began);
    return 0;
}

static int (*long_task)(void *);
static uint64_t long_task_steps;

static int block_for_long(void *argument)
{
    return usleep(LONG_TASK / WEFT_MICROSECOND);
}

static int compute_for_long(void *argument)
{
    compute(long_task_steps);
    return 0;
}

static int offload_long_task(void *argument)
{
    const int error = weft_offload(long_task, NULL, NULL, WEFT_FOREVER);

    done++;
    return error;
}

static int beside_a_timer(weft_scope *scope, void *argument)
{
    static struct histogram ticks;
    const weft_time began = weft_now();
    int error = spawn_each(scope, offload_long_task);

    while (!error && done < count) {
        const weft_time before = weft_now();

        error = weft_sleep(WEFT_MILLISECOND);
        histogram_add(&ticks, weft_now() - before);
    }
    printf("{\"total_ms\": %f, \"timer_p99_ms\": %f, \"threads\": %u}\n",
           (double)(weft_now() - began) / WEFT_MILLISECOND,
           (double)histogram_percentile(&ticks, 0.99) / WEFT_MILLISECOND,
           weft_pool_read(weft_pool_find("default")).threads);
    return error;
}

static int start(void *argument)
{
    if (strcmp(name, "offload") == 0)
        return weft_scope_run(offloads, NULL, WEFT_FOREVER);
    if (strcmp(name, "fork-join") == 0)
        return weft_scope_run(fork_join, NULL, WEFT_FOREVER);
    long_task = strcmp(name, "block") == 0     ? block_for_long
                : strcmp(name, "compute") == 0 ? compute_for_long
                                               : NULL;
    long_task_steps = steps_in(LONG_TASK);
    return long_task ? weft_scope_run(beside_a_timer, NULL, WEFT_FOREVER) : -EINVAL;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"case", "CASE", NULL, "offload, fork-join, block or compute", weft_parse_text, &name,
         true},
        {"duration", "TIME", NULL, "How long the first two repeat", weft_parse_duration, &duration,
         true},
        {"count", "COUNT", NULL, "Tasks at once, or which Fibonacci number", weft_parse_count,
         &count, true},
        {"serial-below", "COUNT", NULL, "Smaller Fibonacci numbers do not fork", weft_parse_count,
         &serial_below},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Measures pools.", options, start});
}
