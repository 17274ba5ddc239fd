/* What the parts of TCP share. */
#pragma once

#include "stack/ipv4.h"
#include "stack/tcp.h"

enum {
    TCP_DEFAULT_MSS = 536, /* RFC 9293, section 3.7.1 */
    TCP_MIN_MSS = 48,      /* a smaller one would let a peer make every byte cost a frame */
    TCP_MAX_SHIFT = 14,    /* RFC 7323, section 2.3 */
    TCP_BACKLOG = 16384,
    TCP_MAX_CONNECTIONS = 4 << 20,
    TCP_MAX_TIME_WAIT = 32768,
};

#define TCP_TIME_WAIT_LENGTH (60 * WEFT_SECOND)
#define TCP_ORPHAN_PATIENCE (60 * WEFT_SECOND) /* without progress */

/* Sequence numbers compare modulo 2^32. */
static inline bool before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline bool after(uint32_t a, uint32_t b)
{
    return before(b, a);
}

/* A received segment, in host byte order. */
struct segment {
    struct frame *frame; /* its buffer is the payload; NULL once something has taken it */
    const struct tcp_header *header;
    struct flow flow;
    uint32_t sequence;
    uint32_t ack;
    uint32_t size;
    uint16_t window;
    uint8_t flags;
};

/* How much sequence space it takes. */
static inline uint32_t segment_length(const struct segment *segment)
{
    return segment->size + !!(segment->flags & TCP_SYN) + !!(segment->flags & TCP_FIN);
}

/* Whether the handshake is over, and the peer's stream is not. */
static inline bool tcp_receiving(const struct tcp *tcp)
{
    return tcp->state == TCP_STATE_ESTABLISHED || tcp->state == TCP_STATE_FIN_WAIT_1 ||
           tcp->state == TCP_STATE_FIN_WAIT_2;
}

static inline uint32_t tcp_receive_window(const struct tcp *tcp)
{
    /* A FIN is taken even when the window is closed, which puts rcv_nxt past the edge. */
    return after(tcp->rcv_edge, tcp->rcv_nxt) ? tcp->rcv_edge - tcp->rcv_nxt : 0;
}

static inline uint32_t tcp_free_space(const struct tcp *tcp)
{
    const uint32_t capacity = tcp->stack->config.receive_buffer;

    return capacity - (uint32_t)MIN(tcp->input->bytes, capacity);
}

static inline uint16_t tcp_syn_window(const struct tcp *tcp)
{
    return (uint16_t)MIN(tcp->stack->config.receive_buffer, UINT16_MAX);
}

static inline uint16_t tcp_own_mss(const struct stack *stack)
{
    return (uint16_t)(stack->ip.mtu - sizeof(struct ipv4_header) - sizeof(struct tcp_header));
}

static inline void tcp_owe_ack(struct tcp *tcp)
{
    tcp->ack_owed = true;
    tcp_schedule(tcp);
}

/* tcp_table.c */

static inline struct tcp **tcp_bucket(const struct tcp_table *table, const struct flow *flow)
{
    const uint64_t addresses = (uint64_t)flow->local_ip << 32 | flow->remote_ip;
    const uint64_t ports = (uint64_t)flow->local_port << 16 | flow->remote_port;

    return &table->buckets[hash_quick(&table->key, addresses, ports) & table->mask];
}

static inline struct tcp *tcp_find(const struct tcp_table *table, const struct flow *flow)
{
    struct tcp *tcp = *tcp_bucket(table, flow);

    while (tcp &&
           (tcp->flow.remote_port != flow->remote_port || tcp->flow.remote_ip != flow->remote_ip ||
            tcp->flow.local_port != flow->local_port || tcp->flow.local_ip != flow->local_ip))
        tcp = tcp->next_in_bucket;
    return tcp;
}

void tcp_table_add(struct tcp_table *table, struct tcp *tcp);
void tcp_table_remove(struct tcp_table *table, struct tcp *tcp);

/* tcp.c */

/* The block may be freed by the time that this returns. */
void tcp_finish(struct tcp *tcp, int error);
void tcp_enter_time_wait(struct tcp *tcp);
void tcp_leave_listener(struct tcp *tcp);

/* A router has dropped a segment for being larger than this (RFC 1191). */
void tcp_lower_mtu(struct tcp *tcp, uint16_t mtu);

/* tcp_open.c */

/* For a segment that matches no connection. */
void tcp_input_unknown(struct stack *stack, const struct segment *segment);
void tcp_input_syn_sent(struct tcp *tcp, const struct segment *segment);

/* The segment acknowledges the SYN, and has a window of `window` bytes. */
void tcp_establish(struct tcp *tcp, const struct segment *segment, uint32_t window);

/* tcp_output.c */

/* Answers a segment that must not be accepted. */
void tcp_refuse(struct stack *stack, const struct segment *segment);

/* tcp_reassembly.c */

/* Keeps a segment that is inside the window and beyond rcv_nxt, if there is room. */
void tcp_hold(struct tcp *tcp, struct segment *segment);

/* The held frame that now continues the stream, trimmed to start at rcv_nxt, or NULL. */
struct frame *tcp_take_held(struct tcp *tcp);

void tcp_drop_held(struct tcp *tcp);
void tcp_on_reassembly_timer(struct timer *timer);

/* tcp_timer.c */

enum { TCP_INITIAL_RTO_US = 1000000 }; /* RFC 6298, section 2.1 */

void tcp_measure_rtt(struct tcp *tcp);
void tcp_on_retransmit_timer(struct timer *timer);

static inline void tcp_restart_timer(struct tcp *tcp)
{
    const weft_time longest = 60 * WEFT_SECOND; /* section 2.5 */
    const weft_time timeout = (tcp->rto_us * WEFT_MICROSECOND) << tcp->backoff;

    timer_set(&tcp->stack->wheel, &tcp->retransmit, tcp->stack->now + MIN(timeout, longest));
}

/* tcp_newreno.c */

static inline uint32_t congestion_initial_window(const struct tcp *tcp)
{
    return MIN(10U * tcp->mss, MAX(2U * tcp->mss, 14600U)); /* RFC 6928 */
}

/* After snd_una has moved on by `acked`. */
void congestion_on_ack(struct tcp *tcp, uint32_t acked);
void congestion_on_duplicate_ack(struct tcp *tcp);
void congestion_on_timeout(struct tcp *tcp);

/* How much may be in flight now. */
static inline uint32_t congestion_window(struct tcp *tcp)
{
    /* RFC 5681, section 4.1: what was learnt before a pause no longer holds. */
    if (tcp->snd_una == tcp->snd_max &&
        tcp->stack->now - tcp->sent_at > tcp->rto_us * WEFT_MICROSECOND)
        tcp->cwnd = MIN(tcp->cwnd, congestion_initial_window(tcp));
    /* RFC 3042: each of the first two duplicates lets one more segment out. */
    return tcp->cwnd + (tcp->recovering ? 0 : MIN(tcp->duplicate_acks, 2U) * tcp->mss);
}
