/* What fibers, channels and timers cost, as one JSON object. Its twin is bench/peers/fibers.go. */
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { BATCH = 1000, LONGEST_DELAY_S = 3600 };

static const char *name;
static weft_time duration;
static uint64_t count;
static weft_chan *there;
static weft_chan *back;
static weft_fiber **burst;

static void require(bool condition)
{
    if (condition)
        return;
    weft_log(WEFT_ERROR, "a call failed, or gave a wrong result");
    abort();
}

/* Prints the rate of `step`, which is inlined so that no indirect call is timed. */
static inline __attribute__((always_inline)) int measure(void (*step)(uint64_t number),
                                                         unsigned each)
{
    const weft_time began = weft_now();
    uint64_t steps = 0;

    while (weft_now() - began < duration)
        for (int i = 0; i < BATCH; i++)
            step(steps++);

    const double ns = (double)(weft_now() - began) / (double)(steps * each);

    printf("{\"rate\": %.0f, \"ns\": %.2f}\n", WEFT_SECOND / ns, ns);
    return 0;
}

static int keep_yielding(void *arg)
{
    while (weft_yield() == 0) {
    }
    return 0;
}

static void yield_once(uint64_t number)
{
    weft_yield();
}

static int yield(void)
{
    for (uint64_t i = 1; i < count; i++)
        require(weft_spawn(NULL, keep_yielding, NULL) == 0);
    return measure(yield_once, (unsigned)count);
}

static int give_back(void *number)
{
    return (int)*(uint64_t *)number & 1;
}

static void spawn_once(uint64_t number)
{
    weft_fiber *fiber;
    int result;

    require(weft_spawn(&fiber, give_back, &number) == 0 &&
            weft_join(fiber, &result, WEFT_FOREVER) == 0 && result == (int)(number & 1));
}

static int spawn(void)
{
    return measure(spawn_once, 1);
}

static void spawn_burst_once(uint64_t number)
{
    int result;

    for (uint64_t i = 0; i < count; i++)
        require(weft_spawn(&burst[i], give_back, &number) == 0);
    for (uint64_t i = 0; i < count; i++)
        require(weft_join(burst[i], &result, WEFT_FOREVER) == 0 && result == (int)(number & 1));
}

static int spawn_burst(void)
{
    burst = calloc(count, sizeof(weft_fiber *));
    require(burst);
    measure(spawn_burst_once, (unsigned)count);
    free(burst);
    return 0;
}

static int echo_items(void *arg)
{
    uint64_t item;

    while (weft_chan_recv(there, &item, WEFT_FOREVER) == 0 &&
           weft_chan_send(back, &item, WEFT_FOREVER) == 0) {
    }
    return 0;
}

static int take_items(void *arg)
{
    for (uint64_t item, next = 0; weft_chan_recv(there, &item, WEFT_FOREVER) == 0; next++)
        require(item == next);
    return 0;
}

static void send_once(uint64_t number)
{
    require(weft_chan_send(there, &number, WEFT_FOREVER) == 0);
}

static void go_round_once(uint64_t number)
{
    uint64_t item;

    send_once(number);
    require(weft_chan_recv(back, &item, WEFT_FOREVER) == 0 && item == number);
}

/* The other end is on the last reactor. */
static int call_other_end(void *round_trip)
{
    return weft_call_on(weft_reactor_count() - 1, *(bool *)round_trip ? echo_items : take_items,
                        NULL, NULL, WEFT_FOREVER);
}

static int use_channel(bool round_trip)
{
    weft_fiber *other = NULL;

    require(weft_chan_new(&there, sizeof(uint64_t), round_trip ? 0 : count) == 0 &&
            weft_chan_new(&back, sizeof(uint64_t), 0) == 0 &&
            weft_spawn(&other, call_other_end, &round_trip) == 0);
    if (round_trip)
        measure(go_round_once, 1);
    else
        measure(send_once, 1);
    weft_chan_close(there);
    weft_join(other, NULL, WEFT_FOREVER);
    weft_chan_free(there);
    weft_chan_free(back);
    return 0;
}

static int round_trip(void)
{
    return use_channel(true);
}

static int stream(void)
{
    return use_channel(false);
}

static weft_ticket arm(uint64_t number)
{
    const uint64_t scattered = number * UINT64_C(0x9e3779b97f4a7c15) >> 32;
    const weft_time delay =
        2 * duration + (weft_time)(scattered * LONGEST_DELAY_S >> 22) * WEFT_MILLISECOND;
    weft_ticket ticket;

    require(weft_schedule(&ticket, weft_then(NULL, NULL, NULL), delay) == 0);
    return ticket;
}

static void arm_and_cancel(uint64_t number)
{
    require(weft_unschedule(arm(number)));
}

static int timers(void)
{
    for (uint64_t i = 0; i < count; i++)
        arm(i);
    return measure(arm_and_cancel, 1);
}

static int park(void *arg)
{
    return weft_sleep(WEFT_FOREVER);
}

static double memory_in_use(void)
{
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    double kib = 0;

    require(status);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmRSS:", 6) == 0 || strncmp(line, "VmPTE:", 6) == 0)
            kib += strtod(line + 6, NULL);
    fclose(status);
    return kib * 1024;
}

static int parked(void)
{
    const double before = memory_in_use();

    for (uint64_t i = 0; i < count; i++)
        require(weft_spawn(NULL, park, NULL) == 0 && weft_checkpoint() == 0);
    weft_yield();
    require(weft_fiber_count() == count + 1);
    printf("{\"bytes_each\": %.0f}\n", (memory_in_use() - before) / (double)count);
    return 0;
}

static int count_steps(void *steps)
{
    for (; weft_checkpoint() == 0; ++*(uint64_t *)steps)
        for (volatile int i = 0; i < 1000; i++) {
        }
    return 0;
}

/* By the work done, not by the scheduler's own accounts. The smallest share has the most fibers. */
static int shares(void)
{
    static const weft_group groups[] = {{"one", 1}, {"two", 2}, {"seven", 7}};
    static uint64_t steps[3];

    for (int group = 0; group < 3; group++)
        for (int i = group; i < 3; i++)
            require(weft_spawn_with(NULL, count_steps, &steps[group],
                                    &(weft_spawn_options){.group = &groups[group]}) == 0);
    weft_sleep(duration);

    const double percent = 100.0 / (double)(steps[0] + steps[1] + steps[2]);

    printf("{\"percent_1\": %.2f, \"percent_2\": %.2f, \"percent_7\": %.2f}\n",
           (double)steps[0] * percent, (double)steps[1] * percent, (double)steps[2] * percent);
    return 0;
}

static int start(void *arg)
{
    static const struct {
        const char *name;
        int (*run)(void);
    } cases[] = {{"yield", yield},   {"spawn", spawn},      {"round-trip", round_trip},
                 {"stream", stream}, {"timers", timers},    {"parked", parked},
                 {"shares", shares}, {"burst", spawn_burst}};

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(name, cases[i].name) == 0)
            return cases[i].run();
    return -EINVAL;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"case", "CASE", NULL, "yield, spawn, burst, round-trip, stream, timers, parked or shares",
         weft_parse_text, &name, true},
        {"duration", "TIME", NULL, "How long to measure", weft_parse_duration, &duration, true},
        {"count", "COUNT", NULL, "Fibers, timers, or the stream's capacity", weft_parse_count,
         &count, true},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Measures one cost.", options, start});
}
