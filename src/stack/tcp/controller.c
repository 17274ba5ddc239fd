/* What a connection tells its congestion controller, and the controller's memory. */
#include "stack/tcp/controller.h"

#include "memory/budget.h"
#include "stack/tcp/ack.h"

const struct congestion_ops *tcp_find_controller(const char *name)
{
    static const struct congestion_ops *const all[] = {&congestion_cubic, &congestion_newreno,
                                                       &congestion_bbr};

    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (strcmp(name, all[i]->name) == 0)
            return all[i];
    return strcmp(name, "reno") == 0 ? &congestion_newreno : NULL; /* Linux's name for it */
}

static struct congestion_input input_of(const struct tcp *tcp)
{
    return (struct congestion_input){
        .now = tcp->stack->now,
        .mss = tcp->mss,
        .srtt_us = tcp->srtt_us,
        .initial_window = tcp_initial_window(tcp),
        .snd_una = tcp->snd_una,
        .snd_nxt = tcp->snd_nxt,
        .pipe = tcp_pipe(tcp),
        .sent_in_recovery = tcp->recovery.sent,
        .phase = tcp->phase,
        .sack = tcp->sack,
    };
}

/* The sampler follows the state, in one allocation. */
static size_t memory_size(const struct congestion_ops *ops)
{
    return ops->state_size + (ops->is_model_based ? sizeof(struct rate_sampler) : 0);
}

static void charge(const struct tcp *tcp, ssize_t size)
{
    if (tcp->stack->config.memory)
        budget_charge(tcp->stack->config.memory, size);
}

SLOW_PATH static bool start(struct tcp *tcp)
{
    struct congestion *congestion = &tcp->congestion;
    const struct congestion_ops *ops = congestion->ops;
    const struct congestion_input input = input_of(tcp);

    congestion->state = calloc(1, memory_size(ops));
    if (!congestion->state) {
        COUNT(tcp->stack, out_of_memory);
        tcp_abort(tcp);
        return false;
    }
    charge(tcp, (ssize_t)memory_size(ops));
    if (ops->is_model_based) {
        congestion->sampler = (struct rate_sampler *)((char *)congestion->state + ops->state_size);
        congestion->sampler->ran_dry = tcp->output->bytes == *tcp->in_flight;
        tcp->ecn_retracted = true;
    }
    ops->on_event(congestion, CONGESTION_START, &input);
    return true;
}

static void choose_pacing(struct tcp *tcp)
{
    tcp->paces_all = tcp->congestion.ops->is_model_based || tcp->max_pacing_rate;
}

void controller_begin(struct tcp *tcp)
{
    choose_pacing(tcp);
    if (tcp->congestion.ops->is_model_based)
        start(tcp);
}

void controller_end(struct tcp *tcp)
{
    struct congestion *congestion = &tcp->congestion;

    if (!congestion->state)
        return;
    charge(tcp, -(ssize_t)memory_size(congestion->ops));
    free(congestion->state);
    congestion->state = congestion->sampler = NULL;
}

void tcp_set_controller(struct tcp *tcp, const struct congestion_ops *ops)
{
    if (ops == tcp->congestion.ops)
        return;
    controller_end(tcp);
    tcp->congestion.ops = ops;
    if (tcp->state < TCP_STATE_ESTABLISHED)
        return;
    /* The new one did not see this recovery begin. What is marked as lost is still resent. */
    tcp->phase = TCP_PHASE_OPEN;
    tcp->recovery.can_undo = false;
    tcp->congestion.window = MAX(tcp->congestion.window, tcp->mss);
    controller_begin(tcp);
}

void tcp_set_max_pacing_rate(struct tcp *tcp, uint64_t rate)
{
    tcp->max_pacing_rate = rate;
    tcp->paced_until = 0;
    choose_pacing(tcp);
    tcp_schedule(tcp);
}

void controller_tell(struct tcp *tcp, enum congestion_event event)
{
    const struct congestion_input input = input_of(tcp);

    if (tcp->congestion.state || start(tcp))
        tcp->congestion.ops->on_event(&tcp->congestion, event, &input);
}

void controller_take_ack(struct tcp *tcp, const struct delivery *delivery, uint32_t newly_lost,
                         bool was_window_limited)
{
    struct congestion *congestion = &tcp->congestion;
    struct congestion_input input = input_of(tcp);

    if (unlikely(!congestion->state) && !start(tcp))
        return;
    input.was_window_limited = was_window_limited;
    input.advanced = delivery->advanced > 0;
    input.delivered = delivery->bytes;
    input.lost = newly_lost;
    input.rtt_us = delivery->rtt_us;
    /* The measured round trip was rounded up. */
    if (congestion->sampler && delivery->bytes > 0)
        input.sample =
            rate_take_sample(congestion->sampler, input.now, delivery->bytes, tcp->rack.sent_at,
                             (tcp_least_rtt_us(tcp) - INT64_C(1)) * WEFT_MICROSECOND);
    congestion->ops->on_ack(congestion, &input);
    congestion->window = MIN(congestion->window, TCP_MAX_WINDOW);
}

void controller_before_sending(struct tcp *tcp)
{
    struct rate_sampler *sampler = tcp->congestion.sampler;

    if (!sampler->ran_dry || tcp->board.lost > 0 || tcp_pipe(tcp) >= tcp->congestion.window)
        return;
    rate_note_app_limited(sampler, tcp_pipe(tcp));
    if (tcp_flight(tcp) == 0 && tcp->output->bytes > 0)
        controller_tell(tcp, CONGESTION_RESTART);
}

void controller_after_sending(struct tcp *tcp, bool has_sent, bool was_idle)
{
    struct rate_sampler *sampler = tcp->congestion.sampler;

    if (has_sent)
        rate_note_sent(sampler, tcp->stack->now, tcp->srtt_us, was_idle);
    sampler->ran_dry = tcp->output->bytes - *tcp->in_flight < tcp->mss;
}
