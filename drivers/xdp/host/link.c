/* One reactor's dealings with the kernel: routes, raw output, and the firewall's admissions. */
#include "xdp/host/link.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <unistd.h>

#include "os/raw_call.h"
#include "xdp/host/conntrack.h"

enum { ADMITTED_BATCH = 64 };

/* Packets that wait for a neighbour count against it, and must not hold up the rest. */
#define RAW_SEND_BUFFER (32 * MIB)

struct xdp_link {
    struct host_link base;
    struct xdp_device *device;
    struct host_view *view;
    unsigned reactor;
    struct host_policy policy;
    bool counted; /* in view->filtering_reactors */
    bool has_conntrack;
    unsigned neighbor_losses;     /* the view's, at the last refresh */
    struct mnl_socket *conntrack; /* NULL if the kernel has no nfnetlink */
    int raw_sockets[2];           /* IPv4's and IPv6's, which is -1 if the kernel has none */

    struct ring_buffer *ring;
    /* During take_admitted. */
    admitted_handler *handler;
    void *argument;
    unsigned taken;

    struct route_cache routes;
};

static struct xdp_link *link_of(struct host_link *base)
{
    return container_of(base, struct xdp_link, base);
}

static bool refresh(struct host_link *base, struct ip_config *ip, struct host_policy *policy)
{
    struct xdp_link *link = link_of(base);
    struct host_view *view = link->view;
    const struct packet_device *packet = &link->device->packet;

    pthread_mutex_lock(&view->lock);
    memcpy(ip, &view->ip, offsetof(struct ip_config, routes));
    *policy = link->policy = view->policy;
    link->has_conntrack = view->has_conntrack && link->conntrack;
    survey_copy(&link->routes.survey, &view->routing);
    pthread_mutex_unlock(&view->lock);
    link->routes.may_be_marked = policy->filters;
    link->routes.generation++;
    for (unsigned queue = 0; queue < packet->queue_count; queue++)
        if (packet->reactor_of_queue[queue] == link->reactor)
            link->device->claims->firewall.reactor_of_queue[queue] = (__u16)link->reactor;

    const unsigned losses_before = link->neighbor_losses;

    link->neighbor_losses = view->neighbor_losses;
    return link->neighbor_losses != losses_before;
}

static void caught_up(struct host_link *base)
{
    struct xdp_link *link = link_of(base);

    link->view->filtering_reactors += (unsigned)(link->policy.filters - link->counted);
    link->counted = link->policy.filters;
}

static struct way route(struct host_link *base, const struct ip_config *ip, const struct flow *flow,
                        uint8_t protocol, struct counters *counters)
{
    return routing_find(&link_of(base)->routes, ip, flow, protocol, counters);
}

/* The kernel routes a raw packet by this source, and not by the one in its header. */
static size_t write_source(struct cmsghdr *item, const void *packet, bool v4, int ifindex)
{
    if (v4) {
        const struct in_pktinfo info = {ifindex, {((const struct ipv4_header *)packet)->source}};

        *item = (struct cmsghdr){CMSG_LEN(sizeof info), IPPROTO_IP, IP_PKTINFO};
        memcpy(CMSG_DATA(item), &info, sizeof info);
    } else {
        struct in6_pktinfo info = {.ipi6_ifindex = (unsigned)ifindex};

        memcpy(&info.ipi6_addr, (const char *)packet + offsetof(struct ipv6_header, source),
               sizeof info.ipi6_addr);
        *item = (struct cmsghdr){CMSG_LEN(sizeof info), IPPROTO_IPV6, IPV6_PKTINFO};
        memcpy(CMSG_DATA(item), &info, sizeof info);
    }
    return item->cmsg_len;
}

static int send_raw(struct host_link *base, const void *packet, size_t size,
                    const union ip_address *to, const struct way *way)
{
    const struct xdp_link *link = link_of(base);
    const int ifindex = link->device->ifindex;
    const bool v4 = ip_is_v4(to);
    const bool by_device = way && !way->foreign;
    /* The kernel routes a raw packet without its protocol and ports, so it may need telling where.
     */
    const bool by_next_hop = by_device &&
                             (link->routes.survey.by_port || link->routes.survey.by_destination) &&
                             ip_is_v4(&way->next_hop) == v4;
    weft_address address = address_of(by_next_hop ? &way->next_hop : to, 0, (uint32_t)ifindex);
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in6_pktinfo))];
    const struct msghdr message = {
        .msg_name = &address,
        .msg_namelen = address_size(&address.any),
        .msg_iov = &(struct iovec){(void *)packet, size},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen =
            way ? write_source((struct cmsghdr *)control, packet, v4, by_device ? ifindex : 0) : 0,
    };

    return raw_sendmsg(link->raw_sockets[!v4], &message, MSG_DONTWAIT) < 0 ? -errno : 0;
}

static bool translates(struct host_link *base, const struct flow *flow, uint8_t protocol)
{
    const struct xdp_link *link = link_of(base);

    return !link->has_conntrack || conntrack_translates(link->conntrack, flow, protocol);
}

static void untrack(struct host_link *base, const struct flow *flow)
{
    const struct xdp_link *link = link_of(base);

    if (link->has_conntrack)
        conntrack_delete(link->conntrack, flow);
}

static int on_record(void *argument, void *data, size_t size)
{
    struct xdp_link *link = argument;
    const struct claim_admitted *record = data;
    const struct udp_header *ports = (const void *)(record + 1); /* TCP's are in the same place */
    const struct admitted_packet packet = {
        .flow = {{{record->destination[0], record->destination[1]}},
                 {{record->source[0], record->source[1]}},
                 ports->destination,
                 ports->source},
        .protocol = (uint8_t)record->protocol,
        .checksum_good = record->checksum_good,
        .size = record->size,
        .bytes = ports,
    };

    if (packet.protocol == IPPROTO_UDP)
        admissions_add_udp_flow(link->device, &packet.flow);
    link->handler(link->argument, &packet);
    return ++link->taken < ADMITTED_BATCH ? 0 : -EAGAIN;
}

static bool take_admitted(struct host_link *base, admitted_handler *handler, void *argument)
{
    struct xdp_link *link = link_of(base);

    link->handler = handler;
    link->argument = argument;
    link->taken = 0;

    int count;

    /*
     * The kernel wakes a reader only for a record at the reader's position. The fence puts the
     * store of that position before the next look, so that either side sees the other.
     */
    while ((count = ring_buffer__consume(link->ring)) > 0)
        __sync_fetch_and_add(&link->taken, 0); /* a fence that ThreadSanitizer accepts */
    return count < 0;
}

static void stop_admitting(struct host_link *base)
{
    __atomic_store_n(&link_of(base)->device->claims->firewall.retired, 1, __ATOMIC_SEQ_CST);
}

static bool can_list(struct host_link *base, const struct flow *flow)
{
    return admissions_have_room(link_of(base)->device, flow);
}

static bool list(struct host_link *base, const struct flow *flow)
{
    return admissions_add_connection(link_of(base)->device, flow);
}

static void unlist(struct host_link *base, const struct flow *flow)
{
    admissions_remove_connection(link_of(base)->device, flow);
}

static void disown(struct host_link *base, const struct flow *flow)
{
    admissions_erase_note(link_of(base)->device, flow);
}

static int open_raw_socket(int family)
{
    const int fd = socket(family, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
    const bool v4 = family == AF_INET;

    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){RAW_SEND_BUFFER}, sizeof(int));
    setsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MULTICAST_LOOP : IPV6_MULTICAST_LOOP,
               &(int){0}, sizeof(int));
    return fd;
}

/* Many reactors share the new flows, so each needs less room. The least holds any one packet. */
static uint32_t ring_size(unsigned reactor_count)
{
    uint32_t size = CLAIM_RING_SIZE;

    while (size > 128 * KIB && (size_t)size * reactor_count > 8 * MIB)
        size /= 2;
    return size;
}

static bool open_descriptors(struct xdp_link *link)
{
    if ((link->raw_sockets[0] = open_raw_socket(AF_INET)) < 0 ||
        ((link->raw_sockets[1] = open_raw_socket(AF_INET6)) < 0 && errno != EAFNOSUPPORT) ||
        !(link->routes.socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC)))
        return false;
    link->conntrack = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);
    if (link->conntrack)
        mnl_socket_setsockopt(link->conntrack, NETLINK_NO_ENOBUFS, &(int){1}, sizeof(int));
    else if (errno != EPROTONOSUPPORT)
        return false;
    link->base.admitted_fd = bpf_map_create(BPF_MAP_TYPE_RINGBUF, "weft_admitted", 0, 0,
                                            ring_size(link->device->request.reactor_count), NULL);
    return link->base.admitted_fd >= 0 &&
           (link->ring = ring_buffer__new(link->base.admitted_fd, on_record, link, NULL));
}

struct host_link *host_link_open(struct xdp_device *device, struct host_view *view,
                                 unsigned reactor, int channel)
{
    static const struct host_link_ops ops = {
        .refresh = refresh,
        .caught_up = caught_up,
        .route = route,
        .send = send_raw,
        .translates = translates,
        .take_admitted = take_admitted,
        .stop_admitting = stop_admitting,
        .can_list = can_list,
        .list = list,
        .unlist = unlist,
        .disown = disown,
        .untrack = untrack,
    };
    struct xdp_link *link = calloc(1, sizeof *link);

    if (!link) {
        close(channel);
        return NULL;
    }
    link->base = (struct host_link){&ops, channel, .admitted_fd = -1};
    link->device = device;
    link->view = view;
    link->reactor = reactor;
    link->raw_sockets[1] = -1;
    link->routes.ifindex = device->ifindex;
    arc4random_buf(&link->routes.hash_key, sizeof link->routes.hash_key);
    if (open_descriptors(link))
        return &link->base;

    const int error = errno;

    host_link_close(&link->base);
    errno = error;
    return NULL;
}

void host_link_close(struct host_link *base)
{
    struct xdp_link *link = link_of(base);
    const int fds[] = {base->channel, base->admitted_fd, link->raw_sockets[0],
                       link->raw_sockets[1]};

    ring_buffer__free(link->ring);
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (link->routes.socket)
        mnl_socket_close(link->routes.socket);
    if (link->conntrack)
        mnl_socket_close(link->conntrack);
    free(link);
}
