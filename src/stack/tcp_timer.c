/* The retransmission timer (RFC 6298), which also probes a closed window. */
#include "stack/neighbor.h"
#include "stack/tcp_internal.h"

enum {
    /* Section 2.4 asks for a second. This is Linux's, and still above any peer's delayed ACK. */
    MIN_VARIANCE_US = 200000,
    MAX_RTT_US = 60000000,
    MAX_BACKOFF = 12,
    SYN_RETRIES = 6,     /* 2 minutes */
    SYN_ACK_RETRIES = 4, /* 31 s */
    DATA_RETRIES = 15,   /* 8 minutes or more */
};

/* Sections 2.2 and 2.3. */
void tcp_measure_rtt(struct tcp *tcp)
{
    const uint64_t elapsed_us = (uint64_t)(tcp->stack->now - tcp->timed_at) / WEFT_MICROSECOND;
    const uint32_t rtt_us = (uint32_t)MIN(elapsed_us + 1, MAX_RTT_US);

    if (unlikely(tcp->srtt_us == 0)) {
        tcp->srtt_us = rtt_us;
        tcp->rttvar_us = rtt_us / 2;
    } else {
        const uint32_t deviation_us = (uint32_t)abs((int32_t)(tcp->srtt_us - rtt_us));

        tcp->rttvar_us = (3 * tcp->rttvar_us + deviation_us) / 4;
        tcp->srtt_us = (7 * tcp->srtt_us + rtt_us) / 8;
    }
    tcp->rto_us = tcp->srtt_us + MAX(4 * tcp->rttvar_us, MIN_VARIANCE_US);
    tcp->timed_at = 0;
    tcp->backoff = 0; /* only now, or a path that has slowed would never be measured */
}

static unsigned retries_allowed(const struct tcp *tcp)
{
    if (tcp->state >= TCP_STATE_ESTABLISHED)
        return DATA_RETRIES;
    return tcp->listener ? SYN_ACK_RETRIES : SYN_RETRIES;
}

/* Sections 5.4 to 5.6. */
static void retransmit(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    COUNT(stack, tcp_retransmit_timeouts);
    if (tcp->state >= TCP_STATE_ESTABLISHED) {
        congestion_on_timeout(tcp);
        tcp->resend_first = true;
    }
    tcp->snd_nxt = tcp->snd_una;
    tcp->path_generation = 0;
    neighbor_doubt(stack, route_next_hop(&stack->ip, tcp->flow.remote_ip));
}

void tcp_on_retransmit_timer(struct timer *timer)
{
    struct tcp *tcp = container_of(timer, struct tcp, retransmit);
    const bool has_text = tcp->output->bytes > 0;

    tcp_schedule(tcp);
    if (!has_text &&
        tcp->snd_una == tcp->snd_max) /* only an ACK or a FIN was held up, for a path */
        return;
    if (tcp->timeouts++ == retries_allowed(tcp)) {
        tcp_finish(tcp, -ETIMEDOUT);
        return;
    }
    if (has_text && tcp->snd_wnd == 0) {
        /* A closed window is not congestion, even if it has shrunk over what was in flight. */
        COUNT(tcp->stack, tcp_window_probes);
        tcp->probe_owed = true;
    } else if (tcp->snd_una == tcp->snd_max) {
        tcp->resend_first = true; /* the scrap of window will have to do */
    } else {
        retransmit(tcp);
    }
    tcp->backoff += tcp->backoff < MAX_BACKOFF;
    tcp_restart_timer(tcp);
}
