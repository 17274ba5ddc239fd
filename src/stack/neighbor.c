/* The neighbour cache. It is set-associative, so it has a fixed size and never allocates. */
#include "stack/neighbor.h"

#include "stack/tcp.h"

enum { SETS = 1024, WAYS = 4, MAX_PROBES = 5, FRAMES_PER_NEIGHBOR = 64 };

/* Doubles with each probe: a lost request costs little, and an absent host fails in 3.1 s. */
#define FIRST_PROBE_WAIT (100 * WEFT_MILLISECOND)
#define DOUBT_INTERVAL WEFT_SECOND
#define RECHECK_INTERVAL (60 * WEFT_SECOND) /* RFC 1122, section 2.3.2.1 */

static const uint8_t broadcast[MAC_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct neighbor {
    in_addr_t ip; /* 0 in an unused entry */
    uint8_t mac[MAC_SIZE];
    bool resolved;
    bool is_gateway;
    uint8_t probes;
    weft_time used_at;
    weft_time asked_at;
    struct stack *stack;
    struct timer timer;
    struct list connections; /* by their `pending_link` */
    struct buffer *frames;
    unsigned frame_count;
};

struct neighbor *neighbors_new(void)
{
    return calloc((size_t)SETS * WAYS, sizeof(struct neighbor));
}

static struct neighbor *set_of(const struct stack *stack, in_addr_t ip)
{
    return &stack->neighbors[hash_quick(&stack->connections.key, ip, 0) % SETS * WAYS];
}

static struct neighbor *find(const struct stack *stack, in_addr_t ip)
{
    struct neighbor *set = set_of(stack, ip);

    for (unsigned way = 0; way < WAYS; way++)
        if (set[way].ip == ip)
            return &set[way];
    return NULL;
}

static void send_arp(struct stack *stack, uint16_t operation, in_addr_t from, in_addr_t to,
                     const uint8_t *to_mac)
{
    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return;

    struct arp_packet *packet =
        (struct arp_packet *)(frame->buffer.data + sizeof(struct ether_header));

    *packet = (struct arp_packet){
        .hardware = htons(ARP_ETHERNET),
        .protocol = htons(ETHER_TYPE_IPV4),
        .hardware_size = MAC_SIZE,
        .protocol_size = sizeof(in_addr_t),
        .operation = htons(operation),
        .sender_ip = from,
        .target_ip = to,
    };
    memcpy(packet->sender_mac, stack->ip.mac, MAC_SIZE);
    if (operation == ARP_REPLY)
        memcpy(packet->target_mac, to_mac, MAC_SIZE);
    frame->buffer.size = sizeof(struct ether_header) + sizeof *packet;
    ether_output(stack, frame, to_mac, ETHER_TYPE_ARP);
}

static void ask(struct neighbor *neighbor)
{
    struct stack *stack = neighbor->stack;
    const struct address_range *sources = route_sources(&stack->ip, neighbor->ip);

    neighbor->asked_at = stack->now;
    if (stack->config.hooks->resolve)
        stack->config.hooks->resolve(stack, neighbor->ip);
    else if (sources)
        send_arp(stack, ARP_REQUEST, sources->first, neighbor->ip, broadcast);
}

/* Sends or drops the frames that wait, by whether it has answered. */
static void release_frames(struct neighbor *neighbor)
{
    struct stack *stack = neighbor->stack;

    for (; neighbor->frames; neighbor->frame_count--, stack->unresolved_frames--) {
        struct frame *frame = frame_of(neighbor->frames);

        neighbor->frames = frame->buffer.next;
        if (!neighbor->resolved)
            DROP(stack, frame, frames_unroutable);
        else if (!stack_has_room(stack))
            DROP(stack, frame, frame_shortages);
        else
            ether_output(stack, frame, neighbor->mac, ETHER_TYPE_IPV4);
    }
}

static void probe(struct timer *timer)
{
    struct neighbor *neighbor = container_of(timer, struct neighbor, timer);
    struct stack *stack = neighbor->stack;

    if (neighbor->probes < MAX_PROBES) {
        timer_set(&stack->wheel, timer, stack->now + (FIRST_PROBE_WAIT << neighbor->probes++));
        ask(neighbor);
        return;
    }
    release_frames(neighbor);
    while (!list_empty(&neighbor->connections))
        tcp_unreachable(list_pop(&neighbor->connections, struct tcp, pending_link));
    *neighbor = (struct neighbor){0};
}

/*
 * Takes the least recently used entry that nothing waits for. Absent hosts can neither fill a set
 * nor push a gateway out, since every other network depends on it.
 */
static struct neighbor *add(struct stack *stack, in_addr_t ip)
{
    struct neighbor *set = set_of(stack, ip);
    struct neighbor *victim = NULL;
    unsigned unresolved = 0;

    for (struct neighbor *entry = set; entry < set + WAYS; entry++) {
        if (entry->ip && !entry->resolved)
            unresolved++;
        else if (!entry->is_gateway && (!victim || entry->used_at < victim->used_at))
            victim = entry;
    }

    const bool is_gateway = route_has_gateway(&stack->ip, ip);

    if (unresolved >= WAYS - 1 && !is_gateway)
        victim = NULL;
    if (!victim || victim->ip)
        COUNT(stack, neighbor_overflows);
    if (!victim)
        return NULL;
    *victim = (struct neighbor){.ip = ip,
                                .is_gateway = is_gateway,
                                .used_at = stack->now,
                                .asked_at = stack->now,
                                .stack = stack};
    timer_init(&victim->timer, probe);
    list_init(&victim->connections);
    return victim;
}

static struct neighbor *find_or_ask(struct stack *stack, in_addr_t ip)
{
    struct neighbor *neighbor = find(stack, ip);

    if (!neighbor && (neighbor = add(stack, ip)))
        probe(&neighbor->timer);
    if (!neighbor)
        return NULL;
    neighbor->used_at = stack->now;
    /* The caller may hold the frame that the output's last slot is for. */
    if (stack->now - neighbor->asked_at > RECHECK_INTERVAL &&
        stack->output.count + 1 < STACK_OUTPUT_FRAMES)
        ask(neighbor);
    return neighbor;
}

const uint8_t *neighbor_resolve(struct stack *stack, in_addr_t ip, struct tcp *tcp)
{
    if (ip_is_local(&stack->ip, ip))
        return stack->ip.mac;

    struct neighbor *neighbor = find_or_ask(stack, ip);

    if (neighbor && neighbor->resolved)
        return neighbor->mac;
    if (neighbor)
        list_append(&neighbor->connections, &tcp->pending_link);
    else
        tcp_retry_later(tcp);
    return NULL;
}

void neighbor_output(struct stack *stack, in_addr_t ip, struct frame *frame)
{
    if (ip_is_local(&stack->ip, ip)) {
        ether_output(stack, frame, stack->ip.mac, ETHER_TYPE_IPV4);
        return;
    }

    struct neighbor *neighbor = find_or_ask(stack, ip);

    if (likely(neighbor && neighbor->resolved)) {
        ether_output(stack, frame, neighbor->mac, ETHER_TYPE_IPV4);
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

void neighbor_doubt(struct stack *stack, in_addr_t ip)
{
    struct neighbor *neighbor = ip ? find(stack, ip) : NULL;

    if (neighbor && neighbor->resolved && stack->now - neighbor->asked_at >= DOUBT_INTERVAL)
        ask(neighbor);
}

/* As RFC 826 has it, any packet updates an entry, and only one meant for this host makes one. */
static void learn(struct stack *stack, in_addr_t ip, const uint8_t *mac, bool wanted)
{
    struct neighbor *neighbor = find(stack, ip);

    if (!neighbor && !(wanted && (neighbor = add(stack, ip))))
        return;
    if (neighbor->resolved && memcmp(neighbor->mac, mac, MAC_SIZE) != 0)
        stack->path_generation++;
    memcpy(neighbor->mac, mac, MAC_SIZE);
    neighbor->resolved = true;
    timer_cancel(&neighbor->timer);
    release_frames(neighbor);
    list_splice(&stack->tcp_pending, &neighbor->connections);
}

void neighbor_update(struct stack *stack, in_addr_t ip, const uint8_t *mac)
{
    if (ip_is_unicast(ip))
        learn(stack, ip, mac, false);
}

void neighbors_forget(struct stack *stack)
{
    stack->path_generation++;
    for (size_t i = 0; i < (size_t)SETS * WAYS; i++)
        if (stack->neighbors[i].resolved)
            stack->neighbors[i] = (struct neighbor){0};
}

static bool well_formed(const struct frame *frame, const struct arp_packet *packet)
{
    return frame->buffer.size >= sizeof(struct ether_header) + sizeof *packet &&
           packet->hardware == htons(ARP_ETHERNET) && packet->protocol == htons(ETHER_TYPE_IPV4) &&
           packet->hardware_size == MAC_SIZE && packet->protocol_size == sizeof(in_addr_t) &&
           !(packet->sender_mac[0] & 1);
}

void arp_input(struct stack *stack, struct frame *frame)
{
    const struct arp_packet *packet =
        (const struct arp_packet *)(frame->buffer.data + sizeof(struct ether_header));

    if (!well_formed(frame, packet)) {
        DROP(stack, frame, frames_malformed);
        return;
    }
    if (ip_is_local(&stack->ip, packet->sender_ip)) {
        DROP(stack, frame, frames_not_ours);
        return;
    }

    const bool for_us = ip_is_local(&stack->ip, packet->target_ip);

    if (frame->hops == 0 && stack->config.hooks->share)
        stack->config.hooks->share(stack, frame);
    if (frame->hops == 0 && for_us && packet->operation == htons(ARP_REQUEST))
        send_arp(stack, ARP_REPLY, packet->target_ip, packet->sender_ip, packet->sender_mac);
    if (ip_is_unicast(packet->sender_ip))
        learn(stack, packet->sender_ip, packet->sender_mac, for_us);
    frame_free(&stack->frames, frame);
}

void neighbors_free(struct stack *stack)
{
    for (size_t i = 0; stack->unresolved_frames > 0; i++)
        release_frames(&stack->neighbors[i]);
    free(stack->neighbors);
}
