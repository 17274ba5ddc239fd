/*
 * Seeded storms of every kind of work from every kind of thread, cut off by a shutdown at a random
 * moment, many times in one process. Whatever was accepted must run once, and nothing else at all.
 */
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "in_pool.h"

enum { RUNS = 40, FIBERS = 12, VISITORS = 2, POOLS = 4 };

static int argument_count;
static char **arguments;

static weft_pool *pools[POOLS];
static _Atomic uint64_t next_seed;
static _Atomic int owed; /* continuations and watches that were accepted, less those that ended */
static _Atomic bool visitors_leave;

/* What the storms reached, over all runs. */
static _Atomic int ran, timed_out, found_full, cancelled, refused, unbooked, cut_short, called_in;

/* Plain memory, so that TSan checks the order that each hand-over promises. */
struct job {
    uint64_t seed;
    int depth;
    int runs;
};

static uint64_t new_seed(void)
{
    return atomic_fetch_add(&next_seed, UINT32_MAX);
}

static int work(void *argument)
{
    struct job *job = argument;
    struct job children[3];
    weft_subtask subtasks[3];
    const unsigned size = job->depth < 3 && random_below(&job->seed, 3) == 0 ? 3 : 0;

    for (unsigned i = 0; i < size; i++) {
        children[i] = (struct job){random_next(&job->seed), job->depth + 1};
        weft_subtask_spawn(&subtasks[i], work, &children[i]);
    }
    if (random_below(&job->seed, 16) == 0)
        usleep(random_below(&job->seed, 1500));
    for (unsigned i = 0; i < size; i++) {
        assert_int_equal(weft_subtask_wait(&subtasks[i]), 1);
        assert_int_equal(children[i].runs, 1);
    }
    return ++job->runs;
}

/* Freeing it shows a second run, and a missed one, to the sanitizers as well. */
static void settle(void *memory, int result)
{
    cut_short += result == -ESHUTDOWN;
    free(memory);
    owed--;
}

static weft_time some_time(uint64_t *seed)
{
    const weft_time times[] = {0, random_below(seed, 300 * WEFT_MICROSECOND), WEFT_FOREVER};

    return times[random_below(seed, COUNT_OF(times))];
}

static void book(uint64_t *seed, weft_pool *pool)
{
    void *memory = malloc(1);
    weft_ticket ticket;

    owed++;
    if (weft_schedule_on_pool(&ticket, pool, NULL, (weft_continuation){settle, memory},
                              some_time(seed)) < 0) {
        settle(memory, 0);
    } else if (random_below(seed, 2) == 0 && weft_unschedule(ticket)) {
        unbooked++;
        settle(memory, 0);
    }
}

static void settle_watch(void *argument, int ready)
{
    close(*(int *)argument);
    settle(argument, ready);
}

static void watch(uint64_t *seed)
{
    int *fd = malloc(sizeof *fd);

    REQUIRE(fd);
    *fd = eventfd(random_below(seed, 8), 0);
    owed++;
    if (weft_pool_watch(pools[WEFT_LEADER_FOLLOWERS], *fd, POLLIN, settle_watch, fd) < 0)
        settle_watch(fd, 0);
}

static void offload(uint64_t *seed, weft_pool *pool)
{
    struct job job = {random_next(seed)};
    int result = 0;
    const int error = weft_offload_to(pool, work, &job, &result, weft_after(some_time(seed)));

    assert_int_equal(job.runs, error == 0);
    assert_int_equal(result, error == 0);
    ran += error == 0;
    timed_out += error == -ETIMEDOUT;
    found_full += error == -ENOBUFS;
    cancelled += error == -ECANCELED;
    refused += error == -ESHUTDOWN;
}

static int storm(void *argument)
{
    uint64_t seed = new_seed();

    do {
        weft_pool *pool = pools[random_below(&seed, POOLS)];
        const unsigned choice = random_below(&seed, 16);

        if (choice == 0)
            watch(&seed);
        else if (choice < 4)
            book(&seed, choice == 1 ? weft_pool_find("reactors") : pool);
        else
            offload(&seed, pool);
    } while (weft_yield() == 0);
    return 0;
}

static int start_storms(void *argument)
{
    for (int i = 0; i < FIBERS; i++)
        assert_int_equal(weft_spawn(NULL, storm, NULL), 0);
    return 0;
}

static int run_once(void *argument)
{
    uint64_t seed = new_seed();

    pools[WEFT_WORK_STEALING] = POOL(.threads = 3, .max_threads = 6, .queue_limit = 4);
    pools[WEFT_HALF_SYNC] =
        POOL(.dispatch = WEFT_HALF_SYNC, .threads = 2, .queue_limit = 3, .refuse_when_full = true);
    pools[WEFT_LEADER_FOLLOWERS] =
        POOL(.dispatch = WEFT_LEADER_FOLLOWERS, .threads = 3, .promotion = random_below(&seed, 3));
    pools[POOLS - 1] = weft_pool_find("default");
    assert_int_equal(weft_call_on_all(start_storms, NULL, NULL, SOON), 0);
    weft_sleep(random_below(&seed, 30 * WEFT_MILLISECOND));
    weft_pool_stop(pools[random_below(&seed, POOLS)]);
    return weft_sleep(random_below(&seed, 10 * WEFT_MILLISECOND));
}

static int answer(void *argument)
{
    struct job *job = argument;

    weft_yield();
    return ++job->runs;
}

/* It knows nothing of when the runtime runs. */
static void *visit(void *argument)
{
    for (uint64_t seed = new_seed(); !visitors_leave; usleep(50)) {
        struct job job = {0};
        void *memory = malloc(1);

        owed++;
        if (weft_post(random_below(&seed, 2), (weft_continuation){settle, memory}) < 0)
            settle(memory, 0);

        const int error =
            weft_call_in(random_below(&seed, 2), answer, &job, NULL, weft_after(some_time(&seed)));

        assert_int_equal(job.runs, error == 0);
        called_in += error == 0;
    }
    return NULL;
}

TEST(nothing_is_lost_or_run_twice)
{
    pthread_t visitors[VISITORS];

    for (int i = 0; i < VISITORS; i++)
        pthread_create(&visitors[i], NULL, visit, NULL);
    for (int run = 0; run < RUNS; run++)
        assert_int_equal(weft_main(argument_count, arguments, run_once, NULL), 0);
    visitors_leave = true;
    for (int i = 0; i < VISITORS; i++)
        pthread_join(visitors[i], NULL);
    assert_int_equal(owed, 0);

    const int reached[] = {ran,     timed_out, found_full, cancelled,
                           refused, unbooked,  cut_short,  called_in};

    for (size_t i = 0; i < COUNT_OF(reached); i++)
        assert_int_not_equal(reached[i], 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_is_lost_or_run_twice)};

    argument_count = argc;
    arguments = argv;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
