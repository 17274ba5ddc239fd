/* A raw-frame handle. Only its reactor touches it, and its last user frees it. */
#pragma once

#include <weft/frames.h>

#include "bypass/driver.h"

struct weft_frames {
    struct queue_wrapper wrapper;
    struct poller poller; /* only for the second device, whose wrapper is in no chain */
    struct bypass_driver *driver;
    struct scheduler *scheduler;
    weft_device_id id;
    weft_claim claim;
    uint32_t capacity;
    unsigned calls_this_turn;
    unsigned references;
    bool closed;
    struct list receivers;
    struct list senders; /* only a close wakes these */

    /* What arrived in the reactor's own polls, linked by buffer.next. */
    struct buffer *backlog;
    struct buffer **backlog_end;
    size_t backlog_count;
    weft_time patient_until; /* with a full backlog, frames wait in the device until then */
};

/* input.c */

/* Claimed frames, from the backlog or else from the device. Others go on their way. */
size_t frames_take(weft_frames *frames, struct frame **batch, size_t count);

void frames_drop_backlog(weft_frames *frames);

/* Has the reactor's polls fill the handle's backlog, from one call to the other. */
void frames_attach(weft_frames *frames);
void frames_detach(weft_frames *frames);
