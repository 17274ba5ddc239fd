/* What a simulated device or link reads and changes in a frame. */
#pragma once

#include "stack/wire.h"

/* Offsets into a frame that holds a whole IP packet. */
struct layout {
    size_t ip;
    size_t payload;
    size_t end;       /* before any padding */
    uint8_t protocol; /* IPPROTO_FRAGMENT for a fragment */
    struct flow flow; /* as the receiver sees it; the ports are 0 but for TCP and UDP */
};

/* The size of the Ethernet header, with any tag. Precondition: the frame has one. */
size_t link_header_size(const uint8_t *frame);

/* Returns false for anything else. The frame may be any bytes at all. */
bool layout_read(struct layout *layout, const uint8_t *frame, size_t size);

/* Whether it is TCP or UDP, with a right checksum. */
bool layout_checksum_good(const struct layout *layout, const uint8_t *frame);

/* For FRAME_FINISH_TCP and FRAME_FINISH_UDP. */
void layout_finish_checksum(const struct layout *layout, uint8_t *frame);

/* Returns whether the packet takes ECN marks, and now has one. */
bool layout_mark(const struct layout *layout, uint8_t *frame);

/*
 * For FRAME_SEGMENT: builds the segment that starts `offset` into the text, and returns the size of
 * its frame. Its checksum is still to be finished.
 */
size_t layout_cut_segment(const struct layout *layout, const uint8_t *whole, size_t offset,
                          size_t segment_size, uint8_t *out);

/* Precondition: it is TCP. */
static inline size_t layout_text(const struct layout *layout, const uint8_t *frame)
{
    return layout->payload +
           (size_t)(((const struct tcp_header *)(frame + layout->payload))->words >> 4) * 4;
}
