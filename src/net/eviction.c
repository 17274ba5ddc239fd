/* Choosing the connections that give way when the memory budget runs out. */
#include "memory/shared.h"
#include "net/listener.h"
#include "net/memory.h"
#include "os/log.h"

enum { SAMPLE_SIZE = 1024 }; /* bounds the pause that one look makes */

#define LIGHTEST (4 * KIB) /* a connection that holds less is left alone */
#define WAITING_AFTER (10 * WEFT_MILLISECOND)
#define STALLED_AFTER WEFT_SECOND

/* In the order in which they give way. */
enum activity { STALLED, WAITING, MOVING };

struct candidate {
    weft_conn *conn; /* with a reference */
    size_t weight;
    enum activity activity;
};

struct sample {
    size_t count;
    size_t weight;  /* of the candidates */
    size_t freeing; /* of connections that have just been reset, and are not yet gone */
    struct candidate candidates[SAMPLE_SIZE];
};

static size_t output_weight(const weft_conn *conn)
{
    if (conn->net->memory.held == 0)
        return conn->output.bytes;
    return queue_weight(&conn->output) + (conn->layer ? queue_weight(&conn->layer->written) : 0);
}

static size_t weight_of(const weft_conn *conn)
{
    const size_t held = conn->input.bytes + output_weight(conn) + conn->held_kib * KIB;
    const bool holds_stack = conn->handler && !list_empty(&conn->readers);

    return held > 0 && holds_stack ? held + HANDLER_STACK_COST : held;
}

static enum activity activity_of(weft_conn *conn)
{
    const weft_time now = conn->net->scheduler->now;

    if (now - conn->progress_at >= STALLED_AFTER && !conn_check_progress(conn))
        return STALLED;
    return now - conn->progress_at >= WAITING_AFTER ? WAITING : MOVING;
}

static void consider(struct sample *sample, weft_conn *conn)
{
    const size_t weight = weight_of(conn);

    if (weight < LIGHTEST)
        return;
    if (!conn->detached) {
        conn->references++;
        sample->weight += weight;
        sample->candidates[sample->count++] = (struct candidate){conn, weight, activity_of(conn)};
    } else if (conn->net->scheduler->now - conn->progress_at < STALLED_AFTER) {
        sample->freeing += weight;
    }
}

/* A list that is too long is rotated, so that the next sample begins where this one ends. */
static void sample_list(struct sample *sample, struct list *conns, size_t most)
{
    struct list *node = conns->next;

    for (size_t seen = 0; node != conns && seen < most; seen++, node = node->next)
        consider(sample, container_of(node, weft_conn, link));
    if (node != conns) {
        list_remove(conns);
        list_append(node, conns);
    }
}

static void take_sample(struct sample *sample, struct net *net)
{
    size_t list_count = 1;

    list_for_each (node, &net->listeners)
        list_count++;
    sample->count = sample->weight = sample->freeing = 0;
    sample_list(sample, &net->conns, SAMPLE_SIZE / list_count);
    list_for_each (node, &net->listeners)
        sample_list(sample, &container_of(node, weft_listener, link)->conns,
                    SAMPLE_SIZE / list_count);
}

static uint16_t age_of(const weft_conn *conn)
{
    return (uint16_t)(conn_age_clock(conn->net) - conn->made_at);
}

/*
 * The heaviest of the stalled go first. In a sudden flood none has been stalled for long, and a
 * slow reader looks like the rest. Then the newest go first, which spares those that were there
 * before.
 */
static int by_turn(const void *first, const void *second)
{
    const struct candidate *a = first;
    const struct candidate *b = second;

    if (a->activity != b->activity)
        return a->activity < b->activity ? -1 : 1;
    if (a->activity == STALLED && a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return age_of(a->conn) - age_of(b->conn);
}

/* Only a reactor that holds its part of the trouble resets what is not stalled. */
static enum activity last_to_give_way(const struct net *net)
{
    const struct budget_share *share = &net->memory;

    if (share->pressure < PRESSURE_CRITICAL ||
        budget_part(share) < share->total / net->reactor->group->count / 2)
        return STALLED;
    return share->total < share->budget->limit / 16 * 15 ? WAITING : MOVING;
}

static void evict(weft_conn *conn)
{
    struct net *net = conn->net;

    /* Its client can still be told why. */
    if (conn->awaits_memory) {
        conn->awaits_memory = false;
        return;
    }
    net->scheduler->counters.memory_evictions++;
    if (log_is_due(&net->next_shortage_log, net->scheduler->now))
        weft_log(WEFT_WARNING, "the memory budget is used up, so stalled connections are reset",
                 "fix", "raise --memory");
    conn->progress_at = net->scheduler->now;
    conn_break(conn, -ENOBUFS);
    /* A handler that has yet to run could be far back in the queue, and the memory is needed now.
     */
    if (conn->serve && !conn->handler && !conn->released) {
        list_remove(&conn->job.link);
        conn_release(conn, true);
    }
}

bool evict_stalled(struct net *net, size_t excess)
{
    const enum activity last = last_to_give_way(net);
    struct sample sample;

    take_sample(&sample, net);
    if (sample.freeing < excess)
        qsort(sample.candidates, sample.count, sizeof *sample.candidates, by_turn);

    size_t freeing = sample.freeing;

    for (const struct candidate *at = sample.candidates; at < sample.candidates + sample.count;
         at++) {
        if (freeing < excess && at->activity <= last && !at->conn->detached) {
            freeing += at->weight;
            evict(at->conn);
        }
        conn_unref(at->conn);
    }
    return sample.freeing + sample.weight >= excess;
}
