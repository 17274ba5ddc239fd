/*
 * A pool of connections to one service, for any protocol. Every reactor may use the handle. Each
 * reactor has its own connections, limits and record of the back ends' health, so nothing is
 * locked. docs/guide/client.md says how the pool picks a back end.
 */
#pragma once

#include <weft/tls.h>

WEFT_BEGIN_API

typedef struct weft_upstream weft_upstream;

/*
 * `address` is required. Any other field that is 0 takes its default. Counts are for each reactor.
 */
typedef struct weft_upstream_config {
    /* An address as for weft_connect, or up to 16 with commas between them. Each is a back end. */
    const char *address;
    /* A client's TLS settings, which must outlive the pool. Default: plain connections. */
    weft_tls *tls;
    /* The name that the server's certificate must have. Default: the host in `address`. */
    const char *server_name;
    /*
     * Runs on each new connection, for example to log in, and may wait. A negative errno fails the
     * connection.
     */
    int (*prepare)(weft_conn *conn, void *arg, weft_time deadline);
    void *arg; /* for `prepare`, `open`, `close` and `is_usable` */

    /* The most connections. Default: 256. */
    size_t max_connections;
    /* The most fibers that may wait for a connection. Default: 4,096. */
    size_t max_waiting;
    /*
     * The time allowed for the look-up, connect, TLS handshake and `prepare`, or for the look-up
     * and `open`. Default: 10 s.
     */
    weft_time connect_timeout;
    /* A connection that is unused for this long is closed. Default: 30 s. */
    weft_time idle_timeout;
    /* A connection older than this is no longer leased. Default: 10 min. */
    weft_time max_age;
    /* How often names are looked up again. Default: 30 s. */
    weft_time lookup_interval;
    /* This many failures in a row eject a back end. Default: 3. */
    unsigned max_failures;
    /* How long a back end stays ejected. Default: 10 s. */
    weft_time ejection_time;

    /*
     * Makes the pool hold a library's own connections. It connects to one back end, whose `address`
     * is "ip:port", "[ip]:port" or "unix:PATH", and may wait until the deadline. It returns 0 and
     * sets *handle, or frees what it made and returns a negative errno. It needs `close`, and
     * excludes `tls`, `server_name` and `prepare`. Default: the pool makes Weft's connections.
     */
    int (*open)(void **handle, const char *address, void *arg, weft_time deadline);
    /*
     * Frees what `open` made, on the same reactor, and must not wait. It may run after
     * weft_upstream_free, for a lease that was outstanding. Default: none.
     */
    void (*close)(void *handle, void *arg);
    /*
     * Whether a handle may be lent again. It is asked on release, before each reuse, and about once
     * a second in between, and must not wait. Default: every handle may.
     */
    bool (*is_usable)(void *handle, void *arg);
} weft_upstream_config;

/*
 * Makes a pool from a copy of the config. Neither waits nor connects. Returns 0, after which the
 * caller must free *out, or -ENOMEM, or logs what is wrong with the config and returns -EINVAL.
 */
WEFT_INLINE int weft_upstream_new(weft_upstream **out, const weft_upstream_config *config);

/*
 * Frees the pool, which may be NULL. Waits, even in a cancelled fiber, while each reactor closes
 * its idle connections. An outstanding lease stays valid until it is released. Precondition: no
 * acquire is under way.
 */
void weft_upstream_free(weft_upstream *upstream);

/* The sole use of one connection, on the reactor that acquired it. Do not close the connection. */
typedef struct weft_lease {
    weft_conn *conn; /* NULL in a pool that has `open` */
    /*
     * The connection was used before, so the peer may have closed it too recently for the pool to
     * know.
     */
    bool reused;
    void *handle; /* what `open` made, or NULL in a pool without it */
} weft_lease;

/*
 * Waits, behind earlier callers, for an idle connection or a new one. The caller must release *out.
 * Returns 0, -EAGAIN at once if `max_waiting` fibers already wait, -ETIMEDOUT, -ECANCELED, or the
 * error of the look-up, the connect, the handshake, `prepare` or `open`. *why, if `why` is not
 * NULL, is set on failure to static text for a log.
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
    WEFT_LEASE_CLOSE,   /* all went well, but the connection cannot be used again */
    WEFT_LEASE_ABANDON, /* the caller gave up part-way: reset the connection */
    WEFT_LEASE_FAILED,  /* reset the connection, and count a failure of its back end */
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
