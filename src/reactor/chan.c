/* Channels. An item for a fiber that waits is copied straight to or from that fiber's stack. */
#include "reactor/chan.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "fiber/slice.h"

int weft_chan_new(weft_chan **out, size_t item_size, size_t capacity)
{
    const struct reactor *reactor = reactor_for(__func__);
    size_t size;

    if (__builtin_mul_overflow(item_size, capacity, &size) || size > SIZE_MAX / 2)
        return -EINVAL;

    weft_chan *chan = malloc(sizeof *chan + size);

    if (!chan)
        return -ENOMEM;
    *chan = (weft_chan){
        .shared = reactor->group->count > 1, .item_size = item_size, .capacity = capacity};
    list_init(&chan->senders);
    list_init(&chan->receivers);
    *out = chan;
    return 0;
}

void chan_lock_slowly(weft_chan *chan)
{
    enum { LONGEST_PAUSE = 256 };

    /* Backing off lets the holder go on with its cache line. At length it may have lost its CPU. */
    for (unsigned pause = 4; atomic_load_explicit(&chan->locked, memory_order_relaxed) ||
                             atomic_exchange_explicit(&chan->locked, true, memory_order_acquire);
         pause = MIN(2 * pause, LONGEST_PAUSE)) {
        for (unsigned i = 0; i < pause; i++)
            cpu_relax();
        if (pause == LONGEST_PAUSE)
            sched_yield();
    }
}

static void unlock_or_free(weft_chan *chan)
{
    const bool is_unused = chan->abandoned && chan->selects == 0;

    chan_unlock(chan);
    if (is_unused)
        free(chan);
}

void chan_begin_select(weft_chan *chan)
{
    chan_lock(chan);
    chan->selects++;
}

void chan_end_select(weft_chan *chan)
{
    chan->selects--;
    unlock_or_free(chan);
}

void weft_chan_free(weft_chan *chan)
{
    /* The call that delivered the last item may not have let go of the lock yet. */
    chan_lock(chan);
    if (unlikely(!list_empty(&chan->senders) || !list_empty(&chan->receivers)))
        log_misuse(__func__, "was given a channel that a fiber waits on");
    chan->abandoned = true;
    unlock_or_free(chan);
}

static inline void copy_item(const weft_chan *chan, void *to, const void *from)
{
    if (likely(chan->item_size == sizeof(void *)))
        memcpy(to, from, sizeof(void *));
    else if (chan->item_size > 0)
        memcpy(to, from, chan->item_size);
}

static inline uint8_t *slot(weft_chan *chan, size_t offset)
{
    const size_t index = chan->first + offset;

    return chan->items +
           (index < chan->capacity ? index : index - chan->capacity) * chan->item_size;
}

static inline bool decide(struct decision *decision, int chosen, bool contested)
{
    int expected = UNDECIDED;

    if (contested)
        return atomic_compare_exchange_strong(&decision->chosen, &expected, chosen);
    if (atomic_load_explicit(&decision->chosen, memory_order_relaxed) != expected)
        return false;
    atomic_store_explicit(&decision->chosen, chosen, memory_order_relaxed);
    return true;
}

/* The oldest offer that still stands, now chosen, or NULL. */
static inline struct offer *claim(const weft_chan *chan, struct list *offers)
{
    while (!list_empty(offers)) {
        struct offer *offer = list_pop(offers, struct offer, link);

        if (decide(offer->decision, offer->index, chan->shared))
            return offer;
    }
    return NULL;
}

/* The fiber cannot leave its wait before this, so if it is parked, that is where. */
static inline void hear(struct decision *decision)
{
    decision->heard = true;
    if (likely(decision->fiber->state == FIBER_PARKED))
        wait_end(decision->fiber, 0);
}

static void hear_from_afar(struct message *message, struct reactor *reactor)
{
    hear(container_of(message, struct decision, message));
}

SLOW_PATH static void tell_afar(struct decision *decision)
{
    decision->message.deliver = hear_from_afar;
    mailbox_send(reactor_for(__func__),
                 container_of(decision->fiber->scheduler, struct reactor, scheduler)->id,
                 &decision->message);
}

HOT_PATH void tell(struct decision *decision, int result)
{
    decision->result = result;
    if (decision->fiber->scheduler == current_scheduler)
        hear(decision);
    else
        tell_afar(decision);
}

int decision_settle(struct decision *decision)
{
    if (likely(decision->heard))
        return atomic_load_explicit(&decision->chosen, memory_order_relaxed);
    if (decide(decision, WITHDRAWN, true))
        return WITHDRAWN;

    /* Another reactor has just chosen, and its word is on the way. */
    struct list nobody;

    list_init(&nobody);
    wait_shielded(current_scheduler, "a channel", &nobody);
    return decision->chosen;
}

HOT_PATH int try_send(weft_chan *chan, const void *item)
{
    if (unlikely(chan->closed))
        return -EPIPE;

    const struct offer *receiver = claim(chan, &chan->receivers);

    if (receiver) {
        copy_item(chan, receiver->item, item);
        tell(receiver->decision, 0);
    } else if (chan->count < chan->capacity) {
        copy_item(chan, slot(chan, chan->count++), item);
    } else {
        return -EAGAIN;
    }
    return 0;
}

HOT_PATH int try_recv(weft_chan *chan, void *item)
{
    const struct offer *sender = claim(chan, &chan->senders);

    if (chan->count > 0) {
        copy_item(chan, item, slot(chan, 0));
        if (sender)
            copy_item(chan, slot(chan, 0), sender->item); /* which is about to be the last */
        chan->first = chan->first + 1 < chan->capacity ? chan->first + 1 : 0;
        chan->count -= !sender;
    } else if (sender) {
        copy_item(chan, item, sender->item);
    } else {
        return chan->closed ? -EPIPE : -EAGAIN;
    }
    if (sender)
        tell(sender->decision, 0);
    return 0;
}

int chan_try_send(weft_chan *chan, const void *item)
{
    return try_send(chan, item);
}

int chan_try_recv(weft_chan *chan, void *item)
{
    return try_recv(chan, item);
}

/* Under the lock, which it lets go. */
static inline int wait_in(weft_chan *chan, struct list *offers, void *item, struct reactor *reactor,
                          weft_time deadline)
{
    struct decision decision;
    struct offer offer;

    offer.decision = &decision;
    offer.item = item;
    offer.index = 0;
    decision_init(&decision, reactor->scheduler.running);
    list_init(&offer.link);
    /* A callback is about to be refused, and could not wait to hear that its offer was taken. */
    if (likely(!decision.fiber->callback_depth))
        list_append(offers, &offer.link);
    chan_unlock(chan);

    const int error = wait_park(&reactor->scheduler, "a channel", deadline);

    if (likely(decision.heard) || decision_settle(&decision) != WITHDRAWN)
        return decision.result;
    chan_lock(chan);
    list_remove(&offer.link);
    chan_unlock(chan);
    return error;
}

int weft_chan_send(weft_chan *chan, const void *item, weft_time deadline)
{
    struct reactor *reactor = reactor_for(__func__);

    chan_lock(chan);

    const int result = try_send(chan, item);

    if (result == -EAGAIN)
        return wait_in(chan, &chan->senders, (void *)item, reactor, deadline);
    chan_unlock(chan);
    slice_checkpoint(&reactor->scheduler);
    return result;
}

int weft_chan_recv(weft_chan *chan, void *item, weft_time deadline)
{
    struct reactor *reactor = reactor_for(__func__);

    chan_lock(chan);

    const int result = try_recv(chan, item);

    if (result == -EAGAIN)
        return wait_in(chan, &chan->receivers, item, reactor, deadline);
    chan_unlock(chan);
    slice_checkpoint(&reactor->scheduler);
    return result;
}

void weft_chan_close(weft_chan *chan)
{
    reactor_for(__func__);
    chan_lock(chan);
    chan->closed = true;
    for (const struct offer *offer;
         (offer = claim(chan, &chan->receivers)) || (offer = claim(chan, &chan->senders));)
        tell(offer->decision, -EPIPE);
    chan_unlock(chan);
}
