/*
 * A pool of connections to one service, for any protocol. Every reactor may use the handle. Each
 * has its own connections, limits and opinion of the back ends, so nothing is locked.
 * docs/guide/client.md says how it picks a back end.
 */
#pragma once

#include <weft/tls.h>

WEFT_BEGIN_API

typedef struct weft_upstream weft_upstream;

/* `address` is required. Anything else that is 0 is the default. Counts are for each reactor. */
typedef struct weft_upstream_config {
    /* As for weft_connect, or up to 16 of those with commas. Each address is a back end. */
    const char *address;
    weft_tls *tls; /* a client's, which must outlive the pool; NULL for plain connections */
    const char *server_name; /* that the certificate must have; the host in `address` */
    /* Runs on each new connection, as to log in, and may wait. A negative errno fails it. */
    int (*prepare)(weft_conn *conn, void *arg, weft_time deadline);
    void *arg;

    size_t max_connections;    /* 256 */
    size_t max_waiting;        /* 4,096 fibers may wait for one of those */
    weft_time connect_timeout; /* 10 s to look up, connect, shake hands and prepare */
    weft_time idle_timeout;    /* 30 s unused, and a connection is closed */
    weft_time max_age;         /* 10 min after it was made, it is no longer lent */
    weft_time lookup_interval; /* 30 s, and names are looked up afresh */
    unsigned max_failures;     /* 3 in a row eject a back end */
    weft_time ejection_time;   /* for 10 s */
} weft_upstream_config;

/*
 * Copies the config, and neither waits nor connects. Returns 0, after which the caller must free
 * *out, or -ENOMEM, or logs what is wrong with the address and returns -EINVAL.
 */
WEFT_INLINE int weft_upstream_new(weft_upstream **out, const weft_upstream_config *config);

/*
 * Waits, even in a cancelled fiber, while each reactor closes its idle connections. A lease that is
 * out stays good until its release. Precondition: no acquire is under way. It may be NULL.
 */
void weft_upstream_free(weft_upstream *upstream);

/* The sole use of one connection, on the reactor that acquired it. Do not close `conn`. */
typedef struct weft_lease {
    weft_conn *conn;
    bool reused; /* so the peer may have closed it too lately for the pool to know */
} weft_lease;

/*
 * Waits in turn for an idle connection, or to make one. The caller must release *out. Returns 0,
 * -EAGAIN at once past `max_waiting`, -ETIMEDOUT, -ECANCELED, or the error of the look-up, the
 * connect, the handshake or `prepare`. *why, if `why` is not NULL, is then static text for a log.
 */
int weft_upstream_acquire(weft_upstream *upstream, weft_lease **out, const char **why,
                          weft_time deadline);

/*
 * For a reused connection that proves stale: resets it, and waits for a new one in its place,
 * without queueing again. Returns as weft_upstream_acquire does; a failure releases the lease.
 */
int weft_lease_renew(weft_lease *lease, const char **why, weft_time deadline);

typedef enum weft_lease_end {
    WEFT_LEASE_REUSE,   /* all went well, and the stream is between two exchanges */
    WEFT_LEASE_CLOSE,   /* all went well, but the connection is used up */
    WEFT_LEASE_ABANDON, /* the caller gave up part-way: reset it */
    WEFT_LEASE_FAILED,  /* reset it, and hold that against its back end */
} weft_lease_end;

/* Gives the lease and its connection back to the pool. Does not wait. */
void weft_lease_release(weft_lease *lease, weft_lease_end end);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_upstream_new_sized(weft_upstream **out, const weft_upstream_config *config,
                            size_t config_size);

WEFT_INLINE int weft_upstream_new(weft_upstream **out, const weft_upstream_config *config)
{
    return weft_upstream_new_sized(out, config, sizeof *config);
}

WEFT_END_API
