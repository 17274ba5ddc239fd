/* Batches. One is open for more frames until the end of the turn, when the mailbox sends it. */
#include "bypass/handoff.h"

enum {
    BATCHES_PER_RECIPIENT = 128,
    MORE_BATCHES_FOR_DATAGRAMS = 128,
    BATCH_FILL = 16 * 1024,
    BATCH_SPACE = 65 * 1024, /* for one reassembled datagram; untouched, it costs nothing */
};

struct batch {
    struct message message;
    handoff_recipient *recipient;
    _Atomic bool read; /* set by the recipient, in place of a reply that might wake the sender */
    struct list link;
    size_t used;
    alignas(struct frame_copy) uint8_t space[BATCH_SPACE];
};

struct destination {
    struct list batches; /* oldest first, which is the order that they are read in */
    unsigned count;
    struct list spares; /* batches that have been read */
};

struct handoff {
    struct reactor *sender;
    handoff_recipient *recipient;
    unsigned destination_count;
    struct destination destinations[];
};

static size_t space_for(size_t frame_size, unsigned flags)
{
    const size_t trailer = flags & FRAME_TIMESTAMPED ? sizeof(struct copied_timestamp) : 0;

    return roundup(sizeof(struct frame_copy) + frame_size + trailer, sizeof(struct frame_copy));
}

static void deliver(struct message *message, struct reactor *reactor)
{
    struct batch *batch = container_of(message, struct batch, message);

    for (size_t at = 0; at < batch->used;) {
        const struct frame_copy *frame_copy = (const struct frame_copy *)(batch->space + at);

        batch->recipient(reactor, frame_copy);
        at += space_for(frame_copy->size, frame_copy->flags);
    }
    /* Release: its bytes have been read before the sender writes them again. */
    atomic_store_explicit(&batch->read, true, memory_order_release);
}

struct handoff *handoff_new(struct reactor *sender, handoff_recipient *recipient)
{
    const unsigned count = sender->group->count;
    struct handoff *handoff = calloc(1, sizeof *handoff + count * sizeof(struct destination));

    if (!handoff)
        return NULL;
    *handoff = (struct handoff){sender, recipient, count};
    for (unsigned i = 0; i < count; i++) {
        list_init(&handoff->destinations[i].batches);
        list_init(&handoff->destinations[i].spares);
    }
    return handoff;
}

void handoff_free(struct handoff *handoff)
{
    for (unsigned i = 0; handoff && i < handoff->destination_count; i++) {
        list_splice(&handoff->destinations[i].batches, &handoff->destinations[i].spares);
        list_for_each (node, &handoff->destinations[i].batches)
            free(container_of(node, struct batch, link));
    }
    free(handoff);
}

static struct batch *newest(const struct destination *destination)
{
    return destination->count > 0 ? container_of(destination->batches.prev, struct batch, link)
                                  : NULL;
}

static struct batch *empty_batch(struct destination *destination, unsigned most_unread)
{
    while (destination->count > 0 && list_first(&destination->batches, struct batch, link)->read) {
        list_prepend(&destination->spares,
                     &list_pop(&destination->batches, struct batch, link)->link);
        destination->count--;
    }
    if (destination->count >= most_unread)
        return NULL;

    struct batch *batch = list_empty(&destination->spares)
                              ? malloc(sizeof *batch)
                              : list_pop(&destination->spares, struct batch, link);

    destination->count += batch != NULL;
    return batch;
}

static struct batch *batch_with_room(struct handoff *handoff, unsigned to, size_t space,
                                     bool is_datagram)
{
    struct destination *destination = &handoff->destinations[to];
    struct batch *batch = newest(destination);
    const unsigned most_unread =
        BATCHES_PER_RECIPIENT + (is_datagram ? MORE_BATCHES_FOR_DATAGRAMS : 0);

    if (batch && list_linked(&batch->message.link) && batch->used + space <= BATCH_FILL &&
        destination->count <= most_unread)
        return batch;
    batch = empty_batch(destination, most_unread);
    if (!batch)
        return NULL;
    batch->message.deliver = deliver;
    batch->recipient = handoff->recipient;
    batch->used = 0;
    atomic_store_explicit(&batch->read, false, memory_order_relaxed);
    list_append(&destination->batches, &batch->link);
    mailbox_send(handoff->sender, to, &batch->message);
    return batch;
}

bool handoff_send(struct handoff *handoff, unsigned to, enum action action,
                  const struct frame *frame, uint16_t hops)
{
    /* What is cut off is beyond the end of any IP packet. */
    const size_t size = MIN(frame->buffer.size, BATCH_SPACE - space_for(0, FRAME_TIMESTAMPED));
    const size_t space = space_for(size, frame->flags);
    struct batch *batch = batch_with_room(handoff, to, space, action == ACTION_INPUT_DATAGRAM);

    if (!batch)
        return false;

    struct frame_copy *frame_copy = (struct frame_copy *)(batch->space + batch->used);

    *frame_copy =
        (struct frame_copy){(uint32_t)size, hops, (uint8_t)(frame->flags & ~FRAME_ON_HEAP), action};
    memcpy(frame_copy + 1, frame->buffer.data, size);
    if (frame->flags & FRAME_TIMESTAMPED)
        memcpy((uint8_t *)(frame_copy + 1) + size,
               &(struct copied_timestamp){frame->arrived, frame->arrived_kind},
               sizeof(struct copied_timestamp));
    batch->used += space;
    return true;
}

bool handoff_busy(const struct handoff *handoff)
{
    for (unsigned i = 0; i < handoff->destination_count; i++) {
        const struct batch *batch = newest(&handoff->destinations[i]);

        if (batch && !batch->read)
            return true;
    }
    return false;
}
