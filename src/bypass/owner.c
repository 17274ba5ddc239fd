/* Building the owner map, and giving queues to reactors. */
#include "bypass/owner.h"

#include <assert.h>
#include <limits.h>
#include <sched.h>

enum { MAX_REACTORS = CPU_SETSIZE, UNASSIGNED = UINT16_MAX };

/* What the bytes add to the hash, when they start at `position` in its input. */
HOT_PATH uint32_t hash_part(const struct owner_map *map, size_t position, const uint8_t *bytes,
                            size_t size)
{
    uint32_t hash = 0;

    for (size_t i = 0; i < size; i++)
        hash ^= atomic_load_explicit(&map->parts[position + i][bytes[i]], memory_order_relaxed);
    return hash;
}

HOT_PATH uint32_t hash_flow_as_given(const struct owner_map *map, const struct flow *flow,
                                     size_t address_size)
{
    const size_t unused = sizeof(union ip_address) - address_size;
    const in_port_t ports[] = {flow->remote_port, flow->local_port};

    return map->initial_hash ^ hash_part(map, 0, flow->remote_ip.bytes + unused, address_size) ^
           hash_part(map, address_size, flow->local_ip.bytes + unused, address_size) ^
           hash_part(map, 2 * address_size, (const uint8_t *)ports, sizeof ports);
}

static struct flow made_symmetric(const struct flow *flow, enum rss_input input)
{
    const bool with_or = input == RSS_SYMMETRIC_OR_XOR;
    struct flow mixed = {.local_port = flow->remote_port ^ flow->local_port};

    mixed.remote_port = with_or ? flow->remote_port | flow->local_port : mixed.local_port;
    for (size_t i = 0; i < COUNT_OF(mixed.local_ip.halves); i++) {
        const uint64_t source = flow->remote_ip.halves[i];
        const uint64_t destination = flow->local_ip.halves[i];

        mixed.remote_ip.halves[i] = with_or ? source | destination : source ^ destination;
        mixed.local_ip.halves[i] = source ^ destination;
    }
    return mixed;
}

uint32_t owner_hash(const struct owner_map *map, const struct flow *flow)
{
    const enum rss_input input = map->input;
    const struct flow hashed = input == RSS_PLAIN ? *flow : made_symmetric(flow, input);

    return flow_is_v4(flow) ? hash_flow_as_given(map, &hashed, sizeof(in_addr_t))
                            : hash_flow_as_given(map, &hashed, sizeof(union ip_address));
}

/* Each set bit of the input adds the 32 bits of the key that start at its position. */
static void tabulate(struct owner_map *map, const uint8_t key[RSS_KEY_USED])
{
    for (unsigned position = 0; position < FLOW_BYTES; position++) {
        uint64_t window = 0;

        for (unsigned i = 0; i < 5; i++)
            window = window << 8 | key[position + i];
        for (unsigned value = 0; value < 256; value++) {
            uint32_t part = 0;

            for (unsigned bit = 0; bit < 8; bit++)
                if (value & 0x80U >> bit)
                    part ^= (uint32_t)(window >> (8 - bit));
            map->parts[position][value] = part;
        }
    }
}

/* Not Toeplitz's with a random key: that is linear, and some keys give a reactor no port at all. */
static void tabulate_at_random(struct owner_map *map, const struct hash_key *secret)
{
    for (unsigned position = 0; position < FLOW_BYTES; position++)
        for (unsigned value = 0; value < 256; value++)
            map->parts[position][value] = (uint32_t)hash_secure(secret, position, value);
}

/* Keeps each item's wish, up to an even share, and gives the rest to those that have least. */
static void share_out(uint16_t *reactors, unsigned item_count, unsigned reactor_count)
{
    assert(reactor_count > 0);

    unsigned shares[MAX_REACTORS] = {0};
    unsigned extras = item_count % reactor_count;

    for (unsigned i = 0; i < item_count; i++) {
        const unsigned share = reactors[i] == UNASSIGNED ? UINT_MAX : shares[reactors[i]];
        const bool extra = share == item_count / reactor_count && extras > 0;

        if (share < item_count / reactor_count || extra)
            shares[reactors[i]]++;
        else
            reactors[i] = UNASSIGNED;
        extras -= extra;
    }
    for (unsigned i = 0; i < item_count; i++) {
        if (reactors[i] != UNASSIGNED)
            continue;
        reactors[i] = 0;
        for (unsigned reactor = 1; reactor < reactor_count; reactor++)
            if (shares[reactor] < shares[reactors[i]])
                reactors[i] = (uint16_t)reactor;
        shares[reactors[i]]++;
    }
}

void assign_queues(uint16_t *reactor_of_queue, const int *queue_cpus, unsigned queue_count,
                   const int *reactor_cpus, unsigned reactor_count)
{
    for (unsigned queue = 0; queue < queue_count; queue++) {
        reactor_of_queue[queue] = UNASSIGNED;
        for (unsigned reactor = 0; reactor < reactor_count; reactor++)
            if (queue_cpus[queue] >= 0 && queue_cpus[queue] == reactor_cpus[reactor])
                reactor_of_queue[queue] = (uint16_t)reactor;
    }
    share_out(reactor_of_queue, queue_count, reactor_count);
}

static bool rss_is_usable(const struct packet_device *device, unsigned reactor_count)
{
    for (unsigned i = 0; i < device->rss.table_size; i++)
        if (device->rss.table[i] >= device->queue_count)
            return false;
    return device->rss.table_size >= reactor_count;
}

static bool names_every_reactor(const uint16_t *reactors, unsigned size, unsigned reactor_count)
{
    cpu_set_t named;

    CPU_ZERO(&named);
    for (unsigned i = 0; i < size; i++)
        CPU_SET(reactors[i], &named);
    return (unsigned)CPU_COUNT(&named) == reactor_count;
}

/* Returns whether the device gives every reactor flows, as far as that can be told. */
static bool build(struct owner_map *map, const struct packet_device *device, unsigned reactor_count,
                  const struct hash_key *secret)
{
    const struct rss *rss = &device->rss;
    const bool known = rss_is_usable(device, reactor_count);
    const unsigned size = known ? rss->table_size : RSS_MAX_TABLE;
    uint16_t reactors[RSS_MAX_TABLE];

    if (known)
        tabulate(map, rss->key);
    else
        tabulate_at_random(map, secret);
    map->input = known ? rss->input : RSS_PLAIN;
    map->initial_hash = known ? rss->initial_hash : 0;
    for (unsigned i = 0; i < size; i++)
        reactors[i] = known ? device->reactor_of_queue[rss->table[i]] : UNASSIGNED;

    const bool predicted = known && names_every_reactor(reactors, size, reactor_count);

    /* A reactor that the map gave no flow could not connect. */
    if (!predicted)
        share_out(reactors, size, reactor_count);
    for (unsigned i = 0; i < size; i++)
        map->reactors[i] = reactors[i];
    map->table_size = size;
    if (rss->table_size > 0)
        return predicted;
    return rss->spreads_flows &&
           names_every_reactor(device->reactor_of_queue, device->queue_count, reactor_count);
}

void owner_map_init(struct owner_map *map, const struct packet_device *device,
                    unsigned reactor_count, const struct hash_key *secret)
{
    map->follows_rss = build(map, device, reactor_count, secret);
}

void owner_map_update(struct owner_map *map, const struct packet_device *device,
                      unsigned reactor_count, const struct hash_key *secret)
{
    /* Otherwise the map places every flow, and UDP's have nothing to be found again by. */
    if (map->follows_rss)
        build(map, device, reactor_count, secret);
}
