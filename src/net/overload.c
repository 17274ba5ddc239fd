/* Setting the limits, and the decision to shed. Spawning and accepting check their own. */
#include <weft/overload.h>

#include "net/conn.h"

weft_limits weft_get_limits(void)
{
    return scheduler_for(__func__)->limits;
}

static int set_here(void *limits)
{
    current_scheduler->limits = *(const weft_limits *)limits;
    return 0;
}

int weft_set_limits(const weft_limits *limits)
{
    return limits->shed_after < 0 ? -EINVAL : call_on_all_shielded(set_here, (void *)limits);
}

bool weft_should_shed(weft_conn *conn)
{
    struct scheduler *scheduler = conn->net->scheduler;
    struct weft_fiber *self = scheduler->running;
    const weft_limits *limits = &scheduler->limits;

    net_check_owner(conn->net, __func__);
    if (!scheduler_may_shed(scheduler))
        return false;

    const weft_time waited = scheduler_read_clock(scheduler) - self->since;
    bool shed = (limits->shed_after && waited > limits->shed_after) ||
                (limits->max_fibers && scheduler_program_fibers(scheduler) > limits->max_fibers);

    if (shed && limits->on_shed) {
        self->callback_depth++;
        shed = limits->on_shed(conn, waited, limits->arg);
        self->callback_depth--;
    }
    scheduler->counters.shed += shed;
    return shed;
}
