/*
 * Messages between reactors. Each pair has a ring, made on first use. Messages are published once a
 * turn, and the doorbell is rung only for a reactor that sleeps.
 */
#pragma once

#include "base/list.h"
#include "base/ring.h"

struct reactor;

/* The sender owns the record, and must leave it alone until it hears back. */
struct message {
    struct list link; /* linked while it waits for room in the ring */
    void (*deliver)(struct message *message, struct reactor *reactor);
};

struct outbox {
    struct ring *ring;
    struct list waiting; /* messages */
    struct list link;    /* in the mailbox's `unflushed` */
};

struct mailbox {
    /* Other threads use this line. */
    alignas(CACHE_LINE) _Atomic bool has_mail;
    _Atomic bool sleeping;
    _Atomic(struct list *) posted;   /* newest first */
    int doorbell;                    /* an eventfd, watched for edges and never read */
    _Atomic(struct ring *) *inboxes; /* by sender, which sets its own; freed by this mailbox */

    alignas(CACHE_LINE) struct outbox *outboxes; /* by receiver */
    struct list unflushed;
    unsigned peers;
};

int mailbox_init(struct mailbox *mailbox, unsigned peers);

/* Precondition: no reactor is running. */
void mailbox_destroy(struct mailbox *mailbox);

/* Cannot fail: a message that finds the ring full waits at the sender. Order is kept. */
void mailbox_send(struct reactor *from, unsigned to, struct message *message);

/*
 * The same from any thread, and published at once. Each thread's posts keep their order. The
 * message's `link.prev` may point to one that was posted a little earlier, which is prefetched.
 */
void mailbox_post(struct mailbox *mailbox, struct message *message);

void mailbox_flush(struct reactor *reactor);
void mailbox_deliver(struct reactor *reactor);

/* Makes the owner take another turn. Any thread may call it. */
void mailbox_alert(struct mailbox *mailbox);

/* Returns whether the owner may sleep. Either way it calls mailbox_awake next. */
static inline bool mailbox_prepare_sleep(struct mailbox *mailbox)
{
    /* Sequentially consistent, as in mailbox_alert: one of the two sees the other's store. */
    mailbox->sleeping = true;
    return !mailbox->has_mail;
}

static inline void mailbox_awake(struct mailbox *mailbox)
{
    atomic_store_explicit(&mailbox->sleeping, false, memory_order_relaxed);
}
