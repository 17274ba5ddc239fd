/* Receive-side scaling: the hash, and how much of it a program may set or read. */
#include <rte_random.h>
#include <rte_thash.h>

#include "model.h"

enum { MAX_TUPLE_WORDS = 9 };

static struct hash_settings in_driver; /* what a program reads */
static struct hash_settings in_device; /* what hashes frames */
static bool key_was_set;               /* by rte_eth_dev_rss_hash_update */
static uint16_t table[MAX_TABLE_SIZE];
static uint16_t table_size; /* 0 until it is configured */
static bool table_was_set;

static bool is_control(enum rss_control control)
{
    return nic.profile->rss == control;
}

static bool has_rss_calls(void)
{
    return !is_control(RSS_HIDDEN) && !nic.isolated;
}

static bool is_rss_on(void)
{
    return nic.config.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG;
}

static void draw_key(uint8_t *key)
{
    for (size_t i = 0; i < MAX_KEY_SIZE; i++)
        key[i] = (uint8_t)rte_rand();
}

static void spread_table(uint16_t size)
{
    table_size = size;
    for (uint16_t i = 0; i < size; i++)
        table[i] = i % nic.rx_queue_count;
}

/* These devices spread flows over their queues whatever the program configures. */
static bool ignores_configuration(void)
{
    return is_control(RSS_READ_ONCE_SET) || is_control(RSS_KEY_BEFORE_START) ||
           is_control(RSS_HIDDEN);
}

int rss_configure(void)
{
    const struct rte_eth_rss_conf *wanted = &nic.config.rx_adv_conf.rss_conf;
    const bool takes_key =
        wanted->rss_key && !ignores_configuration() && !is_control(RSS_FIXED_KEY);

    if (takes_key && wanted->rss_key_len != nic.profile->key_size)
        return -EINVAL;
    spread_table(nic.profile->table_size ? nic.profile->table_size : MAX_TABLE_SIZE);
    table_was_set = false;
    if (ignores_configuration() && key_was_set)
        return 0;
    if (takes_key)
        memcpy(in_driver.key, wanted->rss_key, wanted->rss_key_len);
    else if (nic.profile->default_key)
        memcpy(in_driver.key, nic.profile->default_key, MAX_KEY_SIZE);
    else
        draw_key(in_driver.key);
    in_driver.types = is_rss_on() ? wanted->rss_hf : 0;
    if (ignores_configuration())
        in_driver.types = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
    return 0;
}

void rss_start(void)
{
    if (is_control(RSS_BY_FLOW_RULES) && !table_was_set && rte_is_power_of_2(nic.rx_queue_count))
        spread_table(nic.rx_queue_count);
    in_device = in_driver;
}

void rss_restart_flow_rules(void)
{
    if (!is_control(RSS_BY_FLOW_RULES) || !nic.started || nic.isolated)
        return;
    nic.counters.flow_restarts++;
    in_device = in_driver;
}

void rss_change_key_in_secret(void)
{
    draw_key(in_device.key);
}

uint16_t rss_table_size(void)
{
    return is_control(RSS_BY_FLOW_RULES) && table_size ? table_size : nic.profile->table_size;
}

int rte_eth_dev_rss_hash_update(uint16_t port_id, struct rte_eth_rss_conf *rss_conf)
{
    const bool has_key = rss_conf->rss_key && rss_conf->rss_key_len > 0;

    LOCK_NIC();
    if (rss_conf->rss_hf & ~nic.profile->rss_offloads)
        return -EINVAL;
    if (!is_rss_on() || !has_rss_calls() || is_control(RSS_FIXED_KEY))
        return -ENOTSUP;
    if (is_control(RSS_KEY_BEFORE_START) && nic.started)
        return -ENODEV;
    if (has_key ? rss_conf->rss_key_len != nic.profile->key_size
                : is_control(RSS_READ_ONCE_SET) && !key_was_set)
        return -EINVAL;
    if (has_key)
        memcpy(in_driver.key, rss_conf->rss_key, rss_conf->rss_key_len);
    key_was_set |= has_key;
    in_driver.types = rss_conf->rss_hf;
    if (!is_control(RSS_BY_FLOW_RULES))
        in_device = in_driver;
    return 0;
}

int rte_eth_dev_rss_hash_conf_get(uint16_t port_id, struct rte_eth_rss_conf *rss_conf)
{
    LOCK_NIC();
    if (is_control(RSS_KEY_BEFORE_START) && !key_was_set) {
        rss_conf->rss_key_len = 0;
        rss_conf->rss_hf = 0;
        return 0;
    }
    if (!has_rss_calls() || (is_control(RSS_FIXED_KEY) && rss_conf->rss_key) ||
        (is_control(RSS_READ_ONCE_SET) && !key_was_set))
        return -ENOTSUP;
    if (rss_conf->rss_key && rss_conf->rss_key_len < nic.profile->key_size)
        return -EINVAL;
    if (rss_conf->rss_key)
        memcpy(rss_conf->rss_key, in_driver.key, nic.profile->key_size);
    rss_conf->rss_key_len = nic.profile->key_size;
    rss_conf->rss_hf = in_driver.types;
    return 0;
}

static int check_table_access(uint16_t size)
{
    if (!is_rss_on() || !has_rss_calls() || is_control(RSS_KEY_BEFORE_START) ||
        (is_control(RSS_READ_ONCE_SET) && !key_was_set))
        return -ENOTSUP;
    if (is_control(RSS_BY_FLOW_RULES))
        return size > 0 && size <= MAX_TABLE_SIZE ? 0 : -EINVAL;
    return size == table_size ? 0 : -EINVAL;
}

/* Returns NULL if the entry is masked out. */
static uint16_t *entry_in(struct rte_eth_rss_reta_entry64 *groups, uint16_t index)
{
    struct rte_eth_rss_reta_entry64 *group = &groups[index / RTE_ETH_RETA_GROUP_SIZE];

    index %= RTE_ETH_RETA_GROUP_SIZE;
    return group->mask >> index & 1 ? &group->reta[index] : NULL;
}

int rte_eth_dev_rss_reta_update(uint16_t port_id, struct rte_eth_rss_reta_entry64 *reta_conf,
                                uint16_t reta_size)
{
    LOCK_NIC();

    const int error = check_table_access(reta_size);

    if (error)
        return error;
    for (uint16_t i = 0; i < reta_size; i++)
        if (entry_in(reta_conf, i) && *entry_in(reta_conf, i) >= nic.rx_queue_count)
            return -EINVAL;
    for (uint16_t i = 0; i < reta_size; i++)
        if (entry_in(reta_conf, i))
            table[i] = *entry_in(reta_conf, i);
    table_size = reta_size;
    table_was_set = true;
    rss_restart_flow_rules();
    return 0;
}

int rte_eth_dev_rss_reta_query(uint16_t port_id, struct rte_eth_rss_reta_entry64 *reta_conf,
                               uint16_t reta_size)
{
    LOCK_NIC();

    const int error = reta_size > table_size ? -EINVAL : check_table_access(reta_size);

    for (uint16_t i = 0; i < reta_size && !error; i++)
        if (entry_in(reta_conf, i))
            *entry_in(reta_conf, i) = table[i];
    return error;
}

static bool hashes_ports(const struct hash_settings *settings, const struct headers *headers)
{
    const uint64_t tcp =
        headers->ipv6 ? RTE_ETH_RSS_NONFRAG_IPV6_TCP : RTE_ETH_RSS_NONFRAG_IPV4_TCP;
    const uint64_t udp =
        headers->ipv6 ? RTE_ETH_RSS_NONFRAG_IPV6_UDP : RTE_ETH_RSS_NONFRAG_IPV4_UDP;

    return (headers->protocol == IPPROTO_TCP && settings->types & tcp) ||
           (headers->protocol == IPPROTO_UDP && settings->types & udp);
}

/* Linux's RXH_XFRM_SYM_OR_XOR: each pair of fields becomes their OR and their XOR. */
static void make_symmetric(uint8_t *pair, size_t field_size)
{
    for (size_t i = 0; i < field_size; i++) {
        const uint8_t source = pair[i];

        pair[i] = source | pair[field_size + i];
        pair[field_size + i] ^= source;
    }
}

static uint32_t toeplitz(const struct hash_settings *settings, uint32_t *tuple, uint32_t word_count)
{
    struct hash_settings reversed = {0};

    for (uint32_t i = 0; i < word_count; i++)
        tuple[i] = ntohl(tuple[i]);
    if (nic.hash != HASH_REVERSED)
        return rte_softrss(tuple, word_count, settings->key);
    for (size_t i = 0; i < nic.profile->key_size; i++)
        reversed.key[i] = settings->key[nic.profile->key_size - 1 - i];
    return ~rte_softrss(tuple, word_count, reversed.key);
}

bool rss_hash(const struct hash_settings *settings, const uint8_t *frame,
              const struct headers *headers, uint32_t *out)
{
    const size_t addresses_size = 2 * (size_t)headers->address_size;
    const bool with_ports = hashes_ports(settings, headers);
    uint32_t tuple[MAX_TUPLE_WORDS];
    uint8_t *ports = (uint8_t *)tuple + addresses_size;

    if (!with_ports && !(settings->types & (headers->ipv6 ? RTE_ETH_RSS_IPV6 : RTE_ETH_RSS_IPV4)))
        return false;
    memcpy(tuple, headers->addresses, addresses_size);
    memcpy(ports, frame + headers->l4_offset, 2 * sizeof(uint16_t));
    if (nic.hash == HASH_SYMMETRIC) {
        make_symmetric((uint8_t *)tuple, headers->address_size);
        make_symmetric(ports, sizeof(uint16_t));
    }
    *out = toeplitz(settings, tuple, addresses_size / sizeof tuple[0] + with_ports);
    return true;
}

struct steering rss_steer(const uint8_t *frame, const struct headers *headers)
{
    struct steering steering = {0};

    steering.hashed = headers && rss_hash(&in_device, frame, headers, &steering.hash);
    if (steering.hashed)
        steering.queue = table[steering.hash % table_size];
    return steering;
}
