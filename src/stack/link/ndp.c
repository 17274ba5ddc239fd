/* Neighbour solicitations and advertisements (RFC 4861, section 7). */
#include "stack/link/neighbor.h"

enum {
    ON_LINK_HOP_LIMIT = 255, /* which no router can have forwarded */
    OPTION_UNIT = 8,
    OPTION_SOURCE_MAC = 1,
    OPTION_TARGET_MAC = 2,
    FLAG_SOLICITED = 0x40000000,
    FLAG_OVERRIDE = 0x20000000,
};

/* Sections 4.3 and 4.4. Options follow. */
struct ndp_message {
    struct icmp_header icmp;
    union ip_address target;
} WIRE_FORMAT;

struct mac_option {
    uint8_t type;
    uint8_t units;
    uint8_t mac[MAC_SIZE];
} WIRE_FORMAT;

static union ip_address all_nodes(void)
{
    return ip_from_halves(UINT64_C(0xff02) << 48, 1);
}

/* `to_mac` is NULL for a group. */
static void send_message(struct stack *stack, const struct flow *flow, const uint8_t *to_mac,
                         struct ndp_message message)
{
    struct frame *frame = stack_new_link_frame(stack);
    uint8_t group_mac[MAC_SIZE];

    if (!frame)
        return;

    struct ndp_message *copy = (struct ndp_message *)ip_payload(frame, flow);
    struct mac_option *option = (struct mac_option *)(copy + 1);
    const size_t size = sizeof message + sizeof *option;

    *copy = message;
    *option = (struct mac_option){
        message.icmp.type == ICMPV6_SOLICITATION ? OPTION_SOURCE_MAC : OPTION_TARGET_MAC, 1};
    memcpy(option->mac, stack->ip.mac, MAC_SIZE);
    copy->icmp.checksum =
        icmp_checksum(flow, &copy->icmp, &copy->icmp + 1, size - sizeof message.icmp);
    ip_wrap(frame, flow, (struct ip_fields){IPPROTO_ICMPV6, ON_LINK_HOP_LIMIT}, size);
    multicast_mac(group_mac, &flow->remote_ip);
    ether_output(stack, frame, to_mac ? to_mac : group_mac, ETHER_TYPE_IPV6);
}

void ndp_ask(struct stack *stack, const struct flow *between)
{
    send_message(stack, &(struct flow){between->local_ip, ndp_group_of(&between->remote_ip)}, NULL,
                 (struct ndp_message){{ICMPV6_SOLICITATION}, between->remote_ip});
}

void ndp_announce(struct stack *stack, const union ip_address *own)
{
    send_message(stack, &(struct flow){*own, all_nodes()}, NULL,
                 (struct ndp_message){{ICMPV6_ADVERTISEMENT, .rest = htonl(FLAG_OVERRIDE)}, *own});
}

bool ndp_is_for_us(const struct stack *stack, const struct packet *packet)
{
    const struct ndp_message *message = (const struct ndp_message *)packet->payload;
    const union ip_address *to = &packet->flow.local_ip;

    if (packet->size < sizeof *message ||
        (message->icmp.type != ICMPV6_SOLICITATION && message->icmp.type != ICMPV6_ADVERTISEMENT))
        return false;

    const union ip_address target = message->target;
    const union ip_address group =
        message->icmp.type == ICMPV6_SOLICITATION ? ndp_group_of(&target) : all_nodes();

    return ip_equal(to, &group) || ip_is_local(&stack->ip, to);
}

/* Returns whether the options are well formed. *mac is left alone if there is none of that type. */
static bool find_mac(const struct packet *packet, uint8_t type, const uint8_t **mac)
{
    for (size_t at = sizeof(struct ndp_message); at < packet->size;) {
        const struct mac_option *option = (const struct mac_option *)(packet->payload + at);

        if (packet->size - at < sizeof *option || option->units == 0 ||
            (size_t)option->units * OPTION_UNIT > packet->size - at)
            return false;
        if (option->type == type)
            *mac = option->mac;
        at += (size_t)option->units * OPTION_UNIT;
    }
    return !*mac || !(**mac & 1);
}

/* Sections 7.2.3 and 7.2.4. One from no address is looking for a duplicate (RFC 4862). */
static void take_solicitation(struct stack *stack, const struct packet *packet,
                              const union ip_address *target, const uint8_t *mac)
{
    const struct ether_header *ether = (const struct ether_header *)packet->frame->buffer.data;
    const bool anonymous = ip_is_none(&packet->flow.remote_ip);
    const struct flow flow = {*target, anonymous ? all_nodes() : packet->flow.remote_ip};
    const uint32_t flags = FLAG_OVERRIDE | (anonymous ? 0 : FLAG_SOLICITED);

    if (packet->frame->hops == 0)
        send_message(stack, &flow,
                     anonymous ? NULL
                     : mac     ? mac
                               : ether->source,
                     (struct ndp_message){{ICMPV6_ADVERTISEMENT, .rest = htonl(flags)}, *target});
    if (mac)
        neighbor_learn(stack, &packet->flow.remote_ip, mac, NEWS_ADDS | NEWS_OVERRIDES);
}

/* Sections 7.1.1 and 7.1.2. */
static bool is_valid(const struct stack *stack, const struct packet *packet, const uint8_t **mac)
{
    const struct ndp_message *message = (const struct ndp_message *)packet->payload;
    const union ip_address target = message->target;
    const bool solicits = message->icmp.type == ICMPV6_SOLICITATION;
    const bool to_group = ip_is_multicast(&packet->flow.local_ip);

    if (packet->hop_limit != ON_LINK_HOP_LIMIT || message->icmp.code != 0 ||
        !ip_is_unicast(&target) || ip_is_v4(&target) ||
        !find_mac(packet, solicits ? OPTION_SOURCE_MAC : OPTION_TARGET_MAC, mac))
        return false;
    if (solicits && ip_is_none(&packet->flow.remote_ip))
        return to_group && !*mac;
    return source_is_possible(stack, packet) &&
           (solicits || !to_group || !(message->icmp.rest & htonl(FLAG_SOLICITED)));
}

void ndp_input(struct stack *stack, const struct packet *packet)
{
    const struct ndp_message *message = (const struct ndp_message *)packet->payload;
    const union ip_address target = message->target;
    const bool solicits = message->icmp.type == ICMPV6_SOLICITATION;
    const uint32_t flags = ntohl(message->icmp.rest);
    /* The switch inside a NIC may send this host's own messages back. */
    const bool is_own = ip_is_local(&stack->ip, &packet->flow.remote_ip);
    const uint8_t *mac = NULL;

    if (icmp_checksum(&packet->flow, &message->icmp, &message->icmp + 1,
                      packet->size - sizeof message->icmp) != 0) {
        COUNT(stack, frames_bad_checksum);
    } else if (!is_own && !is_valid(stack, packet, &mac)) {
        COUNT(stack, frames_malformed);
    } else if (is_own || solicits != ip_is_local(&stack->ip, &target)) {
        COUNT(stack, frames_not_ours);
    } else {
        stack_share(stack, packet->frame);
        if (solicits)
            take_solicitation(stack, packet, &target, mac);
        else if (mac || flags & FLAG_SOLICITED) /* section 7.2.5 */
            neighbor_learn(stack, &target, mac, flags & FLAG_OVERRIDE ? NEWS_OVERRIDES : 0);
    }
    frame_free(&stack->frames, packet->frame);
}
