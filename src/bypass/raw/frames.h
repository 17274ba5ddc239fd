/* A raw-frame handle. Only its reactor touches it, and its last user frees it. */
#pragma once

#include <weft/frames.h>

#include "bypass/driver.h"

struct weft_frames {
    struct bypass_driver *driver;
    struct packet_queue *queue;
    struct scheduler *scheduler;
    weft_device_id id;
    weft_claim claim;
    uint32_t capacity;
    unsigned calls_this_turn;
    unsigned references;
    bool closed;
    struct list receivers;
    struct list pausers; /* only a close wakes these */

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

/* Puts the handles' poll in place of the driver's for as long as one is open. */
void frames_choose_poller(struct bypass_driver *driver);
