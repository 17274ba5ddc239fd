/* Sending numbered frames on time. */
#include <sys/param.h>

#include "packets_build.h"

/* Without --rate, the clock is read for a sample, and a silent input polled, only this often. */
enum { BURSTS_BETWEEN_LOOKS = 8 };

/* Falling behind by this much at once is a pause, and not the time that a burst takes. */
#define PAUSE (100 * WEFT_MICROSECOND)

struct sender {
    struct direction *direction;
    weft_time begin;
    weft_time end;
    double interval;  /* between frames, in nanoseconds; 0 for as many as go */
    double first_due; /* after `begin` */
    uint64_t quota;
    uint64_t sent;
    double late; /* at the last burst. These three are in nanoseconds */
    double most_late;
    double paused;
    struct builder builder;
};

ssize_t send_or_free(weft_frames *output, weft_frame **batch, size_t count, weft_time deadline)
{
    const ssize_t result = weft_frames_send(output, batch, count, deadline);
    const size_t sent = (size_t)MAX(result, 0);

    if (sent < count)
        weft_frames_free(output, batch + sent, count - sent);
    return result;
}

/* The size of all frames before this one in the sequence. */
static uint64_t bytes_before(uint64_t sequence)
{
    uint64_t bytes = 0;

    for (unsigned kind = 0; kind < plan.size_count; kind++)
        bytes += (sequence + plan.size_count - 1 - kind) / plan.size_count * plan.sizes[kind];
    return bytes;
}

/* What the device has no room for is not sent, and its numbers are used again. */
static inline int send_burst(struct sender *sender, size_t count, bool sample)
{
    struct direction *direction = sender->direction;
    weft_frame *batch[WEFT_FRAMES_BATCH];
    const ssize_t made = weft_frames_allocate(direction->output, batch, count, 0);

    if (made < 0)
        return (int)made;
    builder_fill(&sender->builder, direction->next_sequence, batch, (size_t)made);
    if (sample)
        builder_stamp(&sender->builder, batch[0], weft_now());

    const ssize_t sent = send_or_free(direction->output, batch, (size_t)made, 0);

    if (sent < 0)
        return (int)sent;
    sender->sent += (uint64_t)sent;
    direction->next_sequence += (uint64_t)sent;
    direction->shard->tally.so_far.replies += (uint64_t)sent;
    return 0;
}

/* Two bursts for each one sent, so that it catches up. */
static inline void take_returns(const struct direction *direction)
{
    weft_frame *batch[WEFT_FRAMES_BATCH];
    size_t count = plan.burst;

    for (unsigned round = 0; round < 2 && count == plan.burst; round++)
        if ((count = weft_frames_poll(direction->input, batch, plan.burst)) > 0)
            packets_count(direction, batch, count);
}

static inline void note_lateness(struct sender *sender, double late)
{
    if (late - sender->late > PAUSE)
        sender->paused += late - sender->late;
    sender->most_late = MAX(sender->most_late, late);
    sender->late = late;
}

static int send_all(struct sender *sender)
{
    const struct direction *direction = sender->direction;
    const bool paced = sender->interval > 0;
    int error = 0;

    for (uint64_t bursts = 0; weft_now_coarse() < sender->end && sender->sent < sender->quota &&
                              (!error || error == -ETIMEDOUT);
         bursts++) {
        const bool look = paced || bursts % BURSTS_BETWEEN_LOOKS == 0;
        size_t count = MIN(plan.burst, sender->quota - sender->sent);

        if (paced) {
            const double due = sender->first_due + (double)sender->sent * sender->interval;
            const double late = (double)(MIN(weft_now(), sender->end - 1) - sender->begin) - due;

            if (late < 0) {
                error =
                    packets_listen(direction, MIN(sender->begin + (weft_time)due + 1, sender->end));
                continue;
            }
            note_lateness(sender, late);
            count = (size_t)MIN(late / sender->interval + 1, (double)count);
        }
        error = send_burst(sender, count, look);
        if (direction->input && (look || direction->shard->tally.counts[RECEIVED] > 0))
            take_returns(direction);
    }
    return error == -ETIMEDOUT ? 0 : error;
}

static void add_to_tally(const struct sender *sender, struct tally *tally)
{
    const uint64_t next = sender->direction->next_sequence;

    tally->elapsed = MAX(tally->elapsed, weft_now() - sender->begin);
    tally->counts[SENT] += sender->sent;
    tally->counts[SENT_BYTES] += bytes_before(next) - bytes_before(next - sender->sent);
    if (sender->interval > 0)
        tally->counts[OVERDUE] +=
            (uint64_t)(MAX(sender->most_late, sender->paused) / sender->interval);
    if (sender->direction->id == REVERSE)
        tally->counts[REVERSE_SENT] = sender->sent;
}

int packets_send(struct direction *direction, const struct trial *trial)
{
    const struct offer *offer = &trial->offer;
    const unsigned senders = plan.sender_count;
    const unsigned turn = (weft_reactor_id() * direction_count() + direction->id) % senders;
    struct sender sender = {
        .direction = direction,
        .interval = offer->rate > 0 ? WEFT_SECOND / offer->rate * senders : 0,
        .quota = offer->frames ? (offer->frames + senders - 1 - turn) / senders : UINT64_MAX,
    };

    /* The senders take turns, or they would all send at the same moments. */
    sender.first_due = sender.interval * turn / senders;
    builder_init(&sender.builder, direction->id);
    sender.begin = weft_now();
    sender.end = sender.begin + trial->duration;

    const int error = send_all(&sender);

    add_to_tally(&sender, &direction->shard->tally);
    return error;
}
