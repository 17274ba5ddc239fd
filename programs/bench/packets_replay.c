/* The role `replay`. The capture is held in memory, and one reactor sends it, to keep its order. */
#include <pcap/pcap.h>
#include <stdlib.h>
#include <sys/param.h>

#include "packets.h"

/* Longer than any capture, and short enough for sums of times not to overflow. */
#define MAX_SECONDS 1e9

struct record {
    weft_time due; /* after the first; never before the one in front */
    uint32_t size;
    uint8_t data[];
};

static struct {
    uint8_t *records; /* one after another, each aligned */
    size_t size;
    size_t room;
    uint64_t count;
    struct timeval first; /* its tv_usec has nanoseconds */
    weft_time last_due;
} capture;

static inline size_t span_of(uint32_t frame_size)
{
    return roundup(offsetof(struct record, data) + frame_size, _Alignof(struct record));
}

static int refuse_frame(const char *cause, const char *fix)
{
    weft_log(WEFT_ERROR, WEFT_TEXT("frame %llu %s", (unsigned long long)capture.count + 1, cause),
             "file", plan.pcap, "fix", fix);
    return EXIT_FAILURE;
}

static int check_frame(const struct pcap_pkthdr *header, const uint8_t *data)
{
    const unsigned mtu = plan.devices[WEFT_MAIN_DEVICE].mtu;

    if (header->caplen < header->len)
        return refuse_frame(
            WEFT_TEXT("was captured with only %u of its %u bytes", header->caplen, header->len),
            "capture whole frames, as tcpdump -s 0 does");
    if (header->caplen < ETH_HLEN)
        return refuse_frame(WEFT_TEXT("has %u bytes, less than an Ethernet header", header->caplen),
                            "remove it from the file");

    const uint16_t type = ntohs(get_16(data + ETH_HLEN - ETHER_TYPE_LEN));
    const unsigned tag_size = type == ETH_P_8021Q || type == ETH_P_8021AD ? VLAN_TAG_SIZE : 0;

    if (header->caplen > mtu + ETH_HLEN + tag_size)
        return refuse_frame(
            WEFT_TEXT("has %u bytes, which do not fit an MTU of %u", header->caplen, mtu),
            "raise the MTU, or capture with GRO and TSO turned off");
    return EXIT_SUCCESS;
}

static weft_time due_of(struct timeval time)
{
    const double seconds = (double)time.tv_sec - (double)capture.first.tv_sec;
    const weft_time due = (weft_time)MAX(MIN(seconds, MAX_SECONDS), -1) * WEFT_SECOND +
                          (time.tv_usec - capture.first.tv_usec);

    return MAX(due, capture.last_due);
}

static int append(const struct pcap_pkthdr *header, const uint8_t *data)
{
    const size_t size = capture.size + span_of(header->caplen);

    if (size > capture.room) {
        uint8_t *larger = realloc(capture.records, size + size / 2);

        if (!larger)
            return refuse_frame("does not fit in memory", "split the file, as editcap -c does");
        capture.records = larger;
        capture.room = size + size / 2;
    }

    struct record *record = (struct record *)(capture.records + capture.size);

    if (capture.count++ == 0)
        capture.first = header->ts;
    record->due = capture.last_due = due_of(header->ts);
    record->size = header->caplen;
    memcpy(record->data, data, header->caplen);
    capture.size = size;
    return EXIT_SUCCESS;
}

static int read_frames(pcap_t *file)
{
    struct pcap_pkthdr *header;
    const uint8_t *data;
    int result;

    if (pcap_datalink(file) != DLT_EN10MB)
        return refuse_frame(WEFT_TEXT("has the link type %s, and not Ethernet",
                                      pcap_datalink_val_to_description_or_dlt(pcap_datalink(file))),
                            "capture on one Ethernet interface, and not on any");
    while ((result = pcap_next_ex(file, &header, &data)) == 1)
        if (check_frame(header, data) != EXIT_SUCCESS || append(header, data) != EXIT_SUCCESS)
            return EXIT_FAILURE;
    if (result != PCAP_ERROR_BREAK)
        return refuse_frame(WEFT_TEXT("cannot be read: %s", pcap_geterr(file)),
                            "keep only the frames before it, as tcpdump -r FILE -w NEW does");
    if (capture.count > 0)
        return EXIT_SUCCESS;
    weft_log(WEFT_ERROR, "the capture has no frames", "file", plan.pcap, "fix", "check --pcap");
    return EXIT_FAILURE;
}

static int read_file(void *unused)
{
    char cause[PCAP_ERRBUF_SIZE];
    pcap_t *file =
        pcap_open_offline_with_tstamp_precision(plan.pcap, PCAP_TSTAMP_PRECISION_NANO, cause);

    if (!file) {
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot read the capture: %s", cause), "file", plan.pcap,
                 "fix", "give --pcap an uncompressed pcap or pcapng file");
        return EXIT_FAILURE;
    }

    const int status = read_frames(file);

    pcap_close(file);
    return status;
}

int replay_load(void)
{
    int status;
    const int error = weft_offload(read_file, NULL, &status, WEFT_FOREVER);

    return error ? explain(error) : status;
}

void replay_free(void)
{
    free(capture.records);
}

/* The next frame to send. */
struct position {
    size_t offset;
    uint64_t sent;
    uint64_t rounds;
};

struct player {
    const struct direction *direction;
    double interval;  /* under --rate */
    weft_time period; /* of a loop at the capture's own pace */
    weft_time begin;
    weft_time end;
    struct position at;
};

static inline const struct record *record_at(struct position at)
{
    return (const struct record *)(capture.records + at.offset);
}

static inline struct position after(struct position at)
{
    at.offset += span_of(record_at(at)->size);
    at.sent++;
    if (at.offset == capture.size) {
        at.offset = 0;
        at.rounds++;
    }
    return at;
}

static weft_time due_at(const struct player *player, struct position at)
{
    if (player->interval > 0)
        return player->begin + (weft_time)((double)at.sent * player->interval);
    return player->begin + (weft_time)at.rounds * player->period + record_at(at)->due;
}

static size_t count_due(const struct player *player)
{
    const size_t most = plan.loop ? plan.burst : MIN(plan.burst, capture.count - player->at.sent);
    size_t count = 0;

    if (plan.flat_out)
        return most;

    const weft_time now = weft_now();
    struct tally *tally = &player->direction->shard->tally;

    for (struct position at = player->at; count < most && due_at(player, at) <= now; at = after(at))
        count++;
    if (count > 0 && now - due_at(player, player->at) > LATE)
        tally->batches_overslept += count;
    return count;
}

/* Returns the position after them, and adds their sizes to `bytes`. */
static inline struct position copy_frames(struct position at, weft_frame **batch, size_t count,
                                          uint64_t *bytes)
{
    for (size_t i = 0; i < count; i++, at = after(at)) {
        const struct record *record = record_at(at);
        const uint32_t size = record->size;

        batch[i]->size = size;
        memcpy(batch[i]->data, record->data, size);
        *bytes += size + FCS_SIZE;
    }
    return at;
}

/* No frame is skipped: this waits until the device has taken them all. */
static int send_frames(struct player *player, size_t count)
{
    weft_frames *output = player->direction->output;
    struct shard *shard = player->direction->shard;
    const weft_time deadline = MIN(weft_now_coarse() + shard->load->timeout, player->end);
    weft_frame *batch[WEFT_FRAMES_BATCH];
    const ssize_t made = weft_frames_allocate(output, batch, count, deadline);
    uint64_t bytes = 0;
    ssize_t sent = 0;
    ssize_t result = 0;

    if (made < 0)
        return (int)made;
    player->at = copy_frames(player->at, batch, (size_t)made, &bytes);
    while (sent < made &&
           (result = weft_frames_send(output, batch + sent, (size_t)(made - sent), deadline)) > 0)
        sent += result;
    for (ssize_t i = sent; i < made; i++) {
        bytes -= batch[i]->size + FCS_SIZE;
        weft_frames_free(output, &batch[i], 1);
    }
    shard->tally.so_far.replies += (uint64_t)sent;
    shard->tally.counts[SENT] += (uint64_t)sent;
    shard->tally.counts[SENT_BYTES] += bytes;
    return (int)MIN(result, 0);
}

static int play(struct player *player)
{
    int error = 0;

    while (!error && (plan.loop ? weft_now_coarse() < player->end : player->at.rounds == 0)) {
        const size_t count = count_due(player);

        error = count > 0 ? send_frames(player, count)
                          : packets_listen(player->direction,
                                           MIN(due_at(player, player->at), player->end));
    }
    return error == -ETIMEDOUT && weft_now() >= player->end ? 0 : error;
}

int replay_send(const struct direction *direction, const struct trial *trial)
{
    /* The mean gap separates a loop's last frame from its first. */
    const weft_time gap = capture.last_due / (weft_time)MAX(capture.count - 1, 1);
    struct player player = {
        .direction = direction,
        .interval = trial->offer.rate > 0 ? WEFT_SECOND / trial->offer.rate : 0,
        .period = capture.last_due + gap,
        .begin = weft_now(),
    };

    player.end = plan.loop ? player.begin + trial->duration : WEFT_FOREVER;

    const int error = play(&player);

    direction->shard->tally.elapsed = MAX(weft_now() - player.begin, 1);
    return error;
}
