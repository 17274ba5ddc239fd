/*
 * A channel, and the fibers that wait on it. Unlike all else between reactors it has a lock, since
 * a select must be able to claim one of several at once. With one reactor that is never taken.
 */
#pragma once

#include <weft/chan.h>

#include "fiber/wait.h"
#include "reactor/reactor.h"

struct weft_chan {
    _Atomic bool locked; /* for a few instructions, and a copy of one item */
    bool shared;
    bool closed;
    bool abandoned; /* the last of the selects frees it */
    uint32_t
        selects; /* that are under way, if it is shared: each takes the lock again as it wakes */
    struct list senders;   /* offers, only while it is full */
    struct list receivers; /* only while it is empty */
    size_t item_size;
    size_t capacity;
    size_t first;
    size_t count;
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

void chan_lock_slowly(weft_chan *chan);

static inline void chan_lock(weft_chan *chan)
{
    if (chan->shared &&
        unlikely(atomic_exchange_explicit(&chan->locked, true, memory_order_acquire)))
        chan_lock_slowly(chan);
}

static inline void chan_unlock(weft_chan *chan)
{
    atomic_store_explicit(&chan->locked, false, memory_order_release);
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
