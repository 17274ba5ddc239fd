/*
 * TCP (RFC 9293). The user allocates each block and owns its two byte queues. The stack uses the
 * block from tcp_connect or the tcp_create hook until the tcp_closed hook.
 */
#pragma once

#include "stack/stack.h"
#include "stack/tcp/congestion/congestion.h"
#include "stack/tcp/scoreboard.h"

/* TIME-WAIT is not here: it needs no block. */
enum __attribute__((packed)) tcp_state {
    TCP_STATE_CLOSED,
    TCP_STATE_SYN_SENT,
    TCP_STATE_SYN_RECEIVED,
    TCP_STATE_ESTABLISHED,
    TCP_STATE_CLOSE_WAIT,
    TCP_STATE_FIN_WAIT_1, /* from here on, the FIN has been sent at least once */
    TCP_STATE_FIN_WAIT_2,
    TCP_STATE_CLOSING,
    TCP_STATE_LAST_ACK,
};

enum tcp_timer {
    TCP_TIMER_RETRANSMIT, /* also the persist timer, when nothing can be in flight */
    TCP_TIMER_LOSS_PROBE,
    TCP_TIMER_REORDER,
    TCP_TIMER_ACK,
    TCP_TIMER_PACE,
    TCP_TIMER_UPKEEP,
    TCP_TIMERS,
};

/* What tcp_output has to send, beside the queue. */
enum tcp_owed {
    TCP_OWES_ACK = 1 << 0,
    TCP_OWES_SYN = 1 << 1,
    TCP_OWES_RESET = 1 << 2,
    TCP_OWES_WINDOW_PROBE = 1 << 3, /* or a keep-alive, which is the same segment */
    TCP_OWES_LOSS_PROBE = 1 << 4,
    TCP_OWES_SCRAP = 1 << 5,    /* whatever the window takes, however little */
    TCP_OWES_LAST_ACK = 1 << 6, /* and then it enters TIME-WAIT */
};

/* The user owns it, and sets `entry`, and the next two or 0. */
struct tcp_listener {
    struct port_entry entry;
    uint32_t backlog;
    uint16_t max_mss;
    struct list half_open;
    size_t half_open_count;
    weft_time cookies_until; /* one that it has sent may come back before this */
};

/* For the loss that is being repaired. */
struct tcp_recovery {
    uint32_t end;
    uint32_t sent;
    /* For taking a reduction back: RFC 3522 and RFC 3708. */
    uint32_t first_resend_stamp;
    uint32_t unproven; /* bytes resent that the peer has not reported as duplicates */
    uint32_t start;
    bool can_undo;
    bool has_resent;
    bool stamp_is_unjudged;
    uint16_t duplicate_acks; /* from a peer without SACK, each of which stands for a segment */
};

/* RFC 8985. */
struct tcp_rack {
    weft_time sent_at; /* of the latest that has been delivered */
    uint32_t end;
    uint32_t rtt_us;
    uint32_t furthest; /* delivered */
    uint32_t least_rtt_us;
    uint32_t widened_until; /* the reordering window widens once in a round trip */
    uint32_t probe_end;
    uint8_t widenings;
    uint8_t recoveries_to_narrow;
    bool reordering_seen;
    bool probed;       /* and nothing has been delivered since */
    bool probe_resent; /* and it is not yet known whether that repaired a loss */
};

/* The delivery rate of the last whole round trip. It is coarser than a controller's samples. */
struct tcp_meter {
    weft_time round_began_at;
    uint32_t delivered; /* since then */
    float bytes_per_ns;
};

/* RFC 4821. Sizes are of a segment's text. */
struct tcp_mtu_search {
    uint16_t limit;      /* by the peer's option and the device */
    uint16_t ceiling;    /* nothing larger is thought to pass */
    uint16_t probe_size; /* 0 unless one is in flight */
    uint32_t probe_end;
    weft_time resume_at;
};

struct tcp_keep_alive {
    uint16_t idle_s; /* 0 for none */
    uint16_t interval_s;
    uint8_t probes;
};

/* What each segment touches comes first. */
struct tcp {
    struct flow_entry entry;
    struct stack *stack;
    enum tcp_state state;
    enum tcp_phase phase;
    uint8_t owed;
    uint8_t unacked_segments; /* received since the last ACK */
    uint8_t quick_acks;       /* segments to acknowledge without delay, after a sign of loss */
    uint8_t congestion_flags; /* TCP_ECE and TCP_CWR, while they are to be sent */
    uint8_t send_shift;       /* RFC 7323 */
    uint8_t receive_shift;

    struct list pending_link;  /* in the stack's `tcp_pending`, or waiting for a neighbour */
    const struct queue *input; /* its level sets the window */
    struct queue *output;      /* starts at snd_una; acknowledged bytes are dropped from it */
    uint32_t *in_flight;       /* kept at how many of those have been sent */
    struct tcp_held *held;     /* what has arrived beyond a gap, or NULL */

    uint32_t snd_una;     /* everything before it is acknowledged */
    uint32_t snd_nxt;     /* nothing from it on has been sent */
    uint32_t snd_wnd;     /* the peer takes up to snd_una + snd_wnd */
    uint32_t snd_wnd_max; /* the largest that it has been */
    uint32_t snd_wl1;     /* the sequence number of the segment that set it */
    uint32_t rcv_nxt;     /* everything before it has been taken */
    uint32_t rcv_acked;   /* and everything before this, acknowledged */
    uint32_t rcv_edge;    /* the window that was offered ends here */
    uint32_t receive_buffer;
    uint32_t tuned_sequence; /* rcv_nxt at `tuned_at` */
    uint32_t stamp_offset;
    uint32_t stamp_to_echo; /* TS.Recent */

    uint32_t path_generation; /* the stack's, when `next_mac` was looked up */
    uint8_t next_mac[MAC_SIZE];
    uint16_t mss; /* the text of a full segment, beside its options */
    uint8_t hop_limit;
    uint8_t traffic_class; /* without the ECN bits */
    bool off_device;       /* its segments go to this host itself, or by way of the host's kernel */
    bool fin_queued;
    bool fin_resent;
    bool fin_seen; /* it is at `fin_sequence`, perhaps beyond a gap */
    bool orphaned; /* the user has closed it */
    /* Each of these the SYN offers, or both SYNs did. */
    bool scaling;
    bool timestamps;
    bool sack;
    bool ecn;

    bool ecn_retracted;  /* by a plain SYN, or for a controller that ignores marks */
    bool window_limited; /* cwnd held something back, before `limited_end` */
    bool paces_all;      /* even what is within an initial window */
    uint8_t backoff;
    uint8_t timeouts;   /* in a row, with no sign of life */
    uint8_t soft_error; /* an errno that ICMP has reported since the last one */
    uint32_t srtt_us;   /* 0 before the first measurement */
    uint32_t rttvar_us;
    uint32_t rto_us;
    uint32_t user_timeout_ms; /* 0 for none */
    weft_time heard_at;
    weft_time progress_at; /* when the peer last took more, or a wait for that began */
    struct scoreboard board;
    struct tcp_rack rack;
    struct timer timer; /* not later than any of the deadlines */
    weft_time deadlines[TCP_TIMERS];
    struct congestion congestion;
    struct tcp_meter meter;
    uint64_t bytes_acked;

    uint32_t limited_end;
    uint32_t unsent_start;       /* the sequence number of its first byte */
    const struct buffer *unsent; /* where new text was last read from */
    weft_time paced_until;
    weft_time tuned_at;
    uint64_t max_pacing_rate; /* in bytes a second; 0 for none */
    uint32_t retransmits;     /* segments */
    uint32_t fin_sequence;
    struct tcp_recovery recovery;
    struct tcp_mtu_search search;
    struct sack_block duplicate; /* to report once (RFC 2883); empty for none */
    uint32_t challenged_tick;
    uint32_t flight_allowance;

    /* The user's choices, or 0. It may set the first only before the handshake. */
    uint16_t max_mss;
    uint8_t chosen_hop_limit; /* set by tcp_set_hop_limit */
    uint32_t max_receive_buffer;

    struct tcp_keep_alive keep_alive;
    uint8_t keep_alives_sent;
    weft_time keep_alive_sent_at;
    struct tcp_listener *listener; /* until the handshake is complete */
    struct list link;              /* half-open, or an orphan */
};

void tcp_init(struct tcp *tcp, struct stack *stack, const struct queue *input, struct queue *output,
              uint32_t *in_flight);

void tcp_listen(struct stack *stack, struct tcp_listener *listener);
void tcp_unlisten(struct stack *stack, struct tcp_listener *listener);

/*
 * It chooses a local address or port that is zero in `flow`. Returns 0, -ENETUNREACH,
 * -EADDRNOTAVAIL, -EADDRINUSE or -ENOBUFS. After an error no hook is called.
 */
int tcp_connect(struct tcp *tcp, struct flow flow);

/* The output queue has grown. This and the calls after it do nothing once it is closed. */
static inline void tcp_schedule(struct tcp *tcp)
{
    if (!list_linked(&tcp->pending_link) && likely(tcp->state != TCP_STATE_CLOSED))
        list_append(&tcp->stack->tcp_pending, &tcp->pending_link);
}

/* The input queue has shrunk. */
void tcp_consumed(struct tcp *tcp);

/* Sends FIN after the output queue. */
void tcp_shutdown(struct tcp *tcp);

/* The same, and bounds how long the stack goes on trying. */
void tcp_close(struct tcp *tcp);

void tcp_abort(struct tcp *tcp);

/* RFC 9293, sections 3.8.4 and 3.8.3. */
void tcp_set_keep_alive(struct tcp *tcp, struct tcp_keep_alive keep_alive);
void tcp_set_user_timeout(struct tcp *tcp, uint32_t timeout_ms);

void tcp_set_hop_limit(struct tcp *tcp, uint8_t hop_limit);

/* NULL if no controller has that name. */
const struct congestion_ops *tcp_find_controller(const char *name);

/* Either may come at any time after tcp_init. The rate is in bytes a second, and 0 lifts it. */
void tcp_set_controller(struct tcp *tcp, const struct congestion_ops *ops);
void tcp_set_max_pacing_rate(struct tcp *tcp, uint64_t rate);

/* For the neighbour cache. */

/* Its neighbour does not answer. */
void tcp_unreachable(struct tcp *tcp);

/* It cannot send now, and nothing will say when it can. */
void tcp_retry_later(struct tcp *tcp);
