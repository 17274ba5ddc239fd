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

/* With a `capacity` of 0, a send waits for its receiver. The caller must free *out. */
int weft_chan_new(weft_chan **out, size_t item_size, size_t capacity);

/* Waits for room or a receiver, and copies the item. Returns 0, or -EPIPE once it is closed. */
int weft_chan_send(weft_chan *chan, const void *item, weft_time deadline);

/* Waits for the oldest item. Returns 0, or -EPIPE once it is closed and empty. */
int weft_chan_recv(weft_chan *chan, void *item, weft_time deadline);

/* Wakes all who wait on it. Closing it again does nothing. */
void weft_chan_close(weft_chan *chan);

/* Precondition: no call on it is under way. It drops the items that are left. */
void weft_chan_free(weft_chan *chan);

#define WEFT_SELECT_MAX 64

/* One thing to wait for. Set one of the first seven; a case with none is never chosen. */
typedef struct weft_case {
    weft_chan *send;     /* sends *item */
    weft_chan *recv;     /* receives into *item */
    weft_conn *readable; /* until a read would not wait. It takes nothing */
    weft_conn *writable; /* until a write of up to 256 KiB would not wait */
    weft_fiber *join;    /* joins it, and frees it */
    weft_time at;        /* until this time */
    bool stopping;       /* until shutdown begins to drain: see weft_stopping */
    int result;          /* if it is chosen: 0, -EPIPE, -EBADF, or what the joined fiber returned */
    void *item;
} weft_case;

/*
 * Waits until a case is ready, does that one alone, and returns its index. Of several it picks one
 * at random, so none starves. Returns -EINVAL past WEFT_SELECT_MAX, or for a case with two things.
 * A connection stays readable while it holds part of a line, so give such reads their own fiber.
 */
WEFT_INLINE int weft_select(weft_case *cases, size_t count, weft_time deadline);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_select_sized(weft_case *cases, size_t count, weft_time deadline, size_t case_size);

WEFT_INLINE int weft_select(weft_case *cases, size_t count, weft_time deadline)
{
    return weft_select_sized(cases, count, deadline, sizeof *cases);
}

WEFT_END_API
