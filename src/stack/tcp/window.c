/* Fitting a connection's windows to its path, within the budget that all share. */
#include "stack/tcp/window.h"

#define UNUSED_GROWTH_LIFETIME (10 * WEFT_SECOND)
#define ALLOWANCE_REVIEW WEFT_SECOND

uint8_t tcp_receive_shift(const struct stack *stack)
{
    uint8_t shift = 0;

    while (shift < TCP_MAX_SHIFT && stack->config.max_receive_buffer >> shift > UINT16_MAX)
        shift++;
    return shift;
}

static bool can_spend(struct stack *stack, const struct account *account, size_t size)
{
    if (account->spent + size <= account->limit)
        return true;
    COUNT(stack, tcp_budget_refusals);
    return false;
}

static void set_allowance(struct tcp *tcp, uint32_t size)
{
    tcp->stack->send_growth.spent += (size_t)size - tcp->flight_allowance;
    tcp->flight_allowance = size;
}

void tcp_raise_allowance(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (tcp->flight_allowance >= TCP_MAX_WINDOW ||
        !can_spend(stack, &stack->send_growth, TCP_FREE_FLIGHT))
        return;
    set_allowance(tcp, tcp->flight_allowance + TCP_FREE_FLIGHT);
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, stack->now + ALLOWANCE_REVIEW);
}

weft_time tcp_trim_allowance(struct tcp *tcp)
{
    set_allowance(tcp, roundup(MAX(*tcp->in_flight, 1), TCP_FREE_FLIGHT));
    return tcp->flight_allowance > TCP_FREE_FLIGHT ? tcp->stack->now + ALLOWANCE_REVIEW
                                                   : WEFT_FOREVER;
}

static void resize(struct tcp *tcp, uint32_t size)
{
    const uint32_t usual = tcp->stack->config.receive_buffer;

    tcp->stack->receive_growth.spent += (size_t)MAX(size, usual) - MAX(tcp->receive_buffer, usual);
    tcp->receive_buffer = size;
}

void tcp_consumed(struct tcp *tcp)
{
    /* The peer may be waiting for this, and need not probe. A small gain rides on other traffic. */
    if (tcp_receiving(tcp) && tcp_free_space(tcp) > 2 * tcp_receive_window(tcp) &&
        tcp_free_space(tcp) >= MIN(tcp->receive_buffer / 2, tcp->mss) &&
        tcp_window_field(tcp) <= UINT16_MAX / 2)
        tcp_owe(tcp, TCP_OWES_ACK);
}

void tcp_resume(struct tcp *tcp, bool narrow)
{
    const uint32_t usual = tcp->stack->config.receive_buffer;

    if (narrow && tcp->receive_buffer == usual)
        resize(tcp, tcp_syn_window(tcp->stack));
    tcp_consumed(tcp);
    /* Afterwards, since a window that is still open is not worth a segment of its own. */
    if (!narrow && tcp->receive_buffer < usual)
        resize(tcp, usual);
}

/*
 * A sender that filled half of the buffer in a round trip may double in the next, and be held back.
 * More helps only if the reader keeps up.
 */
void tcp_tune_window(struct tcp *tcp, uint32_t echo)
{
    struct stack *stack = tcp->stack;
    const uint32_t tick_us = (1 << TCP_TICK_BITS) / WEFT_MICROSECOND;
    /* An end that only receives measures nothing after the handshake, but for the echo. */
    const uint32_t rtt_us = MAX(tcp->srtt_us + tick_us, tcp_echo_age_us(tcp, echo)) - tick_us;
    const uint32_t allowed = tcp->max_receive_buffer ? tcp->max_receive_buffer : UINT32_MAX;
    const uint32_t wanted =
        MIN(MIN(2 * tcp->receive_buffer, allowed), stack->config.max_receive_buffer);
    const bool too_small = tcp_elapsed_us(tcp, tcp->tuned_at) <= rtt_us + rtt_us / 4 &&
                           tcp->input->bytes < tcp->receive_buffer / 2;

    tcp->tuned_sequence = tcp->rcv_nxt;
    tcp->tuned_at = stack->now;
    if (!too_small || !tcp->scaling || wanted <= tcp->receive_buffer ||
        tcp->receive_buffer < stack->config.receive_buffer)
        return;
    if (!can_spend(stack, &stack->receive_growth, wanted - tcp->receive_buffer))
        return;
    resize(tcp, wanted);
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, stack->now + UNUSED_GROWTH_LIFETIME);
}

void tcp_refund(struct tcp *tcp)
{
    set_allowance(tcp, TCP_FREE_FLIGHT);
    resize(tcp, tcp->stack->config.receive_buffer);
}

/*
 * This takes back window that was offered (RFC 9293, section 3.8.6, discourages that). The peer is
 * told at once, and is far from using it.
 */
weft_time tcp_trim_window(struct tcp *tcp)
{
    const struct stack *stack = tcp->stack;
    const weft_time unused_at = tcp->tuned_at + UNUSED_GROWTH_LIFETIME;

    if (tcp->receive_buffer <= stack->config.receive_buffer)
        return WEFT_FOREVER;
    if (stack->now < unused_at)
        return unused_at;
    if (tcp->held || tcp->input->bytes > stack->config.receive_buffer / 2)
        return stack->now + UNUSED_GROWTH_LIFETIME;
    resize(tcp, stack->config.receive_buffer);
    tcp->rcv_edge = tcp->rcv_nxt + MIN(tcp_receive_window(tcp), tcp_free_space(tcp));
    if (tcp_receiving(tcp))
        tcp_owe(tcp, TCP_OWES_ACK);
    return WEFT_FOREVER;
}
