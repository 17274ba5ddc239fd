/* Opening and closing the interface. */
#include "xdp/device.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/topology.h"
#include "xdp/netlink.h"

enum { TOEPLITZ = 1 << 0, MAX_KEY_SIZE = 256, SPARE_FRAMES = 8192, SPARE_JUMBO_FRAMES = 4096 };

bool ask_ethtool(const char *name, void *command)
{
    struct ifreq request = {.ifr_data = command};
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    weft_format(request.ifr_name, sizeof request.ifr_name, "%s", name);

    const bool answered = ioctl(fd, SIOCETHTOOL, &request) == 0;

    close(fd);
    return answered;
}

/* It is only read: the table is the host's, which other traffic depends on. */
static void read_rss(const char *name, struct rss *rss)
{
    union {
        struct ethtool_rxfh header;
        uint8_t
            space[sizeof(struct ethtool_rxfh) + RSS_MAX_TABLE * sizeof(uint32_t) + MAX_KEY_SIZE];
    } reply = {.header.cmd = ETHTOOL_GRSSH};
    const struct ethtool_rxfh *header = &reply.header;

    /* The first call gives the sizes, and the second fills in that much. */
    if (!ask_ethtool(name, &reply) || header->indir_size > RSS_MAX_TABLE ||
        header->key_size < RSS_KEY_USED || header->key_size > MAX_KEY_SIZE ||
        !ask_ethtool(name, &reply) || header->hfunc != TOEPLITZ)
        return;
    rss->table_size = header->indir_size;
    for (unsigned i = 0; i < rss->table_size; i++)
        rss->table[i] = (uint16_t)header->rss_config[i];
    memcpy(rss->key, header->rss_config + header->indir_size, sizeof rss->key);
}

/* After the program is attached, since that makes some drivers change their queues. */
static int read_queues(struct xdp_device *device, struct problem *problem)
{
    const struct xdp_request *request = &device->request;
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};
    int queue_cpus[MAX_QUEUES];

    read_rss(device->carrier, &device->packet.rss);
    if (xdp_is_inherited(device))
        return 0;
    ask_ethtool(device->carrier, &channels);
    device->packet.queue_count = MAX(channels.combined_count + channels.rx_count, 1U);
    if (device->packet.queue_count > MAX_QUEUES)
        return problem_set(problem, -E2BIG, "use fewer: ethtool -L DEVICE combined N",
                           "%s has %u queues, and the limit is %d", device->carrier,
                           device->packet.queue_count, MAX_QUEUES);
    topology_queue_cpus("", device->carrier, queue_cpus, device->packet.queue_count);
    assign_queues(device->packet.reactor_of_queue, queue_cpus, device->packet.queue_count,
                  request->reactor_cpus, request->reactor_count);
    memcpy(device->succession.group_of_queue, device->packet.reactor_of_queue,
           sizeof device->packet.reactor_of_queue);
    return 0;
}

static void close_device(struct packet_device *packet)
{
    struct xdp_device *device = container_of(packet, struct xdp_device, packet);

    handover_destroy(device);
    follower_stop(device);
    program_unload(device);
    if (device->promiscuity >= 0)
        close(device->promiscuity);
    free(device->own_claims);
    free(device);
}

/* XDP does not see a tag that the device has taken off. */
static bool strips_tags(const char *name)
{
    struct ethtool_value flags = {.cmd = ETHTOOL_GFLAGS};

    return ask_ethtool(name, &flags) && flags.data & ETH_FLAG_RXVLAN;
}

/* A VLAN interface has only generic XDP and no queues of its own, so its parent is the better. */
static void choose_carrier(struct xdp_device *device, const struct link_report *link)
{
    const char *name = device->request.interface;

    if (link->vlan && if_indextoname((unsigned)link->parent, device->carrier)) {
        if (!strips_tags(device->carrier)) {
            device->carrier_index = link->parent;
            device->vlan = link->vlan;
            return;
        }
        weft_log(WEFT_WARNING, WEFT_TEXT("%s strips VLAN tags", device->carrier), "effect",
                 WEFT_TEXT("the XDP program runs on %s, in generic mode", name), "fix",
                 WEFT_TEXT("ethtool -K %s rxvlan off", device->carrier));
    }
    device->carrier_index = device->ifindex;
    weft_format(device->carrier, sizeof device->carrier, "%s", name);
}

static int size_frames(struct xdp_device *device, uint16_t mtu, struct problem *problem)
{
    const char *name = device->request.interface;

    if (mtu > XDP_PLAIN_MTU && !xdp_has_multi_buffer())
        return problem_set(problem, -EMSGSIZE,
                           "use Linux 6.6 or later, or lower it: ip link set DEVICE mtu 1500",
                           "%s has an MTU of %u, and the limit is %d without multi-buffer AF_XDP",
                           name, mtu, XDP_PLAIN_MTU);
    if (mtu > MAX_MTU)
        return problem_set(problem, -EMSGSIZE, "lower it: ip link set DEVICE mtu 9000",
                           "%s has an MTU of %u, and the limit is %d", name, mtu, MAX_MTU);
    device->max_mtu = MAX(mtu, XDP_PLAIN_MTU);
    device->packet.frame_capacity = device->max_mtu + FRAME_OVERHEAD;
    device->packet.spare_frames = xdp_is_jumbo(device) ? SPARE_JUMBO_FRAMES : SPARE_FRAMES;
    return 0;
}

/* What is settled at the start, and not followed. */
static int read_link(struct xdp_device *device, struct problem *problem)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC);
    struct link_report link = {0};
    struct link_report carrier = {0};
    int error = socket ? netlink_read_link(socket, device->ifindex, &link) : -errno;

    if (!error) {
        choose_carrier(device, &link);
        error = netlink_read_link(socket, device->carrier_index, &carrier);
    }
    if (socket)
        mnl_socket_close(socket);
    if (error)
        return cannot_follow(device->request.interface, error, problem);
    memcpy(device->packet.mac, link.mac, MAC_SIZE);
    device->packet.mtu = link.mtu;
    device->carrier_is_jumbo = carrier.mtu > XDP_PLAIN_MTU;
    return size_frames(device, link.mtu, problem);
}

int xdp_survey(struct xdp_device *device, struct problem *problem)
{
    if (device->ifindex == 0)
        return size_frames(device, XDP_PLAIN_MTU, problem);

    const int error = read_link(device, problem);

    return error ? error : read_queues(device, problem);
}

static void warn_if_unaddressed(const char *name, const struct ip_config *ip)
{
    for (unsigned i = 0; i < ip->range_count; i++)
        if (!ip_is_link_local(&ip->ranges[i].first))
            return;
    weft_log(
        WEFT_WARNING,
        WEFT_TEXT("%s has no address, so only link-local ones are served until it gets one", name));
}

static int attach_or_borrow(struct xdp_device *device, bool may_borrow, struct problem *problem)
{
    const int error = program_attach(device, problem);

    if (error != -EBUSY || !may_borrow)
        return error;

    const int refusal = handover_borrow(device, problem);

    return refusal == -ENOENT ? error : refusal;
}

/* With `ip`, it follows the interface's addresses. */
static int open_device(const struct xdp_request *request, struct ip_config *ip,
                       struct packet_device **out, struct problem *problem)
{
    const unsigned ifindex = if_nametoindex(request->interface);

    if (ifindex == 0 && errno != ENODEV)
        return problem_set(problem, -errno, NULL, "cannot look up the interface %s: %s",
                           request->interface, strerror(errno));
    if (ifindex == 0)
        return problem_set(problem, -ENODEV, "choose one that ip link lists",
                           "there is no interface named %s", request->interface);

    struct xdp_device *device = malloc(sizeof *device);

    if (!device)
        return problem_no_memory(problem);
    *device = (struct xdp_device){
        .packet = {.open_queue = xdp_open_queue,
                   .claim_frames = xdp_claim_frames,
                   .read_state = xdp_read_state,
                   .admit_groups = xdp_admit_groups,
                   .close = close_device,
                   .on_hugepages = true},
        .request = *request,
        .ifindex = (int)ifindex,
        .link = -1,
        .promiscuity = -1,
    };

    handover_init(device);

    int error = read_link(device, problem);

    if (!error)
        error = program_load(device, problem);
    if (!error)
        error = claims_init(device, problem);
    if (!error)
        error = attach_or_borrow(device, ip, problem);
    if (!error && ip)
        error = follower_start(device, ip, problem);
    if (!error && request->promiscuous)
        error = xdp_become_promiscuous(device, problem);
    if (!error)
        error = read_queues(device, problem);
    if (error) {
        close_device(&device->packet);
        return error;
    }
    *out = &device->packet;
    return 0;
}

int xdp_open(const struct xdp_request *request, struct bypass_config *config,
             struct problem *problem)
{
    struct packet_device *packet = NULL;
    const int error = open_device(request, &config->ip, &packet, problem);

    if (error)
        return error;
    warn_if_unaddressed(request->interface, &config->ip);

    struct xdp_device *device = container_of(packet, struct xdp_device, packet);

    config->device = packet;
    config->host = &device->host;
    config->succession = &device->succession;
    offer_publish(&device->succession.offer);
    return 0;
}

int xdp_open_second(const struct xdp_request *request, struct packet_device **out,
                    struct problem *problem)
{
    return open_device(request, NULL, out, problem);
}
