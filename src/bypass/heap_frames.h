/* Frames in ordinary memory, for a queue with no device's to give. They are copied to be sent. */
#pragma once

#include "memory/slab.h"
#include "stack/packet.h"

static inline void heap_frames_init(struct slab *slab, size_t frame_capacity)
{
    slab_init(slab, sizeof(struct frame) + FRAME_HEADROOM + frame_capacity);
}

static inline bool frame_is_on_heap(const struct frame *frame)
{
    return frame->start == (const uint8_t *)(frame + 1) + FRAME_HEADROOM;
}

static inline size_t heap_frames_allocate(struct slab *slab, struct frame **frames, size_t count)
{
    size_t made = 0;

    for (; made < count && (frames[made] = slab_alloc(slab)); made++)
        frames[made]->start = (uint8_t *)(frames[made] + 1) + FRAME_HEADROOM;
    return made;
}
