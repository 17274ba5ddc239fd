/* Pools, errands and gates for the tests. */
#include "in_pool.h"

#include <unistd.h>

#include "pool/pool.h"

weft_pool *new_pool(weft_pool_config config)
{
    static unsigned made;
    weft_pool *pool;

    config.name = WEFT_TEXT("test-%u", made++);
    assert_int_equal(weft_pool_new(&pool, &config), 0);
    return pool;
}

static int run_errand(void *argument)
{
    struct errand *errand = argument;

    return weft_offload_to(errand->pool, errand->function, errand->argument, &errand->result,
                           errand->deadline ? errand->deadline : SOON);
}

void errand_start(struct errand *errand)
{
    errand->fiber = spawn(run_errand, errand);
}

int pass_gate(void *argument)
{
    struct gate *gate = argument;

    gate->arrived++;
    while (!gate->open)
        usleep(1000);
    return 42;
}

int count(void *counter)
{
    return ++*(_Atomic int *)counter;
}

void await_idle(weft_pool *pool, unsigned threads)
{
    AWAIT(pool->started - pool->awake == threads);
}
