/*
 * UDP. A socket stays on one reactor. Calls that wait return -ETIMEDOUT, -ECANCELED, or -EBADF if
 * another fiber closes the socket. Receives on a server's socket return -ESHUTDOWN once the server
 * stops.
 */
#pragma once

#include <weft/address.h>
#include <weft/timestamp.h>

WEFT_BEGIN_API

typedef struct weft_udp weft_udp;

typedef struct weft_datagram {
    const void *data;
    size_t size;
    weft_time arrived;  /* when the kernel or the device handed it over, on weft_now's clock */
    weft_address peer;  /* who sent it */
    weft_address local; /* where it was sent: an address of this host, or a multicast group */
    bool truncated;     /* it was longer than `size` */
    weft_timestamp_kind arrived_kind __attribute__((aligned(8))); /* what took `arrived` */
} weft_datagram;

/* The most datagrams that one receive returns. */
#define WEFT_UDP_BATCH 32

/* Binds a socket on this reactor; ":0" picks a port. The caller must close *out. */
int weft_udp_open(weft_udp **out, const char *address);

/*
 * Waits for datagrams and describes up to `count` of them. Returns how many. Their bytes belong to
 * the socket, and are valid until the socket's next receive, read or close.
 */
WEFT_INLINE ssize_t weft_udp_receive(weft_udp *udp, weft_datagram *batch, size_t count,
                                     weft_time deadline);

/*
 * Waits for one datagram, copies up to `size` bytes of it, and returns the count. *about describes
 * the datagram, unless `about` is NULL.
 */
WEFT_INLINE ssize_t weft_udp_read(weft_udp *udp, void *buf, size_t size, weft_datagram *about,
                                  weft_time deadline);

/*
 * Copies a datagram to a queue that is sent by the end of the turn, and waits only if the queue is
 * full, or to let other fibers run. Returns 0, or -EMSGSIZE for a datagram that the driver cannot
 * carry. If the network refuses the datagram later, that is counted but not reported to the caller.
 */
int weft_udp_send(weft_udp *udp, const weft_address *to, const void *data, size_t size,
                  weft_time deadline);

/*
 * As weft_udp_send, to the request's peer. The source is the address to which the request was sent,
 * unless that was a multicast group.
 */
int weft_udp_reply(weft_udp *udp, const weft_datagram *request, const void *data, size_t size,
                   weft_time deadline);

/* The most sources for one join, and the most joins for the process. */
#define WEFT_UDP_MAX_SOURCES 10
#define WEFT_UDP_MAX_GROUPS 1024

/*
 * Makes the socket receive what is sent to a multicast group and port, such as "239.1.2.3:5000",
 * whatever the socket's own port is. `sources` lists the senders to take, with commas; NULL takes
 * any. `interface` is a name or an address of this host; NULL picks the interface with the socket's
 * address, else the bypass device, else the interface of the route to the group. It may wait for a
 * turn of each reactor. A failure is logged, and the result is -EADDRINUSE if a socket of this
 * process has that group and port on that interface already.
 */
int weft_udp_join(weft_udp *udp, const char *group, const char *sources, const char *interface);

/*
 * Leaves the group on every interface, as closing the socket does. Datagrams that have already
 * arrived may still be received. Returns 0, -EINVAL for a bad group, or -EADDRNOTAVAIL if the
 * socket has not joined the group.
 */
int weft_udp_leave(weft_udp *udp, const char *group);

/*
 * Sets the interface, named as for weft_udp_join, and the hop limit for datagrams sent to multicast
 * groups. Default: NULL and 1. Members on this host get no copy.
 */
int weft_udp_set_multicast(weft_udp *udp, const char *interface, unsigned hop_limit);

/*
 * How many datagrams this socket has lost because its receive queue was full. On a bypass driver it
 * adds the frames that the device has dropped since the open and that may have been this socket's.
 */
uint64_t weft_udp_drops(weft_udp *udp);

/* Returns the address that was bound. The socket owns it. */
const weft_address *weft_udp_address(const weft_udp *udp);

/* Sends what it can of the queue, and frees the socket. */
void weft_udp_close(weft_udp *udp);

/* The rest is how the calls above tell the library the sizes of their structs. */

ssize_t weft_udp_receive_sized(weft_udp *udp, weft_datagram *batch, size_t count,
                               weft_time deadline, size_t datagram_size);

WEFT_INLINE ssize_t weft_udp_receive(weft_udp *udp, weft_datagram *batch, size_t count,
                                     weft_time deadline)
{
    return weft_udp_receive_sized(udp, batch, count, deadline, sizeof *batch);
}

ssize_t weft_udp_read_sized(weft_udp *udp, void *buf, size_t size, weft_datagram *about,
                            weft_time deadline, size_t about_size);

WEFT_INLINE ssize_t weft_udp_read(weft_udp *udp, void *buf, size_t size, weft_datagram *about,
                                  weft_time deadline)
{
    return weft_udp_read_sized(udp, buf, size, about, deadline, sizeof *about);
}

WEFT_END_API
