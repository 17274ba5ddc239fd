/*
 * A channel, and the fibers that wait on it. Unlike all else between reactors it has locks, since a
 * select must be able to claim one of several at once. With one reactor they are never taken.
 */
#pragma once

#include <weft/chan.h>

#include "base/spin_lock.h"
#include "fiber/wait.h"
#include "reactor/reactor.h"

/* Where items enter the buffer, or leave it. Its own lock is enough for that while nobody waits. */
struct chan_end {
    alignas(CACHE_LINE) spin_lock lock;
    bool is_close_behind;                 /* the other end, which is busy on another core */
    _Atomic size_t passed;                /* items, ever */
    size_t limit;                         /* how far `passed` may go, as last seen */
    size_t slot;                          /* the next */
    _Atomic(const struct reactor *) user; /* the last */
};

/* All but its ends changes only under chan_lock. */
struct weft_chan {
    spin_lock lock; /* if it has no buffer */
    bool shared;
    bool closed;
    bool abandoned;        /* the last of the selects frees it */
    uint32_t selects;      /* under way, if it is shared: each locks it again as it wakes */
    struct list senders;   /* offers, only while it is full */
    struct list receivers; /* only while it is empty */
    size_t item_size;
    size_t capacity;
    struct chan_end in;
    struct chan_end out;
    uint8_t items[];
};

enum { UNDECIDED = -1, WITHDRAWN = -2 };

/* One fiber's wait on any number of channels. It is on that fiber's stack, as its offers are. */
struct decision {
    _Atomic int chosen; /* an offer's index, or one of the above. Whoever sets it has the say */
    int result;
    bool heard; /* the one who chose has finished with this record */
    struct weft_fiber *fiber;
    struct message message;
};

struct offer {
    struct list link;
    struct decision *decision;
    void *item;
    int index;
};

static inline void chan_lock(weft_chan *chan)
{
    if (!chan->shared)
        return;
    if (chan->capacity == 0) {
        spin_lock_take(&chan->lock);
    } else {
        spin_lock_take(&chan->in.lock);
        spin_lock_take(&chan->out.lock);
    }
}

static inline void chan_unlock(weft_chan *chan)
{
    if (!chan->shared)
        return;
    if (chan->capacity == 0) {
        spin_lock_give(&chan->lock);
    } else {
        spin_lock_give(&chan->out.lock);
        spin_lock_give(&chan->in.lock);
    }
}

/* chan_lock and chan_unlock for a whole select, which may let the lock go in between. */
void chan_begin_select(weft_chan *chan);
void chan_end_select(weft_chan *chan);

/* Under the lock. Each returns 0, -EPIPE, or -EAGAIN if it would have to wait. */
int chan_try_send(weft_chan *chan, const void *item);
int chan_try_recv(weft_chan *chan, void *item);

static inline void decision_init(struct decision *decision, struct weft_fiber *self)
{
    atomic_init(&decision->chosen, UNDECIDED);
    decision->heard = false;
    decision->fiber = self;
}

/*
 * After the fiber has woken, for whatever reason. Returns the offer that was taken up, or WITHDRAWN
 * if none was, and then none will be.
 */
int decision_settle(struct decision *decision);
