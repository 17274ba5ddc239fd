/*
 * Follows the kernel's view of the interface, and tells the reactors over their channels. It has a
 * thread of its own because a netlink request can wait for a lock that the whole host shares.
 */
#include <linux/rtnetlink.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "xdp/device.h"
#include "xdp/netlink.h"

#define GROUPS                                                                                     \
    (RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_IFADDR |                   \
     RTMGRP_IPV6_ROUTE | RTMGRP_NEIGH)

/* Changes come in bursts, and reading all the routes again for each would be wasted. */
#define SETTLING_TIME (10 * WEFT_MILLISECOND)

struct follower {
    struct xdp_device *device;
    struct mnl_socket *requests;
    struct mnl_socket *events;
    pthread_t thread;
    bool running;
    weft_time reread_at; /* WEFT_FOREVER unless something has changed */
    bool events_lost;
    bool gone; /* the interface is */
    struct host_news told; /* the configuration that the reactors have */
    unsigned channel_count;
    int reactor_ends[CPU_SETSIZE];
    struct pollfd waits[CPU_SETSIZE + 1]; /* the other ends, and then `events` */
};

/* Waits if a reactor is behind. Events then overflow, which ends in a full reading. */
static void tell(const struct follower *follower, unsigned reactor, const struct host_news *news)
{
    send(follower->waits[reactor].fd, news,
         !ip_is_none(&news->neighbor) ? offsetof(struct host_news, ip) : sizeof *news,
         MSG_NOSIGNAL);
}

static void tell_all(const struct follower *follower, const struct host_news *news)
{
    for (unsigned reactor = 0; reactor < follower->channel_count; reactor++)
        tell(follower, reactor, news);
}

static int read_config(struct follower *follower, struct ip_config *ip)
{
    int error = -EINTR;

    for (unsigned tries = 0; tries < 10 && error == -EINTR; tries++)
        error = netlink_read_config(follower->requests, follower->device->ifindex, ip);
    ip->vlan = follower->device->vlan;
    return error;
}

static void reread(struct follower *follower)
{
    const char *name = follower->device->request.interface;
    const uint16_t max_mtu = follower->device->max_mtu;
    struct host_news news = {0};
    const int error = read_config(follower, &news.ip);

    follower->reread_at = error == -EINTR ? weft_after(SETTLING_TIME) : WEFT_FOREVER;
    if (error == -ENODEV && !follower->gone) {
        weft_log(WEFT_ERROR, WEFT_TEXT("%s has gone, and only kernel sockets are served now", name),
                 "fix", "restart once it is back");
        follower->gone = true;
        news.ip.mtu = follower->told.ip.mtu;
    } else if (error) {
        return;
    }
    if (news.ip.mtu > max_mtu) {
        weft_log(
            WEFT_WARNING,
            WEFT_TEXT("%s now has an MTU of %u, and Weft keeps to %u", name, news.ip.mtu, max_mtu),
            "fix", "restart");
        news.ip.mtu = max_mtu;
    }
    /* Both were zeroed first, padding and all. */
    if (!follower->events_lost &&
        memcmp((const char *)&news.ip, (const char *)&follower->told.ip, sizeof news.ip) == 0)
        return;
    follower->events_lost = false;
    memcpy(&follower->told, &news, sizeof news);
    tell_all(follower, &news);
    claims_set_addresses(follower->device->claims, &news.ip);
}

static void reread_soon(struct follower *follower)
{
    if (follower->reread_at == WEFT_FOREVER)
        follower->reread_at = weft_after(SETTLING_TIME);
}

static int on_event(const struct nlmsghdr *message, void *data)
{
    struct follower *follower = data;

    if (message->nlmsg_type == RTM_NEWNEIGH) {
        const struct neighbor_report report = netlink_parse_neighbor(message);
        struct host_news news;

        news.neighbor = report.ip;
        memcpy(news.mac, report.mac, MAC_SIZE);
        if (report.known && report.ifindex == follower->device->ifindex)
            tell_all(follower, &news);
    } else if (message->nlmsg_type != RTM_DELNEIGH && message->nlmsg_type != RTM_GETNEIGH) {
        reread_soon(follower);
    }
    return MNL_CB_OK;
}

static void take_events(struct follower *follower)
{
    alignas(struct nlmsghdr) char buffer[32768];
    const ssize_t size = mnl_socket_recvfrom(follower->events, buffer, sizeof buffer);

    if (size >= 0) {
        mnl_cb_run(buffer, (size_t)size, 0, 0, on_event, follower);
    } else {
        follower->events_lost = true;
        reread_soon(follower);
    }
}

/* Returns false once the channel has been shut. */
static bool answer(struct follower *follower, unsigned reactor)
{
    struct host_news news;

    if (recv(follower->waits[reactor].fd, &news.neighbor, sizeof news.neighbor, 0) <= 0)
        return false;
    if (netlink_use_neighbor(follower->requests, follower->device->ifindex, &news.neighbor,
                             news.mac))
        tell(follower, reactor, &news);
    return true;
}

static void *follow(void *argument)
{
    struct follower *follower = argument;
    const unsigned count = follower->channel_count;
    sigset_t signals;

    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_setname_np(pthread_self(), "weft-netlink");
    for (;;) {
        poll(follower->waits, count + 1,
             follower->reread_at == WEFT_FOREVER ? -1
                                                 : (int)(SETTLING_TIME / WEFT_MILLISECOND));
        if (follower->waits[count].revents)
            take_events(follower);
        for (unsigned reactor = 0; reactor < count; reactor++)
            if (follower->waits[reactor].revents && !answer(follower, reactor))
                return NULL;
        if (weft_now() >= follower->reread_at)
            reread(follower);
    }
}

static int open_sockets(struct follower *follower, unsigned reactor_count)
{
    follower->requests = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    follower->events = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    if (!follower->requests || !follower->events ||
        mnl_socket_bind(follower->events, GROUPS, MNL_SOCKET_AUTOPID) < 0)
        return -errno;
    for (int ends[2]; follower->channel_count < reactor_count; follower->channel_count++) {
        if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
            return -errno;
        follower->reactor_ends[follower->channel_count] = ends[0];
        follower->waits[follower->channel_count] = (struct pollfd){ends[1], POLLIN};
    }
    follower->waits[reactor_count] = (struct pollfd){mnl_socket_get_fd(follower->events), POLLIN};
    return 0;
}

int cannot_follow(const char *name, int error, struct problem *problem)
{
    if (error == -EMEDIUMTYPE)
        return problem_set(problem, error, "choose an Ethernet interface, or use --driver auto",
                           "%s is not Ethernet", name);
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
    device->host.channels = follower->reactor_ends;

    /* Subscribed first, so that no change falls between the reading and the events. */
    int error = open_sockets(follower, device->request.reactor_count);

    if (!error)
        error = read_config(follower, &follower->told.ip);
    follower->told.ip.mtu = MIN(follower->told.ip.mtu, device->max_mtu);
    *ip = follower->told.ip;
    claims_set_addresses(device->claims, ip);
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
    for (unsigned i = 0; i < follower->channel_count; i++)
        shutdown(follower->reactor_ends[i], SHUT_RDWR);
    if (follower->running)
        pthread_join(follower->thread, NULL);
    for (unsigned i = 0; i < follower->channel_count; i++) {
        close(follower->reactor_ends[i]);
        close(follower->waits[i].fd);
    }
    if (follower->requests)
        mnl_socket_close(follower->requests);
    if (follower->events)
        mnl_socket_close(follower->events);
    free(follower);
}
