/* Opening: listeners, choosing a port, and the handshake (RFC 9293, sections 3.5 and 3.10.7). */
#include "stack/tcp/controller.h"
#include "stack/tcp/path.h"
#include "stack/tcp/window.h"

/* Its halves are the offsets of the flow's sequence numbers and of its timestamps. */
static uint64_t hash_flow(const struct stack *stack, const struct flow *flow)
{
    const uint64_t ports = (uint64_t)flow->local_port << 16 | flow->remote_port;
    const uint64_t v6[] = {flow->local_ip.halves[0], flow->local_ip.halves[1],
                           flow->remote_ip.halves[0], flow->remote_ip.halves[1], ports};

    if (!flow_is_v4(flow))
        return hash_secure_words(&stack->config.secret, v6, COUNT_OF(v6));
    return hash_secure(&stack->config.secret,
                       (uint64_t)ip_to_v4(&flow->local_ip) << 32 | ip_to_v4(&flow->remote_ip),
                       ports);
}

/* RFC 7323, section 7.1: timestamps say nothing of the host's uptime, or of its other flows. */
static uint32_t stamp_offset_of(uint64_t flow_hash)
{
    return (uint32_t)(flow_hash >> 32);
}

static void begin_at(struct tcp *tcp, const struct flow *flow, enum tcp_state state,
                     uint64_t flow_hash, uint32_t initial)
{
    tcp->entry.flow = *flow;
    tcp->state = state;
    tcp->snd_una = tcp->snd_nxt = initial;
    tcp->stamp_offset = stamp_offset_of(flow_hash);
    tcp->scaling = tcp->timestamps = tcp->sack = tcp->ecn = true;
    tcp->receive_shift = tcp_receive_shift(tcp->stack);
    flow_table_add(&tcp->stack->connections, &tcp->entry);
    if (unlikely(tcp->stack->policy.filters))
        tcp->stack->config.hooks->tcp_begun(tcp);
}

static void begin(struct tcp *tcp, const struct flow *flow, enum tcp_state state)
{
    struct stack *stack = tcp->stack;
    const uint64_t flow_hash = hash_flow(stack, flow);
    /* RFC 6528. The clock ticks every 64 ns, to stay ahead of a fast earlier use of the ports. */
    const uint32_t initial = (uint32_t)(flow_hash + ((uint64_t)stack->now >> 6));

    begin_at(tcp, flow, state, flow_hash, time_wait_take_over(stack, flow, initial));
    tcp_owe(tcp, TCP_OWES_SYN);
}

/* Section 3.7.1. */
static uint16_t mss_of(const struct segment *syn)
{
    return syn->syn.mss ? syn->syn.mss
                        : tcp_mss_for(syn->flow, flow_is_v4(syn->flow) ? 576 : IPV6_MIN_MTU);
}

/* `first` is the number after the peer's SYN. Text on a SYN gets no ACK, so it comes again. */
static void agree(struct tcp *tcp, const struct segment *segment, uint32_t first)
{
    const struct syn_options *options = &segment->syn;
    const struct stack *stack = tcp->stack;
    const uint16_t mss = MIN(mss_of(segment), tcp->max_mss ? tcp->max_mss : UINT16_MAX);

    tcp->scaling &= options->scaling;
    tcp->send_shift = tcp->scaling ? options->shift : 0;
    tcp->receive_shift = tcp->scaling ? tcp->receive_shift : 0;
    tcp->sack &= options->sack;
    tcp->timestamps &= segment->stamped;
    tcp->stamp_to_echo = segment->stamp;
    tcp->mss = tcp->search.ceiling = tcp->search.limit =
        tcp_text_for(tcp, MIN(mss, tcp_mss_for(segment->flow, stack->ip.mtu)));
    tcp->rcv_nxt = tcp->rcv_acked = tcp->tuned_sequence = first;
    tcp->rcv_edge = first + tcp_syn_window(stack);
}

static void take_syn(struct tcp *tcp, const struct segment *syn)
{
    /* RFC 3168, section 6.1.1. */
    const uint8_t ecn_setup = syn->flags & TCP_ACK ? TCP_ECE : TCP_ECE | TCP_CWR;

    tcp->ecn &= (syn->flags & (TCP_ECE | TCP_CWR)) == ecn_setup;
    agree(tcp, syn, syn->sequence + 1);
}

void tcp_listen(struct stack *stack, struct tcp_listener *listener)
{
    *listener = (struct tcp_listener){
        listener->entry, listener->backlog ? listener->backlog : TCP_BACKLOG, listener->max_mss};
    list_init(&listener->half_open);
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

/* What finds no room is dropped, not refused, so that the peer tries again. */
static struct tcp *new_half_open(struct stack *stack, struct tcp_listener *listener)
{
    struct tcp *tcp =
        table_has_room(stack) ? stack->config.hooks->tcp_create(stack, listener) : NULL;

    if (tcp) {
        tcp->listener = listener;
        listener->half_open_count++;
        list_append(&listener->half_open, &tcp->link);
    }
    return tcp;
}

static void send_cookie(struct stack *stack, struct tcp_listener *listener,
                        const struct segment *syn)
{
    const uint64_t flow_hash = hash_flow(stack, syn->flow);
    const struct syn_options offered = {mss_of(syn), syn->syn.shift, syn->syn.scaling,
                                        syn->syn.sack};
    const struct syn_options own = {tcp_offered_mss(stack, syn->flow, listener->max_mss),
                                    tcp_receive_shift(stack), offered.scaling, offered.sack};

    COUNT(stack, tcp_cookies_sent);
    listener->cookies_until = stack->now + COOKIE_LIFETIME;
    time_wait_take_over(stack, syn->flow, 0);
    segment_send(stack, syn->flow,
                 (struct outgoing){
                     .sequence = cookie_make(stack, flow_hash, syn->sequence, offered),
                     .ack = syn->sequence + 1,
                     .stamp = tcp_tick(stack->now) + stamp_offset_of(flow_hash),
                     .echo = syn->stamp,
                     .window = tcp_syn_window(stack),
                     .flags = TCP_SYN | TCP_ACK,
                     .stamped = syn->stamped,
                 },
                 &own);
}

/*
 * Text or a FIN that brings no good cookie draws no reset. It may be a client's second segment,
 * which has overtaken the one that will open its connection.
 */
static void take_cookie(struct stack *stack, struct tcp_listener *listener, struct segment *segment)
{
    const uint64_t flow_hash = hash_flow(stack, segment->flow);

    if (!cookie_open(stack, flow_hash, segment->sequence - 1, segment->ack - 1, &segment->syn)) {
        COUNT(stack, tcp_cookies_refused);
        if (segment_length(segment) == 0)
            segment_refuse(stack, segment);
        return;
    }

    struct tcp *tcp = new_half_open(stack, listener);

    if (!tcp)
        return;
    COUNT(stack, tcp_cookies_accepted);
    begin_at(tcp, segment->flow, TCP_STATE_SYN_RECEIVED, flow_hash, segment->ack - 1);
    tcp->snd_nxt = segment->ack;
    tcp->ecn = false;
    agree(tcp, segment, segment->sequence);
    tcp_input_synchronized(tcp, segment);
}

static void open_passively(struct stack *stack, struct tcp_listener *listener,
                           const struct segment *syn)
{
    if (listener->half_open_count >= listener->backlog) {
        send_cookie(stack, listener, syn);
        return;
    }

    struct tcp *tcp = new_half_open(stack, listener);

    if (!tcp)
        return;
    begin(tcp, syn->flow, TCP_STATE_SYN_RECEIVED);
    take_syn(tcp, syn);
}

/* Returns whether the host has been given the segment, or would have dropped it. */
static bool leave_to_host(struct stack *stack, struct tcp_listener *listener,
                          const struct segment *segment)
{
    const struct way *way = &path_for(stack, segment->flow, IPPROTO_TCP)->way;

    if (way->refuses_input) {
        COUNT(stack, frames_not_ours);
        return true;
    }
    if (!stack->config.hooks->tcp_leaves_to_host(stack, listener, segment->flow, way->foreign))
        return false;
    path_give_to_host(stack, segment->flow, IPPROTO_TCP, segment->header,
                      tcp_header_size(segment->header) + segment->size);
    return true;
}

/* Sections 3.10.7.1 and 3.10.7.2. */
void tcp_input_unknown(struct stack *stack, struct segment *segment)
{
    struct port_entry *entry = port_find(&stack->tcp_listeners, segment->flow);
    struct tcp_listener *listener = entry ? container_of(entry, struct tcp_listener, entry) : NULL;
    const uint8_t control = segment->flags & (TCP_SYN | TCP_ACK | TCP_RST);

    if (time_wait_input(stack, segment) ||
        ((listener || control == TCP_SYN) && stack->config.hooks->route &&
         leave_to_host(stack, listener, segment)))
        return;
    if (listener && control == TCP_SYN && !(segment->flags & TCP_FIN))
        open_passively(stack, listener, segment);
    else if (listener && control == TCP_ACK && stack->now < listener->cookies_until)
        take_cookie(stack, listener, segment);
    else if (!(control & TCP_RST) && (!listener || control & TCP_ACK))
        segment_refuse(stack, segment);
    else
        COUNT(stack, tcp_unacceptable);
}

/* A search for a flow that is free. */
struct source_search {
    struct tcp *tcp;
    struct flow flow;
    in_port_t wanted_port; /* or 0 */
    unsigned patience;     /* for addresses that have no connection in the way, and still no port */
};

static bool is_in_use(const struct source_search *search)
{
    const struct stack *stack = search->tcp->stack;

    /* A port that was asked for takes over from TIME-WAIT at once, as with SO_REUSEADDR. */
    return tcp_find(stack, &search->flow) ||
           (!search->wanted_port && !time_wait_allows(stack, &search->flow));
}

static int take_flow(const struct source_search *search)
{
    struct stack *stack = search->tcp->stack;
    const struct flow *flow = &search->flow;
    const bool is_to_itself = flow->local_port == flow->remote_port &&
                              (!search->wanted_port || ip_equal(&flow->local_ip, &flow->remote_ip));

    if (is_to_itself || port_find(&stack->tcp_listeners, flow))
        return -EAGAIN;
    return stack->config.hooks->tcp_take_flow
               ? stack->config.hooks->tcp_take_flow(search->tcp, flow)
               : 0;
}

/* RFC 6056, algorithm 3, from the port that is `offset` into the range. */
static int choose_port(struct source_search *search, uint64_t offset, uint32_t address_count)
{
    struct stack *stack = search->tcp->stack;
    const unsigned first =
        search->wanted_port ? ntohs(search->wanted_port) : stack->config.first_source_port;
    const unsigned count = search->wanted_port ? 1 : stack->config.last_source_port - first + 1;
    bool any_in_use = false;

    for (unsigned tries = 0; tries < count; tries++) {
        search->flow.local_port = htons((uint16_t)(first + (offset + tries) % count));

        const bool in_use = is_in_use(search);
        const int error = in_use ? -EAGAIN : take_flow(search);

        if (error != -EAGAIN) {
            stack->next_ephemeral += tries * address_count;
            return error;
        }
        any_in_use |= in_use;
    }
    search->patience -= !any_in_use;
    return -EAGAIN;
}

/* Successive connects begin with successive addresses. */
static int choose_in_range(struct source_search *search, const struct address_range *range,
                           uint64_t choice)
{
    int error = -EAGAIN;

    for (uint32_t i = 0; i < range->count && search->patience > 0 && error == -EAGAIN; i++) {
        search->flow.local_ip = ip_add(range->first, (uint32_t)((choice + i) % range->count));
        error = choose_port(search, choice / range->count, range->count);
    }
    return error;
}

static bool is_alternative(const struct address_range *range, const struct address_range *sources)
{
    return !ip_equal(&range->first, &sources->first) &&
           ip_is_v4(&range->first) == ip_is_v4(&sources->first) &&
           ip_in_prefix(&sources->first, &range->first, range->prefix);
}

/*
 * Tries the route's addresses, and then the host's others on their network. Finding that an address
 * is full takes a look at each port, so for a while the one that served comes first.
 */
static int choose_source(struct source_search *search, const struct address_range *sources)
{
    struct stack *stack = search->tcp->stack;
    const struct ip_config *ip = &stack->ip;
    const uint64_t peer_hash = hash_flow(stack, &search->flow);
    const uint64_t choice = (peer_hash >> 1) + stack->next_ephemeral++;
    const unsigned spare = stack->spare_source.range;
    int error = -EAGAIN;

    if (!ip_is_none(&search->flow.local_ip))
        return choose_port(search, choice, 1);
    if (stack->spare_source.peer_hash == peer_hash && stack->now < stack->spare_source.until &&
        spare < ip->range_count && is_alternative(&ip->ranges[spare], sources))
        error = choose_in_range(search, &ip->ranges[spare], choice);
    if (error == -EAGAIN)
        error = choose_in_range(search, sources, choice);
    for (unsigned i = 0; i < ip->range_count && error == -EAGAIN; i++) {
        if (!is_alternative(&ip->ranges[i], sources))
            continue;
        error = choose_in_range(search, &ip->ranges[i], choice);
        stack->spare_source.peer_hash = peer_hash;
        stack->spare_source.until = stack->now + WEFT_SECOND;
        stack->spare_source.range = i;
    }
    return error;
}

int tcp_connect(struct tcp *tcp, struct flow flow)
{
    /* What refuses such addresses, like a shared host's claims on ports, refuses all the others. */
    enum { MOST_REFUSED_ADDRESSES = 4 };

    struct stack *stack = tcp->stack;
    struct source_search search = {tcp, flow, flow.local_port, MOST_REFUSED_ADDRESSES};
    const struct address_range *sources = path_for(stack, &flow, IPPROTO_TCP)->way.sources;

    if (!sources)
        return -ENETUNREACH;
    if (!table_has_room(stack))
        return -ENOBUFS;

    const int error = choose_source(&search, sources);

    if (error == -EAGAIN)
        return search.wanted_port ? -EADDRINUSE : -EADDRNOTAVAIL;
    if (!error)
        begin(tcp, &search.flow, TCP_STATE_SYN_SENT);
    return error;
}

static void measure_handshake(struct tcp *tcp, const struct segment *segment)
{
    const uint32_t echo_age_us = segment->stamped ? tcp_echo_age_us(tcp, segment->echo) : 0;

    /* rack.sent_at is when the SYN left, unless it has left twice or was a cookie. */
    if (tcp->rack.sent_at) {
        tcp->rack.least_rtt_us = tcp_elapsed_us(tcp, tcp->rack.sent_at);
        tcp_measure_rtt(tcp, tcp->rack.least_rtt_us);
    } else if (echo_age_us > 0 && echo_age_us < TCP_INITIAL_RTO_US) {
        /* An older echo most likely came on a retransmission, and measures the peer's back-off. */
        tcp_measure_rtt(tcp, echo_age_us);
    } else if (tcp->timeouts > 0) {
        tcp->rto_us = 3 * TCP_INITIAL_RTO_US; /* RFC 6298, section 5.7 */
    }
    tcp->rack.sent_at = 0;
}

void tcp_establish(struct tcp *tcp, const struct segment *segment)
{
    struct tcp_listener *listener = tcp->listener;

    tcp->state = TCP_STATE_ESTABLISHED;
    tcp->owed &= (uint8_t)~TCP_OWES_SYN;
    tcp->snd_una = tcp->rack.furthest = tcp->unsent_start = segment->ack;
    /* A SYN's window is never scaled. */
    tcp->snd_wnd = tcp->snd_wnd_max = (uint32_t)segment->window
                                      << (segment->flags & TCP_SYN ? 0 : tcp->send_shift);
    tcp->snd_wl1 = segment->sequence;
    /* RFC 6928, section 2. */
    tcp->congestion.window = tcp->timeouts > 1 ? tcp->mss : tcp_initial_window(tcp);
    tcp->congestion.threshold = UINT32_MAX;
    measure_handshake(tcp, segment);
    controller_begin(tcp);
    tcp->backoff = tcp->timeouts = 0;
    tcp->heard_at = tcp->progress_at = tcp->tuned_at = tcp->stack->now;
    tcp_disarm(tcp, TCP_TIMER_RETRANSMIT);
    tcp_leave_listener(tcp);
    /* Only the handshake had to pass through the host's firewall. */
    if (tcp->off_device)
        tcp->path_generation = 0;
    tcp->stack->config.hooks->tcp_established(tcp, listener);
}

/* Section 3.10.7.3. */
void tcp_input_syn_sent(struct tcp *tcp, const struct segment *segment)
{
    const bool has_ack = segment->flags & TCP_ACK;

    if (has_ack && (segment->ack != tcp->snd_nxt || tcp_flight(tcp) == 0)) {
        COUNT(tcp->stack, tcp_unacceptable);
        if (!(segment->flags & TCP_RST))
            segment_refuse(tcp->stack, segment);
    } else if (segment->flags & TCP_RST && has_ack) {
        COUNT(tcp->stack, tcp_resets_received);
        tcp_finish(tcp, -ECONNREFUSED);
    } else if ((segment->flags & (TCP_SYN | TCP_RST)) != TCP_SYN) {
        COUNT(tcp->stack, tcp_unacceptable);
    } else if (has_ack) {
        take_syn(tcp, segment);
        tcp_owe(tcp, TCP_OWES_ACK);
        tcp_establish(tcp, segment);
    } else {
        take_syn(tcp, segment);
        tcp->state = TCP_STATE_SYN_RECEIVED; /* both ends opened at once */
        tcp_owe(tcp, TCP_OWES_SYN);
    }
}
