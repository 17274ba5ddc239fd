/*
 * TCP (RFC 9293). The user allocates each block and owns its two byte queues. The stack uses the
 * block from tcp_connect or the tcp_create hook until the tcp_closed hook.
 */
#pragma once

#include "stack/stack.h"

enum tcp_state {
    TCP_STATE_CLOSED,
    TCP_STATE_SYN_SENT,
    TCP_STATE_SYN_RECEIVED,
    TCP_STATE_ESTABLISHED,
    TCP_STATE_CLOSE_WAIT,
    TCP_STATE_FIN_WAIT_1, /* from here on, the FIN has been sent at least once */
    TCP_STATE_FIN_WAIT_2,
    TCP_STATE_CLOSING,
    TCP_STATE_LAST_ACK,
    TCP_STATE_TIME_WAIT,
};

/* The user owns it, and sets entry.ip and entry.port. */
struct tcp_listener {
    struct port_entry entry;
    struct list half_open;
    size_t half_open_count;
};

struct tcp {
    struct flow flow;
    enum tcp_state state;
    struct tcp *next_in_bucket;
    struct stack *stack;
    struct list pending_link; /* in the stack's `tcp_pending`, or waiting for a neighbour */

    const struct queue *input; /* its level sets the window */
    struct queue *output;      /* starts at snd_una; acknowledged bytes are dropped from it */
    uint32_t *in_flight;       /* kept at how many of those have been sent */

    /* snd_una <= snd_nxt <= snd_max */
    uint32_t snd_una;     /* everything before it is acknowledged */
    uint32_t snd_nxt;     /* where sending goes on; a timeout moves it back */
    uint32_t snd_max;     /* nothing from it on has been sent */
    uint32_t snd_wnd;     /* the peer takes up to snd_una + snd_wnd */
    uint32_t snd_wnd_max; /* the largest that it has been */
    uint32_t snd_wl1;     /* the sequence number of the segment that set it */
    uint32_t rcv_nxt;     /* everything before it has been delivered */
    uint32_t rcv_edge;    /* the window that was offered ends here; it never moves back */
    uint16_t mss;
    uint8_t send_shift; /* RFC 7323 */
    uint8_t receive_shift;

    uint32_t path_generation; /* the stack's, when `next_mac` was looked up */
    uint8_t next_mac[MAC_SIZE];
    bool to_self;

    /* What tcp_output has to do. */
    bool ack_owed;
    bool fin_queued;
    bool reset_owed;
    bool resend_first; /* the segment at snd_una, whatever the windows say */
    bool probe_owed;
    uint8_t duplicate_acks_owed;

    /* Congestion control: RFC 5681 and RFC 6582. */
    bool recovering;
    uint8_t duplicate_acks;
    uint32_t cwnd;
    uint32_t ssthresh;
    uint32_t acked_towards_growth;
    uint32_t recover; /* no new recovery starts until this is acknowledged */

    /* Retransmission: RFC 6298. */
    uint32_t timed_sequence; /* its acknowledgment ends the measurement */
    weft_time timed_at;      /* 0 when there is none */
    uint32_t srtt_us;        /* 0 before the first one */
    uint32_t rttvar_us;
    uint32_t rto_us;
    uint8_t backoff;
    uint8_t timeouts; /* in a row, with no sign of life */
    bool scaling;     /* the SYN offers window scaling, or both did */
    bool orphaned;    /* the user has closed it */
    weft_time sent_at;
    struct timer retransmit; /* also the persist timer, when nothing can be in flight */

    struct buffer *out_of_order; /* frames in sequence order, none overlapping */
    uint16_t out_of_order_count;
    bool fin_seen; /* it is at `fin_sequence`, perhaps beyond a gap */
    uint32_t fin_sequence;
    struct timer reassembly;

    struct tcp_listener *listener; /* until the handshake is complete */
    struct timer lifetime;         /* of TIME-WAIT, or of an orphan */
    struct list link;              /* half-open, delivering or in TIME-WAIT */
};

void tcp_init(struct tcp *tcp, struct stack *stack, const struct queue *input, struct queue *output,
              uint32_t *in_flight);

void tcp_listen(struct stack *stack, struct tcp_listener *listener);
void tcp_unlisten(struct stack *stack, struct tcp_listener *listener);

/* Returns 0, -ENETUNREACH, -EADDRNOTAVAIL or -ENOBUFS. After an error no hook is called. */
int tcp_connect(struct tcp *tcp, in_addr_t ip, in_port_t port);

/* The output queue has grown. This and the next four do nothing once it is closed. */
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

/* Calls `visit`, which may close the connection that it is given, on each. */
void tcp_table_for_each(struct tcp_table *table, void (*visit)(struct tcp *tcp));

/* For the rest of src/stack. */

int tcp_table_init(struct tcp_table *table, const struct hash_key *secret);
void tcp_table_destroy(struct tcp_table *table);

/* Sends what is due. Returns false if frames ran out first. */
bool tcp_output(struct tcp *tcp);

/* Its neighbour does not answer. */
void tcp_unreachable(struct tcp *tcp);

/* It cannot send now, and nothing will say when it can. */
void tcp_retry_later(struct tcp *tcp);

/* Closes it without a word to the peer. */
void tcp_forget(struct tcp *tcp);
