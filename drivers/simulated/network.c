/* What befalls a frame between two devices. */
#include "simulated/network.h"

#include "simulated/device.h"
#include "simulated/headers.h"

enum { MAX_ARRIVALS = 1 << 20 };

/* Longer than a host takes to start, so that no client finds a server that is not yet listening. */
#define LEAST_DELAY (10 * WEFT_MICROSECOND)
#define LEAST_REORDERING (100 * WEFT_MICROSECOND)

struct arrival {
    weft_time at;
    uint64_t serial; /* keeps the order of those that arrive together */
    struct switch_port *receiver;
    struct transit *transit;
};

static bool is_sooner(const struct arrival *a, const struct arrival *b)
{
    return a->at != b->at ? a->at < b->at : a->serial < b->serial;
}

static bool make_room(struct network *network)
{
    if (network->arrival_count < network->arrival_capacity)
        return true;

    const size_t capacity = MAX(2 * network->arrival_capacity, 256);
    struct arrival *larger =
        capacity <= MAX_ARRIVALS ? realloc(network->arrivals, capacity * sizeof *larger) : NULL;

    if (larger) {
        network->arrivals = larger;
        network->arrival_capacity = capacity;
    }
    return larger;
}

/* Returns the copy that will arrive, or NULL if there is no room. */
static struct transit *schedule(struct switch_port *receiver, const uint8_t *frame, size_t size,
                                weft_time at)
{
    struct network *network = receiver->network;
    struct transit *transit = make_room(network) ? malloc(sizeof *transit + size) : NULL;

    if (!transit)
        return NULL;
    transit->size = size;
    memcpy(transit->bytes, frame, size);

    const struct arrival arrival = {at, network->next_serial++, receiver, transit};
    struct arrival *heap = network->arrivals;
    size_t slot = network->arrival_count++;

    for (; slot > 0 && is_sooner(&arrival, &heap[(slot - 1) / 2]); slot = (slot - 1) / 2)
        heap[slot] = heap[(slot - 1) / 2];
    heap[slot] = arrival;
    return transit;
}

static struct arrival take_soonest(struct network *network)
{
    struct arrival *heap = network->arrivals;
    const struct arrival soonest = heap[0];
    const size_t last = --network->arrival_count;
    size_t slot = 0;

    for (size_t child; (child = 2 * slot + 1) < last; slot = child) {
        child += child + 1 < last && is_sooner(&heap[child + 1], &heap[child]);
        if (!is_sooner(&heap[child], &heap[last]))
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = heap[last];
    return soonest;
}

weft_time network_next_arrival(const struct network *network)
{
    return network->arrival_count > 0 ? network->arrivals[0].at : WEFT_FOREVER;
}

void network_deliver(struct network *network)
{
    while (network->arrival_count > 0 && network->arrivals[0].at <= network->now) {
        const struct arrival arrival = take_soonest(network);

        arrival.transit->arrived = arrival.at;
        sim_device_take(arrival.receiver->device, arrival.transit);
    }
}

bool network_inject(struct switch_port *receiver, const uint8_t *frame, size_t size)
{
    return schedule(receiver, frame, size, receiver->network->now);
}

static weft_time time_up_to(struct network *network, weft_time most)
{
    return most > 0 ? (weft_time)prng_below(&network->prng, (uint64_t)most + 1) : 0;
}

/* Puts the frame behind those that wait for the link's rate. False if that queue is full. */
static bool enqueue(struct link *link, weft_time now, size_t size, bool *congested)
{
    const weft_sim_link *settings = &link->settings;
    const double bytes_per_ns = (double)settings->bits_per_second / 8 / WEFT_SECOND;

    if (settings->bits_per_second == 0)
        return true;

    const size_t waiting = (size_t)((double)MAX(link->idle_at - now, 0) * bytes_per_ns);
    const size_t usual = MAX(settings->bits_per_second / 8 / 10, 64 * KIB);

    if (waiting > 0 && waiting + size > (settings->queue_bytes ? settings->queue_bytes : usual))
        return false;
    *congested = settings->mark_bytes > 0 && waiting > settings->mark_bytes;
    link->idle_at = MAX(link->idle_at, now) + (weft_time)((double)size / bytes_per_ns + 0.5);
    return true;
}

static bool has_checksum(uint8_t protocol)
{
    return protocol == IPPROTO_TCP || protocol == IPPROTO_UDP || protocol == IPPROTO_ICMP ||
           protocol == IPPROTO_ICMPV6;
}

/*
 * The checksum catches any one bit of what it covers. It could miss one in UDP's size, which says
 * what that is, or one in each of two fragments. Returns where the safe bits begin, or 0 for none.
 */
static size_t corruptible_from(struct layout *layout, const uint8_t *frame, size_t size)
{
    if (!layout_read(layout, frame, size) || !has_checksum(layout->protocol))
        return 0;

    const size_t first =
        layout->payload + (layout->protocol == IPPROTO_UDP ? sizeof(struct udp_header) : 0);

    return first < layout->end ? first : 0;
}

static weft_time arrival_time(struct switch_port *sender, struct link *link)
{
    struct network *network = sender->network;
    const weft_sim_link *settings = &link->settings;
    const weft_time at = MAX(link->idle_at, network->now) + LEAST_DELAY + settings->delay +
                         time_up_to(network, settings->jitter);

    link->last_arrival = MAX(link->last_arrival, at);
    if (!prng_chance(&network->prng, settings->reorder))
        return link->last_arrival;
    sender->link_reordered++;
    return link->last_arrival + time_up_to(network, settings->delay + LEAST_REORDERING);
}

static void carry_copy(struct switch_port *sender, struct switch_port *receiver, struct link *link,
                       const uint8_t *frame, size_t size)
{
    struct network *network = sender->network;
    struct layout layout;
    const bool corrupt = prng_chance(&network->prng, link->settings.corrupt);
    const size_t first = corrupt ? corruptible_from(&layout, frame, size) : 0;
    bool congested = false;

    if (prng_chance(&network->prng, link->settings.loss) || (corrupt && first == 0)) {
        sender->link_lost++;
        return;
    }

    struct transit *transit = enqueue(link, network->now, size, &congested)
                                  ? schedule(receiver, frame, size, arrival_time(sender, link))
                                  : NULL;

    if (!transit) {
        sender->link_overflows++;
        return;
    }
    if (corrupt) {
        const uint64_t bit = prng_below(&network->prng, (layout.end - first) * 8);

        transit->bytes[first + bit / 8] ^= (uint8_t)(1 << bit % 8);
        sender->link_corrupted++;
    }
    if (congested && layout_read(&layout, frame, size))
        sender->link_marked += layout_mark(&layout, transit->bytes);
}

static void carry(struct switch_port *sender, struct switch_port *receiver, const uint8_t *frame,
                  size_t size)
{
    struct network *network = sender->network;
    struct link *link = &network->links[sender->index][receiver->index];

    if (link->cut) {
        sender->link_partitioned++;
    } else if (link->settings.mtu && size > link_header_size(frame) + link->settings.mtu) {
        sender->link_too_large++;
    } else {
        carry_copy(sender, receiver, link, frame, size);
        if (prng_chance(&network->prng, link->settings.duplicate)) {
            sender->link_duplicated++;
            carry_copy(sender, receiver, link, frame, size);
        }
    }
}

static void add_to_digest(const struct switch_port *sender, const uint8_t *frame, size_t size)
{
    struct network *network = sender->network;
    /* Not the seed's, so that digests differ only where traces do. */
    const struct hash_key key = {{UINT64_C(0x243f6a8885a308d3), UINT64_C(0x13198a2e03707344)}};
    uint64_t digest = hash_quick(&key, network->digest ^ (uint64_t)network->now,
                                 (uint64_t)size << 32 | sender->index);
    uint64_t words[2];

    for (; size >= sizeof words; frame += sizeof words, size -= sizeof words) {
        memcpy(words, frame, sizeof words);
        digest = hash_fold(words[0] ^ key.words[0], words[1] ^ digest) + digest;
    }
    words[0] = words[1] = 0;
    memcpy(words, frame, size);
    network->digest = hash_quick(&key, words[0], words[1] ^ digest);
}

void network_send(struct switch_port *sender, const uint8_t *frame, size_t size)
{
    struct network *network = sender->network;
    const bool to_group = frame[0] & 1;

    add_to_digest(sender, frame, size);
    if (network->filter && !network->filter(sender, frame, size)) {
        sender->link_filtered++;
        return;
    }
    for (unsigned i = 0; i < network->switch_port_count; i++) {
        struct switch_port *receiver = network->switch_ports[i];

        if (receiver != sender && (to_group || memcmp(frame, receiver->mac, MAC_SIZE) == 0))
            carry(sender, receiver, frame, size);
    }
}

static bool names(unsigned end, unsigned index)
{
    return end == EVERY_SWITCH_PORT || end == index;
}

void network_set_links(struct network *network, unsigned from, unsigned to,
                       const weft_sim_link *settings)
{
    for (unsigned i = 0; i < MAX_SWITCH_PORTS; i++)
        for (unsigned j = 0; j < MAX_SWITCH_PORTS && names(from, i); j++)
            if (names(to, j))
                network->links[i][j].settings = *settings;
}

void network_set_cut(struct network *network, unsigned from, unsigned to, bool cut)
{
    for (unsigned i = 0; i < MAX_SWITCH_PORTS; i++)
        for (unsigned j = 0; j < MAX_SWITCH_PORTS && names(from, i); j++)
            if (names(to, j))
                network->links[i][j].cut = cut;
}

void network_add(struct network *network, struct switch_port *switch_port)
{
    switch_port->network = network;
    switch_port->index = network->switch_port_count++;
    switch_port->mac[0] = 0x02; /* locally administered */
    switch_port->mac[MAC_SIZE - 1] = (uint8_t)network->switch_port_count;
    network->switch_ports[switch_port->index] = switch_port;
}

void network_destroy(struct network *network)
{
    for (size_t i = 0; i < network->arrival_count; i++)
        free(network->arrivals[i].transit);
    free(network->arrivals);
}

int64_t switch_port_counter(const struct switch_port *switch_port, const char *name)
{
#define RETURN_IF_NAMED(counter)                                                                   \
    if (strcmp(name, #counter) == 0)                                                               \
        return (int64_t)switch_port->counter;
    FOR_EACH_LINK_COUNTER(RETURN_IF_NAMED)
#undef RETURN_IF_NAMED
    return -ENOENT;
}
