/* How a port spreads flows over its queues. */
#include "dpdk/dpdk.h"

enum { FEW_QUEUES = 64 };

#define RSS_TCP (RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV6_TCP)
#define RSS_UDP (RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define RSS_FLOWS (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_IPV6 | RSS_TCP | RSS_UDP)

#define ENTRY(groups, i) (groups)[(i) / RTE_ETH_RETA_GROUP_SIZE].reta[(i) % RTE_ETH_RETA_GROUP_SIZE]

unsigned rss_choose_queue_count(const struct dpdk_port *port, const struct rte_eth_dev_info *info)
{
    const struct quirks *quirks = port->quirks;
    const unsigned most = MIN(MIN(info->max_rx_queues, info->max_tx_queues), MAX_QUEUES);

    /*
     * Without RSS the other end decides. A device with few queues was made with that many, and
     * frames come on all. One with no real limit, as memif, has only as many as its peer.
     */
    if (!(info->flow_type_rss_offloads & RSS_FLOWS) && !quirks->always_spreads_flows)
        return most <= FEW_QUEUES ? most : 1;

    unsigned count = MIN(port->device->request.reactor_count, most);

    if (quirks->max_rss_queues)
        count = MIN(count, quirks->max_rss_queues);
    if (!quirks->queues_are_power_of_two)
        return count;
    /* A reactor with two queues costs less than one with none, whose frames are all copied. */
    return MIN(rte_align32pow2(count), rte_align32prevpow2(most));
}

bool rss_choose_hash(const struct dpdk_port *port, const struct rte_eth_dev_info *info,
                     struct rte_eth_rss_conf *hash)
{
    *hash = (struct rte_eth_rss_conf){0};
    if (port->device->packet.queue_count == 1 || !(info->flow_type_rss_offloads & RSS_FLOWS))
        return false;
    hash->rss_hf = info->flow_type_rss_offloads & RSS_FLOWS;
    /* Some devices tell only a key that they were given. It also outlasts a reset or a failover. */
    hash->rss_key = info->hash_key_size > 0 ? port->device->rss_key : NULL;
    hash->rss_key_len = info->hash_key_size;
    return true;
}

static void settle_table(const struct dpdk_port *port, uint16_t size, struct rss *out)
{
    struct rte_eth_rss_reta_entry64 groups[RSS_MAX_TABLE / RTE_ETH_RETA_GROUP_SIZE];

    for (unsigned i = 0; i < RSS_MAX_TABLE; i++) {
        groups[i / RTE_ETH_RETA_GROUP_SIZE].mask = UINT64_MAX;
        ENTRY(groups, i) = (uint16_t)(i % port->device->packet.queue_count);
    }

    const bool was_set = rte_eth_dev_rss_reta_update(port->id, groups, size) == 0;

    if (rte_eth_dev_rss_reta_query(port->id, groups, size) != 0 && !was_set &&
        !port->quirks->table_is_round_robin)
        return;
    out->table_size = size;
    for (unsigned i = 0; i < size; i++)
        out->table[i] = ENTRY(groups, i);
}

void rss_settle(const struct dpdk_port *port, const struct rte_eth_rss_conf *hash, struct rss *out)
{
    static const uint8_t no_key[RSS_KEY_USED];
    struct rte_eth_dev_info info;
    uint8_t key[UINT8_MAX] = {0};
    struct rte_eth_rss_conf actual = {.rss_key = key, .rss_key_len = hash->rss_key_len};

    /* The table's size may depend on the number of queues, so this is read again. */
    if (rte_eth_dev_info_get(port->id, &info) != 0 || info.reta_size == 0)
        return;
    if (info.reta_size <= RSS_MAX_TABLE)
        settle_table(port, info.reta_size, out);
    /* An isolated port hashes as Weft's own rules say. */
    if (port->host_socket >= 0)
        actual = *hash;
    else if (rte_eth_dev_rss_hash_conf_get(port->id, &actual) != 0 || actual.rss_hf == 0)
        actual = (struct rte_eth_rss_conf){.rss_hf = hash->rss_hf};
    out->spreads_flows = (actual.rss_hf & RSS_TCP) == RSS_TCP;
    if (actual.rss_key && info.hash_key_size >= RSS_KEY_USED)
        memcpy(out->key, actual.rss_key, sizeof out->key);
    if (!out->spreads_flows || memcmp(out->key, no_key, sizeof no_key) == 0)
        out->table_size = 0;
}
