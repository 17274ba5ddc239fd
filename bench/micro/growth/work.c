/* Fibers, and the other ways to have work done. */
#include "growth.h"

static void *handles; /* room for `count` of any kind */
static weft_wait_group unstarted;
static weft_wait_group unfinished;

static void make_handles(void)
{
    handles = allocate(count, sizeof(weft_case));
}

static void finish(void *arg, int result)
{
    REQUIRE(result == 0);
    weft_wait_group_done(&unfinished);
}

static void run_each(void (*begin)(uint64_t number))
{
    weft_wait_group_add(&unfinished, count);
    for (uint64_t i = 0; i < count; i++)
        begin(i);
    REQUIRE(weft_wait_group_wait(&unfinished, WEFT_FOREVER) == 0);
}

static int do_nothing(void *arg)
{
    return 0;
}

static int park(void *arg)
{
    weft_wait_group_done(&unfinished);
    return weft_sleep(3600 * WEFT_SECOND);
}

void park_fibers(weft_fiber **out)
{
    weft_wait_group_add(&unfinished, count);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_spawn(out ? &out[i] : NULL, park, NULL) == 0);
    REQUIRE(weft_wait_group_wait(&unfinished, WEFT_FOREVER) == 0);
}

static void fibers(void)
{
    weft_fiber **all = handles;

    park_fibers(all);
    for (uint64_t i = 0; i < count; i++)
        weft_cancel(all[i]);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_join(all[i], NULL, WEFT_FOREVER) == 0);
}

static int fill_scope(weft_scope *scope, void *arg)
{
    weft_wait_group_add(&unfinished, count);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_scope_spawn(scope, park, NULL) == 0);
    REQUIRE(weft_wait_group_wait(&unfinished, WEFT_FOREVER) == 0);
    return -EIO;
}

static void wide_scope(void)
{
    REQUIRE(weft_scope_run(fill_scope, NULL, WEFT_FOREVER) == -EIO);
}

static int nest(weft_scope *scope, void *levels_left)
{
    return --*(uint64_t *)levels_left ? weft_scope_run(nest, levels_left, WEFT_FOREVER) : -EIO;
}

static void nested_scopes(void)
{
    REQUIRE(weft_scope_run(nest, &(uint64_t){count}, WEFT_FOREVER) == -EIO);
}

static int send_to_last_case(void *arg)
{
    return weft_chan_send(((weft_case *)handles)[count - 1].recv, NULL, WEFT_FOREVER);
}

static void make_cases(void)
{
    make_handles();
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_chan_new(&((weft_case *)handles)[i].recv, 0, 0) == 0);
}

static void select_cases(void)
{
    REQUIRE(weft_spawn(NULL, send_to_last_case, NULL) == 0);
    REQUIRE(weft_select(handles, count, WEFT_FOREVER) == (int)count - 1);
}

static void channels(void)
{
    weft_chan **all = handles;

    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_chan_new(&all[i], sizeof i, 4) == 0 &&
                weft_chan_send(all[i], &i, WEFT_FOREVER) == 0);
    for (uint64_t i = 0, item; i < count; i++) {
        REQUIRE(weft_chan_recv(all[i], &item, WEFT_FOREVER) == 0 && item == i);
        weft_chan_free(all[i]);
    }
}

static int send_one(void *chan)
{
    return weft_chan_send(chan, NULL, WEFT_FOREVER);
}

static void senders(void)
{
    weft_chan *chan;

    REQUIRE(weft_chan_new(&chan, 0, 0) == 0);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_spawn(NULL, send_one, chan) == 0);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_chan_recv(chan, NULL, WEFT_FOREVER) == 0);
    weft_yield(); /* so that they end in this round, and the next can have their stacks */
    weft_chan_free(chan);
}

static weft_time scattered_delay(uint64_t number)
{
    return 1 + (weft_time)(number * 7919 % 1000) * WEFT_MICROSECOND;
}

static void begin_timer(uint64_t number)
{
    REQUIRE(weft_schedule(NULL, weft_then(finish, NULL, NULL), scattered_delay(number)) == 0);
}

static void timers(void)
{
    run_each(begin_timer);
}

static void continue_chain(void *arg, int links_left)
{
    weft_continue(weft_then(links_left > 1 ? continue_chain : finish, NULL, NULL), links_left - 1);
}

static void continuations(void)
{
    weft_wait_group_add(&unfinished, 1);
    continue_chain(NULL, (int)count);
    REQUIRE(weft_wait_group_wait(&unfinished, WEFT_FOREVER) == 0);
}

static int await_the_others(void *arg)
{
    weft_wait_group_done(&unstarted);
    return weft_wait_group_wait(&unstarted, WEFT_FOREVER);
}

static void begin_colour(uint64_t colour)
{
    weft_wait_group_add(&unstarted, 1);
    weft_colour_start(colour, await_the_others, NULL, WEFT_FOREVER, weft_then(finish, NULL, NULL));
}

static void begin_high_colour(uint64_t number)
{
    begin_colour(number << 48);
}

static void begin_same_colour(uint64_t number)
{
    weft_colour_start(0, do_nothing, NULL, WEFT_FOREVER, weft_then(finish, NULL, NULL));
}

static void colours(void)
{
    run_each(begin_colour);
}

static void high_colours(void)
{
    run_each(begin_high_colour);
}

static void one_colour(void)
{
    run_each(begin_same_colour);
}

static int offload(void *arg)
{
    return weft_offload(do_nothing, NULL, NULL, WEFT_FOREVER);
}

static void begin_task(uint64_t number)
{
    weft_start(offload, NULL, weft_then(finish, NULL, NULL));
}

static void tasks(void)
{
    run_each(begin_task);
}

static void tickets(void)
{
    weft_pool *pool = weft_pool_find("default");
    weft_ticket *all = handles;

    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_schedule_on_pool(&all[i], pool, NULL, weft_then(NULL, NULL, NULL),
                                      3600 * WEFT_SECOND + scattered_delay(i)) == 0);
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_unschedule(all[i]));
}

const struct growth_case work_cases[] = {
    {"fibers", make_handles, fibers},
    {"wide-scope", NULL, wide_scope},
    {"nested-scopes", NULL, nested_scopes},
    {"select", make_cases, select_cases},
    {"channels", make_handles, channels},
    {"senders", NULL, senders},
    {"timers", NULL, timers},
    {"continuations", NULL, continuations},
    {"colours", NULL, colours},
    {"high-colours", NULL, high_colours},
    {"one-colour", NULL, one_colour},
    {"tasks", NULL, tasks},
    {"tickets", make_handles, tickets},
    {0},
};
