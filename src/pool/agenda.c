/* Booking, cancelling and running a thread's continuations. */
#include "pool/agenda.h"

#include <stdlib.h>

#include "pool/queue.h"
#include "reactor/reactor.h"

enum { MAX_BOOKINGS = 65536, BOOKINGS_A_RUN = 64 };

struct booking {
    struct list link; /* in one of the agenda's lists, unless it is running */
    struct timer timer;
    struct agenda *agenda;
    uint64_t serial; /* changes once it is too late to cancel */
    weft_continuation then;
    int result;
    struct reactor *home; /* where its pin belongs */
    struct message homecoming;
};

void agenda_init(struct agenda *agenda, void (*rouse)(struct agenda *agenda))
{
    *agenda = (struct agenda){.next_due = WEFT_FOREVER, .rouse = rouse, .lock = BRIEF_LOCK};
    list_init(&agenda->delayed);
    list_init(&agenda->due);
    list_init(&agenda->unused);
}

void agenda_destroy(struct agenda *agenda)
{
    list_for_each (node, &agenda->unused)
        free(container_of(node, struct booking, link));
    free(agenda->wheel);
}

/* Every change ends here. */
static void unlock_and_rouse(struct agenda *agenda)
{
    const weft_time before = agenda->next_due;
    const weft_time due = !list_empty(&agenda->due)       ? 0
                          : !list_empty(&agenda->delayed) ? agenda->wheel->next_due
                                                          : WEFT_FOREVER;

    agenda->next_due = due;
    pthread_mutex_unlock(&agenda->lock);
    if (due < before)
        agenda->rouse(agenda);
}

static void fall_due(struct timer *timer)
{
    struct booking *booking = container_of(timer, struct booking, timer);

    list_remove(&booking->link);
    list_append(&booking->agenda->due, &booking->link);
}

static void retire(struct booking *booking)
{
    struct agenda *agenda = booking->agenda;

    pthread_mutex_lock(&agenda->lock);
    list_prepend(&agenda->unused, &booking->link);
    agenda->open--;
    pthread_mutex_unlock(&agenda->lock);
}

static void drop_pin(struct message *homecoming, struct reactor *home)
{
    struct booking *booking = container_of(homecoming, struct booking, homecoming);

    weft_discard(booking->then);
    retire(booking);
}

static void end_booking(struct booking *booking)
{
    if (!booking->home)
        retire(booking);
    else if (current_scheduler == &booking->home->scheduler)
        drop_pin(&booking->homecoming, booking->home);
    else
        mailbox_post(&booking->home->mailbox, &booking->homecoming);
}

static int make_room(struct agenda *agenda, bool is_delayed)
{
    if (agenda->closed)
        return -ESHUTDOWN;
    if (agenda->open == MAX_BOOKINGS)
        return -ENOBUFS;
    if (is_delayed && !agenda->wheel) {
        agenda->wheel = malloc(sizeof *agenda->wheel);
        if (!agenda->wheel)
            return -ENOMEM;
        wheel_init(agenda->wheel, weft_now());
    }
    if (list_empty(&agenda->unused)) {
        struct booking *booking = malloc(sizeof *booking);

        if (!booking)
            return -ENOMEM;
        *booking = (struct booking){.agenda = agenda, .homecoming.deliver = drop_pin};
        timer_init(&booking->timer, fall_due);
        list_append(&agenda->unused, &booking->link);
    }
    return 0;
}

int agenda_book(struct agenda *agenda, weft_booking *out, weft_continuation then, weft_time delay)
{
    pthread_mutex_lock(&agenda->lock);

    const int error = make_room(agenda, delay > 0);

    if (!error) {
        struct booking *booking = list_pop(&agenda->unused, struct booking, link);

        agenda->open++;
        booking->then = then;
        booking->result = 0;
        booking->home = then.pin ? reactor_for("a call with a pinned continuation") : NULL;
        list_append(delay > 0 ? &agenda->delayed : &agenda->due, &booking->link);
        if (delay > 0)
            timer_set(agenda->wheel, &booking->timer, weft_after(delay));
        if (out) {
            out->slot = booking;
            out->serial = booking->serial;
        }
    }
    unlock_and_rouse(agenda);
    return error;
}

static struct booking *claim(struct booking *booking)
{
    list_remove(&booking->link);
    timer_cancel(&booking->timer);
    booking->serial++;
    return booking;
}

bool agenda_cancel(weft_booking handle)
{
    struct booking *booking = handle.slot;
    struct agenda *agenda = booking->agenda;

    pthread_mutex_lock(&agenda->lock);

    const bool in_time = booking->serial == handle.serial;

    if (in_time)
        claim(booking);
    unlock_and_rouse(agenda);
    if (in_time)
        end_booking(booking);
    return in_time;
}

void agenda_close(struct agenda *agenda)
{
    pthread_mutex_lock(&agenda->lock);
    agenda->closed = true;
    list_for_each (node, &agenda->delayed) {
        struct booking *booking = container_of(node, struct booking, link);

        timer_cancel(&booking->timer);
        booking->result = -ESHUTDOWN;
    }
    list_splice(&agenda->due, &agenda->delayed);
    unlock_and_rouse(agenda);
}

static struct booking *claim_next(struct agenda *agenda)
{
    struct booking *booking = NULL;

    pthread_mutex_lock(&agenda->lock);
    if (!list_empty(&agenda->delayed))
        wheel_advance(agenda->wheel, weft_now());
    if (!list_empty(&agenda->due))
        booking = claim(list_first(&agenda->due, struct booking, link));
    unlock_and_rouse(agenda);
    return booking;
}

void agenda_run(struct agenda *agenda)
{
    struct booking *booking;

    for (unsigned i = 0; i < BOOKINGS_A_RUN && (booking = claim_next(agenda)); i++) {
        if (booking->then.fn)
            booking->then.fn(booking->then.arg, booking->result);
        end_booking(booking);
    }
}
