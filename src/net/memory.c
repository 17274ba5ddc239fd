/* The review of a reactor's memory, which runs on a timer, and only while there is a reason to. */
#include "net/memory.h"

#include <malloc.h>

#include "net/stream.h"
#include "os/log.h"

#define TRIM_INTERVAL WEFT_SECOND
/* A reactor that holds much must notice when the others have used up the rest. */
#define LARGE_SHARE_INTERVAL (100 * WEFT_MILLISECOND)
#define HIGH_PRESSURE_INTERVAL (10 * WEFT_MILLISECOND)
#define CRITICAL_PRESSURE_INTERVAL WEFT_MILLISECOND
#define PATIENCE_FOR_ROOM (250 * WEFT_MILLISECOND)

static void review_by(struct net *net, weft_time deadline)
{
    if (deadline < net->memory_review.deadline)
        timer_set(&net->scheduler->wheel, &net->memory_review, deadline);
}

void memory_trim_later(struct net *net)
{
    review_by(net, net->scheduler->now + TRIM_INTERVAL);
}

static bool holds_large_share(const struct net *net)
{
    return budget_part(&net->memory) > net->memory.budget->limit / 8 / net->reactor->group->count;
}

static weft_time next_review(const struct net *net)
{
    if (net->memory.pressure == PRESSURE_CRITICAL)
        return net->memory_reviewed_at + CRITICAL_PRESSURE_INTERVAL;
    if (net->memory.pressure == PRESSURE_HIGH)
        return net->memory_reviewed_at + HIGH_PRESSURE_INTERVAL;
    return holds_large_share(net) ? net->memory_reviewed_at + LARGE_SHARE_INTERVAL : WEFT_FOREVER;
}

static void on_drift(struct budget_share *share)
{
    struct net *net = container_of(share, struct net, memory);

    memory_trim_later(net);
    review_by(net, MAX(next_review(net), net->scheduler->now));
}

/* malloc keeps what is freed below memory that is still in use, unless it is asked not to. */
static void trim_malloc(struct net *net)
{
    if (net->malloc_peak < 4 * MIB || net->malloc_bytes > net->malloc_peak / 4)
        return;
    net->malloc_peak = net->malloc_bytes;
    malloc_trim(0);
}

/* Frees what has lain unused since the last call, or `all` that is. Returns whether any is left. */
static bool trim(struct net *net, bool all)
{
    bool more = heap_trim(&net->heap, all);

    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++)
        if (net->drivers[kind])
            more |= slab_trim(&net->drivers[kind]->conns, all);
    list_for_each (node, &net->caches) {
        struct cache *cache = container_of(node, struct cache, link);

        more |= cache->trim(cache, all);
    }
    trim_malloc(net);
    net->next_trim = net->scheduler->now + TRIM_INTERVAL;
    return more;
}

/* This reactor's part of what must be freed to be a sixteenth of the budget below the pressure. */
static size_t own_excess(const struct budget_share *share)
{
    if (!share->pressure)
        return 0;

    const size_t target =
        budget_threshold(share->budget, share->pressure) - share->budget->limit / 16;

    return (size_t)((double)(share->total - target) * (double)budget_part(share) /
                    (double)share->total);
}

static void review(struct timer *timer)
{
    struct net *net = container_of(timer, struct net, memory_review);
    struct budget_share *share = &net->memory;

    net->memory_reviewed_at = net->scheduler->now;
    budget_publish(share);
    if ((!share->pressure && net->scheduler->now < net->next_trim) || trim(net, share->pressure))
        review_by(net, net->next_trim);
    budget_publish(share);
    /* Even with no excess, it learns which connections are stalled. */
    net->nothing_to_evict =
        (share->pressure || holds_large_share(net)) && !evict_stalled(net, own_excess(share));
    review_by(net, next_review(net));
}

static bool is_exhausted(const struct net *net)
{
    return net->memory.pressure == PRESSURE_CRITICAL ||
           (net->memory.pressure == PRESSURE_HIGH && net->nothing_to_evict);
}

static void note_refusal(struct net *net)
{
    net->scheduler->counters.memory_refusals++;
    if (log_is_due(&net->next_shortage_log, net->scheduler->now))
        weft_log(WEFT_WARNING, "the memory budget is used up, so new work is refused", "fix",
                 "raise --memory");
}

bool memory_refuses_under_pressure(struct net *net)
{
    budget_publish(&net->memory); /* another reactor may have just made room */
    if (is_exhausted(net))
        note_refusal(net);
    return is_exhausted(net);
}

int memory_await_room(weft_conn *conn)
{
    struct net *net = conn->net;
    const weft_time give_up_at = net->scheduler->now + PATIENCE_FOR_ROOM;
    int error = 0;

    conn->awaits_memory = true;
    while (!error && is_exhausted(net)) {
        if (!conn->awaits_memory || net->scheduler->now >= give_up_at) {
            note_refusal(net);
            error = -ENOBUFS;
        } else {
            error = weft_sleep(CRITICAL_PRESSURE_INTERVAL) ?: conn_status(conn);
        }
    }
    conn->awaits_memory = false;
    return error;
}

void memory_start(struct net *net)
{
    struct reactor_group *group = net->reactor->group;

    budget_join(&net->memory, &group->memory, group->count, on_drift);
    heap_charge_to(&net->heap, &net->memory);
    timer_init(&net->memory_review, review);
}

void memory_stop(struct net *net)
{
    timer_cancel(&net->memory_review);
}
