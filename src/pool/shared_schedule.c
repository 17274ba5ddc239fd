/* What threads add to a schedule: a lock, a bound, a wake-up, and a pin's way back. */
#include "pool/shared_schedule.h"

#include <stdlib.h>

#include "pool/queue.h"
#include "reactor/reactor.h"

enum { MAX_OPEN = 65536, MOST_IN_A_RUN = 64 };

struct shared_record {
    struct scheduled record;
    struct reactor *pin_owner; /* NULL without a pin */
    struct message drop_pin;
};

static struct shared_record *shared_record_of(struct scheduled *record)
{
    return container_of(record, struct shared_record, record);
}

static struct shared_schedule *shared_of(const struct scheduled *record)
{
    return container_of(record->schedule, struct shared_schedule, schedule);
}

static void free_record(struct scheduled *record)
{
    struct shared_schedule *shared = shared_of(record);

    pthread_mutex_lock(&shared->lock);
    scheduled_free(record);
    shared->open--;
    pthread_mutex_unlock(&shared->lock);
}

static void drop_pin(struct message *message, struct reactor *pin_owner)
{
    struct scheduled *record = &container_of(message, struct shared_record, drop_pin)->record;

    weft_discard(record->then);
    free_record(record);
}

static void end_record(struct scheduled *record)
{
    struct shared_record *own = shared_record_of(record);

    if (!own->pin_owner)
        free_record(record);
    else if (current_scheduler == &own->pin_owner->scheduler)
        drop_pin(&own->drop_pin, own->pin_owner);
    else
        mailbox_post(&own->pin_owner->mailbox, &own->drop_pin);
}

static void init_record(struct scheduled *record)
{
    shared_record_of(record)->drop_pin.deliver = drop_pin;
}

void shared_schedule_init(struct shared_schedule *shared,
                          void (*wake)(struct shared_schedule *shared))
{
    static const weft_time unmeasured; /* nothing here asks how long a record has been due */

    *shared = (struct shared_schedule){
        .next_due = WEFT_FOREVER,
        .wake = wake,
        .lock = BRIEF_LOCK,
        .schedule = {.now = &unmeasured,
                     .record_size = sizeof(struct shared_record),
                     .init_record = init_record},
    };
    schedule_init(&shared->schedule);
}

void shared_schedule_destroy(struct shared_schedule *shared)
{
    schedule_destroy(&shared->schedule);
    free(shared->schedule.wheel);
}

static weft_time next_delayed(const struct shared_schedule *shared)
{
    return shared->schedule.wheel && !shared->closed ? shared->schedule.wheel->next_due
                                                     : WEFT_FOREVER;
}

/* Every change ends here. */
static void unlock_and_wake(struct shared_schedule *shared)
{
    const weft_time before = shared->next_due;
    const weft_time due = list_empty(&shared->schedule.due) ? next_delayed(shared) : 0;

    shared->next_due = due;
    pthread_mutex_unlock(&shared->lock);
    if (due < before)
        shared->wake(shared);
}

static int make_room(struct shared_schedule *shared, bool is_delayed)
{
    struct schedule *schedule = &shared->schedule;

    if (shared->closed)
        return -ESHUTDOWN;
    if (shared->open == MAX_OPEN)
        return -ENOBUFS;
    if (is_delayed && !schedule->wheel) {
        schedule->wheel = malloc(sizeof *schedule->wheel);
        if (!schedule->wheel)
            return -ENOMEM;
        wheel_init(schedule->wheel, weft_now());
    }
    return 0;
}

int shared_schedule_add(struct shared_schedule *shared, weft_ticket *out, weft_continuation then,
                        weft_time delay)
{
    pthread_mutex_lock(&shared->lock);

    const int error = make_room(shared, delay > 0);
    struct scheduled *record = error ? NULL : schedule_take(&shared->schedule, then, 0);

    if (record) {
        const weft_ticket ticket = scheduled_start(record, delay > 0 ? weft_after(delay) : 0);

        shared->open++;
        shared_record_of(record)->pin_owner =
            then.pin ? reactor_for("a call with a pinned continuation") : NULL;
        if (out) {
            out->record = ticket.record;
            out->serial = ticket.serial;
        }
    }
    unlock_and_wake(shared);
    return record || error ? error : -ENOMEM;
}

bool shared_schedule_cancel(weft_ticket ticket)
{
    struct shared_schedule *shared = shared_of(ticket.record);

    pthread_mutex_lock(&shared->lock);

    const bool in_time = scheduled_claim_ticket(ticket);

    unlock_and_wake(shared);
    if (in_time)
        end_record(ticket.record);
    return in_time;
}

static void end_delay(struct scheduled *record)
{
    if (list_linked(&record->job.link))
        return;
    timer_cancel(&record->timer);
    record->result = -ESHUTDOWN;
    scheduled_make_due(record);
}

void shared_schedule_close(struct shared_schedule *shared)
{
    pthread_mutex_lock(&shared->lock);
    shared->closed = true;
    schedule_for_each_cancellable(&shared->schedule, end_delay);
    unlock_and_wake(shared);
}

static struct scheduled *claim_next(struct shared_schedule *shared)
{
    struct scheduled *record = NULL;

    pthread_mutex_lock(&shared->lock);
    if (next_delayed(shared) != WEFT_FOREVER)
        wheel_advance(shared->schedule.wheel, weft_now());
    if (!list_empty(&shared->schedule.due)) {
        record = list_first(&shared->schedule.due, struct scheduled, job.link);
        scheduled_claim(record);
    }
    unlock_and_wake(shared);
    return record;
}

void shared_schedule_run(struct shared_schedule *shared)
{
    struct scheduled *record;

    for (unsigned i = 0; i < MOST_IN_A_RUN && (record = claim_next(shared)); i++) {
        if (record->then.fn)
            record->then.fn(record->then.arg, record->result);
        end_record(record);
    }
}
