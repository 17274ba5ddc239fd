/*
 * THE PACKET SEAM: a device that moves Ethernet frames in batches. No operation waits. A queue, and
 * every frame that comes from it, is touched only by the reactor that opened it.
 */
#pragma once

#include <weft/time.h>

#include "base/buffer.h"
#include "base/problem.h"

enum { MAC_SIZE = 6, FRAME_CAPACITY = 1536 };

enum frame_flag {
    FRAME_CHECKSUM_GOOD = 1 << 0, /* received: the TCP or UDP checksum needs no checking */
    FRAME_FINISH_TCP = 1 << 1,    /* to send: the checksum field holds the pseudo-header's sum */
    FRAME_FINISH_UDP = 1 << 2,
    FRAME_LOOPED = 1 << 3, /* received: this host sent it to itself */
};

/* The driver keeps one with each of its buffers, and sets `start`. */
struct frame {
    struct buffer buffer;
    uint8_t *start; /* FRAME_CAPACITY bytes to build a frame in */
    uint32_t flags;
    uint32_t sequence; /* the stack's, while it holds a segment */
    weft_time arrived; /* the stack's, while it holds a datagram */
};

struct packet_queue {
    const struct packet_ops *ops;
};

struct packet_ops {
    /* Sets each frame's data, size and flags, and gives it to the caller. Returns how many. */
    size_t (*receive)(struct packet_queue *queue, struct frame **frames, size_t count);
    /* Takes frames from the front, frees them once they are sent, and returns how many it took. */
    size_t (*transmit)(struct packet_queue *queue, struct frame **frames, size_t count);
    size_t (*allocate)(struct packet_queue *queue, struct frame **frames, size_t count);
    void (*free)(struct packet_queue *queue, struct frame **frames, size_t count);
    /* Precondition: the caller holds none of its frames. */
    void (*close)(struct packet_queue *queue);
};

/* Made once for the process, and read-only from then on. */
struct packet_device {
    uint8_t mac[MAC_SIZE];
    uint16_t mtu;
    bool finishes_checksums;
    bool on_hugepages;
    unsigned queue_count;
    unsigned spare_frames; /* for each queue, beyond what the device's own rings hold */

    /* Called on the thread that will use the queue. */
    int (*open_queue)(struct packet_device *device, unsigned index, struct packet_queue **out,
                      struct problem *problem);
    /* Precondition: its queues are closed. */
    void (*close)(struct packet_device *device);
};
