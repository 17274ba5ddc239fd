/* Which destination addresses the device takes. */
#include "model.h"

static bool promiscuous;
static bool all_multicast;
static bool list_overflowed;
static struct rte_ether_addr list[MAX_MULTICAST_LIST];
static uint32_t list_size;

bool filter_admits(const struct rte_ether_addr *destination)
{
    const enum multicast_filter kind = nic.profile->multicast;
    const bool modes_work = kind != MULTICAST_LIST_ONLY;

    if ((promiscuous && modes_work) || rte_is_broadcast_ether_addr(destination))
        return true;
    if (rte_is_unicast_ether_addr(destination))
        return rte_is_same_ether_addr(destination, &nic.mac);
    if (kind == MULTICAST_UNFILTERED || (all_multicast && modes_work) || list_overflowed)
        return true;
    if (kind == MULTICAST_BY_FLOW_RULES && memcmp(destination, "\x33\x33", 2) == 0)
        return true;
    for (uint32_t i = 0; i < list_size; i++)
        if (rte_is_same_ether_addr(destination, &list[i]))
            return true;
    return false;
}

/* The ethdev library remembers the two modes, and restores them at the next start. */
void filter_reset(void)
{
    list_size = 0;
    list_overflowed = false;
}

static int set_mode(bool *mode, bool on)
{
    LOCK_NIC();
    if (*mode == on)
        return 0;
    if (nic.profile->multicast == MULTICAST_UNFILTERED)
        return -ENOTSUP;
    if (nic.failed)
        return -EIO;
    *mode = on;
    rss_restart_flow_rules();
    return 0;
}

int rte_eth_promiscuous_enable(uint16_t port_id)
{
    return set_mode(&promiscuous, true);
}

int rte_eth_promiscuous_disable(uint16_t port_id)
{
    return set_mode(&promiscuous, false);
}

int rte_eth_allmulticast_enable(uint16_t port_id)
{
    return set_mode(&all_multicast, true);
}

int rte_eth_allmulticast_disable(uint16_t port_id)
{
    return set_mode(&all_multicast, false);
}

int rte_eth_dev_set_mc_addr_list(uint16_t port_id, struct rte_ether_addr *mc_addr_set,
                                 uint32_t nb_mc_addr)
{
    const struct profile *profile = nic.profile;
    const bool fits = nb_mc_addr <= profile->max_multicast_list;

    LOCK_NIC();
    if (profile->max_multicast_list == 0)
        return -ENOTSUP;
    if (nic.failed)
        return -EIO;
    if (!fits && profile->multicast != MULTICAST_LIST)
        return profile->multicast == MULTICAST_BY_FLOW_RULES ? -ENOSPC : -EINVAL;
    list_overflowed = !fits;
    for (list_size = 0; fits && list_size < nb_mc_addr; list_size++)
        list[list_size] = mc_addr_set[list_size];
    if (!promiscuous)
        rss_restart_flow_rules();
    return 0;
}
