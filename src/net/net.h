/* One reactor's drivers, connections, listeners and UDP sockets. */
#pragma once

#include <weft/address.h>

#include "memory/buffer.h"
#include "reactor/reactor.h"

enum { KERNEL, BYPASS, DRIVER_KINDS };

/* Memory that an upper layer keeps for reuse. The layer owns the record. */
struct cache {
    struct list link;
    /* Frees what has lain unused since the last call, or `all`. Returns whether any is left. */
    bool (*trim)(struct cache *cache, bool all);
};

struct net {
    struct reactor *reactor;
    struct scheduler *scheduler;
    struct stream_driver *drivers[DRIVER_KINDS]; /* only a simulated host has no kernel one */
    struct heap heap;
    struct budget_share memory;

    struct list conns; /* those that no listener holds, until the driver is told to close them */
    struct list listeners;
    struct weft_listener *attendant; /* the one of those for weft_attend, or NULL */
    struct list udp_sockets;
    struct list servers; /* those started from this reactor */
    struct list stop_waiters;
    size_t serving; /* accepted connections and UDP handlers that the program still has */

    /* Called when the program begins to wait for clients, and nothing is still being started. */
    void (*announce_ready)(const weft_address *listening);
    size_t servers_starting;

    /* See memory.h. */
    struct timer memory_review;
    weft_time memory_reviewed_at;
    weft_time next_trim;
    bool nothing_to_evict; /* the last review found too little in buffers to end the pressure */
    size_t malloc_bytes;   /* of `memory` */
    size_t malloc_peak;    /* since malloc last gave memory back */
    struct list caches;    /* see struct cache */
    weft_time next_shortage_log;

    weft_time next_proxy_log; /* of a refused PROXY header */
};

void net_init(struct net *net, struct reactor *reactor);
void net_add_driver(struct net *net, unsigned kind, struct stream_driver *driver);

/* If the error says that something has run out, counts that, and now and then logs the cure. */
void net_note_shortage(struct net *net, int error);

/* An upper layer's state on the net's reactor. */
static inline void *net_state(const struct net *net, enum state_slot slot)
{
    return net->reactor->states[slot];
}

/* The steps of shutdown, in order. */

/* Stops accepting, and closes idle connections. Over when net->serving is 0. */
void net_drain(struct net *net);

/* Resets the accepted connections that are still open, so that none ends as if it were complete. */
void net_reset_accepted(struct net *net);

/* Closes all that the program left open. Over when net_is_quiet. Precondition: no fiber is live. */
void net_close_all(struct net *net);
bool net_is_quiet(struct net *net);

/* Resets what is still being flushed. Over when net_is_quiet. */
void net_abort_all(struct net *net);

/* Precondition: every reactor's ports are closed. */
void net_destroy(struct net *net);
