/* Overload control: what a reactor refuses, so that what it accepts is still served in time. */
#pragma once

#include <weft/conn.h>

WEFT_BEGIN_API

/*
 * Each limit applies to one reactor, and 0 means no limit. The options of the same names set them
 * at start-up.
 */
typedef struct weft_limits {
    /* The most accepted connections that may be open. Further ones are reset. */
    uint64_t max_connections;
    /* At this many fibers, weft_spawn returns -EAGAIN and new connections are reset. */
    uint64_t max_fibers;
    /* The longest that a request may wait in the run queue. See weft_should_shed. */
    weft_time shed_after;
    /*
     * If not NULL, this is called whenever weft_should_shed would return true, and its result is
     * returned instead. It must not wait.
     */
    bool (*on_shed)(weft_conn *conn, weft_time waited, void *arg);
    void *arg;
} weft_limits;

/*
 * Whether a call failed for a full queue or a limit, so that it may work later: -ENOBUFS or
 * -EAGAIN. Test with this, since calls differ in which of the two they return.
 */
static inline bool weft_is_overload(ssize_t result)
{
    return result == -ENOBUFS || result == -EAGAIN;
}

/* Returns this reactor's limits. */
WEFT_INLINE weft_limits weft_get_limits(void);

/*
 * Sets the limits on every reactor, and waits for that. Returns 0, -EINVAL for a negative time, or
 * -ENOMEM.
 */
WEFT_INLINE int weft_set_limits(const weft_limits *limits);

/*
 * Whether a handler should refuse the request that it is about to start on, as cheaply as its
 * protocol allows. True if the request has waited longer than `shed_after` for the core, or there
 * are more than `max_fibers` fibers. The HTTP server calls this for each request, and answers 503.
 */
bool weft_should_shed(weft_conn *conn);

/*
 * The bytes of memory that the process may use: the RAM, or its cgroup's limit if that is less. It
 * reads files, so call it at start. Any thread may call it, even before weft_main.
 */
uint64_t weft_memory_limit(void);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_set_limits_sized(const weft_limits *limits, size_t limits_size);

WEFT_INLINE int weft_set_limits(const weft_limits *limits)
{
    return weft_set_limits_sized(limits, sizeof *limits);
}

void weft_get_limits_sized(weft_limits *out, size_t out_size);

WEFT_INLINE weft_limits weft_get_limits(void)
{
    weft_limits limits;

    weft_get_limits_sized(&limits, sizeof limits);
    return limits;
}

WEFT_END_API
