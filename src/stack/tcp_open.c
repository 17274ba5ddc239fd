/*
 * Opening: listeners, the choice of a port, and the handshake (RFC 9293, sections 3.5 and 3.10.7).
 */
#include "stack/tcp_internal.h"

static uint64_t hash_flow(const struct stack *stack, const struct flow *flow)
{
    return hash_secure(&stack->config.secret, (uint64_t)flow->local_ip << 32 | flow->remote_ip,
                       (uint64_t)flow->local_port << 16 | flow->remote_port);
}

static uint8_t shift_for(uint32_t buffer)
{
    uint8_t shift = 0;

    while (shift < TCP_MAX_SHIFT && buffer >> shift > UINT16_MAX)
        shift++;
    return shift;
}

static void begin(struct tcp *tcp, const struct flow *flow, enum tcp_state state)
{
    struct stack *stack = tcp->stack;
    /*
     * RFC 6528. The clock ticks every 64 ns, to stay ahead of a fast earlier use of the same ports.
     */
    const uint32_t initial = (uint32_t)(hash_flow(stack, flow) + ((uint64_t)stack->now >> 6));

    tcp->flow = *flow;
    tcp->state = state;
    tcp->snd_una = tcp->snd_nxt = tcp->snd_max = tcp->recover = initial;
    tcp->scaling = true;
    tcp->receive_shift = shift_for(stack->config.receive_buffer);
    tcp_table_add(&stack->connections, tcp);
    tcp_schedule(tcp);
}

static void take_syn(struct tcp *tcp, const struct segment *segment)
{
    const uint8_t *option = (const uint8_t *)(segment->header + 1);
    const uint8_t *end =
        (const uint8_t *)segment->header + (size_t)(segment->header->words >> 4) * 4;
    unsigned mss = TCP_DEFAULT_MSS;

    tcp->scaling = false;
    while (option < end && option[0] != TCP_OPTION_END) {
        if (option[0] == TCP_OPTION_NOP) {
            option++;
            continue;
        }
        if (end - option < 2 || option[1] < 2 || option[1] > end - option)
            break;
        if (option[0] == TCP_OPTION_MSS && option[1] == 4) {
            mss = (unsigned)option[2] << 8 | option[3];
        } else if (option[0] == TCP_OPTION_SCALE && option[1] == 3) {
            tcp->scaling = true;
            tcp->send_shift = MIN(option[2], TCP_MAX_SHIFT);
        }
        option += option[1];
    }
    if (!tcp->scaling)
        tcp->receive_shift = 0;
    tcp->mss = (uint16_t)MIN(MAX(mss, TCP_MIN_MSS), tcp_own_mss(tcp->stack));
    /* Data on a SYN is not acknowledged, so the peer sends it again. */
    tcp->rcv_nxt = segment->sequence + 1;
    tcp->rcv_edge = tcp->rcv_nxt + tcp_syn_window(tcp);
}

void tcp_listen(struct stack *stack, struct tcp_listener *listener)
{
    list_init(&listener->half_open);
    listener->half_open_count = 0;
    port_add(&stack->tcp_listeners, &listener->entry);
}

void tcp_unlisten(struct stack *stack, struct tcp_listener *listener)
{
    port_remove(&stack->tcp_listeners, &listener->entry);
    while (!list_empty(&listener->half_open)) {
        struct tcp *tcp = list_first(&listener->half_open, struct tcp, link);

        tcp_leave_listener(tcp);
        tcp_abort(tcp);
    }
}

static bool table_has_room(struct stack *stack)
{
    if (stack->connections.count < TCP_MAX_CONNECTIONS)
        return true;
    COUNT(stack, tcp_table_overflows);
    return false;
}

/* A SYN that finds no room is dropped, not refused, so that the peer tries again. */
static void open_passively(struct stack *stack, struct tcp_listener *listener,
                           const struct segment *syn)
{
    if (listener->half_open_count == TCP_BACKLOG) {
        COUNT(stack, tcp_backlog_overflows);
        return;
    }

    struct tcp *tcp =
        table_has_room(stack) ? stack->config.hooks->tcp_create(stack, listener) : NULL;

    if (!tcp)
        return;
    begin(tcp, &syn->flow, TCP_STATE_SYN_RECEIVED);
    take_syn(tcp, syn);
    tcp->listener = listener;
    listener->half_open_count++;
    list_append(&listener->half_open, &tcp->link);
}

/* Sections 3.10.7.1 and 3.10.7.2. */
void tcp_input_unknown(struct stack *stack, const struct segment *segment)
{
    struct port_entry *entry =
        port_find(&stack->tcp_listeners, segment->flow.local_ip, segment->flow.local_port);

    if (segment->flags & TCP_RST)
        return;
    if (!entry || segment->flags & TCP_ACK)
        tcp_refuse(stack, segment);
    else if ((segment->flags & (TCP_SYN | TCP_FIN)) == TCP_SYN)
        open_passively(stack, container_of(entry, struct tcp_listener, entry), segment);
    else
        COUNT(stack, tcp_unacceptable);
}

static int take_flow(struct tcp *tcp, const struct flow *flow)
{
    struct stack *stack = tcp->stack;

    /* The peer's own port could be a connection to itself. */
    if (flow->local_port == flow->remote_port || tcp_find(&stack->connections, flow) ||
        port_find(&stack->tcp_listeners, flow->local_ip, flow->local_port))
        return -EAGAIN;
    return stack->config.hooks->tcp_take_flow ? stack->config.hooks->tcp_take_flow(tcp, flow) : 0;
}

/* RFC 6056, algorithm 3, over every source address. */
static int choose_source(struct tcp *tcp, const struct address_range *sources, struct flow *flow)
{
    struct stack *stack = tcp->stack;
    const unsigned first_port = stack->config.first_source_port;
    const unsigned port_count = stack->config.last_source_port - first_port + 1;
    const uint64_t offset = hash_flow(stack, flow) >> 1;
    int error = -EAGAIN;

    for (unsigned tries = 0; tries < port_count && error == -EAGAIN; tries++) {
        const uint64_t choice = offset + stack->next_ephemeral++;

        flow->local_ip = htonl(ntohl(sources->first) + (uint32_t)(choice % sources->count));
        flow->local_port = htons((uint16_t)(first_port + choice / sources->count % port_count));
        error = take_flow(tcp, flow);
    }
    return error == -EAGAIN ? -EADDRNOTAVAIL : error;
}

int tcp_connect(struct tcp *tcp, in_addr_t ip, in_port_t port)
{
    struct stack *stack = tcp->stack;
    const in_addr_t next_hop = route_next_hop(&stack->ip, ip);
    const struct address_range *sources = route_sources(&stack->ip, ip);
    struct flow flow = {.remote_ip = ip, .remote_port = port};

    if (!next_hop || !sources)
        return -ENETUNREACH;
    if (!table_has_room(stack))
        return -ENOBUFS;

    const int error = choose_source(tcp, sources, &flow);

    if (!error)
        begin(tcp, &flow, TCP_STATE_SYN_SENT);
    return error;
}

void tcp_establish(struct tcp *tcp, const struct segment *segment, uint32_t window)
{
    struct tcp_listener *listener = tcp->listener;

    tcp->state = TCP_STATE_ESTABLISHED;
    tcp->snd_una = tcp->snd_nxt = tcp->recover = segment->ack;
    tcp->snd_wnd = tcp->snd_wnd_max = window;
    tcp->snd_wl1 = segment->sequence;
    tcp->cwnd = congestion_initial_window(tcp);
    tcp->ssthresh = UINT32_MAX;
    if (tcp->timed_at)
        tcp_measure_rtt(tcp);
    if (tcp->timeouts > 0) {
        tcp->rto_us = 3 * TCP_INITIAL_RTO_US; /* RFC 6298, section 5.7 */
        tcp->cwnd = tcp->mss;                 /* RFC 5681, section 3.1 */
    }
    tcp->backoff = tcp->timeouts = 0;
    timer_pause(&tcp->retransmit);
    tcp_leave_listener(tcp);
    tcp->stack->config.hooks->tcp_established(tcp, listener);
}

/* Section 3.10.7.3. */
void tcp_input_syn_sent(struct tcp *tcp, const struct segment *segment)
{
    const bool has_ack = segment->flags & TCP_ACK;

    if (has_ack && (segment->ack != tcp->snd_max || tcp->snd_max == tcp->snd_una)) {
        if (!(segment->flags & TCP_RST))
            tcp_refuse(tcp->stack, segment);
    } else if (segment->flags & TCP_RST) {
        if (has_ack) {
            COUNT(tcp->stack, tcp_resets_received);
            tcp_finish(tcp, -ECONNREFUSED);
        }
    } else if (segment->flags & TCP_SYN) {
        take_syn(tcp, segment);
        tcp_owe_ack(tcp);
        if (has_ack)
            tcp_establish(tcp, segment, segment->window); /* a SYN's window is never scaled */
        else
            tcp->state = TCP_STATE_SYN_RECEIVED; /* both ends opened at once */
    }
}
