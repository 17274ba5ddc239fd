/* What a port lets in: its MAC address, its VLAN and its multicast groups. */
#include "dpdk/dpdk.h"

/* Groups share addresses, and some devices refuse a list that repeats one. */
static void add_mac(struct mac_filter *filter, const uint8_t *mac)
{
    for (uint32_t i = 0; i < filter->count; i++)
        if (memcmp(filter->macs[i].addr_bytes, mac, MAC_SIZE) == 0)
            return;
    memcpy(filter->macs[filter->count++].addr_bytes, mac, MAC_SIZE);
}

void filter_apply_groups(struct dpdk_port *port)
{
    struct dpdk_device *device = port->device;

    /* An isolated port's groups come by way of the host. */
    if (port->host_socket >= 0)
        return;
    pthread_mutex_lock(&device->lock);

    struct mac_filter filter = device->filter;

    pthread_mutex_unlock(&device->lock);
    if (device->request.bond == BOND_LACP)
        add_mac(&filter, (const uint8_t[])SLOW_PROTOCOLS_MAC);
    /* A device may empty its filter before it fills it, which would cut a gap in every feed. */
    if (filter.admits_all || filter.count > 0)
        rte_eth_allmulticast_enable(port->id);
    if (port->quirks->filter_change_cuts_link)
        return;

    const bool fits = !filter.admits_all &&
                      (!port->quirks->max_groups || filter.count <= port->quirks->max_groups);

    if (fits && (rte_eth_dev_set_mc_addr_list(port->id, filter.macs, filter.count) == 0 ||
                 filter.count == 0)) {
        rte_eth_allmulticast_disable(port->id);
    } else if (port->quirks->needs_trust && !port->logged_full_filter) {
        port->logged_full_filter = true;
        port_log(port, WEFT_WARNING, "the groups do not fit the virtual function's filter",
                 "effect", "some are not received, unless it is trusted", "fix",
                 "ip link set PF vf NUMBER trust on");
    }
}

void dpdk_admit_groups(struct packet_device *packet, const struct group_port *groups, size_t count)
{
    struct dpdk_device *device = device_of(packet);
    struct mac_filter filter;

    memset(&filter, 0, sizeof filter);
    filter.admits_all = !groups;
    for (size_t i = 0; groups && i < count; i++) {
        uint8_t mac[MAC_SIZE];

        multicast_mac(mac, &groups[i].ip);
        add_mac(&filter, mac);
    }
    pthread_mutex_lock(&device->lock);

    const bool same = filter.admits_all == device->filter.admits_all &&
                      memcmp(filter.macs, device->filter.macs, sizeof filter.macs) == 0;

    device->filter = filter;
    pthread_mutex_unlock(&device->lock);
    for (unsigned member = 0; member < device->port_count && !same; member++) {
        struct dpdk_port *port = &device->ports[member];

        pthread_mutex_lock(&port->lock);
        if (port->state == PORT_RUNNING)
            filter_apply_groups(port);
        pthread_mutex_unlock(&port->lock);
    }
}

/* A virtual device that lacks a filter's call has no such filter either. */
static int unless_unsupported(int error)
{
    return error == -ENOTSUP ? 0 : error;
}

/* A bond's members share one address, and a virtual function may have a new one after a reset. */
static int keep_mac(const struct dpdk_port *port)
{
    struct rte_ether_addr mac;
    int error = rte_eth_macaddr_get(port->id, &mac);

    if (error || memcmp(mac.addr_bytes, port->device->packet.mac, MAC_SIZE) == 0)
        return error;
    memcpy(mac.addr_bytes, port->device->packet.mac, MAC_SIZE);
    error = rte_eth_dev_default_mac_addr_set(port->id, &mac);
    return port->quirks->peer_is_process ? unless_unsupported(error) : error;
}

int filter_start(const struct dpdk_port *port, const struct rte_eth_conf *config)
{
    const struct dpdk_request *request = &port->device->request;
    int error = keep_mac(port);

    if (!error && config->rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER && request->ip &&
        request->ip->vlan)
        error = unless_unsupported(rte_eth_dev_vlan_filter(port->id, request->ip->vlan, true));
    if (!error && request->promiscuous)
        error = unless_unsupported(rte_eth_promiscuous_enable(port->id));
    return error;
}
