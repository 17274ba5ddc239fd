/*
 * A wrapper stands between a reactor and its queue of the device, and sees the frames that pass.
 * It is in the chain only while it has work, so without one there is not even a test on the way.
 * Whoever makes a wrapper owns it.
 */
#pragma once

#include "stack/packet.h"

struct bypass_driver;

/* In order, from the device outwards. */
enum wrapper_role { WRAPPER_CAPTURE, WRAPPER_RAW_FRAMES, WRAPPER_ROLES };

struct queue_wrapper {
    struct packet_queue packet;
    struct packet_queue *inner; /* changes when the chain does */
};

static inline struct queue_wrapper *wrapper_of(struct packet_queue *packet)
{
    return container_of(packet, struct queue_wrapper, packet);
}

/* For a wrapper's operations: these pass the call on. Only the device's queue sleeps or closes. */
size_t wrapper_transmit(struct packet_queue *packet, struct frame **frames, size_t count);
size_t wrapper_allocate(struct packet_queue *packet, struct frame **frames, size_t count);
void wrapper_free(struct packet_queue *packet, struct frame **frames, size_t count);

/* Puts the wrapper in the driver's chain, or with NULL takes that role's out. */
void bypass_set_wrapper(struct bypass_driver *driver, enum wrapper_role role,
                        struct queue_wrapper *wrapper);

/* Puts the queue at the device's end of the chain. */
void bypass_set_device_queue(struct bypass_driver *driver, struct packet_queue *queue);
