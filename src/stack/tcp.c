/* The user's calls on an open connection, and the ways that one ends. */
#include "stack/tcp_internal.h"

static void on_lifetime_over(struct timer *timer)
{
    struct tcp *tcp = container_of(timer, struct tcp, lifetime);

    /* With all of its data delivered, there is nothing to warn the peer of. */
    if (tcp->state == TCP_STATE_TIME_WAIT || tcp->state == TCP_STATE_FIN_WAIT_2)
        tcp_finish(tcp, 0);
    else
        tcp_abort(tcp);
}

void tcp_init(struct tcp *tcp, struct stack *stack, const struct queue *input, struct queue *output,
              uint32_t *in_flight)
{
    *tcp = (struct tcp){
        .stack = stack, .input = input, .output = output, .rto_us = TCP_INITIAL_RTO_US};
    tcp->in_flight = in_flight;
    list_init(&tcp->pending_link);
    list_init(&tcp->link);
    timer_init(&tcp->retransmit, tcp_on_retransmit_timer);
    timer_init(&tcp->reassembly, tcp_on_reassembly_timer);
    timer_init(&tcp->lifetime, on_lifetime_over);
}

void tcp_consumed(struct tcp *tcp)
{
    /*
     * The peer may be waiting for this, and need not probe. A small gain can ride on other traffic.
     */
    if (tcp_receiving(tcp) && tcp_free_space(tcp) > 2 * tcp_receive_window(tcp))
        tcp_owe_ack(tcp);
}

void tcp_shutdown(struct tcp *tcp)
{
    tcp->fin_queued = true;
    tcp_schedule(tcp);
}

void tcp_close(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (tcp->state == TCP_STATE_CLOSED || tcp->state == TCP_STATE_TIME_WAIT)
        return;
    tcp->orphaned = true;
    if (tcp->state != TCP_STATE_FIN_WAIT_2)
        list_append(&stack->tcp_delivering, &tcp->link);
    timer_set(&stack->wheel, &tcp->lifetime, stack->now + TCP_ORPHAN_PATIENCE);
    tcp_shutdown(tcp);
}

void tcp_abort(struct tcp *tcp)
{
    tcp->reset_owed = true;
    list_remove(&tcp->pending_link); /* it may be waiting for a neighbour */
    tcp_schedule(tcp);
}

void tcp_leave_listener(struct tcp *tcp)
{
    if (!tcp->listener)
        return;
    tcp->listener->half_open_count--;
    tcp->listener = NULL;
    list_remove(&tcp->link);
}

void tcp_finish(struct tcp *tcp, int error)
{
    struct stack *stack = tcp->stack;

    stack->time_wait_count -= tcp->state == TCP_STATE_TIME_WAIT;
    tcp->state = TCP_STATE_CLOSED;
    tcp_leave_listener(tcp);
    tcp_drop_held(tcp);
    tcp_table_remove(&stack->connections, tcp);
    list_remove(&tcp->pending_link);
    list_remove(&tcp->link);
    timer_cancel(&tcp->retransmit);
    timer_cancel(&tcp->lifetime);
    stack->config.hooks->tcp_closed(tcp, error);
}

void tcp_forget(struct tcp *tcp)
{
    tcp_finish(tcp, -ECONNABORTED);
}

void tcp_enter_time_wait(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (tcp->state != TCP_STATE_TIME_WAIT && ++stack->time_wait_count > TCP_MAX_TIME_WAIT) {
        COUNT(stack, tcp_time_wait_overflows);
        tcp_finish(list_first(&stack->tcp_time_wait, struct tcp, link), 0);
    }
    tcp->state = TCP_STATE_TIME_WAIT;
    list_remove(&tcp->link);
    list_append(&stack->tcp_time_wait, &tcp->link);
    timer_cancel(&tcp->retransmit);
    timer_set(&stack->wheel, &tcp->lifetime, stack->now + TCP_TIME_WAIT_LENGTH);
    if (stack->config.hooks->tcp_time_wait)
        stack->config.hooks->tcp_time_wait(tcp);
}

void tcp_unreachable(struct tcp *tcp)
{
    /*
     * For an open connection this is a soft error (RFC 1122, section 4.2.3.9), so it tries again.
     */
    if (tcp->state < TCP_STATE_ESTABLISHED)
        tcp_finish(tcp, -EHOSTUNREACH);
    else
        tcp_retry_later(tcp);
}

void tcp_retry_later(struct tcp *tcp)
{
    if (!timer_running(&tcp->retransmit))
        tcp_restart_timer(tcp);
}

void tcp_lower_mtu(struct tcp *tcp, uint16_t mtu)
{
    const int headers = sizeof(struct ipv4_header) + sizeof(struct tcp_header);
    const uint16_t mss = (uint16_t)MAX(mtu - headers, TCP_DEFAULT_MSS);

    if (mss >= tcp->mss || tcp->state < TCP_STATE_ESTABLISHED)
        return;
    /* That is not congestion, so all is sent again at once. */
    tcp->mss = mss;
    tcp->snd_nxt = tcp->snd_una;
    tcp_schedule(tcp);
}
