/* Putting one of a connection's segments on the wire. Precondition: its path is known. */
#pragma once

#include "stack/ip/path.h"
#include "stack/tcp/window.h"

/* The caller has set what is particular to the segment, and put its body in place. */
HOT_PATH void tcp_transmit(struct tcp *tcp, struct frame *frame, struct outgoing segment)
{
    struct stack *stack = tcp->stack;
    const struct flow *flow = &tcp->entry.flow;

    segment.ack = tcp->rcv_acked = tcp->rcv_nxt;
    segment.stamped = tcp->timestamps;
    segment.stamp = tcp_stamp(tcp);
    segment.echo = tcp->stamp_to_echo;
    segment.flags |= tcp->congestion_flags & TCP_ECE;
    ip_wrap(frame, flow,
            (struct ip_fields){IPPROTO_TCP, tcp->hop_limit, tcp->traffic_class | segment.ecn},
            segment_write(stack, frame, flow, &segment));
    if (unlikely(tcp->off_device))
        path_output_off_device(stack, path_for(stack, flow, IPPROTO_TCP), frame);
    else
        ether_output(stack, frame, tcp->next_mac, ether_type_of(&flow->remote_ip));
    tcp->owed &= (uint8_t)~TCP_OWES_ACK;
    tcp->unacked_segments = 0;
}

static inline uint8_t *tcp_body(const struct tcp *tcp, const struct frame *frame)
{
    return segment_body(frame, &tcp->entry.flow, tcp->timestamps);
}

/* transmit.c. Each returns false if there is no frame. */

bool tcp_send_syn(struct tcp *tcp);

/* With SACK blocks, which no segment with text carries. */
bool tcp_send_ack(struct tcp *tcp);

/* An old sequence number draws an ACK, and unlike a byte of text it cannot be refused. */
bool tcp_send_probe(struct tcp *tcp);

/* This needs no path. */
bool tcp_send_reset(struct tcp *tcp);

/* The most text that tcp_send_large takes, in whole segments. */
uint32_t tcp_large_limit(const struct tcp *tcp);

/* Sends more than a segment of new text, for the device to cut up. */
bool tcp_send_large(struct tcp *tcp, struct cursor *cursor, uint32_t size, uint8_t flags,
                    uint8_t ecn);
