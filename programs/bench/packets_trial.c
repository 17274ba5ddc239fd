/* One trial of `packets`, on every reactor, and the sum of what they counted. */
#include <inttypes.h>
#include <sys/param.h>

#include "packets.h"
#include "team.h"

#define LOOK_INTERVAL (10 * WEFT_MILLISECOND)

/* How long to wait for a first frame back, if none is expected. */
#define ONE_WAY_PATIENCE (100 * WEFT_MILLISECOND)

/* One direction's part in a step of a trial. */
struct step {
    int (*function)(struct direction *direction, const struct trial *trial);
    const struct trial *trial;
};

static int take_step_in(const struct step *step, unsigned direction)
{
    struct station *station = step->trial->shards[weft_reactor_id()].state;

    return step->function(&station->directions[direction], step->trial);
}

struct reverse_step {
    const struct step *step;
    int error;
};

static int take_reverse_step(void *argument)
{
    struct reverse_step *reverse = argument;

    reverse->error = take_step_in(reverse->step, REVERSE);
    return 0;
}

/* A fiber can wait for only one device, so each direction has its own. */
static int take_step(void *step)
{
    struct reverse_step reverse = {step};
    weft_fiber *fiber = NULL;
    int error = plan.bidirectional ? weft_spawn(&fiber, take_reverse_step, &reverse) : 0;

    if (error)
        return error;
    error = take_step_in(step, FORWARD);
    if (fiber && error)
        weft_cancel(fiber);
    if (fiber)
        join_regardless(fiber);
    return error ? error : reverse.error;
}

static int drive(struct direction *direction, const struct trial *trial)
{
    if (plan.role == REPLAY)
        return weft_reactor_id() == 0 ? replay_send(direction, trial) : 0;
    if (plan.role == SEND && direction->output)
        return packets_send(direction, trial);
    return packets_listen(direction, weft_after(trial->duration));
}

static int listen_briefly(struct direction *direction, const struct trial *trial)
{
    return packets_listen(direction, weft_after(LOOK_INTERVAL));
}

static void add_up(struct trial *trial)
{
    memset(&trial->sum, 0, sizeof trial->sum);
    for (unsigned id = 0; id < weft_reactor_count(); id++)
        tally_merge(&trial->sum, &trial->shards[id].tally);
}

/* RFC 2544, section 23, waits two seconds for what is still on its way. */
static int await_returns(struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;
    const weft_time begin = weft_now();
    int error = 0;

    while (!error && counts[NUMBERED] < counts[SENT] &&
           weft_now() - begin < (counts[NUMBERED] > 0 || expects_returns()
                                     ? trial->shards->load->timeout
                                     : ONE_WAY_PATIENCE)) {
        error = on_all(take_step, &(struct step){listen_briefly, trial});
        add_up(trial);
    }
    return error;
}

/* A sender may start after a listener and stop before it, so silence at each end is left out. */
static weft_time time_heard(const struct shard *shards)
{
    weft_time first = WEFT_FOREVER;
    weft_time last = 0;

    for (unsigned id = 0; id < weft_reactor_count(); id++) {
        if (shards[id].tally.counts[RECEIVED] == 0)
            continue;
        first = MIN(first, ((const struct station *)shards[id].state)->first_heard);
        last = MAX(last, shards[id].heard_at);
    }
    return last > first ? last - first : shards->load->duration;
}

/* Some devices forget their counts when the link falls. */
static uint64_t growth(uint64_t before, uint64_t after)
{
    return after - MIN(before, after);
}

static int note_drops(struct trial *trial, weft_device_id id)
{
    const weft_drops *before = &plan.devices[id].drops;
    weft_drops *during = &trial->drops[id];
    weft_device now;
    const int error = weft_device_read(id, &now);

    if (error)
        return error;
    during->missed = growth(before->missed, now.drops.missed);
    during->no_buffer = growth(before->no_buffer, now.drops.no_buffer);
    during->receive_errors = growth(before->receive_errors, now.drops.receive_errors);
    during->send_errors = growth(before->send_errors, now.drops.send_errors);
    for (unsigned queue = 0; queue < now.queue_count; queue++)
        during->by_queue[queue] = growth(before->by_queue[queue], now.drops.by_queue[queue]);
    trial->link_fell |= !now.link_up;
    plan.devices[id].drops = now.drops;
    return 0;
}

/* Frames of earlier trials no longer count. */
static int begin_trial(void *argument)
{
    struct shard *shards = argument;
    struct shard *shard = &shards[weft_reactor_id()];
    struct station *station = shard->state;

    memset(&shard->tally, 0, sizeof shard->tally);
    for (unsigned id = 0; id < weft_reactor_count(); id++)
        for (unsigned direction = 0; direction < DIRECTIONS; direction++)
            station->trial_starts[sender_id(id, direction)] =
                ((const struct station *)shards[id].state)->directions[direction].next_sequence;
    return 0;
}

static int drive_and_count_unread(void *argument)
{
    const struct trial *trial = argument;
    const int64_t before = weft_counter("raw_overflows");
    const int error = take_step(&(struct step){drive, trial});

    trial->shards[weft_reactor_id()].tally.counts[UNREAD] =
        (uint64_t)(weft_counter("raw_overflows") - before);
    return error;
}

int trial_run(struct trial *trial, struct shard *shards, struct offer offer, weft_time duration)
{
    const uint64_t *counts = trial->sum.counts;
    int error = on_all(begin_trial, shards);

    *trial = (struct trial){.shards = shards, .offer = offer, .duration = duration};
    if (error)
        return error;
    error = on_all(drive_and_count_unread, trial);
    add_up(trial);
    if (plan.role == SEND || plan.role == REPLAY) {
        /* In a replay nothing returns, and this gives the device time to empty its ring. */
        if (!error)
            error = await_returns(trial);
        trial->knows_loss = !error && (counts[NUMBERED] > 0 || expects_returns());
        trial->lost = trial->knows_loss ? growth(counts[NUMBERED], counts[SENT]) : 0;
    } else {
        trial->sum.elapsed = time_heard(shards);
        trial->knows_loss = counts[NUMBERED] > 0;
        trial->lost = packets_gaps(shards);
    }
    for (unsigned id = 0; id < plan.device_count; id++) {
        const int unread = note_drops(trial, id);

        error = error ? error : unread;
    }
    return error;
}

bool trial_has_result(const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    if ((plan.role == COUNT || plan.role == REFLECT) && counts[RECEIVED] == 0)
        return refuse(false, "no frame arrived",
                      "check --claim and the sender's --to-mac, or pass --promiscuous");
    if (plan.role != COUNT && counts[SENT] == 0)
        return refuse(false, "no frame could be sent", "check that the peer is running");
    if (plan.role == SEND && trial->knows_loss && counts[NUMBERED] == 0)
        return refuse(false, WEFT_TEXT("none of %" PRIu64 " frames came back", counts[SENT]),
                      "check --to-mac, --to and --claim, and that the peer sends them on");
    return true;
}

double trial_rate(const struct trial *trial)
{
    return (double)trial->sum.counts[plan.role == COUNT ? RECEIVED : SENT] * WEFT_SECOND /
           (double)trial->sum.elapsed;
}
