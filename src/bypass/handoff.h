/*
 * The software hand-off: copies of frames go to another reactor in parcels, one message for each.
 * A courier belongs to its sender. It is freed only when no reactor runs, since one may be reading.
 */
#pragma once

#include "reactor/reactor.h"
#include "stack/packet.h"

enum errand { ERRAND_INPUT, ERRAND_TRANSMIT };

/* A frame in a parcel. Its bytes follow. */
struct enclosure {
    uint32_t size;
    uint16_t hops;
    uint8_t flags;
    uint8_t errand;
};

/* Called on the receiving reactor, for each frame in order. */
typedef void courier_recipient(struct reactor *reactor, const struct enclosure *enclosure);

/* NULL without memory. */
struct courier *courier_new(struct reactor *sender, courier_recipient *recipient);
void courier_free(struct courier *courier);

/* Copies the frame. Returns false if too much is on its way to that reactor already. */
bool courier_send(struct courier *courier, unsigned to, enum errand errand,
                  const struct frame *frame, uint16_t hops);

/* Whether a parcel has yet to be read. */
bool courier_busy(const struct courier *courier);
