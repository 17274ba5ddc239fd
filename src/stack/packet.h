/*
 * THE PACKET SEAM: a device that moves Ethernet frames in batches. No operation waits. A queue, and
 * every frame that comes from it, is touched only by the reactor that opened it.
 */
#pragma once

#include <weft/frames.h>

#include "base/problem.h"
#include "memory/buffer.h"
#include "stack/address.h"

enum {
    MAC_SIZE = 6,
    FRAME_HEADROOM = 4,  /* for a VLAN tag */
    FRAME_OVERHEAD = 18, /* what a frame may have beyond the MTU: its header, and that tag */
    MAX_MTU = 9216,
    MAX_FRAME_PARTS = 32,
    MIN_SEGMENT_SIZE = 256, /* for FRAME_SEGMENT: i40e cuts none smaller */
    MAX_QUEUES = 256,
    RSS_KEY_USED = 40,
    RSS_MAX_TABLE = 4096,
    MAX_ADMITTED_GROUPS = 1300,
};

enum frame_flag {
    FRAME_CHECKSUM_GOOD = 1 << 0, /* received: the TCP or UDP checksum needs no checking */
    FRAME_FINISH_TCP = 1 << 1,    /* to send: the checksum field holds the pseudo-header's sum */
    FRAME_FINISH_UDP = 1 << 2,
    FRAME_LOOPED = 1 << 3, /* received: this host sent it to itself */
    /*
     * To send, with FRAME_FINISH_TCP: the payload goes on in the frames chained by buffer.next, and
     * the device cuts it into segments of `segment_size`. The headers' sizes are those of the
     * whole.
     */
    FRAME_SEGMENT = 1 << 4,
    FRAME_ON_HEAP = 1 << 5,     /* the stack's own, which no driver sees */
    FRAME_TIMESTAMPED = 1 << 7, /* received: `arrived` and `arrived_kind` are set */
    FRAME_EXTERNAL = 1 << 15,   /* see `attach`. Only the device's `free` makes it plain again */
};

/* The driver keeps one with each of its buffers, and sets `start`. */
struct frame {
    /* These are also the public weft_frame, which may only grow at its end. */
    struct buffer buffer;
    weft_time arrived;
    weft_timestamp_kind arrived_kind;

    uint16_t flags;
    uint16_t hops; /* received: how many reactors have passed it on; the driver need not set it */
    uint16_t segment_size;
    uint8_t *start; /* the device's `frame_capacity` to build in, after FRAME_HEADROOM */
};

static inline void frame_stamp(struct frame *frame, weft_time arrived, weft_timestamp_kind kind)
{
    frame->flags |= FRAME_TIMESTAMPED;
    frame->arrived = arrived;
    frame->arrived_kind = kind;
}

/* For a received frame that the driver may have had no time for. */
static inline void frame_stamp_as_polled(struct frame *frame, weft_time now)
{
    if (!(frame->flags & FRAME_TIMESTAMPED))
        frame_stamp(frame, now, WEFT_TIMESTAMP_POLL);
}

static inline void frame_copy_timestamp(struct frame *to, const struct frame *from)
{
    if (from->flags & FRAME_TIMESTAMPED)
        frame_stamp(to, from->arrived, from->arrived_kind);
}

/* One reactor's share of the device: one queue or several. */
struct packet_queue {
    const struct packet_ops *ops;
    const int *wake_fds; /* one of them turns readable when a frame arrives after `prepare_sleep` */
    unsigned wake_fd_count;
    bool wake_fds_changed; /* the driver sets it, and the caller clears it once it has read them */
};

enum sleep_mode {
    SLEEP_UNTIL_WOKEN, /* by `wake_fds` */
    SLEEP_BLIND,       /* nothing will say when to poll, so the caller guesses */
    SLEEP_NOT_YET,     /* poll once more first */
};

struct device_copy;

struct packet_ops {
    /* Sets each frame's data, size and flags, and gives it to the caller. Returns how many. */
    size_t (*receive)(struct packet_queue *queue, struct frame **frames, size_t count);
    /* Takes frames from the front, frees them once they are sent, and returns how many it took. */
    size_t (*transmit)(struct packet_queue *queue, struct frame **frames, size_t count);
    size_t (*allocate)(struct packet_queue *queue, struct frame **frames, size_t count);
    void (*free)(struct packet_queue *queue, struct frame **frames, size_t count);
    /* Called before sleeping. */
    enum sleep_mode (*prepare_sleep)(struct packet_queue *queue);
    /* Precondition: the caller holds none of its frames. */
    void (*close)(struct packet_queue *queue);
    /* These two may be NULL. The first may refuse with NULL, and the caller releases its result. */
    struct device_copy *(*copy_to_device)(struct packet_queue *queue, const void *data,
                                          size_t size);
    /* Points a later part of a FRAME_SEGMENT, whose size is set, into a copy, which it keeps. */
    void (*attach)(struct frame *frame, struct device_copy *copy, size_t offset);
    /* May be NULL. The calling thread will take turns with the one that opened the queue. */
    void (*add_thread)(struct packet_queue *queue);
};

/* What a device hashes in place of the source and the destination, both address and port. */
enum rss_input {
    RSS_PLAIN,
    RSS_SYMMETRIC_XOR,    /* source ^ destination, twice */
    RSS_SYMMETRIC_OR_XOR, /* source | destination, and then source ^ destination */
};

/* How the device spreads flows: the Toeplitz hash's remainder picks an entry, which is a queue. */
struct rss {
    bool spreads_flows; /* over its queues, in both families, whether or not the rest is known */
    enum rss_input input;
    uint32_t initial_hash;     /* 0 in plain Toeplitz */
    uint8_t key[RSS_KEY_USED]; /* as much of it as an IPv6 flow reaches */
    unsigned table_size;       /* 0 if any of this is unknown */
    uint16_t table[RSS_MAX_TABLE];
};

/* A multicast group and one of its UDP ports, or 0 if the stack itself is the member. */
struct group_port {
    union ip_address ip;
    in_port_t port;
};

/*
 * Made once for the process. Only its atomics change from then on, and on a shared host its queues
 * and RSS, whose readers may see the old or the new. A reactor that has had no queue gets none.
 */
struct packet_device {
    uint8_t mac[MAC_SIZE]; /* this and the MTU: unless they are a shared host's to change */
    uint16_t mtu;
    uint32_t frame_capacity; /* at least the MTU and FRAME_OVERHEAD */
    bool finishes_checksums;
    _Atomic bool segments_tcp; /* it takes FRAME_SEGMENT. See `link_changes` */
    bool segments_only_ipv4;
    unsigned max_frame_parts; /* in a chain, with its first frame; 0 for MAX_FRAME_PARTS */
    unsigned spare_frames;    /* for each reactor, beyond what the device's own rings hold */
    unsigned queue_count;
    uint16_t reactor_of_queue[MAX_QUEUES];
    struct rss rss;

    /* Opens a reactor's queues, on its thread. Not called for one that has none. */
    int (*open_queue)(struct packet_device *device, unsigned reactor, struct packet_queue **out,
                      struct problem *problem);
    /*
     * Lets in at least these groups, in place of the last call's, or all if `groups` is NULL. Only
     * reactor 0 calls it. NULL if the device does not filter.
     */
    void (*admit_groups)(struct packet_device *device, const struct group_port *groups,
                         size_t count);
    /* Has these frames, too, come to a reactor's queues. NULL if all do. */
    void (*claim_frames)(struct packet_device *device, unsigned reactor, weft_claim claim);
    /* Sets the link's state and speed, and the drops. One call at a time. May be NULL. */
    int (*read_state)(struct packet_device *device, weft_device *out);
    /* Precondition: its queues are closed. */
    void (*close)(struct packet_device *device);

    /*
     * How many UDP sockets and raw-frame handles are open on it. A driver need protect, count and
     * timestamp their frames only while there are some.
     */
    _Atomic unsigned feed_count;
    /* The driver adds the frames that it had no room for, but for those that it knows were TCP. */
    _Atomic uint64_t feed_drops;

    /* Set while the device cannot carry traffic, so that /readyz fails. The driver logs why. */
    _Atomic bool out_of_service;

    /*
     * Grows when a device that is Weft's alone starts to carry traffic, or carries it another way.
     * The host then announces its addresses, and each reactor reads `segments_tcp` again.
     * On a shared host, it grows when the driver has given all traffic back to the kernel.
     */
    _Atomic unsigned link_changes;

    /* For the ready line, and settled once every queue is open. */
    _Atomic bool on_hugepages;
    _Atomic(const char *) mode;
    _Atomic(const char *) mode_reason; /* why it is not the fastest, or NULL */
};
