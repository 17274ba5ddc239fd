/* What raw frames need of the interface: their claims, promiscuous mode, the link and the drops. */
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <unistd.h>

#include "xdp/ethtool.h"
#include "xdp/queue.h"
#include "xdp/rebind.h"

void xdp_publish_raw_claims(struct xdp_device *device)
{
    static const __u32 kinds[] = {[WEFT_CLAIM_ALL] = CLAIM_RAW_ALL,
                                  [WEFT_CLAIM_ETHER_TYPE] = CLAIM_RAW_ETHER_TYPE,
                                  [WEFT_CLAIM_UDP_PORT] = CLAIM_RAW_UDP_PORT};

    for (unsigned queue = 0; queue < MAX_QUEUES; queue++) {
        const weft_claim claim = device->raw_claims[device->packet.reactor_of_queue[queue]];
        const bool claimed = queue < device->packet.queue_count && claim.kind != WEFT_CLAIM_NONE;

        __atomic_store_n(&device->claims->raw[queue], claimed ? kinds[claim.kind] | claim.value : 0,
                         __ATOMIC_SEQ_CST);
    }
}

void xdp_claim_frames(struct packet_device *packet, unsigned reactor, weft_claim claim)
{
    struct xdp_device *device = container_of(packet, struct xdp_device, packet);

    if (claim.kind != WEFT_CLAIM_NONE)
        claims_start_timestamps(device);
    pthread_mutex_lock(&device->lock);
    device->raw_claims[reactor] = claim;
    xdp_publish_raw_claims(device);
    pthread_mutex_unlock(&device->lock);
}

/* Unlike the interface's flag, a socket's membership ends with the process, however that ends. */
int xdp_become_promiscuous(struct xdp_device *device, struct problem *problem)
{
    const struct packet_mreq request = {.mr_ifindex = device->ifindex,
                                        .mr_type = PACKET_MR_PROMISC};

    device->promiscuity = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (device->promiscuity >= 0 &&
        setsockopt(device->promiscuity, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request,
                   sizeof request) == 0)
        return 0;
    return problem_set(problem, -errno, XDP_CAPABILITY_FIX, "cannot make %s promiscuous: %s",
                       device->request.interface, strerror(errno));
}

static void add_socket_drops(const struct xdp_device *device, const struct xdp_socket *socket,
                             weft_drops *drops)
{
    const struct xdp_statistics counts = socket_statistics(socket);

    drops->by_queue[socket->number] =
        kernel_drops_in(&counts) + device->claims->queues.each[socket->number].over_limit;
    drops->no_buffer += counts.rx_fill_ring_empty_descs;
    drops->send_errors += counts.tx_invalid_descs;
}

static uint64_t take_kernel_drops(struct xdp_device *device)
{
    uint64_t sum = 0;

    list_for_each (node, &device->groups) {
        struct xdp_queue *group = container_of(node, struct xdp_queue, link);

        for (struct xdp_socket *socket = group->sockets; socket < group->sockets + group->count;
             socket++) {
            const struct xdp_statistics counts = socket_statistics(socket);

            sum += kernel_drops_in(&counts) - socket->kernel_drops;
            socket->kernel_drops = kernel_drops_in(&counts);
        }
    }
    return sum;
}

/* A count that has fallen has been cleared, or has lost a member of a bond. */
static uint64_t take_nic_drops(struct xdp_device *device)
{
    const uint64_t before = device->nic_drops;
    struct link link;

    if (link_read(device->carrier.ifindex, &link) < 0)
        return 0;
    device->nic_drops = link.counts.rx_missed_errors + link.counts.rx_errors;
    return device->nic_drops - MIN(before, device->nic_drops);
}

void xdp_gather_drops(struct xdp_device *device)
{
    uint64_t drops = take_nic_drops(device);

    pthread_mutex_lock(&device->lock);
    drops += take_kernel_drops(device);
    device->packet.feed_drops += drops;
    /* The program took the kernel's drops to be in the rings, so each group tells it its room. */
    if (drops > 0 && device->packet.feed_count > 0)
        rebind_notify_groups(device);
    pthread_mutex_unlock(&device->lock);
}

int xdp_read_state(struct packet_device *packet, weft_device *out)
{
    struct xdp_device *device = container_of(packet, struct xdp_device, packet);
    struct link link;
    const int error = link_read(device->carrier.ifindex, &link);

    out->link_up = link.has_carrier;
    out->megabits = ethtool_megabits(device->carrier.name);
    out->drops.missed = link.counts.rx_missed_errors;
    out->drops.receive_errors = link.counts.rx_errors;
    out->drops.send_errors = link.counts.tx_errors + link.counts.tx_dropped + device->unsent_frames;
    pthread_mutex_lock(&device->lock);
    list_for_each (node, &device->groups) {
        const struct xdp_queue *group = container_of(node, struct xdp_queue, link);

        for (unsigned i = 0; i < group->count; i++)
            add_socket_drops(device, &group->sockets[i], &out->drops);
    }
    pthread_mutex_unlock(&device->lock);
    return error;
}
