/* Sending, publishing and delivering messages. */
#include "reactor/mailbox.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "reactor/reactor.h"

int mailbox_init(struct mailbox *mailbox, unsigned peers)
{
    *mailbox = (struct mailbox){
        .inboxes = calloc(peers, sizeof *mailbox->inboxes),
        .outboxes = calloc(peers, sizeof *mailbox->outboxes),
        .doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    list_init(&mailbox->unflushed);
    if (!mailbox->inboxes || !mailbox->outboxes || mailbox->doorbell < 0)
        return -errno;
    mailbox->peers = peers;
    for (unsigned i = 0; i < peers; i++) {
        list_init(&mailbox->outboxes[i].waiting);
        list_init(&mailbox->outboxes[i].link);
    }
    return 0;
}

void mailbox_destroy(struct mailbox *mailbox)
{
    for (unsigned i = 0; i < mailbox->peers; i++)
        free(mailbox->inboxes[i]);
    free(mailbox->inboxes);
    free(mailbox->outboxes);
    if (mailbox->doorbell >= 0)
        close(mailbox->doorbell);
}

void mailbox_send(struct reactor *from, unsigned to, struct message *message)
{
    struct outbox *outbox = &from->mailbox.outboxes[to];

    list_append(&outbox->waiting, &message->link);
    if (!list_linked(&outbox->link))
        list_append(&from->mailbox.unflushed, &outbox->link);
}

void mailbox_alert(struct mailbox *mailbox)
{
    mailbox->has_mail = true;
    if (mailbox->sleeping)
        eventfd_write(mailbox->doorbell, 1);
}

void mailbox_post(struct mailbox *mailbox, struct message *message)
{
    struct list *newest = atomic_load_explicit(&mailbox->posted, memory_order_relaxed);

    do
        message->link.next = newest;
    while (!atomic_compare_exchange_weak(&mailbox->posted, &newest, &message->link));
    /* Whoever found it empty alerts for all that follow, until the owner takes them. */
    if (!newest)
        mailbox_alert(mailbox);
}

static void deliver_posted(struct reactor *reactor)
{
    struct list in_order;

    list_init(&in_order);
    for (struct list *node = atomic_exchange(&reactor->mailbox.posted, NULL), *older; node;
         node = older) {
        older = node->next;
        __builtin_prefetch(node->prev, 1);
        list_prepend(&in_order, node);
    }
    while (!list_empty(&in_order)) {
        struct message *message = list_pop(&in_order, struct message, link);

        message->deliver(message, reactor);
    }
}

static bool open_ring(struct outbox *outbox, _Atomic(struct ring *) *inbox)
{
    outbox->ring = aligned_alloc(CACHE_LINE, sizeof *outbox->ring);
    if (!outbox->ring)
        return false;
    memset(outbox->ring, 0, sizeof *outbox->ring);
    *inbox = outbox->ring;
    return true;
}

/* Returns whether every message fitted. */
static bool fill_ring(struct outbox *outbox)
{
    while (!list_empty(&outbox->waiting)) {
        if (!ring_push(outbox->ring, list_first(&outbox->waiting, struct message, link)))
            return false;
        list_shift(&outbox->waiting);
    }
    return true;
}

void mailbox_flush(struct reactor *reactor)
{
    list_for_each (node, &reactor->mailbox.unflushed) {
        struct outbox *outbox = container_of(node, struct outbox, link);
        struct mailbox *peer =
            &reactor->group->reactors[outbox - reactor->mailbox.outboxes]->mailbox;

        if (!outbox->ring && !open_ring(outbox, &peer->inboxes[reactor->id]))
            continue;
        if (fill_ring(outbox))
            list_remove(&outbox->link);
        else
            reactor->scheduler.counters.mailbox_full++;
        ring_publish(outbox->ring);
        mailbox_alert(peer);
    }
}

void mailbox_deliver(struct reactor *reactor)
{
    struct mailbox *mailbox = &reactor->mailbox;
    void *batch[RING_SLOTS];

    /* Cleared before the rings are read, so that what is published meanwhile sets it again. */
    atomic_exchange(&mailbox->has_mail, false);
    if (mailbox->posted)
        deliver_posted(reactor);
    for (unsigned sender = 0; sender < mailbox->peers; sender++) {
        struct ring *ring = mailbox->inboxes[sender];
        const uint32_t count = ring ? ring_take(ring, batch) : 0;

        for (uint32_t i = 0; i < count; i++) {
            struct message *message = batch[i];

            message->deliver(message, reactor);
        }
    }
}
