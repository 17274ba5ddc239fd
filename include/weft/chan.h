/*
 * Channels, and waiting for the first of several things. Any fiber on any reactor may use a
 * channel.
 *
 * A call that returns -ETIMEDOUT or -ECANCELED has sent or taken nothing.
 */
#pragma once

#include <weft/conn.h>
#include <weft/fiber.h>

WEFT_BEGIN_API

typedef struct weft_chan weft_chan;

/*
 * Makes a channel that buffers `capacity` items. With a `capacity` of 0, a send waits for a
 * receiver. Returns 0, -EINVAL if the buffer is too large, or -ENOMEM. The caller must free *out.
 */
int weft_chan_new(weft_chan **out, size_t item_size, size_t capacity);

/*
 * Waits for room or a receiver, and copies the item. Returns 0, or -EPIPE once the channel is
 * closed.
 */
int weft_chan_send(weft_chan *chan, const void *item, weft_time deadline);

/*
 * Waits for the oldest item, and copies it to *item. Returns 0, or -EPIPE once the channel is
 * closed and empty.
 */
int weft_chan_recv(weft_chan *chan, void *item, weft_time deadline);

/* Closes the channel, and wakes every fiber that waits on it. Closing it again does nothing. */
void weft_chan_close(weft_chan *chan);

/* Frees the channel, and drops any items left in it. Precondition: no call on it is under way. */
void weft_chan_free(weft_chan *chan);

#define WEFT_SELECT_MAX 64

/*
 * One thing for weft_select to wait for. Set one of the first seven fields. A case with none set is
 * never chosen.
 */
typedef struct weft_case {
    weft_chan *send;     /* sends *item */
    weft_chan *recv;     /* receives into *item */
    weft_conn *readable; /* ready when a read would not wait. Consumes no input */
    weft_conn *writable; /* ready when a write of up to 256 KiB would not wait */
    weft_fiber *join;    /* joins the fiber, and frees it */
    weft_time at;        /* ready at this time */
    bool stopping;       /* ready when shutdown begins to drain: see weft_stopping */
    /* Set in the chosen case: 0, -EPIPE, -EBADF, or what the joined fiber returned. */
    int result;
    void *item;
} weft_case;

/*
 * Waits until a case is ready, performs only that case, and returns its index. If several are ready
 * it picks one at random, so none starves. Returns -EINVAL for more than WEFT_SELECT_MAX cases, or
 * for a case that sets two things to wait for.
 *
 * A connection stays readable while it holds part of a line, so read whole lines in a fiber of
 * their own.
 */
WEFT_INLINE int weft_select(weft_case *cases, size_t count, weft_time deadline);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_select_sized(weft_case *cases, size_t count, weft_time deadline, size_t case_size);

WEFT_INLINE int weft_select(weft_case *cases, size_t count, weft_time deadline)
{
    return weft_select_sized(cases, count, deadline, sizeof *cases);
}

WEFT_END_API
