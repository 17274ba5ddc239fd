/* Setting the limits, the decision to shed, and reports of what has run out. */
#include <unistd.h>
#include <weft/overload.h>

#include "net/conn.h"
#include "os/abi.h"
#include "os/cgroup.h"
#include "os/log.h"

void weft_get_limits_sized(weft_limits *out, size_t out_size)
{
    abi_export(out, out_size, &scheduler_for(__func__)->limits, sizeof *out);
}

static int set_here(void *limits)
{
    current_scheduler->limits = *(const weft_limits *)limits;
    return 0;
}

int weft_set_limits_sized(const weft_limits *limits, size_t limits_size)
{
    limits = IMPORT(weft_limits, limits, limits_size);

    return limits->shed_after < 0 ? -EINVAL : call_on_all_shielded(set_here, (void *)limits);
}

uint64_t weft_memory_limit(void)
{
    const uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);

    return MIN(cgroup_memory_limit("") ?: ram, ram);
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

void net_note_shortage(struct net *net, int error)
{
    struct counters *counters = &net->scheduler->counters;
    const char *cause;
    const char *fix;

    switch (-error) {
    case ENOMEM:
        counters->out_of_memory++;
        cause = "a connection or a request was given up for lack of memory";
        fix = "raise the memory limit, or set --max-connections";
        break;
    case EADDRNOTAVAIL:
        counters->port_shortages++;
        cause = "cannot connect: no source address has a free port for that peer";
        fix = "reuse connections, add addresses, or widen sysctl net.ipv4.ip_local_port_range";
        break;
    case EMFILE:
    case ENFILE:
        counters->descriptor_shortages++;
        cause = "cannot connect: too many open files";
        fix = "raise the open-file limit (ulimit -n)";
        break;
    default:
        return;
    }
    if (log_is_due(&net->next_shortage_log, net->scheduler->now))
        weft_log(WEFT_WARNING, cause, "fix", fix);
}
