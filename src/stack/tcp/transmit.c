/* Building a connection's segments, other than the plain one with text. */
#include "stack/tcp/transmit.h"

#include "stack/external.h"
#include "stack/tcp/path.h"

bool tcp_send_syn(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;
    struct frame *frame = stack_new_frame(stack);
    const struct syn_options options = {tcp_offered_mss(stack, &tcp->entry.flow, tcp->max_mss),
                                        tcp->receive_shift, tcp->scaling, tcp->sack};
    const bool answers = tcp->state == TCP_STATE_SYN_RECEIVED;
    const bool is_first = tcp_flight(tcp) == 0;
    /* RFC 3168, section 6.1.1.1: something on the path may drop a SYN that asks for ECN. */
    const uint8_t ecn_setup = answers ? TCP_ECE : is_first ? TCP_ECE | TCP_CWR : 0;

    if (!frame)
        return false;
    tcp_transmit(tcp, frame,
                 (struct outgoing){
                     .sequence = tcp->snd_una,
                     .window = tcp_syn_window(stack),
                     .flags = TCP_SYN | (answers ? TCP_ACK : 0) | (tcp->ecn ? ecn_setup : 0),
                     .options_size = segment_write_syn_options(tcp_body(tcp, frame), &options),
                 });
    tcp->owed &= (uint8_t)~TCP_OWES_SYN;
    tcp->ecn_retracted |= !ecn_setup;
    tcp->snd_nxt = tcp->snd_una + 1;
    tcp->rack.sent_at = is_first ? stack->now : 0;
    if (is_first)
        tcp_await_progress(tcp);
    return true;
}

/*
 * For a segment with no text: the latest number that is still inside the peer's window. Scaling can
 * make that seem up to a unit shorter than it is (RFC 7323, section 2.4). A peer that has those
 * last bytes would refuse an earlier number, and two such ends would never hear each other again.
 */
static uint32_t bare_sequence(const struct tcp *tcp)
{
    const bool inside = tcp_flight(tcp) < tcp->snd_wnd + (1U << tcp->send_shift);

    return tcp->state < TCP_STATE_ESTABLISHED || inside ? tcp->snd_nxt
                                                        : tcp->snd_una + tcp->snd_wnd;
}

/* RFC 2018, section 4, after any duplicate (RFC 2883, section 4). Returns the option's size. */
static uint8_t write_sack(struct tcp *tcp, uint8_t *option)
{
    const size_t room = TCP_MAX_SACK_BLOCKS - tcp->timestamps;
    const struct sack_block duplicate = tcp->duplicate;
    struct sack_block *blocks = (struct sack_block *)(option + 4);
    size_t count = 0;

    tcp->duplicate = (struct sack_block){0};
    if (duplicate.start != duplicate.end)
        blocks[count++] = (struct sack_block){htonl(duplicate.start), htonl(duplicate.end)};
    if (tcp->held)
        count += tcp_describe_held(tcp, blocks + count, room - count);
    if (count == 0 || !tcp->sack)
        return 0;

    const uint8_t size = (uint8_t)(count * sizeof *blocks);

    memcpy(option, (const uint8_t[]){TCP_OPTION_NOP, TCP_OPTION_NOP, TCP_OPTION_SACK, 2 + size}, 4);
    return 4 + size;
}

static bool send_bare(struct tcp *tcp, uint32_t sequence)
{
    struct frame *frame = stack_new_frame(tcp->stack);
    /* A peer without SACK counts an ACK as a duplicate only if its window is the same too. */
    const bool repeats = !tcp->sack && tcp->held && tcp->rcv_acked == tcp->rcv_nxt &&
                         tcp_receive_window(tcp) >= tcp->mss;

    if (frame)
        tcp_transmit(tcp, frame,
                     (struct outgoing){
                         .sequence = sequence,
                         .window = repeats ? tcp_window_field(tcp) : tcp_open_window(tcp),
                         .flags = TCP_ACK,
                         .options_size = write_sack(tcp, tcp_body(tcp, frame)),
                     });
    return frame;
}

bool tcp_send_ack(struct tcp *tcp)
{
    return send_bare(tcp, bare_sequence(tcp));
}

bool tcp_send_probe(struct tcp *tcp)
{
    /* The peer reads neither its ACK nor its window, so it stands in for no other segment. */
    const bool owes_ack = tcp->owed & TCP_OWES_ACK || tcp->unacked_segments > 0;
    const bool sent = send_bare(tcp, tcp->snd_una - 1);

    tcp->owed |= owes_ack ? TCP_OWES_ACK : 0;
    return sent;
}

void tcp_ack_now(struct tcp *tcp)
{
    if (tcp->path_generation != tcp->stack->path_generation || !tcp_send_ack(tcp))
        tcp_owe(tcp, TCP_OWES_ACK);
}

bool tcp_send_reset(struct tcp *tcp)
{
    return segment_send(tcp->stack, &tcp->entry.flow,
                        (struct outgoing){.sequence = bare_sequence(tcp),
                                          .ack = tcp->rcv_nxt,
                                          .flags = TCP_RST | TCP_ACK},
                        NULL);
}

uint32_t tcp_large_limit(const struct tcp *tcp)
{
    const size_t headers = sizeof(struct ipv6_header) + sizeof(struct tcp_header) + TCP_MAX_OPTIONS;
    const struct stack_config *config = &tcp->stack->config;
    const size_t parts = config->max_frame_parts ? config->max_frame_parts : MAX_FRAME_PARTS;
    const size_t most = MIN((parts - 1) * config->frame_capacity, UINT16_MAX - headers);

    if (tcp->mss < MIN_SEGMENT_SIZE ||
        (config->segments_only_ipv4 && !flow_is_v4(&tcp->entry.flow)))
        return tcp->mss;
    return (uint32_t)(most - most % tcp->mss);
}

/* The first frame has only the headers, as some devices require. */
bool tcp_send_large(struct tcp *tcp, struct cursor *cursor, uint32_t size, uint8_t flags,
                    uint8_t ecn)
{
    struct stack *stack = tcp->stack;
    struct frame *frame = stack_new_frame(stack);

    if (!frame)
        return false;
    frame->flags = FRAME_SEGMENT;
    frame->segment_size = tcp->mss;

    struct buffer *last = &frame->buffer;

    for (uint32_t left = size; left > 0; left -= last->size) {
        struct frame *part = stack_new_frame(stack);

        last->next = part ? &part->buffer : NULL;
        if (!part) {
            frame_free_unsent(&stack->frames, frame);
            return false;
        }
        last = last->next;
        last->size = MIN(left, stack->config.frame_capacity);
        if (!frame_attach_shared(stack, part, cursor))
            cursor_read(cursor, last->data, last->size);
    }
    last->next = NULL;
    tcp_transmit(tcp, frame,
                 (struct outgoing){.sequence = tcp->snd_nxt,
                                   .size = size,
                                   .window = tcp_open_window(tcp),
                                   .flags = flags,
                                   .ecn = ecn});
    frame->buffer.size -= size;
    COUNT(stack, tcp_segmentations);
    return true;
}
