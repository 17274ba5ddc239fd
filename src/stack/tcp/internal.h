/* What the parts of TCP share. */
#pragma once

#include "stack/tcp/segment.h"
#include "stack/tcp/tcp.h"

enum {
    TCP_MIN_MSS = 48, /* a smaller one would let a peer make every byte cost a frame */
    TCP_BACKLOG = 16384,
    TCP_MAX_CONNECTIONS = 4 << 20,
    TCP_MAX_ORPHANS = 65536,
    TCP_MAX_TIME_WAIT = 65536,
    TCP_MAX_WINDOW = 8 << 20,
    TCP_FREE_FLIGHT = 256 << 10,  /* more comes from the budget, in steps of this */
    TCP_INITIAL_RTO_US = 1000000, /* RFC 6298, section 2.1 */
    TCP_TICK_BITS = 20,           /* timestamps count in about milliseconds */
};

static inline struct tcp *tcp_find(const struct stack *stack, const struct flow *flow)
{
    _Static_assert(offsetof(struct tcp, entry) == 0, "no entry is no block");
    return (struct tcp *)flow_find(&stack->connections, flow);
}

static inline uint32_t tcp_tick(weft_time time)
{
    return (uint32_t)(time >> TCP_TICK_BITS);
}

static inline uint32_t tcp_stamp(const struct tcp *tcp)
{
    return tcp_tick(tcp->stack->now) + tcp->stamp_offset;
}

static inline uint32_t tcp_flight(const struct tcp *tcp)
{
    return tcp->snd_nxt - tcp->snd_una;
}

static inline bool tcp_fin_waits(const struct tcp *tcp)
{
    return unlikely(tcp->fin_queued) && tcp->state < TCP_STATE_FIN_WAIT_1;
}

/* How much is thought to be in the network: RFC 6675's pipe. */
static inline uint32_t tcp_pipe(const struct tcp *tcp)
{
    const uint32_t pipe = tcp_flight(tcp) - tcp->board.sacked - tcp->board.lost;

    return likely(tcp->sack) ? pipe
                             : pipe - MIN(pipe, (uint32_t)tcp->recovery.duplicate_acks * tcp->mss);
}

static inline uint32_t tcp_initial_window(const struct tcp *tcp)
{
    return MIN(10U * tcp->mss, MAX(2U * tcp->mss, 14600U)); /* RFC 6928 */
}

/* Whether the handshake is over, and the peer's stream is not. */
static inline bool tcp_receiving(const struct tcp *tcp)
{
    return tcp->state == TCP_STATE_ESTABLISHED || tcp->state == TCP_STATE_FIN_WAIT_1 ||
           tcp->state == TCP_STATE_FIN_WAIT_2;
}

/* What an MTU leaves for options and text (RFC 6691). */
static inline uint16_t tcp_mss_for(const struct flow *flow, uint16_t mtu)
{
    return (uint16_t)(mtu - ip_header_size(flow) - sizeof(struct tcp_header));
}

/* And for text alone. */
static inline uint16_t tcp_text_for(const struct tcp *tcp, uint16_t mss)
{
    return (uint16_t)(MAX(mss, TCP_MIN_MSS) -
                      (tcp->timestamps ? sizeof(struct tcp_timestamps) : 0));
}

static inline void tcp_owe(struct tcp *tcp, enum tcp_owed what)
{
    tcp->owed |= what;
    tcp_schedule(tcp);
}

/*
 * Whether to answer a segment that is wrong (RFC 5961, section 7). The limit is each connection's
 * own: a shared one would tell a third party when it had guessed another's numbers.
 */
static inline bool tcp_may_challenge(struct stack *stack, uint32_t *last_tick)
{
    enum { TICKS_BETWEEN = 100 }; /* less than between a peer's probes */

    if (tcp_tick(stack->now) - *last_tick < TICKS_BETWEEN) {
        COUNT(stack, replies_limited);
        return false;
    }
    *last_tick = tcp_tick(stack->now);
    return true;
}

/* tcp.c */

/* The block may be freed by the time that either returns. */
void tcp_finish(struct tcp *tcp, int error);
void tcp_take_error(struct tcp *tcp, int error);

void tcp_leave_listener(struct tcp *tcp);

/* The peer has acknowledged the FIN. */
void tcp_note_delivered(struct tcp *tcp);

/* timer.c */

#define TCP_ORPHAN_PATIENCE (60 * WEFT_SECOND) /* without progress */

void tcp_on_timer(struct timer *timer);

static inline void tcp_arm(struct tcp *tcp, enum tcp_timer which, weft_time deadline)
{
    tcp->deadlines[which] = deadline;
    if (unlikely(deadline < tcp->timer.deadline))
        timer_set(&tcp->stack->wheel, &tcp->timer, deadline);
}

/* Keeps an earlier deadline. */
static inline void tcp_arm_by(struct tcp *tcp, enum tcp_timer which, weft_time deadline)
{
    if (deadline < tcp->deadlines[which])
        tcp_arm(tcp, which, deadline);
}

static inline void tcp_disarm(struct tcp *tcp, enum tcp_timer which)
{
    tcp->deadlines[which] = WEFT_FOREVER;
}

static inline bool tcp_is_armed(const struct tcp *tcp, enum tcp_timer which)
{
    return tcp->deadlines[which] != WEFT_FOREVER;
}

static inline weft_time tcp_user_deadline(const struct tcp *tcp, weft_time since)
{
    return unlikely(tcp->user_timeout_ms) ? since + tcp->user_timeout_ms * WEFT_MILLISECOND
                                          : WEFT_FOREVER;
}

static inline void tcp_restart_timer(struct tcp *tcp)
{
    const weft_time longest = 60 * WEFT_SECOND; /* RFC 6298, section 2.5 */
    const weft_time timeout = (tcp->rto_us * WEFT_MICROSECOND) << tcp->backoff;

    const weft_time latest = tcp_user_deadline(tcp, tcp->progress_at);

    tcp_arm(tcp, TCP_TIMER_RETRANSMIT, MIN(tcp->stack->now + MIN(timeout, longest), latest));
}

/* Begins a wait for the peer to take more. */
static inline void tcp_await_progress(struct tcp *tcp)
{
    tcp->progress_at = tcp->stack->now;
    tcp_restart_timer(tcp);
}

static inline uint32_t tcp_elapsed_us(const struct tcp *tcp, weft_time since)
{
    const uint64_t elapsed_us = (uint64_t)(tcp->stack->now - since) / WEFT_MICROSECOND;

    return (uint32_t)MIN(elapsed_us + 1, 60000000);
}

/* RFC 6298, sections 2.2 and 2.3. */
static inline void tcp_measure_rtt(struct tcp *tcp, uint32_t rtt_us)
{
    /* Section 2.4 asks for a second. This is Linux's, and still above any peer's delayed ACK. */
    enum { MIN_VARIANCE_US = 200000 };

    if (unlikely(tcp->srtt_us == 0)) {
        tcp->srtt_us = rtt_us;
        tcp->rttvar_us = rtt_us / 2;
    } else {
        const uint32_t deviation_us = (uint32_t)abs((int32_t)(tcp->srtt_us - rtt_us));

        tcp->rttvar_us = (3 * tcp->rttvar_us + deviation_us) / 4;
        tcp->srtt_us = (7 * tcp->srtt_us + rtt_us) / 8;
    }
    tcp->rto_us = tcp->srtt_us + MAX(4 * tcp->rttvar_us, MIN_VARIANCE_US);
    tcp->backoff = 0; /* only now, or a path that has slowed would never be measured */
}

/* Since the last timeout, which may have been a change of path. 0 before any measurement. */
static inline uint32_t tcp_least_rtt_us(const struct tcp *tcp)
{
    return MIN(tcp->rack.least_rtt_us, tcp->srtt_us);
}

/* How long ago the segment's echo was sent, to within a tick. 0 if that cannot be known. */
static inline uint32_t tcp_echo_age_us(const struct tcp *tcp, uint32_t echo)
{
    const uint32_t ticks = tcp_stamp(tcp) - echo;

    return tcp->timestamps && ticks < 60000
               ? (uint32_t)(((uint64_t)ticks << TCP_TICK_BITS) / WEFT_MICROSECOND) + 1
               : 0;
}

/* open.c */

/* For a segment that matches no connection. */
void tcp_input_unknown(struct stack *stack, struct segment *segment);
void tcp_input_syn_sent(struct tcp *tcp, const struct segment *segment);

/* The segment acknowledges the SYN. */
void tcp_establish(struct tcp *tcp, const struct segment *segment);

/* arrival.c */

void tcp_input_synchronized(struct tcp *tcp, struct segment *segment);

/* input.c */

void tcp_end_run(struct stack *stack);

/* prefetch.c */

/* Fewer stay in the cache by themselves. */
static inline bool tcp_is_worth_prefetching(const struct stack *stack)
{
    return stack->connections.count + stack->time_waits.count / 16 > 256 &&
           stack->config.hooks->tcp_expect;
}

static inline void tcp_prefetch(const struct tcp *tcp)
{
    prefetch_range(tcp, offsetof(struct tcp, paced_until));
}

void tcp_prefetch_batch(struct stack *stack, struct frame *const *frames, size_t count);

/* For those that are next to send. */
void tcp_prefetch_pending(struct stack *stack);

/* cookie.c */

/* An initial sequence number that holds what matters of a SYN. `flow_hash` is secret. */
uint32_t cookie_make(const struct stack *stack, uint64_t flow_hash, uint32_t peer_initial,
                     struct syn_options options);

/* Returns whether cookie_make gave it, lately. */
bool cookie_open(const struct stack *stack, uint64_t flow_hash, uint32_t peer_initial,
                 uint32_t cookie, struct syn_options *options);

#define COOKIE_PERIOD_BITS 35 /* 34 s; a cookie is good for its own period and the next */
#define COOKIE_LIFETIME ((weft_time)2 << COOKIE_PERIOD_BITS)

/* time_wait.c */

int time_wait_init(struct stack *stack);
void time_wait_destroy(struct stack *stack);

/* Sends the last ACK once there is room, and finishes the block, leaving only a small record. */
void time_wait_enter(struct tcp *tcp);

/* Returns false if the segment is for no record, or is a SYN that may take over from one. */
bool time_wait_input(struct stack *stack, const struct segment *segment);

bool time_wait_has(const struct stack *stack, const struct flow *flow);

/* Whether it is a record's, as against a later connection's with the same addresses and ports. */
bool time_wait_expects(const struct stack *stack, const struct segment *segment);
void time_wait_forget(struct stack *stack, const struct flow *flow);

/* Whether a connect may use the flow. */
bool time_wait_allows(const struct stack *stack, const struct flow *flow);

/* Removes any record of the flow. Returns `initial`, or a number beyond the old stream. */
uint32_t time_wait_take_over(struct stack *stack, const struct flow *flow, uint32_t initial);

/* output.c */

/* Sends what is due. Returns false if frames ran out first. */
bool tcp_output(struct tcp *tcp);

/* transmit.c */

/* Sends an ACK of its own now if it can, and otherwise owes one. */
void tcp_ack_now(struct tcp *tcp);

/* mtu.c */

/* A router has dropped a segment for being larger than this (RFC 1191, RFC 8201). */
void tcp_lower_mtu(struct tcp *tcp, uint16_t mtu);

/* After a timeout. */
void tcp_suspect_black_hole(struct tcp *tcp);

/* Precondition: mss < search.limit. The size for the next new segment to try, or 0. */
uint32_t tcp_mtu_probe_size(struct tcp *tcp);

/* The next new segment is a probe. */
void tcp_begin_mtu_probe(struct tcp *tcp, uint32_t size);
void tcp_mtu_note_resent(struct tcp *tcp, uint32_t start, uint32_t end);
