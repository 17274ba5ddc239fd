/*
 * The thread that keeps a device in service. It follows a bond's members, the queues, the link and
 * RSS. On a fault it binds new sockets, then tries each safer mode, and at last leaves the
 * interface to the kernel.
 */
#include <linux/rtnetlink.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "os/log.h"
#include "os/thread.h"
#include "xdp/health.h"
#include "xdp/netlink_message.h"
#include "xdp/queue.h"
#include "xdp/rebind.h"

#define SAMPLE_INTERVAL WEFT_SECOND

/* A fault that comes back so soon was not cured by new sockets. */
#define RELAPSE_TIME (300 * WEFT_SECOND)

struct supervisor {
    struct xdp_device *device;
    struct mnl_socket *events;
    int stop; /* an eventfd */
    pthread_t thread;
    bool running;
    enum xdp_mode best_mode; /* that the frames were sized for */
    bool gave_up;
    struct xdp_layout layout_given_up; /* in generic mode, which can always be read */
    bool link_is_down;
    unsigned stray_for;   /* samples in a row */
    unsigned rss_version; /* of the device, when the owner map was made */
    weft_time relapse_until;
    weft_time next_tag_log;
    struct health health[MAX_QUEUES];
};

static int read_layout(const struct xdp_device *device, enum xdp_mode mode,
                       struct xdp_layout *layout, struct problem *problem)
{
    return layout_for_mode(&device->carrier, mode, xdp_is_jumbo(device), layout, problem);
}

static void note_giving_up(struct supervisor *supervisor, const struct problem *problem)
{
    struct problem ignored;

    supervisor->gave_up = true;
    read_layout(supervisor->device, XDP_MODE_GENERIC, &supervisor->layout_given_up, &ignored);
    weft_log(WEFT_ERROR, problem->cause, "effect",
             WEFT_TEXT("the kernel serves all of %s now, and /readyz fails",
                       supervisor->device->request.interface),
             "fix", problem->fix ? problem->fix : "restart, or use --driver auto");
}

static void go_on_in(struct supervisor *supervisor, enum xdp_mode mode)
{
    struct xdp_device *device = supervisor->device;
    struct problem problem;
    const int error = rebind(device, mode, &problem);

    memset(supervisor->health, 0, sizeof supervisor->health);
    supervisor->stray_for = 0;
    if (error && error != -EAGAIN) {
        note_giving_up(supervisor, &problem);
    } else if (!error) {
        supervisor->gave_up = false;
        weft_log(WEFT_INFO, WEFT_TEXT("bound new sockets to %s", device->carrier.name), "mode",
                 device->packet.mode, "mode_reason",
                 device->layout.mode > mode ? device->packet.mode_reason : NULL, "queues",
                 WEFT_TEXT("%u", device->layout.queue_count));
    }
}

static void recover(struct supervisor *supervisor, bool sockets_may_cure,
                    const struct problem *problem)
{
    struct xdp_device *device = supervisor->device;
    const enum xdp_mode mode = device->layout.mode;
    const bool first_time = sockets_may_cure && weft_now() >= supervisor->relapse_until;
    const bool has_safer_mode = device->request.mode == XDP_MODE_AUTO && mode != XDP_MODE_GENERIC;

    if (first_time || has_safer_mode) {
        weft_log(WEFT_WARNING, problem->cause, "effect",
                 first_time ? "Weft binds new sockets" : "Weft goes on in a safer mode", "fix",
                 problem->fix);
        go_on_in(supervisor, first_time ? mode : mode + 1);
        supervisor->relapse_until = weft_after(RELAPSE_TIME);
    } else if (rebind_give_up(device) == 0) {
        note_giving_up(supervisor, problem);
    }
}

static void describe(enum fault fault, const struct xdp_member *member, unsigned queue,
                     struct problem *problem)
{
    static const char *const driver_fix =
        "update the NIC's driver, or choose a safer --xdp-mode; then restart";

    if (fault == FAULT_DEAF)
        problem_set(problem, 0, driver_fix, "frames for queue %u of %s do not reach its socket",
                    queue, member->name);
    else if (fault == FAULT_STUCK)
        problem_set(problem, 0, driver_fix, "queue %u of %s has stopped sending", queue,
                    member->name);
    else if (fault == FAULT_CUT)
        problem_set(problem, 0, driver_fix, "%s cuts long frames short", member->name);
    else
        problem_set(problem, 0,
                    "turn off GRO on the NIC below it (ethtool -K DEVICE gro off), or TSO at the "
                    "other end of a veth or tap; then restart",
                    "frames reach %s merged past its MTU", member->name);
}

static uint32_t load(const uint32_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static struct health_sample sample_of(const struct xdp_queue *group,
                                      const struct xdp_socket *socket)
{
    const struct xdp_device *device = group->device;
    struct health_sample sample = {
        .taken = load(socket->transmit.consumer),
        .cut = group->cut_frames,
        .has_link = device->layout.members[socket->member].sends && socket == group->sender,
    };
    const struct xdp_statistics counts = socket_statistics(socket);

    sample.submitted = load(socket->transmit.producer);
    sample.arrived = load(socket->receive.producer) + (uint32_t)kernel_drops_in(&counts);
    sample.redirected = load(&device->claims->queues.each[socket->number].redirected);
    /* The kernel counts as dropped what is too long for a chunk, and what finds none free. */
    if (device->layout.mode == XDP_MODE_GENERIC)
        sample.overlong = xdp_is_jumbo(device)
                              ? group->overlong_frames
                              : (uint32_t)(counts.rx_dropped - counts.rx_fill_ring_empty_descs);
    return sample;
}

/* The caller holds the lock. */
static enum fault examine_sockets(struct supervisor *supervisor, struct problem *problem)
{
    const struct xdp_device *device = supervisor->device;

    list_for_each (node, &device->groups) {
        const struct xdp_queue *group = container_of(node, struct xdp_queue, link);

        for (const struct xdp_socket *socket = group->sockets;
             socket < group->sockets + group->count; socket++) {
            const struct xdp_member *member = &device->layout.members[socket->member];
            const struct health_sample sample = sample_of(group, socket);
            const enum fault fault = health_judge(&supervisor->health[socket->number], &sample);

            if (fault != FAULT_NONE) {
                describe(fault, member, socket->number - member->first_queue, problem);
                return fault;
            }
        }
    }
    return FAULT_NONE;
}

/* No event tells where tags go, or of a queue that ethtool does not list, so the program marks. */
static bool has_strays(struct supervisor *supervisor, struct problem *problem)
{
    const struct xdp_device *device = supervisor->device;
    const bool stray = __atomic_exchange_n(&device->claims->stray_queue, 0, __ATOMIC_RELAXED);
    const bool untagged = __atomic_exchange_n(&device->claims->missing_tag, 0, __ATOMIC_RELAXED);

    if (untagged && log_is_due(&supervisor->next_tag_log, weft_now()))
        weft_log(WEFT_ERROR,
                 WEFT_TEXT("packets for %s reach %s with no VLAN tag, and go to the kernel",
                           device->request.interface, device->carrier.name),
                 "fix", "ethtool -K DEVICE rxvlan off; on a veth, txvlan off at the other end");
    /* The first may be from before the sockets were bound. */
    if (!stray || ++supervisor->stray_for < 3)
        return false;
    problem_set(problem, 0, "give it one queue, or use --driver auto",
                "frames arrive on a queue of %s that ethtool -l does not list",
                device->carrier.name);
    return true;
}

static void check_health(struct supervisor *supervisor)
{
    struct xdp_device *device = supervisor->device;
    struct problem problem;

    pthread_mutex_lock(&device->lock);

    const bool ours = rebind_is_allowed(device);
    const bool unbound = device->bind_failed;
    const enum fault fault = ours && !unbound ? examine_sockets(supervisor, &problem) : FAULT_NONE;

    if (unbound)
        problem = device->bind_failure;
    pthread_mutex_unlock(&device->lock);
    if (!ours)
        memset(supervisor->health, 0, sizeof supervisor->health);
    else if (fault != FAULT_NONE || unbound || has_strays(supervisor, &problem))
        recover(supervisor, fault != FAULT_CUT && fault != FAULT_MERGED, &problem);
}

static void follow_rss(struct supervisor *supervisor)
{
    struct xdp_device *device = supervisor->device;
    struct bypass_config *config = device->config;
    const unsigned reactors = device->request.reactor_count;

    if (!config || reactors == 1 || device->awaited_queues > 0 || !config->owners.follows_rss)
        return;

    struct rss rss;

    layout_read_rss(&device->layout, &rss);
    /* Both were zeroed first, padding and all. */
    if (supervisor->rss_version == device->version &&
        memcmp((const char *)&rss, (const char *)&device->packet.rss, sizeof rss) == 0)
        return;
    supervisor->rss_version = device->version;
    memcpy(&device->packet.rss, &rss, sizeof rss);
    owner_map_update(&config->owners, &device->packet, reactors, &config->secret);
}

static void follow_senders(struct xdp_device *device, const struct xdp_layout *now)
{
    bool changed = false;

    pthread_mutex_lock(&device->lock);
    for (unsigned i = 0; i < device->layout.member_count; i++) {
        struct xdp_member *member = &device->layout.members[i];
        struct xdp_member found = {.standby = true};

        for (unsigned j = 0; j < now->member_count; j++)
            if (now->members[j].ifindex == member->ifindex)
                found = now->members[j];
        changed |= member->sends != found.sends || member->standby != found.standby;
        member->sends = found.sends;
        member->standby = found.standby;
    }
    if (changed) {
        xdp_publish_layout(device);
        rebind_notify_groups(device);
    }
    pthread_mutex_unlock(&device->lock);
}

static void report_link(struct supervisor *supervisor)
{
    struct xdp_device *device = supervisor->device;
    const bool down = !layout_sender(&device->layout);

    device->packet.out_of_service = down;
    if (down && !supervisor->link_is_down)
        weft_log(WEFT_WARNING, WEFT_TEXT("%s has no link", device->carrier.name), "effect",
                 "/readyz fails until it has", "fix", "check that it is up, and its cable");
    else if (!down && supervisor->link_is_down)
        weft_log(WEFT_INFO, WEFT_TEXT("%s has a link", device->carrier.name));
    supervisor->link_is_down = down;
}

static void follow_links(struct supervisor *supervisor)
{
    struct xdp_device *device = supervisor->device;
    struct xdp_layout now;
    struct problem problem;

    pthread_mutex_lock(&device->lock);

    const enum xdp_mode mode = supervisor->gave_up ? XDP_MODE_GENERIC : device->layout.mode;

    pthread_mutex_unlock(&device->lock);

    const int error = read_layout(device, mode, &now, &problem);

    /* The follower says that it has gone. */
    device->packet.out_of_service |= error == -ENODEV;
    if (error && error != -EOPNOTSUPP && error != -E2BIG)
        return;
    if (supervisor->gave_up) {
        if (!error && !layout_fits(&now, &supervisor->layout_given_up))
            go_on_in(supervisor, supervisor->best_mode);
        return;
    }
    follow_senders(device, &now);
    if (device->awaited_queues == 0 && (error || !layout_fits(&now, &device->layout)))
        go_on_in(supervisor, mode);
    if (!supervisor->gave_up)
        report_link(supervisor);
}

static void *supervise(void *argument)
{
    struct supervisor *supervisor = argument;
    struct pollfd waits[] = {{supervisor->stop, POLLIN},
                             {mnl_socket_get_fd(supervisor->events), POLLIN}};
    weft_time next_sample = weft_after(SAMPLE_INTERVAL);

    supervisor->device->nic_drops = UINT64_MAX;
    xdp_gather_drops(supervisor->device);
    for (;;) {
        poll(waits, COUNT_OF(waits),
             (int)howmany(MAX(next_sample - weft_now(), 0), WEFT_MILLISECOND));
        if (waits[0].revents)
            return NULL;
        /* An event only says to look, so it is not read, and neither is the loss of some. */
        while (recv(waits[1].fd, NULL, 0, MSG_DONTWAIT) >= 0 || errno == ENOBUFS) {
        }
        follow_links(supervisor);
        if (weft_now() < next_sample)
            continue;
        if (!supervisor->gave_up) {
            xdp_gather_drops(supervisor->device);
            follow_rss(supervisor);
            check_health(supervisor);
        }
        next_sample = weft_after(SAMPLE_INTERVAL);
    }
}

int supervisor_start(struct xdp_device *device, struct problem *problem)
{
    struct supervisor *supervisor = device->supervisor = calloc(1, sizeof *supervisor);

    if (!supervisor)
        return problem_no_memory(problem);
    supervisor->device = device;
    supervisor->best_mode = device->layout.mode;
    supervisor->stop = eventfd(0, EFD_CLOEXEC);
    device->packet.out_of_service = !layout_sender(&device->layout);

    int error = 0;

    if (supervisor->stop < 0 ||
        !(supervisor->events = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC)) ||
        mnl_socket_bind(supervisor->events, RTMGRP_LINK, MNL_SOCKET_AUTOPID) < 0)
        error = -errno;
    if (!error)
        error = thread_start_aside(&supervisor->thread, "weft-xdp", supervise, supervisor);
    supervisor->running = !error;
    return error ? cannot_follow(device->request.interface, error, problem) : 0;
}

void supervisor_stop(struct xdp_device *device)
{
    struct supervisor *supervisor = device->supervisor;

    if (!supervisor)
        return;
    if (supervisor->running) {
        eventfd_write(supervisor->stop, 1);
        pthread_join(supervisor->thread, NULL);
    }
    if (supervisor->events)
        mnl_socket_close(supervisor->events);
    if (supervisor->stop >= 0)
        close(supervisor->stop);
    free(supervisor);
}
