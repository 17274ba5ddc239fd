/*
 * Follows the kernel's view of the interface, the routes and the firewall, and tells the reactors
 * over their channels. It has a thread of its own because a netlink request can wait for a lock
 * that the whole host shares.
 */
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <linux/xfrm.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "xdp/host/state.h"

/* Changes come in bursts, and reading everything again for each would be wasted. */
#define LEAST_PAUSE (10 * WEFT_MILLISECOND)
#define RETRY_PAUSE (100 * WEFT_MILLISECOND)

enum { PAUSE_PER_READING = 4 };

enum event_source { ROUTE_EVENTS, FIREWALL_EVENTS, IPSEC_EVENTS, EVENT_SOURCES };

struct follower {
    struct xdp_device *device;
    struct mnl_socket *events[EVENT_SOURCES]; /* NULL for what the kernel does not have */
    pthread_t thread;
    bool running;
    weft_time reread_at; /* WEFT_FOREVER unless something has changed */
    weft_time paused_until;
    struct host_state state;
    unsigned link_count;
    struct host_link *links[CPU_SETSIZE];
    struct pollfd waits[CPU_SETSIZE + EVENT_SOURCES]; /* the channels' ends, and then `events` */
};

static void reread_after(struct follower *follower, weft_time delay)
{
    follower->reread_at = MIN(follower->reread_at, MAX(follower->paused_until, weft_after(delay)));
}

/* It never waits, or a stalled reactor could keep a new firewall from being noticed. */
static void tell(struct follower *follower, unsigned reactor, const struct host_news *news)
{
    if (send(follower->waits[reactor].fd, news, sizeof *news, MSG_DONTWAIT | MSG_NOSIGNAL) > 0)
        return;
    follower->state.view.neighbor_losses += !ip_is_none(&news->neighbor);
    reread_after(follower, RETRY_PAUSE);
}

static void tell_all(struct follower *follower, const struct host_news *news)
{
    for (unsigned reactor = 0; reactor < follower->link_count; reactor++)
        tell(follower, reactor, news);
}

static void reread(struct follower *follower)
{
    const weft_time began = weft_now();
    const int error = host_state_read(&follower->state);
    const weft_time now = weft_now();

    follower->paused_until = now + MAX(LEAST_PAUSE, PAUSE_PER_READING * (now - began));
    follower->reread_at = WEFT_FOREVER;
    if (error)
        reread_after(follower, RETRY_PAUSE);
    tell_all(follower, &(struct host_news){0});
}

static void on_neighbor(struct follower *follower, const struct neighbor_report *report)
{
    struct host_news news = {report->ip};

    memcpy(news.mac, report->mac, MAC_SIZE);
    if (report->ifindex != follower->device->ifindex || ip_is_none(&report->ip))
        return;
    if (report->known)
        tell_all(follower, &news);
    else /* the kernel may now pass over a gateway, for another next hop or another router */
        reread_after(follower, follower->state.survey.by_destination ? 0 : WEFT_SECOND);
}

static int on_route_event(const struct nlmsghdr *message, void *data)
{
    struct follower *follower = data;

    if (message->nlmsg_type == RTM_NEWNEIGH) {
        const struct neighbor_report report = netlink_parse_neighbor(message);

        on_neighbor(follower, &report);
    } else if (message->nlmsg_type != RTM_DELNEIGH && message->nlmsg_type != RTM_GETNEIGH) {
        reread_after(follower, 0);
    }
    return MNL_CB_OK;
}

static void take_events(struct follower *follower, enum event_source source)
{
    struct mnl_socket *socket = follower->events[source];
    alignas(struct nlmsghdr) char buffer[32768];
    const ssize_t size = mnl_socket_recvfrom(socket, buffer, sizeof buffer);

    if (source == ROUTE_EVENTS && size >= 0) {
        mnl_cb_run(buffer, (size_t)size, 0, 0, on_route_event, follower);
        return;
    }
    if (source == FIREWALL_EVENTS)
        host_state_note_rule_change(&follower->state);
    follower->state.view.neighbor_losses += source == ROUTE_EVENTS;
    netlink_drain(socket);
    reread_after(follower, 0);
}

/* Returns false once the channel has been shut. */
static bool answer(struct follower *follower, unsigned reactor)
{
    struct host_news news;

    if (recv(follower->waits[reactor].fd, &news.neighbor, sizeof news.neighbor, 0) <= 0)
        return false;
    if (netlink_use_neighbor(follower->state.requests, follower->device->ifindex, &news.neighbor,
                             news.mac))
        tell(follower, reactor, &news);
    return true;
}

static void *follow(void *argument)
{
    struct follower *follower = argument;
    const unsigned count = follower->link_count;
    sigset_t signals;

    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_setname_np(pthread_self(), "weft-netlink");
    for (;;) {
        const weft_time wait = MIN(follower->reread_at, follower->state.poll_at) - weft_now();

        poll(follower->waits, count + EVENT_SOURCES, (int)howmany(MAX(wait, 0), WEFT_MILLISECOND));
        for (enum event_source source = 0; source < EVENT_SOURCES; source++)
            if (follower->waits[count + source].revents)
                take_events(follower, source);
        for (unsigned reactor = 0; reactor < count; reactor++)
            if (follower->waits[reactor].revents && !answer(follower, reactor))
                return NULL;
        if (weft_now() >= follower->state.poll_at && host_state_poll(&follower->state))
            reread_after(follower, 0);
        if (weft_now() >= follower->reread_at)
            reread(follower);
    }
}

static unsigned group_bit(unsigned group)
{
    return 1U << (group - 1);
}

static int subscribe(struct follower *follower, enum event_source source, int bus, unsigned groups)
{
    struct mnl_socket *socket = follower->events[source] = mnl_socket_open2(bus, SOCK_CLOEXEC);

    if (!socket)
        return errno == EPROTONOSUPPORT && source != ROUTE_EVENTS ? 0 : -errno;
    follower->waits[follower->link_count + source] =
        (struct pollfd){mnl_socket_get_fd(socket), POLLIN};
    return mnl_socket_bind(socket, groups, MNL_SOCKET_AUTOPID) < 0 ? -errno : 0;
}

static int subscribe_to_all(struct follower *follower)
{
    const unsigned route_groups = RTMGRP_LINK | RTMGRP_NEIGH | RTMGRP_IPV4_IFADDR |
                                  RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE |
                                  RTMGRP_IPV4_RULE | group_bit(RTNLGRP_IPV6_RULE) |
                                  group_bit(RTNLGRP_IPV4_NETCONF) |
                                  group_bit(RTNLGRP_IPV6_NETCONF) | group_bit(RTNLGRP_NEXTHOP);

    for (enum event_source source = 0; source < EVENT_SOURCES; source++)
        follower->waits[follower->link_count + source].fd = -1;

    int error = subscribe(follower, ROUTE_EVENTS, NETLINK_ROUTE, route_groups);

    if (!error)
        error = subscribe(follower, IPSEC_EVENTS, NETLINK_XFRM, group_bit(XFRMNLGRP_POLICY));
    if (!error && follower->device->request.firewall)
        error =
            subscribe(follower, FIREWALL_EVENTS, NETLINK_NETFILTER, group_bit(NFNLGRP_NFTABLES));
    return error;
}

static int open_links(struct follower *follower)
{
    struct xdp_device *device = follower->device;

    for (unsigned id = 0; id < device->request.reactor_count; follower->link_count = ++id) {
        int ends[2];

        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
            return -errno;
        follower->waits[id] = (struct pollfd){ends[1], POLLIN};
        follower->links[id] = host_link_open(device, &follower->state.view, id, ends[0]);
        if (!follower->links[id]) {
            const int error = -errno;

            close(ends[1]);
            return error;
        }
    }
    return 0;
}

int cannot_follow(const char *name, int error, struct problem *problem)
{
    if (error == -EMEDIUMTYPE)
        return problem_set(problem, error, "choose an Ethernet interface, or use --driver auto",
                           "%s is not Ethernet", name);
    if (error == -EPERM)
        return problem_set(problem, error, XDP_CAPABILITY_FIX, "cannot follow %s: %s", name,
                           strerror(EPERM));
    return problem_set(problem, error,
                       "allow netlink sockets, and check the limits on files and threads",
                       "cannot follow %s: %s", name, strerror(-error));
}

int follower_start(struct xdp_device *device, struct ip_config *ip, struct problem *problem)
{
    struct follower *follower = device->follower = calloc(1, sizeof *follower);

    if (!follower)
        return problem_no_memory(problem);
    follower->device = device;
    follower->reread_at = WEFT_FOREVER;
    device->host.links = follower->links;
    host_state_init(&follower->state, device);

    int error = open_links(follower);

    /* Subscribed first, so that no change falls between the reading and the events. */
    if (!error)
        error = subscribe_to_all(follower);
    if (!error)
        error = host_state_start(&follower->state);
    *ip = follower->state.view.ip;
    if (!error)
        error = -pthread_create(&follower->thread, NULL, follow, follower);
    follower->running = !error;
    return error ? cannot_follow(device->request.interface, error, problem) : 0;
}

void follower_stop(struct xdp_device *device)
{
    struct follower *follower = device->follower;

    if (!follower)
        return;
    for (unsigned i = 0; i < follower->link_count; i++)
        shutdown(follower->links[i]->channel, SHUT_RDWR);
    if (follower->running)
        pthread_join(follower->thread, NULL);
    host_state_destroy(&follower->state);
    for (unsigned i = 0; i < follower->link_count; i++) {
        host_link_close(follower->links[i]);
        close(follower->waits[i].fd);
    }
    for (enum event_source source = 0; source < EVENT_SOURCES; source++)
        if (follower->events[source])
            mnl_socket_close(follower->events[source]);
    free(follower);
}
