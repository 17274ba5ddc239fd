/* A connection on io_uring, for the two files that drive it. */
#pragma once

#include "memory/shared.h"
#include "uring/uring.h"

/* What the kernel has shown of a connection's zero-copy sends. */
enum zero_copy {
    ZERO_COPY_UNTRIED,
    ZERO_COPY_ON_TRIAL, /* the kernel has yet to report on the first, so there is no second */
    ZERO_COPY_WORKS,
    ZERO_COPY_OFF,
};

struct uring_conn {
    struct kernel_conn kernel;
    struct operation receive;
    struct operation send;            /* first used to wait for the connect */
    struct operation *zero_copy_send; /* stands in for `send` until it has its result; or NULL */
    bool reset;
    bool receive_has_limit;
    bool trickles;     /* its last receive was short */
    uint8_t zero_copy; /* enum zero_copy */
};

static inline struct uring_driver *driver_of(const struct uring_conn *conn)
{
    return uring_driver_of(conn->kernel.conn.driver);
}

/* uring_conn.c. Acts on the result of either kind of send, which may free the connection. */
void uring_send_ended(struct uring_conn *conn, int result);

/* uring_zero_copy.c */

/* Below this size, pinning the pages and the second completion cost more than a copy. */
#define ZERO_COPY_LEAST (32 * KIB)

/* Whether to send this buffer of the connection's output without a copy. */
static inline bool zero_copy_suits(const struct uring_conn *conn, const struct buffer *buffer)
{
    return unlikely(buffer->size >= ZERO_COPY_LEAST) && buffer_is_slice(buffer) &&
           (conn->zero_copy == ZERO_COPY_UNTRIED || conn->zero_copy == ZERO_COPY_WORKS) &&
           driver_of(conn)->zero_copy_room >= ZERO_COPY_LEAST;
}

/* Starts to send the output's first buffer, which suits. Returns false without memory. */
bool zero_copy_start(struct uring_conn *conn);

/* Afterwards conn->zero_copy_send is NULL, or in flight. */
void zero_copy_cancel(struct uring_conn *conn);
