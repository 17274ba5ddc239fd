/*
 * The software hand-off: copies of frames go to another reactor in batches, one message for each.
 * A handoff belongs to its sender. It is freed only when no reactor runs, since one may be reading.
 */
#pragma once

#include "reactor/reactor.h"
#include "stack/packet.h"

enum action {
    ACTION_INPUT,
    ACTION_TRANSMIT,
    ACTION_INPUT_DATAGRAM, /* which may use batches that other frames may not */
};

/* A frame in a batch. Its bytes follow. A takeover shares this layout between two processes. */
struct frame_copy {
    uint32_t size;
    uint16_t hops;
    uint8_t flags;
    uint8_t action;
};

/* Follows the bytes of a copy that has FRAME_TIMESTAMPED, unaligned. */
struct copied_timestamp {
    weft_time arrived;
    weft_timestamp_kind kind;
};

/* Called on the receiving reactor, for each frame in order. */
typedef void handoff_recipient(struct reactor *reactor, const struct frame_copy *frame_copy);

/* NULL without memory. */
struct handoff *handoff_new(struct reactor *sender, handoff_recipient *recipient);
void handoff_free(struct handoff *handoff);

/* Copies the frame. Returns false if too much is on its way to that reactor already. */
bool handoff_send(struct handoff *handoff, unsigned to, enum action action,
                  const struct frame *frame, uint16_t hops);

/* Whether a batch has yet to be read. */
bool handoff_busy(const struct handoff *handoff);
