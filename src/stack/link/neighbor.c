/*
 * The neighbour cache. It is set-associative, so it has a fixed size and never allocates. An old
 * entry is checked when it is next used, and serves meanwhile (RFC 4861, section 7.3).
 */
#include "stack/link/neighbor.h"

#include <stdatomic.h>

#include "stack/tcp/tcp.h"

enum { SETS = 1024, WAYS = 4, FRAMES_PER_NEIGHBOR = 64 };

/* RFC 4861, section 10. RFC 1122, section 2.3.2.1, sets the same interval for ARP. */
enum { MAX_PROBES = 3 };
#define PROBE_INTERVAL WEFT_SECOND
#define REACHABLE_TIME (30 * WEFT_SECOND)

#define DOUBT_INTERVAL WEFT_SECOND

struct neighbor {
    union ip_address ip; /* none in an unused entry */
    uint8_t mac[MAC_SIZE];
    bool resolved;
    bool is_gateway;
    uint8_t probes; /* unanswered */
    unsigned frame_count;
    weft_time used_at;
    weft_time heard_at;
    struct stack *stack;
    struct timer timer;
    struct list connections; /* by their `pending_link` */
    struct buffer *frames;
};

struct neighbor *neighbors_new(void)
{
    return calloc((size_t)SETS * WAYS, sizeof(struct neighbor));
}

static struct neighbor *set_of(const struct stack *stack, const union ip_address *ip)
{
    return &stack->neighbors[ip_hash(&stack->table_key, ip) % SETS * WAYS];
}

/* Precondition: `ip` is an address. */
static struct neighbor *find(const struct stack *stack, const union ip_address *ip)
{
    struct neighbor *set = set_of(stack, ip);

    for (unsigned way = 0; way < WAYS; way++)
        if (ip_equal(&set[way].ip, ip))
            return &set[way];
    return NULL;
}

/* The same in each of the host's stacks. */
static uint64_t probe_hash(const union ip_address *ip)
{
    return hash_secure(&(struct hash_key){0}, ip->halves[0], ip->halves[1]);
}

static _Atomic uint64_t *probe_slot(const struct stack *stack, uint64_t hash)
{
    struct probe_times *times = stack->config.probe_times;

    return &times->slots[hash % COUNT_OF(times->slots)];
}

/* Returns false if a sibling's probe is recent. Its clock may be a little ahead of this stack's. */
static bool claim_probe(const struct stack *stack, const union ip_address *ip)
{
    if (!stack->config.probe_times)
        return true;

    const uint64_t hash = probe_hash(ip);
    const uint32_t now_ms = (uint32_t)(stack->now / WEFT_MILLISECOND);
    _Atomic uint64_t *slot = probe_slot(stack, hash);
    uint64_t last = *slot;
    const int64_t age_ms = (int32_t)(now_ms - (uint32_t)last);

    if (last >> 32 == hash >> 32 && llabs(age_ms) < PROBE_INTERVAL / WEFT_MILLISECOND)
        return false;
    return atomic_compare_exchange_strong(slot, &last, hash >> 32 << 32 | now_ms) ||
           last >> 32 != hash >> 32;
}

/* A stack that comes to need the neighbour after this answer must be able to ask at once. */
static void end_probe(const struct stack *stack, const union ip_address *ip)
{
    if (!stack->config.probe_times)
        return;

    const uint64_t hash = probe_hash(ip);
    _Atomic uint64_t *slot = probe_slot(stack, hash);

    if (*slot >> 32 == hash >> 32)
        *slot = 0;
}

static void ask(const struct neighbor *neighbor)
{
    struct stack *stack = neighbor->stack;
    const struct address_range *sources = route_sources(&stack->ip, &neighbor->ip);

    if (stack->config.hooks->resolve)
        stack->config.hooks->resolve(stack, &neighbor->ip);
    else if (sources && claim_probe(stack, &neighbor->ip))
        (ip_is_v4(&neighbor->ip) ? arp_ask : ndp_ask)(stack,
                                                      &(struct flow){sources->first, neighbor->ip});
}

/* An IPv4 packet may have an IPv6 next hop (RFC 8950), so the type is the packet's own. */
static void output(struct neighbor *neighbor, struct frame *frame)
{
    const bool v4 = frame->buffer.data[sizeof(struct ether_header)] >> 4 == 4;

    if (likely(stack_room(neighbor->stack) > 0))
        ether_output(neighbor->stack, frame, neighbor->mac, v4 ? ETHER_TYPE_IPV4 : ETHER_TYPE_IPV6);
    else
        DROP(neighbor->stack, frame, frame_shortages);
}

/* Sends or drops the frames that wait, by whether it has answered. */
static void release_frames(struct neighbor *neighbor)
{
    struct stack *stack = neighbor->stack;

    for (; neighbor->frames; neighbor->frame_count--, stack->unresolved_frames--) {
        struct frame *frame = frame_of(neighbor->frames);

        neighbor->frames = frame->buffer.next;
        if (neighbor->resolved)
            output(neighbor, frame);
        else
            DROP(stack, frame, frames_unroutable);
    }
}

/* Precondition: nothing waits for it. */
static void clear(struct neighbor *neighbor)
{
    timer_cancel(&neighbor->timer);
    *neighbor = (struct neighbor){0};
}

static void probe(struct timer *timer)
{
    struct neighbor *neighbor = container_of(timer, struct neighbor, timer);
    struct stack *stack = neighbor->stack;

    if (neighbor->probes < MAX_PROBES) {
        neighbor->probes++;
        timer_set(&stack->wheel, timer, stack->now + PROBE_INTERVAL);
        ask(neighbor);
        return;
    }
    stack->path_generation += neighbor->resolved;
    release_frames(neighbor);
    while (!list_empty(&neighbor->connections))
        tcp_unreachable(list_pop(&neighbor->connections, struct tcp, pending_link));
    clear(neighbor);
}

/* By the timer, since the caller may hold the frame that the output's last slot is for. */
static void check_if_older(struct neighbor *neighbor, weft_time age)
{
    struct stack *stack = neighbor->stack;

    if (unlikely(stack->now - neighbor->heard_at >= age) && !timer_running(&neighbor->timer))
        timer_set(&stack->wheel, &neighbor->timer, stack->now);
}

/*
 * Takes the least recently used entry that nothing waits for. Absent hosts can neither fill a set
 * nor push a gateway out, since every other network depends on it.
 */
static struct neighbor *add(struct stack *stack, const union ip_address *ip)
{
    struct neighbor *set = set_of(stack, ip);
    struct neighbor *victim = NULL;
    unsigned unresolved = 0;

    for (struct neighbor *entry = set; entry < set + WAYS; entry++) {
        if (entry->stack && !entry->resolved)
            unresolved++;
        else if (!entry->is_gateway && (!victim || entry->used_at < victim->used_at))
            victim = entry;
    }

    const bool is_gateway = route_has_gateway(&stack->ip, ip);

    if (unresolved >= WAYS - 1 && !is_gateway)
        victim = NULL;
    if (!victim || victim->stack)
        COUNT(stack, neighbor_overflows);
    if (!victim)
        return NULL;
    if (victim->stack)
        clear(victim);
    *victim = (struct neighbor){
        .ip = *ip, .is_gateway = is_gateway, .used_at = stack->now, .stack = stack};
    timer_init(&victim->timer, probe);
    list_init(&victim->connections);
    return victim;
}

static inline struct neighbor *find_or_ask(struct stack *stack, const union ip_address *ip)
{
    struct neighbor *neighbor = find(stack, ip);

    if (unlikely(!neighbor) && (neighbor = add(stack, ip)))
        probe(&neighbor->timer);
    if (unlikely(!neighbor))
        return NULL;
    neighbor->used_at = stack->now;
    check_if_older(neighbor, REACHABLE_TIME);
    return neighbor;
}

static const uint8_t *lend_mac(const struct neighbor *neighbor, struct destination_path *path)
{
    path->mac_until = neighbor->heard_at + REACHABLE_TIME;
    return memcpy(path->mac, neighbor->mac, MAC_SIZE);
}

const uint8_t *neighbor_resolve(struct stack *stack, struct destination_path *path, struct tcp *tcp)
{
    const union ip_address *ip = &path->way.next_hop;

    if (likely(stack->now < path->mac_until))
        return path->mac;
    if (ip_is_local(&stack->ip, ip))
        return stack->ip.mac;

    struct neighbor *neighbor = find_or_ask(stack, ip);

    if (neighbor && neighbor->resolved)
        return lend_mac(neighbor, path);
    if (neighbor)
        list_append(&neighbor->connections, &tcp->pending_link);
    else
        tcp_retry_later(tcp);
    return NULL;
}

void neighbor_output_slowly(struct stack *stack, struct destination_path *path, struct frame *frame)
{
    const union ip_address *ip = &path->way.next_hop;

    if (ip_is_local(&stack->ip, ip)) {
        ether_output(stack, frame, stack->ip.mac, ether_type_of(ip));
        return;
    }

    struct neighbor *neighbor = find_or_ask(stack, ip);

    if (likely(neighbor && neighbor->resolved)) {
        lend_mac(neighbor, path);
        output(neighbor, frame);
    } else if (!neighbor || neighbor->frame_count == FRAMES_PER_NEIGHBOR ||
               stack->unresolved_frames >= stack->config.spare_frames / 16) {
        DROP(stack, frame, neighbor_overflows);
    } else {
        struct buffer **end = &neighbor->frames;

        while (*end)
            end = &(*end)->next;
        frame->buffer.next = NULL;
        *end = &frame->buffer;
        neighbor->frame_count++;
        stack->unresolved_frames++;
    }
}

void neighbor_doubt(struct stack *stack, const union ip_address *ip)
{
    struct neighbor *neighbor = find(stack, ip);

    if (neighbor)
        check_if_older(neighbor, DOUBT_INTERVAL);
}

void neighbor_learn(struct stack *stack, const union ip_address *ip, const uint8_t *mac,
                    unsigned news)
{
    if (!ip_is_unicast(ip))
        return;
    end_probe(stack, ip);

    struct neighbor *neighbor = find(stack, ip);

    if (!neighbor && !(news & NEWS_ADDS && (neighbor = add(stack, ip))))
        return;

    const bool differs = mac && neighbor->resolved && memcmp(neighbor->mac, mac, MAC_SIZE) != 0;

    if (differs ? !(news & NEWS_OVERRIDES) : !mac && !neighbor->resolved)
        return;
    stack->path_generation += differs;
    if (mac)
        memcpy(neighbor->mac, mac, MAC_SIZE);
    neighbor->resolved = true;
    neighbor->heard_at = stack->now;
    neighbor->probes = 0;
    timer_cancel(&neighbor->timer);
    release_frames(neighbor);
    list_splice(&stack->tcp_pending, &neighbor->connections);
}

void neighbor_update(struct stack *stack, const union ip_address *ip, const uint8_t *mac)
{
    neighbor_learn(stack, ip, mac, NEWS_OVERRIDES);
}

void neighbors_forget(struct stack *stack)
{
    stack->path_generation++;
    for (size_t i = 0; i < (size_t)SETS * WAYS; i++)
        if (stack->neighbors[i].resolved)
            clear(&stack->neighbors[i]);
}

void neighbors_free(struct stack *stack)
{
    for (size_t i = 0; stack->unresolved_frames > 0; i++)
        release_frames(&stack->neighbors[i]);
    free(stack->neighbors);
}
