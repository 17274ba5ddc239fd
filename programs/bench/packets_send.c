/* Building numbered frames, and sending them on time. */
#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "packets.h"

/* Without --rate, the clock is read for a sample, and a silent input polled, only this often. */
enum { BURSTS_BETWEEN_LOOKS = 8 };

enum { HOP_LIMIT = 64, PORT_COUNT = 65535 };

#define FALLBACK_SOURCE 0xc6120001 /* 198.18.0.1 */

_Static_assert(sizeof(struct test_frame) == SMALLEST_FRAME - FCS_SIZE, "the smallest holds it");

struct sender {
    struct shard *shard;
    struct station *station;
    uint64_t id; /* in its place in a frame's number */
    struct test_frame templates[MAX_SIZES];
};

/* RFC 1071. */
static uint16_t checksum_of(struct iphdr header)
{
    uint16_t words[sizeof header / sizeof(uint16_t)];
    uint32_t sum = 0;

    memcpy(words, &header, sizeof header);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        sum += words[i];
    sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t) ~(sum + (sum >> 16));
}

/* It has no UDP checksum, which RFC 768 allows, so a port or a number changes nothing else. */
static struct test_frame template_for(unsigned size)
{
    const weft_device *device = &plan.devices[WEFT_MAIN_DEVICE];
    const uint16_t ip_size = (uint16_t)(size - FCS_SIZE - sizeof(struct ether_header));
    struct test_frame frame = {
        .ether.ether_type = htons(ETHERTYPE_IP),
        .ip = {.version = IPVERSION,
               .ihl = sizeof(struct iphdr) / sizeof(uint32_t),
               .tot_len = htons(ip_size),
               .frag_off = htons(IP_DF),
               .ttl = HOP_LIMIT,
               .protocol = IPPROTO_UDP,
               .saddr = device->ipv4.s_addr ? device->ipv4.s_addr : htonl(FALLBACK_SOURCE),
               .daddr = plan.to.v4.sin_addr.s_addr},
        .udp = {.dest = plan.to.v4.sin_port, .len = htons(ip_size - sizeof(struct iphdr))},
        .mark = htole32(plan.mark),
    };

    memcpy(frame.ether.ether_dhost, &plan.to_mac, ETH_ALEN);
    memcpy(frame.ether.ether_shost, device->mac, ETH_ALEN);
    frame.ip.check = checksum_of(frame.ip);
    return frame;
}

static inline unsigned cycle(unsigned value, unsigned count)
{
    return value + 1 < count ? value + 1 : 0;
}

/* A frame's size and flow follow from its sequence number. */
static inline void fill(const struct sender *sender, weft_frame **batch, size_t count)
{
    const uint64_t sequence = sender->station->next_sequence;
    const uint64_t number = sender->id | sequence;
    const unsigned flows = (unsigned)plan.flows;
    const unsigned kinds = plan.size_count;
    const unsigned first_port = weft_address_port(&plan.to);
    unsigned flow = flows > 1 ? (unsigned)(sequence % flows) : 0;
    unsigned kind = kinds > 1 ? (unsigned)(sequence % kinds) : 0;

    for (size_t i = 0; i < count; i++, flow = cycle(flow, flows), kind = cycle(kind, kinds)) {
        struct test_frame *frame = (struct test_frame *)batch[i]->data;
        const uint32_t size = plan.sizes[kind] - FCS_SIZE;
        const unsigned port = first_port + flow;

        batch[i]->size = size;
        *frame = sender->templates[kind];
        frame->udp.source = htons((uint16_t)(port > PORT_COUNT ? port - PORT_COUNT : port));
        frame->number = htole64(number + i);
        /* What the buffer last held may be somebody's traffic. */
        if (size > sizeof *frame)
            memset(frame + 1, 0, size - sizeof *frame);
    }
}

static void stamp(weft_frame *sample)
{
    struct test_frame *frame = (struct test_frame *)sample->data;
    const uint64_t now = (uint64_t)weft_now();

    frame->sent_low = htole32((uint32_t)now | 1);
    frame->sent_high = htole16((uint16_t)(now >> 32));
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
    weft_frames *frames = sender->station->main;
    weft_frame *batch[WEFT_FRAMES_BATCH];
    const ssize_t made = weft_frames_allocate(frames, batch, count, 0);

    if (made < 0)
        return (int)made;
    fill(sender, batch, (size_t)made);
    if (sample)
        stamp(batch[0]);

    const ssize_t result = weft_frames_send(frames, batch, (size_t)made, 0);
    const ssize_t sent = MAX(result, 0);

    if (sent < made)
        weft_frames_free(frames, batch + sent, (size_t)(made - sent));
    sender->station->next_sequence += (uint64_t)sent;
    sender->shard->tally.so_far.replies += (uint64_t)sent;
    return (int)MIN(result, 0);
}

/* Two bursts for each one sent, so that it catches up. */
static inline void take_returns(struct shard *shard, weft_frames *input)
{
    weft_frame *batch[WEFT_FRAMES_BATCH];
    size_t count = plan.burst;

    for (unsigned round = 0; round < 2 && count == plan.burst; round++)
        if ((count = weft_frames_poll(input, batch, plan.burst)) > 0)
            packets_count(shard, batch, count);
}

static int send_until(struct sender *sender, weft_time begin, weft_time end, double rate)
{
    struct shard *shard = sender->shard;
    weft_frames *input = sender->station->input;
    const double interval = rate > 0 ? WEFT_SECOND / rate : 0;
    /* The reactors take turns, or they would all send at the same moments. */
    const double first_due = interval * (weft_reactor_id() % plan.sender_count) / plan.sender_count;
    int error = 0;

    for (uint64_t bursts = 0; weft_now_coarse() < end && (!error || error == -ETIMEDOUT);
         bursts++) {
        const bool look = rate > 0 || bursts % BURSTS_BETWEEN_LOOKS == 0;
        size_t count = plan.burst;

        if (rate > 0) {
            const double due = first_due + (double)shard->tally.so_far.replies * interval;
            const double late = (double)(MIN(weft_now(), end - 1) - begin) - due;

            if (late < 0) {
                error = packets_listen(shard, MIN(begin + (weft_time)due + 1, end));
                continue;
            }
            count = (size_t)MIN(late / interval + 1, (double)count);
        }
        error = send_burst(sender, count, look);
        if (input && (look || shard->tally.counts[RECEIVED] > 0))
            take_returns(shard, input);
    }
    return error == -ETIMEDOUT ? 0 : error;
}

int packets_send(struct shard *shard, double rate)
{
    struct station *station = shard->state;
    struct sender sender = {shard, station, (uint64_t)weft_reactor_id() << SEQUENCE_BITS};
    const uint64_t first = station->next_sequence;

    for (unsigned kind = 0; kind < plan.size_count; kind++)
        sender.templates[kind] = template_for(plan.sizes[kind]);

    const weft_time begin = weft_now();
    const int error = send_until(&sender, begin, begin + shard->load->duration, rate);

    shard->tally.elapsed = weft_now() - begin;
    shard->tally.counts[SENT] = station->next_sequence - first;
    shard->tally.counts[SENT_BYTES] = bytes_before(station->next_sequence) - bytes_before(first);
    return error;
}
