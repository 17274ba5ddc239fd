/* Segments, as read from a frame and as written to one. Numbers are in host byte order. */
#pragma once

#include "stack/ip/ip.h"

enum {
    TCP_MAX_OPTIONS = 40,
    TCP_MAX_SHIFT = 14, /* RFC 7323, section 2.3 */
    TCP_MAX_SACK_BLOCKS = 4,
};

/* What only a SYN says. */
struct syn_options {
    uint16_t mss; /* 0 for none */
    uint8_t shift;
    bool scaling;
    bool sack;
};

struct segment {
    struct frame *frame; /* NULL once something has taken it */
    const struct tcp_header *header;
    const struct flow *flow;
    const struct sack_block *sacks;
    uint32_t sequence;
    uint32_t ack;
    uint32_t size;
    uint32_t stamp;
    uint32_t echo;
    uint16_t window;
    uint8_t flags;
    uint8_t sack_count;
    bool stamped;
    bool congested;
    struct syn_options syn;
};

/* How much sequence space it takes. */
static inline uint32_t segment_length(const struct segment *segment)
{
    return segment->size + !!(segment->flags & TCP_SYN) + !!(segment->flags & TCP_FIN);
}

static inline size_t tcp_header_size(const struct tcp_header *header)
{
    return (size_t)(header->words >> 4) * 4;
}

/* Options after one that is malformed are ignored. */
void segment_read_options(struct segment *segment);

/* A segment to send. */
struct outgoing {
    uint32_t sequence;
    uint32_t ack;
    uint32_t stamp;
    uint32_t echo;
    uint64_t text_sum; /* unless the device finishes checksums */
    uint32_t size;     /* of the text */
    uint16_t window;
    uint8_t flags;
    uint8_t options_size; /* of those beside the timestamps */
    bool stamped;
    uint8_t ecn;
};

/* Where the options beside the timestamps go, and then the text. */
static inline uint8_t *segment_body(const struct frame *frame, const struct flow *flow,
                                    bool stamped)
{
    return ip_payload(frame, flow) + sizeof(struct tcp_header) +
           (stamped ? sizeof(struct tcp_timestamps) : 0);
}

/* Returns their size. */
uint8_t segment_write_syn_options(uint8_t *body, const struct syn_options *options);

/* Writes the header before a body that is in place. Returns the size of both. */
HOT_PATH size_t segment_write(struct stack *stack, struct frame *frame, const struct flow *flow,
                              const struct outgoing *segment)
{
    struct tcp_header *header = (struct tcp_header *)ip_payload(frame, flow);
    const size_t fixed_size =
        sizeof *header + (segment->stamped ? sizeof(struct tcp_timestamps) : 0);
    const size_t body_size = segment->options_size + segment->size;
    const uint8_t words = (uint8_t)((fixed_size + segment->options_size) / 4 << 4);
    const struct tcp_timestamps stamps = {htonl(TCP_TIMESTAMPS_LEAD), htonl(segment->stamp),
                                          htonl(segment->echo)};
    uint64_t sum = checksum_pseudo_header(flow, IPPROTO_TCP, fixed_size + body_size);
    uint16_t checksum;

    if (stack->config.offload_checksums) {
        frame->flags |= FRAME_FINISH_TCP;
        checksum = checksum_fold(sum);
    } else {
        /* From the values, not the bytes: reading back what was just stored would stall. */
        sum += (uint64_t)flow->local_port + flow->remote_port + htonl(segment->sequence) +
               htonl(segment->ack) + htons((uint16_t)(words << 8 | segment->flags)) +
               htons(segment->window);
        if (segment->stamped)
            sum += (uint64_t)stamps.lead + stamps.value + stamps.echo;
        checksum = checksum_finish(checksum_bytes(
            sum + segment->text_sum, (uint8_t *)header + fixed_size, segment->options_size));
    }
    *header = (struct tcp_header){
        .source = flow->local_port,
        .destination = flow->remote_port,
        .sequence = htonl(segment->sequence),
        .acknowledgment = htonl(segment->ack),
        .words = words,
        .flags = segment->flags,
        .window = htons(segment->window),
        .checksum = checksum,
    };
    if (segment->stamped)
        *(struct tcp_timestamps *)(header + 1) = stamps;
    COUNT(stack, tcp_segments_sent);
    return fixed_size + body_size;
}

/* Sends one with no text, and no block behind it. Returns false if there is no frame for it. */
bool segment_send(struct stack *stack, const struct flow *flow, struct outgoing segment,
                  const struct syn_options *options);

/* Answers a segment that must not be accepted. */
void segment_refuse(struct stack *stack, const struct segment *segment);
