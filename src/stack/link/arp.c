/* ARP (RFC 826). */
#include "stack/link/neighbor.h"

static const uint8_t broadcast[MAC_SIZE] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

static void send_arp(struct stack *stack, uint16_t operation, in_addr_t from, in_addr_t to,
                     const uint8_t *to_mac)
{
    struct frame *frame = stack_new_link_frame(stack);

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

void arp_ask(struct stack *stack, const struct flow *between)
{
    send_arp(stack, ARP_REQUEST, ip_to_v4(&between->local_ip), ip_to_v4(&between->remote_ip),
             broadcast);
}

void arp_announce(struct stack *stack, const union ip_address *own)
{
    arp_ask(stack, &(struct flow){*own, *own});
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

    const union ip_address sender = ip_from_v4(packet->sender_ip);
    const union ip_address target = ip_from_v4(packet->target_ip);
    const bool for_us = ip_is_local(&stack->ip, &target);

    if (ip_is_local(&stack->ip, &sender)) {
        DROP(stack, frame, frames_not_ours);
        return;
    }
    stack_share(stack, frame);
    if (frame->hops == 0 && for_us && packet->operation == htons(ARP_REQUEST))
        send_arp(stack, ARP_REPLY, packet->target_ip, packet->sender_ip, packet->sender_mac);
    /* Any packet updates an entry, and only one meant for this host makes one. */
    neighbor_learn(stack, &sender, packet->sender_mac, NEWS_OVERRIDES | (for_us ? NEWS_ADDS : 0));
    frame_free(&stack->frames, frame);
}
