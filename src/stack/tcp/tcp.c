/* The user's calls on an open connection, and the ways that one ends. */
#include "stack/tcp/controller.h"
#include "stack/tcp/window.h"

void tcp_init(struct tcp *tcp, struct stack *stack, const struct queue *input, struct queue *output,
              uint32_t *in_flight)
{
    *tcp = (struct tcp){
        .stack = stack,
        .input = input,
        .output = output,
        .receive_buffer = stack->config.receive_buffer,
        .rto_us = TCP_INITIAL_RTO_US,
        .flight_allowance = TCP_FREE_FLIGHT,
        .congestion.ops = stack->config.congestion,
        .rack.least_rtt_us = UINT32_MAX,
        .challenged_tick = tcp_tick(stack->now) + INT32_MAX,
    };
    tcp->in_flight = in_flight;
    list_init(&tcp->pending_link);
    list_init(&tcp->link);
    scoreboard_init(&tcp->board);
    timer_init(&tcp->timer, tcp_on_timer);
    for (enum tcp_timer which = 0; which < TCP_TIMERS; which++)
        tcp_disarm(tcp, which);
}

void tcp_shutdown(struct tcp *tcp)
{
    tcp->fin_queued = true;
    tcp_schedule(tcp);
}

/* One whose peer has everything goes first. */
static void evict_orphan(struct stack *stack)
{
    struct list *orphans =
        list_empty(&stack->tcp_delivered) ? &stack->tcp_delivering : &stack->tcp_delivered;

    COUNT(stack, tcp_orphan_overflows);
    tcp_abort(list_pop(orphans, struct tcp, link));
}

void tcp_close(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (tcp->state == TCP_STATE_CLOSED)
        return;
    tcp->orphaned = true;
    tcp->progress_at = stack->now;
    list_append(tcp->state == TCP_STATE_FIN_WAIT_2 ? &stack->tcp_delivered : &stack->tcp_delivering,
                &tcp->link);
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, stack->now + TCP_ORPHAN_PATIENCE);
    tcp_shutdown(tcp);
    if (++stack->orphan_count > TCP_MAX_ORPHANS)
        evict_orphan(stack);
}

void tcp_note_delivered(struct tcp *tcp)
{
    if (!tcp->orphaned)
        return;
    list_remove(&tcp->link);
    list_append(&tcp->stack->tcp_delivered, &tcp->link);
}

void tcp_abort(struct tcp *tcp)
{
    list_remove(&tcp->pending_link); /* it may be waiting for a neighbour */
    tcp_owe(tcp, TCP_OWES_RESET);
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

    tcp->state = TCP_STATE_CLOSED;
    stack->orphan_count -= tcp->orphaned;
    tcp_leave_listener(tcp);
    tcp_drop_held(tcp);
    tcp_refund(tcp);
    controller_end(tcp);
    scoreboard_clear(&tcp->board);
    flow_table_remove(&stack->connections, &tcp->entry);
    list_remove(&tcp->pending_link);
    list_remove(&tcp->link);
    timer_cancel(&tcp->timer);
    stack->config.hooks->tcp_closed(tcp, error);
}

/* Once a connection is open an error is soft, since routes change (RFC 5461, section 4). */
void tcp_take_error(struct tcp *tcp, int error)
{
    if (tcp->state < TCP_STATE_ESTABLISHED)
        tcp_finish(tcp, error);
    else
        tcp->soft_error = (uint8_t)-error;
}

void tcp_unreachable(struct tcp *tcp)
{
    tcp_retry_later(tcp);
    /* A client that has had the SYN-ACK thinks itself connected, and would be reset. */
    if (!tcp->listener)
        tcp_take_error(tcp, -EHOSTUNREACH);
}

void tcp_retry_later(struct tcp *tcp)
{
    if (!tcp_is_armed(tcp, TCP_TIMER_RETRANSMIT))
        tcp_await_progress(tcp);
}
