/*
 * Putting fragments together (RFC 815; RFC 8200, section 4.5). They are copied, so that datagrams
 * which never complete hold none of the device's frames.
 */
#include "stack/ip/ip.h"

enum { MAX_REASSEMBLIES = 64, MAX_UNITS = (UINT16_MAX + 1) / FRAGMENT_UNIT };

/* Short, because an IPv4 id soon comes round again (RFC 4963). */
#define PATIENCE (5 * WEFT_SECOND)

struct reassembly {
    struct list link;
    struct flow flow;
    uint32_t id;
    uint8_t protocol;
    bool congested;
    bool end_is_known;
    uint32_t end; /* of the furthest fragment */
    uint32_t received;
    weft_time expires_at;
    uint8_t present[MAX_UNITS / 8];
    uint8_t bytes[];
};

static struct reassembly *oldest(const struct stack *stack)
{
    return list_first(&stack->reassemblies, struct reassembly, link);
}

static void discard(struct stack *stack, struct reassembly *datagram)
{
    list_remove(&datagram->link);
    stack->reassembly_count--;
    free(datagram);
}

static void expire(struct timer *timer)
{
    struct stack *stack = container_of(timer, struct stack, reassembly_timer);

    list_for_each (node, &stack->reassemblies) {
        struct reassembly *datagram = container_of(node, struct reassembly, link);

        if (datagram->expires_at > stack->now) {
            timer_set(&stack->wheel, timer, datagram->expires_at);
            return;
        }
        COUNT(stack, reassembly_timeouts);
        discard(stack, datagram);
    }
}

void reassembly_init(struct stack *stack)
{
    list_init(&stack->reassemblies);
    timer_init(&stack->reassembly_timer, expire);
}

void reassembly_destroy(struct stack *stack)
{
    list_for_each (node, &stack->reassemblies)
        discard(stack, container_of(node, struct reassembly, link));
}

static struct reassembly *find_or_begin(struct stack *stack, const struct flow *flow,
                                        const struct fragment *fragment)
{
    list_for_each (node, &stack->reassemblies) {
        struct reassembly *datagram = container_of(node, struct reassembly, link);

        if (datagram->id == fragment->id && datagram->protocol == fragment->protocol &&
            flow_equal(&datagram->flow, flow))
            return datagram;
    }
    if (stack->reassembly_count == MAX_REASSEMBLIES) {
        COUNT(stack, reassembly_overflows);
        discard(stack, oldest(stack));
    }

    struct reassembly *datagram = malloc(sizeof *datagram + UINT16_MAX);

    if (!datagram) {
        COUNT(stack, out_of_memory);
        return NULL;
    }
    *datagram = (struct reassembly){.flow = *flow,
                                    .id = fragment->id,
                                    .protocol = fragment->protocol,
                                    .expires_at = stack->now + PATIENCE};
    list_append(&stack->reassemblies, &datagram->link);
    stack->reassembly_count++;
    if (!timer_running(&stack->reassembly_timer))
        timer_set(&stack->wheel, &stack->reassembly_timer, datagram->expires_at);
    return datagram;
}

/* Returns false if it contradicts the others, or overlaps one and is no mere copy (RFC 5722). */
static bool add(struct reassembly *datagram, const struct packet *packet,
                const struct fragment *fragment)
{
    const uint32_t end = fragment->offset + packet->size;
    const uint32_t first_unit = fragment->offset / FRAGMENT_UNIT;
    const uint32_t end_unit = howmany(end, FRAGMENT_UNIT);
    uint32_t known_units = 0;

    if ((datagram->end_is_known && end > datagram->end) || (!fragment->more && end < datagram->end))
        return false;
    for (uint32_t unit = first_unit; unit < end_unit; unit++) {
        known_units += !!isset(datagram->present, unit);
        setbit(datagram->present, unit);
    }
    if (known_units > 0)
        return known_units == end_unit - first_unit &&
               memcmp(datagram->bytes + fragment->offset, packet->payload, packet->size) == 0;
    memcpy(datagram->bytes + fragment->offset, packet->payload, packet->size);
    datagram->received += packet->size;
    datagram->end = MAX(datagram->end, end);
    datagram->end_is_known |= !fragment->more;
    datagram->congested |= packet->congested; /* RFC 3168, section 5.3 */
    return true;
}

/* It becomes a frame like any other, since a sibling may own its flow. */
static void deliver(struct stack *stack, const struct reassembly *datagram,
                    const struct frame *last)
{
    const struct flow as_sent = {datagram->flow.remote_ip, datagram->flow.local_ip};
    struct frame *frame =
        frame_alloc_on_heap(sizeof(struct ether_header) + ip_header_size(&as_sent) + datagram->end);

    if (!frame) {
        COUNT(stack, out_of_memory);
        return;
    }

    uint8_t *payload = ip_payload(frame, &as_sent);
    struct packet packet = {frame,         datagram->flow, payload,
                            datagram->end, IP_HOP_LIMIT,   datagram->congested};

    frame->flags |= last->flags & FRAME_LOOPED;
    frame_copy_timestamp(frame, last);
    memcpy(frame->buffer.data, last->buffer.data, sizeof(struct ether_header));
    memcpy(payload, datagram->bytes, datagram->end);
    ip_wrap(frame, &as_sent,
            (struct ip_fields){datagram->protocol, IP_HOP_LIMIT,
                               datagram->congested ? ECN_CONGESTED : 0},
            datagram->end);
    transport_input(stack, &packet, datagram->protocol);
}

static void take(struct stack *stack, const struct packet *packet, const struct fragment *fragment)
{
    struct reassembly *datagram = find_or_begin(stack, &packet->flow, fragment);

    if (!datagram)
        return;
    COUNT(stack, fragments_received);
    if (!add(datagram, packet, fragment))
        COUNT(stack, frames_malformed);
    else if (datagram->end_is_known && datagram->received == datagram->end)
        deliver(stack, datagram, packet->frame);
    else
        return;
    discard(stack, datagram);
}

void reassembly_input(struct stack *stack, const struct packet *packet,
                      const struct fragment *fragment)
{
    if (packet->size == 0 || (fragment->more && packet->size % FRAGMENT_UNIT != 0) ||
        fragment->offset + packet->size > ip_max_payload(&packet->flow))
        COUNT(stack, frames_malformed);
    else if (fragment->protocol != IPPROTO_TCP && fragment->protocol != IPPROTO_UDP &&
             fragment->protocol != icmp_protocol(&packet->flow))
        COUNT(stack, frames_unsupported);
    else if (!stack_divert(stack, packet->frame, &packet->flow, IPPROTO_FRAGMENT, false))
        take(stack, packet, fragment);
    frame_free(&stack->frames, packet->frame);
}
