/*
 * UDP under both drivers: recvmmsg when the program asks, and sendmmsg once a turn. Datagrams stay
 * in the kernel's queue until then, which bounds them, keeps their order and counts what is lost.
 * With GSO and GRO, one message holds a run of datagrams of one size, of which the last may be
 * shorter.
 */
#include <linux/net_tstamp.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <stdalign.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/port_sharing.h"
#include "kernel/socket_options.h"
#include "kernel/timestamp.h"
#include "os/raw_call.h"

enum { BATCH = WEFT_UDP_BATCH, MAX_V4_PAYLOAD = 65507, MAX_V6_PAYLOAD = 65527 };

enum { MAX_GSO_SEGMENTS = 64 }; /* UDP_MAX_SEGMENTS in Linux 6.1 */

#define SLOT_SIZE (64 * KIB + CACHE_LINE)
#define SEND_SPACE (128 * KIB)

/* Watching for room would wake the reactor for every datagram sent, and a full buffer is rare. */
#define SEND_RETRY (200 * WEFT_MICROSECOND)

/* SCM_TIMESTAMPING has three times, and the last is the NIC's. */
enum { TIMESTAMPING_TIMES = 3 };

struct envelope {
    weft_address address;
    struct iovec payload;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timespec)) +
                                         CMSG_SPACE(TIMESTAMPING_TIMES * sizeof(struct timespec)) +
                                         CMSG_SPACE(sizeof(struct in_pktinfo)) +
                                         CMSG_SPACE(sizeof(struct in6_pktinfo)) +
                                         CMSG_SPACE(sizeof(int))];
};

/* What a queued message holds. */
struct run {
    weft_address from; /* of no family if the route is to choose */
    size_t source_control_size;
    size_t segment_size;
    unsigned count;
    int refusal; /* why the kernel would not take them as one, or 0 */
};

/* A socket that a port receives from: one of its own, or one for a group that it has joined. */
struct inlet {
    struct udp_port *port;
    struct watch watch;
    weft_address address;
    uint32_t drops_before;     /* a predecessor's */
    struct list link;          /* in the port's `inlets` */
    struct list readable_link; /* in its `readable` */
};

struct udp_port {
    struct kernel_port base;
    weft_udp *udp;
    unsigned own_count;
    struct shared_port shared; /* the first of those */
    bool receiving;            /* from its own sockets */
    unsigned group_interface;
    int group_hop_limit; /* -1 until it has been aimed */
    struct list inlets;
    struct list readable; /* they take turns, so that no feed starves another */
    uint64_t past_drops;  /* of inlets that have closed */

    weft_address received_at;
    struct mmsghdr received[BATCH];
    struct envelope received_envelopes[BATCH];
    unsigned received_count;
    unsigned next_received;
    weft_datagram rest; /* of that message, if GRO merged several and some have been taken */
    size_t rest_segment_size;
    weft_time clock_offset; /* from the kernel's timestamps to the reactor's clock */

    struct mmsghdr queued[BATCH];
    struct envelope queued_envelopes[BATCH];
    struct run runs[BATCH];
    size_t largest_segment; /* that GSO has not been found to refuse */
    unsigned queued_count;
    unsigned next_queued;
    size_t queued_bytes;
    struct list link; /* in the driver's `udp_unflushed` */
    struct timer retry;

    /* Only the pages that datagrams touch take memory. */
    uint8_t send_space[SEND_SPACE];
    uint8_t slots[BATCH][SLOT_SIZE];
    struct inlet own[]; /* it sends from the first */
};

static struct udp_port *udp_port_of(struct port *port)
{
    return container_of(port, struct udp_port, base.port);
}

static struct scheduler *scheduler_of(const struct udp_port *port)
{
    return port->base.port.driver->net->scheduler;
}

static struct msghdr describe(struct envelope *envelope, size_t control_size)
{
    return (struct msghdr){
        .msg_name = &envelope->address,
        .msg_namelen = sizeof envelope->address,
        .msg_iov = &envelope->payload,
        .msg_iovlen = 1,
        .msg_control = envelope->control,
        .msg_controllen = control_size,
    };
}

static void refill(struct udp_port *port)
{
    for (unsigned i = 0; i < BATCH; i++) {
        struct envelope *envelope = &port->received_envelopes[i];

        envelope->payload = (struct iovec){port->slots[i], SLOT_SIZE};
        port->received[i].msg_hdr = describe(envelope, sizeof envelope->control);
    }

    struct inlet *inlet = list_pop(&port->readable, struct inlet, readable_link);
    const int count = raw_recvmmsg(inlet->watch.fd, port->received, BATCH, MSG_DONTWAIT);

    if (count == BATCH)
        list_append(&port->readable, &inlet->readable_link);
    port->received_at = inlet->address;
    port->received_count = (unsigned)MAX(count, 0);
    port->next_received = 0;
    port->clock_offset = weft_now() - clock_read(CLOCK_REALTIME);
}

/* Returns the size of the datagrams that GRO merged, or 0. */
static size_t read_control(const struct udp_port *port, struct msghdr *message,
                           weft_datagram *datagram)
{
    const in_port_t own_port = port->received_at.v4.sin_port;
    weft_time nic_time = 0;
    size_t segment_size = 0;

    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item)) {
        const void *data = CMSG_DATA(item);

        if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SCM_TIMESTAMPNS) {
            datagram->arrived = time_from_timespec(*(const struct timespec *)data);
        } else if (item->cmsg_level == SOL_SOCKET && item->cmsg_type == SCM_TIMESTAMPING) {
            nic_time = time_from_timespec(((const struct timespec *)data)[TIMESTAMPING_TIMES - 1]);
        } else if (item->cmsg_level == SOL_UDP && item->cmsg_type == UDP_GRO) {
            segment_size = (size_t) * (const int *)data;
        } else if (address_is_group(&port->received_at)) {
            continue;
        } else if (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
            /* For a broadcast this is the interface's own address, which a reply can come from. */
            datagram->local =
                address_v4(((const struct in_pktinfo *)data)->ipi_spec_dst.s_addr, own_port);
        } else if (item->cmsg_type == IPV6_PKTINFO && datagram->peer.any.sa_family == AF_INET6) {
            const struct in6_pktinfo *info = data;

            datagram->local.v6.sin6_addr = info->ipi6_addr;
            datagram->local.v6.sin6_scope_id =
                IN6_IS_ADDR_LINKLOCAL(&info->ipi6_addr) ? info->ipi6_ifindex : 0;
        }
    }
    datagram->arrived_kind = nic_time && adopt_nic_time(&datagram->arrived, nic_time)
                                 ? WEFT_TIMESTAMP_NIC
                                 : WEFT_TIMESTAMP_KERNEL;
    datagram->arrived += port->clock_offset;
    return segment_size;
}

static void take_segment(struct udp_port *port, weft_datagram *datagram)
{
    *datagram = port->rest;
    datagram->size = MIN(port->rest.size, port->rest_segment_size);
    port->rest.data = (const uint8_t *)port->rest.data + datagram->size;
    port->rest.size -= datagram->size;
    port->next_received += port->rest.size == 0;
}

static void take_datagram(struct udp_port *port, weft_datagram *datagram)
{
    const unsigned i = port->next_received;
    struct msghdr *message = &port->received[i].msg_hdr;

    if (port->rest.size == 0) {
        *datagram = (weft_datagram){
            .data = port->slots[i],
            .size = port->received[i].msg_len,
            .peer = port->received_envelopes[i].address,
            .local = port->received_at,
            .truncated = message->msg_flags & MSG_TRUNC,
        };
        address_unmap(&datagram->peer);
        port->rest_segment_size = read_control(port, message, datagram);
        if (port->rest_segment_size == 0) {
            port->next_received++;
            return;
        }
        port->rest = *datagram;
    }
    take_segment(port, datagram);
}

size_t kernel_udp_receive(struct port *base, weft_datagram *batch, size_t count)
{
    struct udp_port *port = udp_port_of(base);
    size_t found = 0;

    while (port->next_received == port->received_count && !list_empty(&port->readable) && count > 0)
        refill(port);
    for (; found < count && port->next_received < port->received_count; found++)
        take_datagram(port, &batch[found]);
    return found;
}

/* This and the next return false if the socket has no room. */
static bool send_messages(struct udp_port *port)
{
    struct counters *counters = &scheduler_of(port)->counters;
    struct run *first = &port->runs[port->next_queued];
    const int sent = raw_sendmmsg(port->own->watch.fd, port->queued + port->next_queued,
                                  port->queued_count - port->next_queued, MSG_DONTWAIT);

    if (sent < 0 && errno == EAGAIN)
        return false;
    if (sent < 0 && first->count > 1) {
        first->refusal = errno;
    } else if (sent < 0) {
        counters->udp_send_errors++;
        port->next_queued++;
    }
    for (int i = 0; i < sent; i++)
        counters->udp_sent += port->runs[port->next_queued++].count;
    return true;
}

/* Sends the first datagram of a run that was refused. If that goes, GSO was the cause. */
static bool send_segment(struct udp_port *port)
{
    struct counters *counters = &scheduler_of(port)->counters;
    struct run *run = &port->runs[port->next_queued];
    struct iovec *rest = &port->queued_envelopes[port->next_queued].payload;
    struct iovec segment = {rest->iov_base, MIN(rest->iov_len, run->segment_size)};
    struct msghdr message = port->queued[port->next_queued].msg_hdr;

    message.msg_iov = &segment;
    message.msg_controllen = run->source_control_size;

    const bool sent = raw_sendmsg(port->own->watch.fd, &message, MSG_DONTWAIT) >= 0;

    if (!sent && errno == EAGAIN)
        return false;
    counters->udp_sent += sent;
    counters->udp_send_errors += !sent;
    /* EIO is for IPsec, or a NIC with no checksum offload. The others are for a size over the MTU.
     */
    if (sent && run->refusal == EIO)
        port->largest_segment = 0;
    else if (sent && (run->refusal == EMSGSIZE || run->refusal == EINVAL))
        port->largest_segment = MIN(port->largest_segment, run->segment_size - 1);
    *rest = (struct iovec){(uint8_t *)rest->iov_base + segment.iov_len,
                           rest->iov_len - segment.iov_len};
    port->next_queued += --run->count == 0;
    return true;
}

/* Returns whether the queue is empty. */
static bool flush(struct udp_port *port)
{
    struct scheduler *scheduler = scheduler_of(port);

    list_remove(&port->link);
    while (port->next_queued < port->queued_count) {
        if (!(port->runs[port->next_queued].refusal ? send_segment(port) : send_messages(port))) {
            timer_set(&scheduler->wheel, &port->retry, scheduler->now + SEND_RETRY);
            return false;
        }
    }
    port->queued_count = port->next_queued = 0;
    port->queued_bytes = 0;
    return true;
}

void kernel_udp_flush(struct kernel_driver *driver)
{
    while (!list_empty(&driver->udp_unflushed))
        flush(list_first(&driver->udp_unflushed, struct udp_port, link));
}

static void retry_flush(struct timer *timer)
{
    struct udp_port *port = container_of(timer, struct udp_port, retry);

    flush(port);
    udp_ready(port->udp);
}

/* Returns the size of the control message. */
static size_t write_source(struct envelope *envelope, const weft_address *from)
{
    struct cmsghdr *item = (struct cmsghdr *)envelope->control;

    if (from->any.sa_family == AF_INET) {
        const struct in_pktinfo info = {.ipi_spec_dst = from->v4.sin_addr};

        *item = (struct cmsghdr){CMSG_LEN(sizeof info), IPPROTO_IP, IP_PKTINFO};
        memcpy(CMSG_DATA(item), &info, sizeof info);
    } else {
        const struct in6_pktinfo info = {from->v6.sin6_addr, from->v6.sin6_scope_id};

        *item = (struct cmsghdr){CMSG_LEN(sizeof info), IPPROTO_IPV6, IPV6_PKTINFO};
        memcpy(CMSG_DATA(item), &info, sizeof info);
    }
    return item->cmsg_len;
}

static bool same_address(const weft_address *a, const weft_address *b)
{
    return same_ip(a, b) && a->v4.sin_port == b->v4.sin_port &&
           (a->any.sa_family == AF_INET || a->v6.sin6_scope_id == b->v6.sin6_scope_id);
}

static bool continues_last_run(const struct udp_port *port, const weft_address *from,
                               const weft_address *to, size_t size)
{
    if (port->queued_count == 0)
        return false;

    const struct run *run = &port->runs[port->queued_count - 1];
    const struct envelope *envelope = &port->queued_envelopes[port->queued_count - 1];

    return size > 0 && size <= run->segment_size && same_address(to, &envelope->address) &&
           (from ? same_address(from, &run->from) : run->from.any.sa_family == AF_UNSPEC) &&
           run->segment_size <= port->largest_segment && run->count < MAX_GSO_SEGMENTS &&
           envelope->payload.iov_len == run->count * run->segment_size &&
           envelope->payload.iov_len + size <= MAX_V4_PAYLOAD && !run->refusal;
}

static void extend_last_run(struct udp_port *port, size_t size)
{
    const unsigned last = port->queued_count - 1;
    struct run *run = &port->runs[last];
    struct envelope *envelope = &port->queued_envelopes[last];

    envelope->payload.iov_len += size;
    if (run->count++ > 1)
        return;

    const size_t offset = CMSG_ALIGN(run->source_control_size);
    const uint16_t segment_size = (uint16_t)run->segment_size;
    struct cmsghdr *item = (struct cmsghdr *)(envelope->control + offset);

    *item = (struct cmsghdr){CMSG_LEN(sizeof segment_size), SOL_UDP, UDP_SEGMENT};
    memcpy(CMSG_DATA(item), &segment_size, sizeof segment_size);
    port->queued[last].msg_hdr.msg_controllen = offset + item->cmsg_len;
}

static void begin_run(struct udp_port *port, const weft_address *from, const weft_address *to,
                      size_t size)
{
    const unsigned last = port->queued_count++;
    struct run *run = &port->runs[last];
    struct envelope *envelope = &port->queued_envelopes[last];

    *run = (struct run){.segment_size = size, .count = 1};
    if (from) {
        run->from = *from;
        run->source_control_size = write_source(envelope, from);
    }
    envelope->address = *to;
    envelope->payload = (struct iovec){port->send_space + port->queued_bytes, size};
    port->queued[last].msg_hdr = describe(envelope, run->source_control_size);
}

int kernel_udp_send(struct port *base, const weft_address *from, const weft_address *to,
                    const void *data, size_t size)
{
    struct udp_port *port = udp_port_of(base);
    const int family = to->any.sa_family;

    /* An IPv6 socket takes an IPv4 destination as it is. */
    if (family != AF_INET && family != port->own->address.any.sa_family)
        return -EAFNOSUPPORT;
    if (size > (family == AF_INET ? MAX_V4_PAYLOAD : MAX_V6_PAYLOAD))
        return -EMSGSIZE;
    if ((port->queued_count == BATCH || port->queued_bytes + size > SEND_SPACE) && !flush(port))
        return -EAGAIN;
    if (continues_last_run(port, from, to, size))
        extend_last_run(port, size);
    else
        begin_run(port, from, to, size);
    if (size > 0)
        memcpy(port->send_space + port->queued_bytes, data, size);
    port->queued_bytes += size;
    if (!list_linked(&port->link))
        list_append(&kernel_driver_of(base->driver)->udp_unflushed, &port->link);
    return 0;
}

static uint32_t drops_of(const struct inlet *inlet)
{
    uint32_t memory[SK_MEMINFO_VARS] = {0};

    getsockopt(inlet->watch.fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){sizeof memory});
    return memory[SK_MEMINFO_DROPS] - MIN(inlet->drops_before, memory[SK_MEMINFO_DROPS]);
}

uint64_t kernel_udp_drops(struct port *base)
{
    const struct udp_port *port = udp_port_of(base);
    uint64_t drops = port->past_drops;

    list_for_each (node, &port->inlets)
        drops += drops_of(container_of(node, struct inlet, link));
    return drops;
}

static void on_readable(struct watch *watch, uint32_t events)
{
    struct inlet *inlet = container_of(watch, struct inlet, watch);

    if (!list_linked(&inlet->readable_link))
        list_append(&inlet->port->readable, &inlet->readable_link);
    udp_ready(inlet->port->udp);
}

static void open_inlet(struct inlet *inlet, struct udp_port *port, int fd)
{
    *inlet = (struct inlet){.port = port, .watch = {.fd = fd, .ready = on_readable}};
    getsockname(fd, &inlet->address.any, &(socklen_t){sizeof inlet->address});
    inlet->drops_before = drops_of(inlet);
    /* This adds a control message only to a datagram that a NIC has stamped. */
    socket_set(fd, SOL_SOCKET, SO_TIMESTAMPING,
               SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE);
    list_init(&inlet->readable_link);
    list_append(&port->inlets, &inlet->link);
}

static int watch_inlet(struct inlet *inlet)
{
    struct stream_driver *driver = inlet->port->base.port.driver;

    /* Not before now, since a predecessor that still reads the socket may not expect it. */
    if (kernel_driver_of(driver)->config->udp_gro)
        socket_set(inlet->watch.fd, SOL_UDP, UDP_GRO, 1);
    return driver->kernel_ops->watch(driver, &inlet->watch);
}

static void unwatch_inlet(struct inlet *inlet)
{
    struct stream_driver *driver = inlet->port->base.port.driver;

    list_remove(&inlet->readable_link);
    driver->kernel_ops->unwatch(driver, &inlet->watch);
}

/* Leaves its socket open. */
static void close_inlet(struct inlet *inlet)
{
    inlet->port->past_drops += drops_of(inlet);
    list_remove(&inlet->link);
    unwatch_inlet(inlet);
}

static int join(struct port *base, struct membership *membership, struct problem *problem)
{
    struct udp_port *port = udp_port_of(base);
    struct inlet *inlet = malloc(sizeof *inlet);
    const int fd = inlet ? kernel_group_socket(membership, problem) : problem_no_memory(problem);

    if (fd < 0) {
        free(inlet);
        return fd;
    }
    socket_limit_receive_queue(fd, port->base.binding->binding.options.receive_queue);
    membership->inlet = inlet;
    open_inlet(inlet, port, fd);

    const int error = watch_inlet(inlet);

    if (inlet->address.any.sa_family == AF_INET6)
        inlet->address.v6.sin6_scope_id = 0; /* as on the bypass drivers */
    return error ? problem_set(problem, error, NULL, "%s", strerror(-error)) : 0;
}

static void leave(struct port *base, struct membership *membership)
{
    struct inlet *inlet = membership->inlet;

    close_inlet(inlet);
    close(inlet->watch.fd);
    free(inlet);
}

static int aim(struct port *base, unsigned interface, uint8_t hop_limit)
{
    struct udp_port *port = udp_port_of(base);

    flush(port);
    udp_ready(port->udp);
    port->group_interface = interface;
    port->group_hop_limit = hop_limit;
    return kernel_aim_socket(port->own->watch.fd, port->own->address.any.sa_family, interface,
                             hop_limit);
}

static int set_receiving(struct udp_port *port, bool receiving)
{
    int error = 0;

    for (unsigned i = 0; i < port->own_count && port->receiving != receiving && !error; i++) {
        if (receiving)
            error = watch_inlet(&port->own[i]);
        else
            unwatch_inlet(&port->own[i]);
    }
    /* It may have been aimed while another socket stood in for its own. */
    if (receiving && !port->receiving && !error && port->group_hop_limit >= 0)
        error = aim(&port->base.port, port->group_interface, (uint8_t)port->group_hop_limit);
    port->receiving = receiving;
    return error;
}

static bool follow_offer(struct kernel_port *base)
{
    struct udp_port *port = container_of(base, struct udp_port, base);
    const int error = set_receiving(port, offer_is_served_here(&base->binding->offer));

    if (error)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot receive on %s: %s", base->binding->offer.name,
                                       strerror(-error)));
    return port->next_received == port->received_count;
}

static void close_port(struct kernel_port *base)
{
    struct udp_port *port = container_of(base, struct udp_port, base);
    struct counters *counters = &scheduler_of(port)->counters;

    flush(port);
    timer_cancel(&port->retry);
    port_sharing_remove(&port->shared);
    for (unsigned i = 0; i < port->own_count; i++)
        close_inlet(&port->own[i]);
    for (unsigned i = port->next_queued; i < port->queued_count; i++)
        counters->udp_send_errors += port->runs[i].count;
    counters->udp_overflows += port->past_drops;
    free(port);
}

int kernel_udp_open(struct stream_driver *stream, struct binding *binding, weft_udp *udp,
                    struct port **out)
{
    static const struct group_ops groups = {.join = join, .leave = leave, .aim = aim};
    const unsigned count = kernel_share_size(kernel_binding_of(binding), stream);
    struct udp_port *port = malloc(sizeof *port + count * sizeof *port->own);

    if (!port)
        return -ENOMEM;
    memset(port, 0, offsetof(struct udp_port, send_space));
    kernel_port_init(&port->base, stream, binding, follow_offer, close_port);
    port->base.port.groups = &groups;
    port->udp = udp;
    port->own_count = count;
    port->group_hop_limit = -1;
    port->largest_segment = MAX_V4_PAYLOAD;
    list_init(&port->inlets);
    list_init(&port->readable);
    list_init(&port->link);
    timer_init(&port->retry, retry_flush);
    for (unsigned i = 0; i < count; i++)
        open_inlet(&port->own[i], port, kernel_port_socket(&port->base, i));
    port->shared = (struct shared_port){.fd = port->own->watch.fd,
                                        .port = binding->address.v4.sin_port,
                                        .in_reuseport_group = port->base.binding->count > 1};
    list_init(&port->shared.link);
    if (address_is_wildcard(&binding->address))
        port_sharing_add(&port->shared);
    *out = &port->base.port;
    return set_receiving(port, offer_is_served_here(&port->base.binding->offer));
}
