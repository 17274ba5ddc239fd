/*
 * A copy of the frames that pass one reactor's queue, for one reader on another thread. A tap
 * wraps the queue. The reactor never waits for the reader: what does not fit is dropped, and
 * counted.
 */
#pragma once

#include "bypass/capture/filter.h"
#include "reactor/reactor.h"

enum { TAP_LONGEST_COPY = 262144 };

struct tap;
struct bypass_driver;

/* As in a pcap file with nanoseconds. The bytes follow it. */
struct tap_record {
    uint32_t seconds;
    uint32_t nanoseconds;
    uint32_t size;
    uint32_t whole_size;
};

/* The reader's calls. */

/* It copies up to `longest` bytes of each frame that the filter takes. NULL without memory. */
struct tap *tap_new(const struct filter *filter, uint32_t longest);

/* Stores the head of the oldest record, and returns whether there is one. */
bool tap_peek(struct tap *tap, struct tap_record *record);

/* Moves that record, with its bytes, to `to`. */
void tap_take(struct tap *tap, const struct tap_record *record, uint8_t *to);

uint64_t tap_drops(const struct tap *tap);

/* The reactor detaches it at its next poll. What it holds can still be read. */
void tap_stop(struct tap *tap);

/* Stops it. The last of the reader and the reactor to let go frees it. */
void tap_free(struct tap *tap);

/* The reactor's calls. */

/* Does nothing on one that has no queue of the device's. Returns 0. */
int tap_attach(struct reactor *reactor, void *tap);

void tap_detach(struct bypass_driver *driver);
