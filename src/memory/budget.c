/* Keeping the process's total of the memory budget. */
#include "memory/budget.h"

#include <stdatomic.h>

void budget_join(struct budget_share *share, struct budget *budget, unsigned share_count,
                 void (*on_drift)(struct budget_share *share))
{
    /* All of the shares together hide at most a sixty-fourth of the budget, or 64 KiB each. */
    const size_t step = MAX(MIN(budget->limit / 64 / share_count, MIB), 64 * KIB);

    *share = (struct budget_share){
        .is_small = budget->limit / share_count < 128 * MIB,
        .step = step,
        .budget = budget,
        .on_drift = on_drift,
    };
}

void budget_publish(struct budget_share *share)
{
    struct budget *budget = share->budget;
    const size_t drift = share->used - share->published;

    share->published = share->used;
    share->held_published = share->held;
    share->total = atomic_fetch_add_explicit(&budget->used, drift, memory_order_relaxed) + drift +
                   atomic_load_explicit(&budget->shared, memory_order_relaxed);
    if (share->total >= budget_threshold(budget, PRESSURE_CRITICAL))
        share->pressure = PRESSURE_CRITICAL;
    else if (share->total >= budget_threshold(budget, PRESSURE_HIGH))
        share->pressure = PRESSURE_HIGH;
    else
        share->pressure = PRESSURE_NONE;
}

void budget_hold(struct budget_share *share, ssize_t size, bool first_or_last)
{
    if (first_or_last)
        atomic_fetch_add_explicit(&share->budget->shared, (size_t)size, memory_order_relaxed);
    share->held += (size_t)size;
    if (share->held + share->step - share->held_published > 2 * share->step) {
        budget_publish(share);
        share->on_drift(share);
    }
}
