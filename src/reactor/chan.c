/* Channels. An item for a fiber that waits is copied straight to or from that fiber's stack. */
#include "reactor/chan.h"

#include <stdlib.h>
#include <string.h>

#include "fiber/slice.h"

int weft_chan_new(weft_chan **out, size_t item_size, size_t capacity)
{
    const struct reactor *reactor = reactor_for(__func__);
    size_t size;

    if (__builtin_mul_overflow(item_size, capacity, &size) || size > SIZE_MAX / 2)
        return -EINVAL;

    weft_chan *chan = aligned_alloc(CACHE_LINE, roundup(sizeof *chan + size, CACHE_LINE));

    if (!chan)
        return -ENOMEM;
    *chan = (weft_chan){
        .shared = reactor->group->count > 1, .item_size = item_size, .capacity = capacity};
    list_init(&chan->senders);
    list_init(&chan->receivers);
    *out = chan;
    return 0;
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

/* How many items can pass this end. `lead` is how far it may run ahead of the other. */
static inline size_t leeway(struct chan_end *end, const struct chan_end *other, size_t lead)
{
    const size_t passed = atomic_load_explicit(&end->passed, memory_order_relaxed);

    /* Acquire, with the release in `pass`: the other end has finished with those slots. */
    if (passed == end->limit)
        end->limit = atomic_load_explicit(&other->passed, memory_order_acquire) + lead;
    return end->limit - passed;
}

/*
 * `leeway` for an end that moves alone. Each look takes a cache line from the other end's core, so
 * one that keeps catching up lets the other get ahead first.
 */
static inline size_t paced_leeway(const weft_chan *chan, struct chan_end *end,
                                  const struct chan_end *other, size_t lead,
                                  const struct reactor *user)
{
    enum { FAR_ENOUGH = 256, MOST_PAUSES = 24, SLOTS_A_PAUSE = 8 };

    const size_t known = end->limit - atomic_load_explicit(&end->passed, memory_order_relaxed);

    if (likely(known > 0))
        return known;
    if (end->is_close_behind)
        spin_pause((unsigned)MIN(chan->capacity / SLOTS_A_PAUSE, MOST_PAUSES));

    const size_t found = leeway(end, other, lead);
    const struct reactor *other_user = atomic_load_explicit(&other->user, memory_order_relaxed);

    end->is_close_behind = found > 1 && found < FAR_ENOUGH && other_user && other_user != user;
    atomic_store_explicit(&end->user, user, memory_order_relaxed);
    return found;
}

static inline void pass(const weft_chan *chan, struct chan_end *end)
{
    end->slot = end->slot + 1 < chan->capacity ? end->slot + 1 : 0;
    atomic_store_explicit(&end->passed,
                          atomic_load_explicit(&end->passed, memory_order_relaxed) + 1,
                          memory_order_release);
}

static inline void put(weft_chan *chan, const void *item)
{
    copy_item(chan, chan->items + chan->in.slot * chan->item_size, item);
    pass(chan, &chan->in);
}

static inline void take(weft_chan *chan, void *item)
{
    copy_item(chan, item, chan->items + chan->out.slot * chan->item_size);
    pass(chan, &chan->out);
}

/* Taking a lock waits for earlier stores, so a slot's line must come from the receiver sooner. */
static inline void prefetch_free_slot(const weft_chan *chan)
{
    enum { AHEAD = 16, CLEAR_OF_RECEIVER = AHEAD + 8 };

    const struct chan_end *in = &chan->in;
    const size_t slot = in->slot + AHEAD;

    if (in->limit - atomic_load_explicit(&in->passed, memory_order_relaxed) >= CLEAR_OF_RECEIVER)
        __builtin_prefetch(chan->items + (slot < chan->capacity ? slot : slot - chan->capacity) *
                                             chan->item_size,
                           1);
}

/* These two lock one end, so that a sender and a receiver can work at once. */
static inline bool put_alone(weft_chan *chan, const void *item, const struct reactor *reactor)
{
    spin_lock_take(&chan->in.lock);

    const bool can = !chan->closed && list_empty(&chan->receivers) &&
                     paced_leeway(chan, &chan->in, &chan->out, chan->capacity, reactor);

    if (can) {
        put(chan, item);
        prefetch_free_slot(chan);
    }
    spin_lock_give(&chan->in.lock);
    return can;
}

static inline bool take_alone(weft_chan *chan, void *item, const struct reactor *reactor)
{
    spin_lock_take(&chan->out.lock);

    const bool can =
        list_empty(&chan->senders) && paced_leeway(chan, &chan->out, &chan->in, 0, reactor);

    if (can)
        take(chan, item);
    spin_lock_give(&chan->out.lock);
    return can;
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

/* At once, and not with the turn's other messages, so that both ends of a buffer keep busy. */
SLOW_PATH static void tell_afar(struct decision *decision)
{
    decision->message = (struct message){.deliver = hear_from_afar};
    mailbox_post(&container_of(decision->fiber->scheduler, struct reactor, scheduler)->mailbox,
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
    } else if (chan->capacity && leeway(&chan->in, &chan->out, chan->capacity)) {
        put(chan, item);
    } else {
        return -EAGAIN;
    }
    return 0;
}

HOT_PATH int try_recv(weft_chan *chan, void *item)
{
    const struct offer *sender = claim(chan, &chan->senders);

    if (chan->capacity && leeway(&chan->out, &chan->in, 0)) {
        take(chan, item);
        if (sender && leeway(&chan->in, &chan->out, chan->capacity))
            put(chan, sender->item);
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
    int result = 0;

    if (!chan->shared || !chan->capacity || !put_alone(chan, item, reactor)) {
        chan_lock(chan);
        result = try_send(chan, item);
        if (result == -EAGAIN)
            return wait_in(chan, &chan->senders, (void *)item, reactor, deadline);
        chan_unlock(chan);
    }
    slice_checkpoint(&reactor->scheduler);
    return result;
}

int weft_chan_recv(weft_chan *chan, void *item, weft_time deadline)
{
    struct reactor *reactor = reactor_for(__func__);
    int result = 0;

    if (!chan->shared || !chan->capacity || !take_alone(chan, item, reactor)) {
        chan_lock(chan);
        result = try_recv(chan, item);
        if (result == -EAGAIN)
            return wait_in(chan, &chan->receivers, item, reactor, deadline);
        chan_unlock(chan);
    }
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
