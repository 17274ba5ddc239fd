/* Reading the port's link and drops. */
#include <rte_version.h>

#include "dpdk/dpdk.h"

int dpdk_read_state(struct packet_device *packet, weft_device *out)
{
    const struct dpdk_device *device = container_of(packet, struct dpdk_device, packet);
    struct rte_eth_link link = {0};
    struct rte_eth_stats counts = {0};
    const int error = rte_eth_link_get_nowait(device->port, &link);

    /* A driver that knows nothing of its link is taken to be up. */
    if (error && error != -ENOTSUP)
        return error;
    out->link_up = error || link.link_status;
    out->megabits = link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
    rte_eth_stats_get(device->port, &counts);
    out->drops.missed = counts.imissed;
    out->drops.no_buffer = counts.rx_nombuf;
    out->drops.receive_errors = counts.ierrors;
    out->drops.send_errors = counts.oerrors + device->refusals;
#if RTE_VERSION < RTE_VERSION_NUM(25, 11, 0, 0)
    for (unsigned queue = 0; queue < MIN(packet->queue_count, COUNT_OF(counts.q_errors)); queue++)
        out->drops.by_queue[queue] = counts.q_errors[queue];
#endif
    return 0;
}
