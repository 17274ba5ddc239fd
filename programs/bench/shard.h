/* One reactor's share of a run, and its timing. Only that reactor touches it until the run ends. */
#pragma once

#include "load.h"

struct shard {
    const struct load *load;
    weft_time begin;     /* of the warm-up, or with none of the run; 0 before that */
    weft_time end;       /* nothing is sent from then on */
    weft_time heard_at;  /* the start of the last turn that had input */
    double interval;     /* between batches, in nanoseconds; 0 for a closed loop */
    void *state;         /* the mode's; main.c frees it */
    const char *refusal; /* why the last handshake failed, or NULL */
    weft_conn **conns;   /* NULL where none is open; main.c frees the array */
    uint64_t connections;
    weft_address
        target; /* where the first connection went, unless load->address has a prefix or a path */
    weft_time first_due;
    uint64_t draws; /* from a mix of requests */
    struct tally tally;
    struct tally warm_up; /* the tally when the warm-up ended, or when a run with none began */
};

/* What a send may be behind its time before it counts as late. */
#define LATE WEFT_MILLISECOND

/* Starts the clock, waits out the warm-up and the duration, and notes the figures for the rate. */
void shard_measure(struct shard *shard);

/* The open loop's part of shard_await_send. */
weft_time shard_await_due(struct shard *shard);

/*
 * Waits until the next batch is to be sent, and returns the time that its latency counts from, or 0
 * if the run is over. Under --rate that is when it was due, however late it is by now.
 */
static inline weft_time shard_await_send(struct shard *shard)
{
    const weft_time now = weft_now_coarse();

    if (now >= shard->end)
        return 0;
    return shard->interval > 0 ? shard_await_due(shard) : now;
}

static inline void shard_count_reply(struct shard *shard, weft_time start)
{
    shard->heard_at = weft_now_coarse();
    shard->tally.so_far.replies++;
    histogram_add(&shard->tally.latency, shard->heard_at - start);
}
