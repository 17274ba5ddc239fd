/* A connection's deadlines, which share one timer, and what happens at each. */
#include "stack/ip/path.h"
#include "stack/tcp/ack.h"
#include "stack/tcp/path.h"
#include "stack/tcp/window.h"

enum {
    MAX_BACKOFF = 12,
    SYN_RETRIES = 6,     /* 2 minutes */
    SYN_ACK_RETRIES = 5, /* 63 s */
    DATA_RETRIES = 15,   /* 8 minutes or more */
};

/* Each handler returns whether the connection is still there. */

static bool give_up(struct tcp *tcp, enum tcp_timer which)
{
    if (tcp->stack->now < tcp->stack->catching_up_until) {
        tcp_arm(tcp, which, tcp->stack->catching_up_until);
        return true;
    }
    /* RFC 1122, section 4.2.3.9: an error that ICMP reported earlier is the likely cause. */
    tcp_finish(tcp, tcp->soft_error ? -tcp->soft_error : -ETIMEDOUT);
    return false;
}

static bool is_out_of_patience(const struct tcp *tcp)
{
    if (tcp->state < TCP_STATE_ESTABLISHED)
        return tcp->timeouts == (tcp->listener ? SYN_ACK_RETRIES : SYN_RETRIES);
    return tcp->user_timeout_ms ? tcp->stack->now >= tcp_user_deadline(tcp, tcp->progress_at)
                                : tcp->timeouts >= DATA_RETRIES;
}

/* RFC 6298, sections 5.4 to 5.6. */
static void retransmit(struct tcp *tcp)
{
    COUNT(tcp->stack, tcp_retransmit_timeouts);
    if (tcp->state >= TCP_STATE_ESTABLISHED) {
        tcp_suspect_black_hole(tcp);
        recovery_on_timeout(tcp);
    } else {
        tcp->owed |= TCP_OWES_SYN;
    }
    tcp_doubt_path(tcp);
}

/* RFC 8985, section 7.3. */
static bool on_loss_probe(struct tcp *tcp)
{
    if (!rack_may_probe(tcp))
        return true;
    COUNT(tcp->stack, tcp_loss_probes);
    tcp->rack.probed = true;
    tcp_owe(tcp, TCP_OWES_LOSS_PROBE);
    tcp_restart_timer(tcp);
    return true;
}

static bool on_retransmit(struct tcp *tcp)
{
    const bool has_text = tcp->output->bytes > 0;

    tcp_schedule(tcp);
    if (!has_text && !tcp_fin_waits(tcp) && tcp_flight(tcp) == 0 &&
        tcp->state >= TCP_STATE_ESTABLISHED)
        return true; /* only an ACK was held up, for a path */
    if (is_out_of_patience(tcp))
        return give_up(tcp, TCP_TIMER_RETRANSMIT);
    if (rack_may_probe(tcp))
        return on_loss_probe(tcp);

    tcp->timeouts += tcp->timeouts < UINT8_MAX;
    if (tcp->state >= TCP_STATE_ESTABLISHED && has_text && tcp->snd_wnd == 0) {
        /* A closed window is not congestion, even if it has shrunk over what was in flight. */
        COUNT(tcp->stack, tcp_window_probes);
        tcp->owed |= TCP_OWES_WINDOW_PROBE;
        if (tcp->timeouts > 1)
            tcp_doubt_path(tcp);
    } else if (tcp->state >= TCP_STATE_ESTABLISHED && tcp_flight(tcp) == 0) {
        COUNT(tcp->stack, tcp_window_probes);
        tcp->owed |= TCP_OWES_SCRAP;
    } else {
        retransmit(tcp);
    }
    tcp->backoff += tcp->backoff < MAX_BACKOFF;
    tcp_restart_timer(tcp);
    return true;
}

static bool on_reorder(struct tcp *tcp)
{
    recovery_on_reorder_timer(tcp);
    return true;
}

static bool on_ack(struct tcp *tcp)
{
    if (tcp->unacked_segments > 0)
        tcp_owe(tcp, TCP_OWES_ACK);
    return true;
}

static bool on_pace(struct tcp *tcp)
{
    tcp_schedule(tcp);
    return true;
}

/* RFC 9293, section 3.8.4. While anything waits to be delivered, the other timers keep watch. */
static bool keep_alive(struct tcp *tcp)
{
    const weft_time now = tcp->stack->now;
    const struct tcp_keep_alive *setting = &tcp->keep_alive;
    const weft_time idle_at = tcp->heard_at + setting->idle_s * WEFT_SECOND;
    const weft_time interval = setting->interval_s * WEFT_SECOND;

    if (now < idle_at || tcp_flight(tcp) > 0 || tcp->output->bytes > 0) {
        tcp_arm_by(tcp, TCP_TIMER_UPKEEP, now < idle_at ? idle_at : now + interval);
        return true;
    }
    if (tcp->keep_alives_sent > 0 && tcp->heard_at >= tcp->keep_alive_sent_at)
        tcp->keep_alives_sent = 0;
    if (tcp->keep_alives_sent == 0 || now >= tcp->keep_alive_sent_at + interval) {
        if (tcp->user_timeout_ms
                ? tcp->keep_alives_sent > 0 && now >= tcp_user_deadline(tcp, tcp->heard_at)
                : tcp->keep_alives_sent >= setting->probes)
            return give_up(tcp, TCP_TIMER_UPKEEP);
        COUNT(tcp->stack, tcp_keep_alives);
        tcp->keep_alives_sent += tcp->keep_alives_sent < UINT8_MAX;
        tcp->keep_alive_sent_at = now;
        tcp_owe(tcp, TCP_OWES_WINDOW_PROBE);
        if (tcp->keep_alives_sent > 1)
            tcp_doubt_path(tcp);
    }
    /* An answer starts the idle time again, and that may be the shorter. */
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP,
               MIN(tcp->keep_alive_sent_at + interval, now + setting->idle_s * WEFT_SECOND));
    return true;
}

/* The slow matters. Each says when it is next due. */
static bool on_upkeep(struct tcp *tcp)
{
    const weft_time abandon_at = tcp->progress_at + TCP_ORPHAN_PATIENCE;

    if (tcp->orphaned && tcp->stack->now < abandon_at) {
        tcp_arm_by(tcp, TCP_TIMER_UPKEEP, abandon_at);
    } else if (tcp->orphaned && tcp->state == TCP_STATE_FIN_WAIT_2) {
        tcp_finish(tcp,
                   0); /* with all of its data delivered, there is nothing to warn the peer of */
        return false;
    } else if (tcp->orphaned) {
        tcp_abort(tcp);
    }
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, tcp_expire_held(tcp));
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, tcp_trim_window(tcp));
    tcp_arm_by(tcp, TCP_TIMER_UPKEEP, tcp_trim_allowance(tcp));
    return tcp->keep_alive.idle_s == 0 || keep_alive(tcp);
}

void tcp_on_timer(struct timer *timer)
{
    static bool (*const handlers[TCP_TIMERS])(struct tcp * tcp) = {
        [TCP_TIMER_RETRANSMIT] = on_retransmit,
        [TCP_TIMER_LOSS_PROBE] = on_loss_probe,
        [TCP_TIMER_REORDER] = on_reorder,
        [TCP_TIMER_ACK] = on_ack,
        [TCP_TIMER_PACE] = on_pace,
        [TCP_TIMER_UPKEEP] = on_upkeep,
    };
    struct tcp *tcp = container_of(timer, struct tcp, timer);
    weft_time next = WEFT_FOREVER;

    for (enum tcp_timer which = 0; which < TCP_TIMERS; which++) {
        if (tcp->deadlines[which] > tcp->stack->now)
            continue;
        tcp_disarm(tcp, which);
        if (!handlers[which](tcp))
            return;
    }
    for (enum tcp_timer which = 0; which < TCP_TIMERS; which++)
        next = MIN(next, tcp->deadlines[which]);
    timer_set(&tcp->stack->wheel, timer, next);
}

void tcp_set_keep_alive(struct tcp *tcp, struct tcp_keep_alive setting)
{
    tcp->keep_alive = setting;
    if (tcp->state != TCP_STATE_CLOSED)
        tcp_arm(tcp, TCP_TIMER_UPKEEP, tcp->stack->now);
}

void tcp_set_user_timeout(struct tcp *tcp, uint32_t timeout_ms)
{
    tcp->user_timeout_ms = timeout_ms;
    if (tcp->state != TCP_STATE_CLOSED && tcp_is_armed(tcp, TCP_TIMER_RETRANSMIT))
        tcp_arm_by(tcp, TCP_TIMER_RETRANSMIT, tcp_user_deadline(tcp, tcp->progress_at));
}
