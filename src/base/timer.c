/*
 * The timer wheel. Ticks are read as base-64 numbers. A timer sits at the level of the highest
 * digit in which its tick differs from the wheel's, so every timer of a level is due before any of
 * the next, and moves down when the wheel reaches its slot.
 */
#include "base/timer.h"

struct slot {
    unsigned level;
    unsigned index;
};

void wheel_init(struct wheel *wheel, weft_time now)
{
    *wheel = (struct wheel){.next_due = WEFT_FOREVER, .tick = (uint64_t)now >> WHEEL_TICK_BITS};
}

static uint64_t first_tick(const struct wheel *wheel, struct slot slot)
{
    const unsigned shift = slot.level * WHEEL_SLOT_BITS;

    return (((wheel->tick >> shift) & ~(uint64_t)(WHEEL_SLOTS - 1)) | slot.index) << shift;
}

static weft_time opens_at(const struct wheel *wheel, struct slot slot)
{
    const uint64_t time = first_tick(wheel, slot) << WHEEL_TICK_BITS;

    return (weft_time)MIN(time, (uint64_t)WEFT_FOREVER);
}

static void link_into(struct timer **head, struct timer *timer)
{
    timer_unfile(timer);
    timer->filed_for = timer->deadline;
    timer->next = *head;
    timer->link = head;
    if (*head)
        (*head)->link = &timer->next;
    *head = timer;
}

void wheel_file(struct wheel *wheel, struct timer *timer)
{
    const uint64_t deadline = (uint64_t)MAX(timer->deadline, 0);
    const uint64_t rounded_up = (deadline + (1U << WHEEL_TICK_BITS) - 1) >> WHEEL_TICK_BITS;
    /* An overdue timer gets the next tick, so one that sets itself again cannot hold the loop. */
    const uint64_t tick = MAX(rounded_up, wheel->tick + 1);
    const unsigned level = (63U - (unsigned)__builtin_clzll(tick ^ wheel->tick)) / WHEEL_SLOT_BITS;
    const struct slot slot = {level, (tick >> (level * WHEEL_SLOT_BITS)) % WHEEL_SLOTS};

    link_into(&wheel->slots[level][slot.index], timer);
    wheel->occupied[level] |= UINT64_C(1) << slot.index;
    wheel->next_due = MIN(wheel->next_due, opens_at(wheel, slot));
}

void wheel_hold(struct wheel *wheel, struct timer *timer)
{
    timer->deadline = wheel->firing;
    link_into(&wheel->held, timer);
}

void wheel_release(struct wheel *wheel)
{
    while (wheel->held) {
        if (timer_running(wheel->held))
            wheel_file(wheel, wheel->held);
        else
            timer_unfile(wheel->held);
    }
}

/* Cancelling leaves a slot's bit set, so this is also where stale bits are cleared. */
static bool find_earliest(struct wheel *wheel, struct slot *slot)
{
    for (unsigned level = 0; level < WHEEL_LEVELS; level++) {
        for (uint64_t *bits = &wheel->occupied[level]; *bits; *bits &= *bits - 1) {
            *slot = (struct slot){level, (unsigned)__builtin_ctzll(*bits)};
            if (wheel->slots[level][slot->index])
                return true;
        }
    }
    return false;
}

static void empty_slot(struct wheel *wheel, struct slot slot)
{
    struct timer **head = &wheel->slots[slot.level][slot.index];
    const weft_time slot_time = opens_at(wheel, slot);

    wheel->tick = first_tick(wheel, slot);
    while (*head) {
        struct timer *timer = *head;

        timer_unfile(timer);
        if (timer->deadline <= slot_time) {
            wheel->firing = timer->deadline;
            timer_pause(timer);
            timer->fire(timer);
        } else if (timer_running(timer)) {
            wheel_file(wheel, timer);
        }
    }
}

void wheel_expire(struct wheel *wheel, weft_time now)
{
    weft_time next_due = WEFT_FOREVER;
    struct slot slot;

    while (find_earliest(wheel, &slot)) {
        if (opens_at(wheel, slot) > now) {
            next_due = opens_at(wheel, slot);
            break;
        }
        empty_slot(wheel, slot);
    }
    wheel->tick = (uint64_t)now >> WHEEL_TICK_BITS;
    wheel->next_due = next_due;
}
