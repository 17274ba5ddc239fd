/*
 * The process's budget for connections and their buffers, --memory. Each reactor counts its own use
 * in a share, which only it touches, and adds that to the process's total once it has drifted by a
 * step. So counting takes no lock, and one reactor may use what the others leave.
 */
#pragma once

#include "base/compiler.h"

struct budget {
    size_t limit;          /* set before any reactor starts */
    _Atomic size_t used;   /* the sum of the shares' `published` */
    _Atomic size_t shared; /* beside that: buffers that are queued on any reactor, each once */
};

/* The last eighth of the budget is for the allocator's partly used blocks, and for one turn. */
enum pressure {
    PRESSURE_NONE,
    PRESSURE_HIGH,     /* from three quarters */
    PRESSURE_CRITICAL, /* from seven eighths */
};

struct budget_share {
    enum pressure pressure; /* as of the last budget_publish */
    bool is_small;          /* so that a few whole hugepages would be much of it */
    size_t used;
    size_t published;
    size_t step;
    size_t total; /* the process's use, as of the last budget_publish */
    struct budget *budget;
    size_t held;           /* the shared buffers in this reactor's queues, some more than once */
    size_t held_published; /* `held` at the last budget_publish */
    /* Called from within an allocation or a free, so it may only arrange for later work. */
    void (*on_drift)(struct budget_share *share);
};

/* The use at which that pressure begins. */
static inline size_t budget_threshold(const struct budget *budget, enum pressure pressure)
{
    return budget->limit / 8 * (pressure == PRESSURE_HIGH ? 6 : 7);
}

/* From here on, memory is not kept or added only for speed. */
static inline bool budget_is_half_used(const struct budget_share *share)
{
    return share->total >= share->budget->limit / 2;
}

void budget_join(struct budget_share *share, struct budget *budget, unsigned share_count,
                 void (*on_drift)(struct budget_share *share));

/* Brings the total, and this share's view of it, up to date. */
void budget_publish(struct budget_share *share);

/* The memory that this reactor has a part in keeping. Shared buffers are in several reactors'. */
static inline size_t budget_part(const struct budget_share *share)
{
    const size_t shared = share->held > 0 ? share->budget->shared : 0;

    return share->used + MIN(share->held, shared);
}

/*
 * As budget_charge, for a shared buffer that this reactor begins or ceases to hold. The total
 * changes only with the buffer's `first_or_last` holder.
 */
void budget_hold(struct budget_share *share, ssize_t size, bool first_or_last);

/* Counts memory that was taken or, if negative, given back. It never refuses. */
static inline void budget_charge(struct budget_share *share, ssize_t size)
{
    share->used += (size_t)size;
    if (unlikely(share->used + share->step - share->published > 2 * share->step)) {
        budget_publish(share);
        share->on_drift(share);
    }
}
