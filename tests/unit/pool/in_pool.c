/* Pools, work items and gates for the tests. */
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

static int run_work_item(void *argument)
{
    struct work_item *work_item = argument;

    return weft_offload_to(work_item->pool, work_item->function, work_item->argument,
                           &work_item->result, work_item->deadline ? work_item->deadline : SOON);
}

void work_item_start(struct work_item *work_item)
{
    work_item->fiber = spawn(run_work_item, work_item);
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
