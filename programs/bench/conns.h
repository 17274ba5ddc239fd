/* A shard's connections: reaching the target, and opening or closing many without flooding it. */
#pragma once

#include "shard.h"

/* Keeps a target that refuses connections from being hammered. */
#define RECONNECT_PAUSE (100 * WEFT_MILLISECOND)

/* Makes shard->conns, and waits up to --wait to open the first. Returns 0 or -errno. */
int conns_reach_target(struct shard *shard);

/* Opens *conn unless it is open. Returns false after counting a failure, or if cancelled. */
bool conns_open(struct shard *shard, weft_conn **conn);

/* Resets *conn, if it is open, and makes it NULL. */
void conns_abort(weft_conn **conn);

/* Waits for the peer to end the stream, closes *conn and makes it NULL. Returns whether it did. */
bool conns_close_after_peer(weft_conn **conn, weft_time deadline);

/* Counts a read or write that failed, unless the fiber was cancelled. Returns -1. */
int conns_transfer_failed(struct tally *tally, ssize_t result);

/*
 * Calls `visit` for each entry of shard->conns, on a bounded number of fibers. Gives up when that
 * many in a row have returned false. Returns how many it did not visit, or -ENOMEM.
 */
int64_t conns_visit(struct shard *shard, bool (*visit)(struct shard *shard, weft_conn **conn));

/* Closes all that are open. Returns 0 or -ENOMEM. */
int conns_close_all(struct shard *shard);
