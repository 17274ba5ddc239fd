/* Reading the ports' links and drops. */
#include <rte_version.h>

#include "dpdk/dpdk.h"

void port_read_link(struct dpdk_port *port)
{
    struct rte_eth_link link = {0};
    const int error = rte_eth_link_get_nowait(port->id, &link);

    /* A driver that knows nothing of its link is taken to be up. */
    port->link_up = error == -ENOTSUP || (!error && link.link_status);
    port->megabits = link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed;
}

/* A count that has fallen has been cleared by a reset. */
static uint64_t growth(uint64_t before, uint64_t now)
{
    return now >= before ? now - before : now;
}

void port_read_counts(struct dpdk_port *port)
{
    const struct rte_eth_stats *before = &port->counts;
    struct rte_eth_stats now;

    if (rte_eth_stats_get(port->id, &now) != 0)
        return;

    const uint64_t missed = growth(before->imissed, now.imissed) + af_packet_take_drops(port);
    const uint64_t damaged = growth(before->ierrors, now.ierrors);

    port->device->packet.feed_drops += missed + damaged;
    if (missed + damaged > 0 && port->device->packet.feed_count > 0)
        queues_notify(port->device);
    port->drops.missed += missed;
    port->drops.no_buffer += growth(before->rx_nombuf, now.rx_nombuf);
    port->drops.receive_errors += damaged;
    port->drops.send_errors += growth(before->oerrors, now.oerrors);
#if RTE_VERSION < RTE_VERSION_NUM(25, 11, 0, 0)
    for (size_t queue = 0; queue < MIN(COUNT_OF(now.q_errors), WEFT_MAX_QUEUES); queue++)
        port->drops.by_queue[queue] += growth(before->q_errors[queue], now.q_errors[queue]);
#endif
    port->counts = now;
}

static void add_drops(weft_drops *sum, const weft_drops *drops)
{
    sum->missed += drops->missed;
    sum->no_buffer += drops->no_buffer;
    sum->receive_errors += drops->receive_errors;
    sum->send_errors += drops->send_errors;
    for (size_t queue = 0; queue < WEFT_MAX_QUEUES; queue++)
        sum->by_queue[queue] += drops->by_queue[queue];
}

int dpdk_read_state(struct packet_device *packet, weft_device *out)
{
    struct dpdk_device *device = device_of(packet);
    const unsigned sending = gate_roles(device->gate->state & ~GATE_PAUSED).sending;

    out->link_up = false;
    out->megabits = 0;
    out->drops = (weft_drops){.send_errors = device->unsent_frames};
    for_each_port (port, device) {
        pthread_mutex_lock(&port->lock);
        if (port->state == PORT_RUNNING) {
            port_read_link(port);
            port_read_counts(port);
        }
        if (sending >> port->member & 1) {
            out->link_up |= port->link_up;
            out->megabits += port->megabits;
        }
        add_drops(&out->drops, &port->drops);
        pthread_mutex_unlock(&port->lock);
    }
    return 0;
}
