/* What TCP knows of a connection. docs/guide/sockets.md has an example. */
#pragma once

#include <weft/conn.h>

WEFT_BEGIN_API

/* Sizes are in bytes as TCP carries them, so after TLS. Rates are in bytes a second. */
typedef struct weft_conn_info {
    weft_time rtt;          /* the smoothed round-trip time; 0 before any measurement */
    weft_time min_rtt;      /* the lowest recent measurement */
    weft_time rtt_variance; /* the smoothed mean deviation, RFC 6298's RTTVAR */
    uint64_t congestion_window;
    uint64_t peer_window;   /* what the peer has offered to take */
    uint64_t queued;        /* written, and not yet sent */
    uint64_t in_flight;     /* sent, and not yet acknowledged */
    uint64_t acknowledged;  /* since the connection began */
    uint64_t retransmits;   /* segments sent again, since the connection began */
    uint64_t delivery_rate; /* over a recent round trip; 0 before anything is acknowledged */
    uint64_t pacing_rate;
    uint64_t mss;        /* the data in a full segment */
    char congestion[16]; /* the controller's name, such as "cubic" */
} weft_conn_info;

/*
 * Fills *info, and never waits. On a kernel driver it makes three system calls. Returns 0, -ENOTSUP
 * for a Unix socket, or the error of a connection that has been closed or reset by this end.
 */
WEFT_INLINE int weft_conn_describe(weft_conn *conn, weft_conn_info *info);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_conn_describe_sized(weft_conn *conn, weft_conn_info *info, size_t info_size);

WEFT_INLINE int weft_conn_describe(weft_conn *conn, weft_conn_info *info)
{
    return weft_conn_describe_sized(conn, info, sizeof *info);
}

WEFT_END_API
