/* Parcels. One is open for more frames until the end of the turn, when the mailbox sends it. */
#include "bypass/handoff.h"

enum {
    PARCELS_PER_RECIPIENT = 128,
    PARCEL_FILL = 16 * 1024,
    PARCEL_SPACE = 65 * 1024, /* for one reassembled datagram; untouched, it costs nothing */
};

struct parcel {
    struct message message;
    courier_recipient *recipient;
    _Atomic bool read; /* set by the recipient, in place of a reply that might wake the sender */
    struct list link;
    size_t used;
    alignas(struct enclosure) uint8_t space[PARCEL_SPACE];
};

struct destination {
    struct list parcels; /* oldest first, which is the order that they are read in */
    unsigned count;
};

struct courier {
    struct reactor *sender;
    courier_recipient *recipient;
    unsigned destination_count;
    struct destination destinations[];
};

static size_t space_for(size_t frame_size)
{
    return roundup(sizeof(struct enclosure) + frame_size, sizeof(struct enclosure));
}

static void deliver(struct message *message, struct reactor *reactor)
{
    struct parcel *parcel = container_of(message, struct parcel, message);

    for (size_t at = 0; at < parcel->used;) {
        const struct enclosure *enclosure = (const struct enclosure *)(parcel->space + at);

        parcel->recipient(reactor, enclosure);
        at += space_for(enclosure->size);
    }
    /* Release: its bytes have been read before the sender writes them again. */
    atomic_store_explicit(&parcel->read, true, memory_order_release);
}

struct courier *courier_new(struct reactor *sender, courier_recipient *recipient)
{
    const unsigned count = sender->group->count;
    struct courier *courier = calloc(1, sizeof *courier + count * sizeof(struct destination));

    if (!courier)
        return NULL;
    *courier = (struct courier){sender, recipient, count};
    for (unsigned i = 0; i < count; i++)
        list_init(&courier->destinations[i].parcels);
    return courier;
}

void courier_free(struct courier *courier)
{
    for (unsigned i = 0; courier && i < courier->destination_count; i++)
        list_for_each (node, &courier->destinations[i].parcels)
            free(container_of(node, struct parcel, link));
    free(courier);
}

static struct parcel *newest(const struct destination *destination)
{
    return destination->count > 0 ? container_of(destination->parcels.prev, struct parcel, link)
                                  : NULL;
}

static struct parcel *empty_parcel(struct destination *destination)
{
    if (destination->count > 0 && list_first(&destination->parcels, struct parcel, link)->read)
        return list_pop(&destination->parcels, struct parcel, link);

    struct parcel *parcel =
        destination->count < PARCELS_PER_RECIPIENT ? malloc(sizeof *parcel) : NULL;

    destination->count += parcel != NULL;
    return parcel;
}

static struct parcel *parcel_with_room(struct courier *courier, unsigned to, size_t space)
{
    struct destination *destination = &courier->destinations[to];
    struct parcel *parcel = newest(destination);

    if (parcel && list_linked(&parcel->message.link) && parcel->used + space <= PARCEL_FILL)
        return parcel;
    parcel = empty_parcel(destination);
    if (!parcel)
        return NULL;
    parcel->message.deliver = deliver;
    parcel->recipient = courier->recipient;
    parcel->used = 0;
    atomic_store_explicit(&parcel->read, false, memory_order_relaxed);
    list_append(&destination->parcels, &parcel->link);
    mailbox_send(courier->sender, to, &parcel->message);
    return parcel;
}

bool courier_send(struct courier *courier, unsigned to, enum errand errand,
                  const struct frame *frame, uint16_t hops)
{
    /* What is cut off is beyond the end of any IP packet. */
    const size_t size = MIN(frame->buffer.size, PARCEL_SPACE - sizeof(struct enclosure));
    struct parcel *parcel = parcel_with_room(courier, to, space_for(size));

    if (!parcel)
        return false;

    struct enclosure *enclosure = (struct enclosure *)(parcel->space + parcel->used);

    *enclosure =
        (struct enclosure){(uint32_t)size, hops, (uint8_t)(frame->flags & ~FRAME_ON_HEAP), errand};
    memcpy(enclosure + 1, frame->buffer.data, size);
    parcel->used += space_for(size);
    return true;
}

bool courier_busy(const struct courier *courier)
{
    for (unsigned i = 0; i < courier->destination_count; i++) {
        const struct parcel *parcel = newest(&courier->destinations[i]);

        if (parcel && !parcel->read)
            return true;
    }
    return false;
}
