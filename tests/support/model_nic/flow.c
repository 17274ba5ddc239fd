/*
 * mlx5's flow rules (mlx5_flow.c), as far as a program needs them to share a port with the kernel:
 * isolated mode, and rules on Ethernet, VLAN, IP, TCP and UDP headers that name a queue or RSS.
 */
#include <rte_flow.h>
#include <sys/queue.h>

#include "model.h"

enum { MAX_ITEMS = 4, MAX_HEADER_SIZE = sizeof(struct rte_ipv6_hdr) };

struct item {
    enum rte_flow_item_type type;
    uint8_t spec[MAX_HEADER_SIZE], mask[MAX_HEADER_SIZE];
};

struct rte_flow {
    LIST_ENTRY(rte_flow) link;
    uint32_t priority;
    unsigned item_count;
    struct item items[MAX_ITEMS];
    struct hash_settings hash;
    uint32_t queue_count;
    uint16_t queues[MAX_MODEL_QUEUES];
};

/* Each item's structure starts with its header as it is on the wire. */
static const struct {
    size_t size;
    const void *default_mask;
} item_kinds[] = {
    [RTE_FLOW_ITEM_TYPE_ETH] = {sizeof(struct rte_ether_hdr), &rte_flow_item_eth_mask},
    [RTE_FLOW_ITEM_TYPE_VLAN] = {sizeof(struct rte_vlan_hdr), &rte_flow_item_vlan_mask},
    [RTE_FLOW_ITEM_TYPE_IPV4] = {sizeof(struct rte_ipv4_hdr), &rte_flow_item_ipv4_mask},
    [RTE_FLOW_ITEM_TYPE_IPV6] = {sizeof(struct rte_ipv6_hdr), &rte_flow_item_ipv6_mask},
    [RTE_FLOW_ITEM_TYPE_TCP] = {sizeof(struct rte_tcp_hdr), &rte_flow_item_tcp_mask},
    [RTE_FLOW_ITEM_TYPE_UDP] = {sizeof(struct rte_udp_hdr), &rte_flow_item_udp_mask},
};

static LIST_HEAD(, rte_flow) rules;

static int refuse(struct rte_flow_error *error, int code, const char *message)
{
    return rte_flow_error_set(error, code, RTE_FLOW_ERROR_TYPE_UNSPECIFIED, NULL, message);
}

int rte_flow_isolate(uint16_t port_id, int set, struct rte_flow_error *error)
{
    LOCK_NIC();
    if (!nic.profile->is_bifurcated)
        return refuse(error, ENOSYS, "the driver has no isolated mode");
    if (nic.started)
        return refuse(error, EBUSY, "the port is started");
    nic.isolated = set;
    return 0;
}

static bool read_pattern(struct rte_flow *rule, const struct rte_flow_item *given)
{
    for (; given->type != RTE_FLOW_ITEM_TYPE_END; given++) {
        if (given->type == RTE_FLOW_ITEM_TYPE_VOID)
            continue;
        if (rule->item_count == MAX_ITEMS || given->last || given->type >= RTE_DIM(item_kinds) ||
            item_kinds[given->type].size == 0)
            return false;

        struct item *item = &rule->items[rule->item_count++];

        item->type = given->type;
        if (!given->spec)
            continue;
        memcpy(item->spec, given->spec, item_kinds[item->type].size);
        memcpy(item->mask, given->mask ? given->mask : item_kinds[item->type].default_mask,
               item_kinds[item->type].size);
    }
    return true;
}

/* mlx5_validate_action_rss */
static bool read_rss(struct rte_flow *rule, const struct rte_flow_action_rss *rss)
{
    if (rss->queue_num == 0 || rss->queue_num > MAX_MODEL_QUEUES ||
        rss->key_len != (rss->key ? nic.profile->key_size : 0) ||
        rss->types & ~nic.profile->rss_offloads)
        return false;
    memcpy(rule->hash.key, rss->key ? rss->key : nic.profile->default_key, nic.profile->key_size);
    rule->hash.types = rss->types ? rss->types : RTE_ETH_RSS_IP;
    rule->queue_count = rss->queue_num;
    memcpy(rule->queues, rss->queue, rss->queue_num * sizeof rule->queues[0]);
    return true;
}

static bool read_action(struct rte_flow *rule, const struct rte_flow_action *action)
{
    if (action->type == RTE_FLOW_ACTION_TYPE_QUEUE)
        rule->queues[rule->queue_count++] =
            ((const struct rte_flow_action_queue *)action->conf)->index;
    else if (action->type != RTE_FLOW_ACTION_TYPE_RSS || !read_rss(rule, action->conf))
        return false;
    for (uint32_t i = 0; i < rule->queue_count; i++)
        if (rule->queues[i] >= nic.rx_queue_count)
            return false;
    return action[1].type == RTE_FLOW_ACTION_TYPE_END;
}

struct rte_flow *rte_flow_create(uint16_t port_id, const struct rte_flow_attr *attr,
                                 const struct rte_flow_item pattern[],
                                 const struct rte_flow_action actions[],
                                 struct rte_flow_error *error)
{
    LOCK_NIC();
    if (!nic.profile->is_bifurcated || !nic.started) {
        refuse(error, nic.started ? ENOSYS : ENODEV, "the port takes no rules now");
        return NULL;
    }

    struct rte_flow *rule = calloc(1, sizeof *rule);

    if (!rule || !attr->ingress || attr->group != 0 || !read_pattern(rule, pattern) ||
        !read_action(rule, actions)) {
        free(rule);
        refuse(error, ENOTSUP, "the model NIC does not know this rule");
        return NULL;
    }
    rule->priority = attr->priority;
    LIST_INSERT_HEAD(&rules, rule, link);
    return rule;
}

int rte_flow_destroy(uint16_t port_id, struct rte_flow *flow, struct rte_flow_error *error)
{
    LOCK_NIC();
    LIST_REMOVE(flow, link);
    free(flow);
    return 0;
}

int rte_flow_flush(uint16_t port_id, struct rte_flow_error *error)
{
    LOCK_NIC();
    for (struct rte_flow *rule = LIST_FIRST(&rules), *next; rule; rule = next) {
        next = LIST_NEXT(rule, link);
        free(rule);
    }
    LIST_INIT(&rules);
    return 0;
}

/* Returns NULL if the frame has no such header. `headers` is NULL unless it is IP. */
static const uint8_t *header_for(enum rte_flow_item_type type, const uint8_t *frame,
                                 const struct headers *headers)
{
    if (type == RTE_FLOW_ITEM_TYPE_ETH)
        return frame;
    if (!headers)
        return NULL;
    if (type == (headers->ipv6 ? RTE_FLOW_ITEM_TYPE_IPV6 : RTE_FLOW_ITEM_TYPE_IPV4))
        return frame + sizeof(struct rte_ether_hdr);
    if ((type == RTE_FLOW_ITEM_TYPE_TCP && headers->protocol == IPPROTO_TCP) ||
        (type == RTE_FLOW_ITEM_TYPE_UDP && headers->protocol == IPPROTO_UDP))
        return frame + headers->l4_offset;
    return NULL;
}

static bool matches(const struct rte_flow *rule, const uint8_t *frame,
                    const struct headers *headers)
{
    for (const struct item *item = rule->items; item < rule->items + rule->item_count; item++) {
        const uint8_t *header = header_for(item->type, frame, headers);

        if (!header)
            return false;
        for (size_t i = 0; i < item_kinds[item->type].size; i++)
            if ((header[i] ^ item->spec[i]) & item->mask[i])
                return false;
    }
    return true;
}

/* Within a priority, the rule that goes deeper into the headers wins. */
static bool comes_before(const struct rte_flow *rule, const struct rte_flow *other)
{
    return rule->priority != other->priority ? rule->priority < other->priority
                                             : rule->item_count > other->item_count;
}

bool flow_steer(const uint8_t *frame, const struct headers *headers, struct steering *out)
{
    const struct rte_flow *best = NULL;

    for (const struct rte_flow *rule = LIST_FIRST(&rules); rule; rule = LIST_NEXT(rule, link))
        if (matches(rule, frame, headers) && (!best || comes_before(rule, best)))
            best = rule;
    if (!best)
        return false;
    *out = (struct steering){0};
    out->hashed = headers && rss_hash(&best->hash, frame, headers, &out->hash);
    out->queue = best->queues[out->hash % MAX_TABLE_SIZE % best->queue_count];
    return true;
}
