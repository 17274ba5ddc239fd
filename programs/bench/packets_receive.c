/* What is done with frames that arrive: counting them by their numbers, or sending them back. */
#include <endian.h>
#include <sys/param.h>

#include "packets.h"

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

/* A NIC's clock is only so close to the sender's, so a short time may come out below zero. */
static void note_latency(struct tally *tally, const struct payload *payload,
                         const weft_frame *frame)
{
    const uint64_t sent = (uint64_t)le16toh(payload->sent_high) << 32 | le32toh(payload->sent_low);
    const uint64_t latency = ((uint64_t)frame->arrived + 1 - sent) & LOW_48_BITS;

    histogram_add(&tally->latency, latency > LOW_48_BITS / 2 ? 0 : (weft_time)latency);
    tally->counts[STAMPED + frame->arrived_kind]++;
}

static inline void count_numbered(const struct direction *direction, const struct payload *payload,
                                  const weft_frame *frame)
{
    struct station *station = direction->shard->state;
    uint64_t *counts = direction->shard->tally.counts;
    const uint32_t mark = le32toh(payload->mark);
    const uint64_t sender = le64toh(payload->number) >> SEQUENCE_BITS;
    const uint64_t sequence = le64toh(payload->number) & LOW_48_BITS;

    /* A frame that comes back to the device that sent it has not crossed to the other. */
    if (plan.bidirectional && sender % DIRECTIONS != direction->id)
        return;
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
    if (direction->id == REVERSE)
        counts[REVERSE_NUMBERED]++;
    /* Only the sender has the clock that it was stamped by. */
    if (payload->sent_low && plan.role == SEND)
        note_latency(&direction->shard->tally, payload, frame);
}

/* NULL unless it is UDP, with room for one. */
static inline const struct payload *payload_of(struct packet packet)
{
    size_t offset = sizeof(struct udphdr);
    size_t protocol_at;

    if (packet.type == htons(ETHERTYPE_IP)) {
        offset += sizeof(struct iphdr);
        protocol_at = offsetof(struct iphdr, protocol);
    } else if (packet.type == htons(ETHERTYPE_IPV6)) {
        offset += sizeof(struct ip6_hdr);
        protocol_at = offsetof(struct ip6_hdr, ip6_nxt);
    } else {
        return NULL;
    }
    return packet.size >= offset + sizeof(struct payload) && packet.data[protocol_at] == IPPROTO_UDP
               ? (const struct payload *)(packet.data + offset)
               : NULL;
}

void packets_count(const struct direction *direction, weft_frame **batch, size_t count)
{
    weft_frame *answers[WEFT_FRAMES_BATCH];
    size_t answer_count = 0;
    size_t kept = 0;
    uint64_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        weft_frame *frame = batch[i];
        const struct payload *payload = payload_of(packet_of(frame));

        if (payload) {
            count_numbered(direction, payload, frame);
        } else if (neighbor_answer(input_device(direction->id), frame)) {
            answers[answer_count++] = frame;
            continue;
        }
        bytes += frame->size;
        batch[kept++] = frame;
    }
    note_arrival(direction->shard, kept, bytes);
    weft_frames_free(direction->input, batch, kept);
    /* If the device has no room, the neighbour asks again. */
    if (answer_count > 0)
        send_or_free(direction->input, answers, answer_count, 0);
}

static inline void swap_adjacent(uint8_t *first, size_t size)
{
    uint8_t saved[sizeof(struct in6_addr)];

    memcpy(saved, first, size);
    memcpy(first, first + size, size);
    memcpy(first + size, saved, size);
}

/* Swapping the addresses changes no checksum. */
static inline void turn_round(weft_frame *frame)
{
    const struct packet packet = packet_of(frame);

    memcpy(frame->data, frame->data + ETH_ALEN, ETH_ALEN);
    memcpy(frame->data + ETH_ALEN, plan.devices[WEFT_MAIN_DEVICE].mac, ETH_ALEN);
    if (packet.type == htons(ETHERTYPE_IP) && packet.size >= sizeof(struct iphdr))
        swap_adjacent(packet.data + offsetof(struct iphdr, saddr), sizeof(struct in_addr));
    else if (packet.type == htons(ETHERTYPE_IPV6) && packet.size >= sizeof(struct ip6_hdr))
        swap_adjacent(packet.data + offsetof(struct ip6_hdr, ip6_src), sizeof(struct in6_addr));
}

/* A frame to a group is not sent back, since every reflector that heard it would answer. */
static inline int reflect(const struct direction *direction, weft_frame **batch, size_t count,
                          weft_time end)
{
    struct shard *shard = direction->shard;
    weft_frames *frames = direction->output;
    const uint32_t largest =
        plan.devices[WEFT_MAIN_DEVICE].mtu + ETH_HLEN + (unsigned)VLAN_TAG_SIZE;
    uint64_t bytes = 0;
    size_t kept = 0;
    size_t sent = 0;
    ssize_t result = 0;

    for (size_t i = 0; i < count; i++) {
        weft_frame *frame = batch[i];

        bytes += frame->size;
        if (frame->size < ETH_HLEN + sizeof(struct iphdr) || frame->size > largest ||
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

int packets_listen(const struct direction *direction, weft_time end)
{
    weft_frame *batch[WEFT_FRAMES_BATCH];
    int error = 0;
    /* A search never sleeps, since waking late would show as loss or latency. */
    const bool spins = plan.search || plan.rfc2544;

    if (!direction->input)
        return weft_sleep(MAX(end - weft_now(), 0));
    while (!error && weft_now_coarse() < end) {
        const ssize_t count =
            weft_frames_receive(direction->input, batch, plan.burst, spins ? 0 : end);

        if (count == -ETIMEDOUT && spins)
            continue;
        if (count < 0)
            error = (int)count;
        else if (plan.role == REFLECT)
            error = reflect(direction, batch, (size_t)count, end);
        else
            packets_count(direction, batch, (size_t)count);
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
