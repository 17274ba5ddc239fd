/* Options (RFC 9293, section 3.2), and segments that are sent without a connection. */
#include "stack/tcp/segment.h"

enum { RESETS_PER_SECOND = 10000 };

static uint32_t read_word(const uint8_t *at)
{
    uint32_t word;

    memcpy(&word, at, sizeof word);
    return ntohl(word);
}

static void read_option(struct segment *segment, const uint8_t *option)
{
    struct syn_options *syn = &segment->syn;
    const uint8_t kind = option[0];
    const size_t size = option[1] - 2U;
    const uint8_t *value = option + 2;

    if (kind == TCP_OPTION_MSS && size == 2) {
        syn->mss = (uint16_t)(value[0] << 8 | value[1]);
    } else if (kind == TCP_OPTION_SCALE && size == 1) {
        syn->scaling = true;
        syn->shift = MIN(value[0], TCP_MAX_SHIFT);
    } else if (kind == TCP_OPTION_SACK_PERMITTED && size == 0) {
        syn->sack = true;
    } else if (kind == TCP_OPTION_SACK && size % sizeof(struct sack_block) == 0) {
        segment->sacks = (const struct sack_block *)value;
        segment->sack_count = (uint8_t)(size / sizeof(struct sack_block));
    } else if (kind == TCP_OPTION_TIMESTAMPS && size == 8) {
        segment->stamped = true;
        segment->stamp = read_word(value);
        segment->echo = read_word(value + 4);
    }
}

void segment_read_options(struct segment *segment)
{
    const uint8_t *option = (const uint8_t *)(segment->header + 1);
    const uint8_t *end = (const uint8_t *)segment->header + tcp_header_size(segment->header);

    while (option < end && option[0] != TCP_OPTION_END) {
        if (option[0] == TCP_OPTION_NOP) {
            option++;
            continue;
        }
        if (end - option < 2 || option[1] < 2 || option[1] > end - option)
            break;
        read_option(segment, option);
        option += option[1];
    }
}

uint8_t segment_write_syn_options(uint8_t *body, const struct syn_options *options)
{
    const uint8_t mss[] = {TCP_OPTION_MSS, 4, options->mss >> 8, options->mss & 0xff};
    const uint8_t scale[] = {TCP_OPTION_NOP, TCP_OPTION_SCALE, 3, options->shift};
    const uint8_t sack[] = {TCP_OPTION_NOP, TCP_OPTION_NOP, TCP_OPTION_SACK_PERMITTED, 2};
    uint8_t *at = mempcpy(body, mss, sizeof mss);

    if (options->scaling)
        at = mempcpy(at, scale, sizeof scale);
    if (options->sack)
        at = mempcpy(at, sack, sizeof sack);
    return (uint8_t)(at - body);
}

bool segment_send(struct stack *stack, const struct flow *flow, struct outgoing segment,
                  const struct syn_options *options)
{
    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return false;
    if (options)
        segment.options_size =
            segment_write_syn_options(segment_body(frame, flow, segment.stamped), options);
    if (segment.flags & TCP_RST)
        COUNT(stack, tcp_resets_sent);
    ip_output(stack, frame, flow, IPPROTO_TCP, segment_write(stack, frame, flow, &segment));
    return true;
}

/* RFC 9293, section 3.5.2: the numbers are chosen so that the sender will accept it. */
void segment_refuse(struct stack *stack, const struct segment *segment)
{
    const struct outgoing reset =
        segment->flags & TCP_ACK
            ? (struct outgoing){.sequence = segment->ack, .flags = TCP_RST}
            : (struct outgoing){.ack = segment->sequence + segment_length(segment),
                                .flags = TCP_RST | TCP_ACK};

    if (stack_may_reply(stack, &stack->reset_limit, RESETS_PER_SECOND))
        segment_send(stack, segment->flow, reset, NULL);
}
