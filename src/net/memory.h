/*
 * Keeping a reactor within the process's memory budget. Nothing is refused where it is allocated.
 * Under pressure the reactor reads and writes less far ahead, resets the connections that hold
 * memory and make no progress, and refuses new work if that is not enough.
 */
#pragma once

#include "net/conn.h"

/* What a handler that waits has touched of its stack, as an estimate. */
#define HANDLER_STACK_COST (16 * KIB)

void memory_start(struct net *net);
void memory_stop(struct net *net);

/* Memory has been freed, so some may be due to go back to the system. */
void memory_trim_later(struct net *net);

/* Counts memory from malloc that was taken or, if negative, given back. */
static inline void memory_charge_malloc(struct net *net, ssize_t size)
{
    net->malloc_bytes += (size_t)size;
    net->malloc_peak = MAX(net->malloc_peak, net->malloc_bytes);
    budget_charge(&net->memory, size);
}

bool memory_refuses_under_pressure(struct net *net);

/* Whether to refuse a new connection or a handshake. A refusal is counted. */
static inline bool memory_refuses(struct net *net)
{
    return unlikely(net->memory.pressure) && memory_refuses_under_pressure(net);
}

/*
 * For a connection that needs more. Under pressure it waits a little for others to give way.
 * Returns 0, -ENOBUFS as a counted refusal, -ECANCELED or the connection's error. The caller holds
 * the connection, as a handler does.
 */
int memory_await_room(weft_conn *conn);

/* eviction.c */

/*
 * Looks at a sample of the connections, and resets stalled ones until `excess` bytes are on their
 * way back. Returns whether the sample holds that much in buffers, stalled or not.
 */
bool evict_stalled(struct net *net, size_t excess);
