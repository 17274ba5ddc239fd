/* What the tests of pools share. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "support/in_runtime.h"

/* Runs a test once for each way to dispatch, which MODE then gives. */
#define IN_MODE(test, mode)                                                                        \
    {                                                                                              \
#test " in " #mode, test, NULL, NULL, &(weft_dispatch)                                     \
        {                                                                                          \
            mode                                                                                   \
        }                                                                                          \
    }
#define IN_EACH_MODE(test)                                                                         \
    IN_MODE(test, WEFT_WORK_STEALING), IN_MODE(test, WEFT_HALF_SYNC),                              \
        IN_MODE(test, WEFT_LEADER_FOLLOWERS)
#define MODE (*(weft_dispatch *)*state)

/* With a name of its own. */
weft_pool *new_pool(weft_pool_config config);
#define POOL(...) new_pool((weft_pool_config){.name = NULL, __VA_ARGS__})

/* An offload on a fiber of its own, which ends with the offload's error. */
struct work_item {
    weft_pool *pool;
    int (*function)(void *);
    void *argument;
    weft_time deadline; /* 0 for SOON */
    int result;
    weft_fiber *fiber;
};

void work_item_start(struct work_item *work_item);

/* Tasks block at it until it is opened. */
struct gate {
    _Atomic int arrived;
    _Atomic bool open;
};

/* A task. Returns 42. */
int pass_gate(void *gate);

/* A task. Adds one to an _Atomic int, and returns the sum. */
int count(void *counter);

/* Sleeps until it is true. */
#define AWAIT(condition)                                                                           \
    for (const weft_time given_up = SOON; !(condition); weft_sleep(100 * WEFT_MICROSECOND))        \
    REQUIRE(weft_now() < given_up)

/* Sleeps until that many of the pool's threads are idle. */
void await_idle(weft_pool *pool, unsigned threads);
