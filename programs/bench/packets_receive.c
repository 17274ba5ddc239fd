/* What is done with frames that arrive: counting them by their numbers, or sending them back. */
#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "packets.h"

#define LOW_48_BITS ((1ULL << SEQUENCE_BITS) - 1)

enum { WORD_BITS = 64 };

static inline void note_arrival(struct shard *shard, size_t count, uint64_t bytes_without_fcs)
{
    struct station *station = shard->state;

    shard->heard_at = weft_now_coarse();
    if (shard->tally.counts[RECEIVED] == 0)
        station->first_heard = shard->heard_at;
    shard->tally.counts[RECEIVED] += count;
    shard->tally.counts[RECEIVED_BYTES] += bytes_without_fcs + count * FCS_SIZE;
    if (plan.role != SEND)
        shard->tally.so_far.replies += count;
}

/* Returns false for a number that has come before. One too old for the window counts as new. */
static inline bool record_number(struct stream *stream, uint64_t sequence)
{
    const uint64_t index = sequence / WORD_BITS;
    const uint64_t bit = 1ULL << sequence % WORD_BITS;
    __auto_type word = &stream->window[index % WINDOW_WORDS];

    if (word->index < index) {
        word->index = index;
        word->bits = 0;
    }
    if (word->index == index) {
        if (word->bits & bit)
            return false;
        word->bits |= bit;
    }
    stream->lowest = MIN(stream->lowest, sequence);
    stream->highest = MAX(stream->highest, sequence);
    stream->distinct++;
    return true;
}

static inline void count_numbered(struct shard *shard, const struct test_frame *frame)
{
    struct station *station = shard->state;
    uint64_t *counts = shard->tally.counts;
    const uint32_t mark = le32toh(frame->mark);
    const uint64_t sender = le64toh(frame->number) >> SEQUENCE_BITS;
    const uint64_t sequence = le64toh(frame->number) & LOW_48_BITS;

    if ((plan.role == SEND ? mark != plan.mark : mark >> 16 != MARK_PREFIX) ||
        sender >= MAX_SENDERS || sequence < station->trial_starts[sender])
        return;

    struct stream *stream = &station->streams[sender];

    /* A counter follows the first run that it hears. */
    if (!stream->mark) {
        stream->mark = mark;
        stream->lowest = sequence;
    }
    if (stream->mark != mark)
        return;
    if (!record_number(stream, sequence)) {
        counts[DOUBLED]++;
        return;
    }
    counts[NUMBERED]++;
    counts[REORDERED] += sequence < stream->highest;
    /* Only the sender has the clock that it was stamped by. */
    if (frame->sent_low && plan.role == SEND) {
        const uint64_t sent = (uint64_t)le16toh(frame->sent_high) << 32 | le32toh(frame->sent_low);

        histogram_add(&shard->tally.latency,
                      (weft_time)(((uint64_t)weft_now() + 1 - sent) & LOW_48_BITS));
    }
}

void packets_count(struct shard *shard, weft_frame **batch, size_t count)
{
    const struct station *station = shard->state;
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        const struct test_frame *frame = (const struct test_frame *)batch[i]->data;

        bytes += batch[i]->size;
        if (batch[i]->size >= sizeof *frame && frame->ether.ether_type == htons(ETHERTYPE_IP) &&
            frame->ip.protocol == IPPROTO_UDP)
            count_numbered(shard, frame);
    }
    note_arrival(shard, count, bytes);
    weft_frames_free(station->input, batch, count);
}

/* Swapping the addresses changes no checksum. */
static inline void turn_round(weft_frame *raw)
{
    struct test_frame *frame = (struct test_frame *)raw->data;

    memcpy(frame->ether.ether_dhost, frame->ether.ether_shost, ETH_ALEN);
    memcpy(frame->ether.ether_shost, plan.devices[WEFT_MAIN_DEVICE].mac, ETH_ALEN);
    if (frame->ether.ether_type == htons(ETHERTYPE_IP)) {
        const uint32_t source = frame->ip.saddr;

        frame->ip.saddr = frame->ip.daddr;
        frame->ip.daddr = source;
    }
}

/* A frame to a group is not sent back, since every reflector that heard it would answer. */
static inline int reflect(struct shard *shard, weft_frame **batch, size_t count, weft_time end)
{
    weft_frames *frames = ((const struct station *)shard->state)->main;
    const uint32_t largest = plan.devices[WEFT_MAIN_DEVICE].mtu + ETH_HLEN + 4U;
    uint64_t bytes = 0;
    size_t kept = 0;
    size_t sent = 0;
    ssize_t result = 0;

    for (size_t i = 0; i < count; i++) {
        weft_frame *frame = batch[i];

        bytes += frame->size;
        if (frame->size < offsetof(struct test_frame, udp) || frame->size > largest ||
            frame->data[0] & 1) {
            weft_frames_free(frames, &batch[i], 1);
            continue;
        }
        turn_round(frame);
        batch[kept++] = frame;
    }
    note_arrival(shard, count, bytes);
    while (sent < kept && (result = weft_frames_send(frames, batch + sent, kept - sent, end)) > 0)
        sent += (size_t)result;
    if (sent < kept)
        weft_frames_free(frames, batch + sent, kept - sent);
    shard->tally.counts[SENT] += sent;
    return (int)MIN(result, 0);
}

int packets_listen(struct shard *shard, weft_time end)
{
    const struct station *station = shard->state;
    weft_frame *batch[WEFT_FRAMES_BATCH];
    int error = 0;

    if (!station->input)
        return weft_sleep(MAX(end - weft_now(), 0));
    while (!error && weft_now_coarse() < end) {
        const ssize_t count = weft_frames_receive(station->input, batch, plan.burst, end);

        if (count < 0)
            error = (int)count;
        else if (plan.role == REFLECT)
            error = reflect(shard, batch, (size_t)count, end);
        else
            packets_count(shard, batch, (size_t)count);
    }
    return error == -ETIMEDOUT ? 0 : error;
}

uint64_t packets_gaps(const struct shard *shards)
{
    uint64_t gaps = 0;

    for (unsigned sender = 0; sender < MAX_SENDERS; sender++) {
        uint32_t mark = 0;
        uint64_t lowest = UINT64_MAX;
        uint64_t highest = 0;
        uint64_t distinct = 0;

        for (unsigned id = 0; id < weft_reactor_count(); id++) {
            const struct stream *part = &((struct station *)shards[id].state)->streams[sender];

            if (!part->mark || (mark && part->mark != mark))
                continue;
            mark = part->mark;
            lowest = MIN(lowest, part->lowest);
            highest = MAX(highest, part->highest);
            distinct += part->distinct;
        }
        if (mark && highest - lowest >= distinct)
            gaps += highest - lowest + 1 - distinct;
    }
    return gaps;
}
