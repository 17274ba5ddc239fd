/*
 * The mode `udp`: datagrams that must come back unchanged. Each begins with its sequence number. In
 * a closed loop a socket sends one for each that returns or is lost. Under --rate it never waits.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "report.h"
#include "shard.h"
#include "team.h"

enum { SENT, STRAY, DROPPED_HERE };

enum {
    MAX_DATAGRAM = 65507,
    MAX_IN_FLIGHT = 65536,
    RECORDS = 4 * MAX_IN_FLIGHT, /* a datagram is lost once this many later ones have been sent */
    SENDS_A_TURN = WEFT_UDP_BATCH,
};

#define PROBE UINT64_MAX /* the sequence number of what is sent before the run */
#define PROBE_INTERVAL (50 * WEFT_MILLISECOND)
#define SWEEP_INTERVAL WEFT_MILLISECOND

struct record {
    weft_udp *socket; /* NULL once it has been answered or lost */
    weft_time start;  /* of its latency */
    weft_time deadline;
};

struct flows {
    weft_address target;
    uint64_t next;   /* sequence number */
    uint64_t oldest; /* none before it is still out */
    struct record records[RECORDS];
    weft_udp *sockets[];
};

static const char *check(const struct load *load)
{
    if (load->size < sizeof(uint64_t) || load->size > MAX_DATAGRAM)
        return "--size must be from 8 to 65507 for udp";
    if (load->connections * load->pipeline > MAX_IN_FLIGHT)
        return "--connections times --pipeline may be at most 65536 for udp";
    return NULL;
}

static int build(struct load *load)
{
    return pattern_build(load, load->size);
}

/* `payload` is the fiber's own copy of the pattern, since a send may wait before it copies. */
static int send_numbered(struct shard *shard, weft_udp *socket, char *payload, uint64_t sequence)
{
    const struct load *load = shard->load;
    const struct flows *flows = shard->state;

    memcpy(payload, &sequence, sizeof sequence);

    const int error = weft_udp_send(socket, &flows->target, payload, load->size,
                                    weft_now_coarse() + load->timeout);

    if (error && error != -ECANCELED)
        tally_fail(&shard->tally, FAILED_TRANSFER, "cannot send to %s: %s", load->address,
                   strerror(-error));
    return error;
}

static int await_target(struct shard *shard, weft_udp *socket)
{
    const struct load *load = shard->load;
    const weft_time give_up = weft_after(MAX(load->wait, load->timeout));
    char payload[load->size];

    memcpy(payload, load->batch, load->size);
    while (weft_now() < give_up) {
        const int error = send_numbered(shard, socket, payload, PROBE);
        const ssize_t result =
            error ? error
                  : weft_udp_receive(socket, &(weft_datagram){0}, 1, weft_after(PROBE_INTERVAL));

        if (error || result != -ETIMEDOUT)
            return (int)MIN(result, 0);
    }
    tally_fail(&shard->tally, FAILED_TIMEOUT, "no reply from %s", load->address);
    return -ETIMEDOUT;
}

static int find_target(struct shard *shard, weft_address *target)
{
    const struct load *load = shard->load;
    const ssize_t result =
        weft_address_parse(target, load->address) == 0
            ? 0
            : weft_resolve(target, 1, load->address, weft_after(MAX(load->wait, load->timeout)));

    if (result < 0 && result != -ECANCELED)
        tally_fail(&shard->tally, FAILED_CONNECT, "cannot look up %s: %s", load->address,
                   weft_strerror((int)result));
    return (int)MIN(result, 0);
}

static int prepare(struct shard *shard)
{
    struct flows *flows = calloc(1, sizeof *flows + shard->connections * sizeof(weft_udp *));
    int error = flows ? find_target(shard, &flows->target) : -ENOMEM;

    shard->state = flows;
    for (uint64_t i = 0; i < shard->connections && !error; i++)
        error = weft_udp_open(&flows->sockets[i], ":0");
    return error ? error : await_target(shard, flows->sockets[0]);
}

static bool is_refilling(const struct shard *shard)
{
    return !shard->load->rate && weft_now_coarse() < shard->end;
}

static void count_loss(struct shard *shard)
{
    tally_fail(&shard->tally, FAILED_LOST, "a datagram got no reply");
}

static void send_next(struct shard *shard, weft_udp *socket, char *payload, weft_time start)
{
    struct flows *flows = shard->state;

    while (socket) {
        const uint64_t sequence = flows->next++;
        struct record *record = &flows->records[sequence % RECORDS];
        weft_udp *overtaken = record->socket;

        *record = (struct record){socket, start, weft_now_coarse() + shard->load->timeout};
        if (send_numbered(shard, socket, payload, sequence) == 0)
            shard->tally.counts[SENT]++;
        else
            record->socket = NULL;
        if (overtaken)
            count_loss(shard);
        socket = overtaken && is_refilling(shard) ? overtaken : NULL;
    }
}

static bool is_intact(const struct load *load, const weft_datagram *datagram)
{
    const size_t skip = sizeof(uint64_t);

    return datagram->size == load->size && !datagram->truncated &&
           memcmp((const char *)datagram->data + skip, load->batch + skip, load->size - skip) == 0;
}

/* Returns whether it settles a datagram that was out. */
static bool take_reply(struct shard *shard, const weft_udp *socket, const weft_datagram *datagram)
{
    struct flows *flows = shard->state;
    uint64_t sequence = flows->next;

    if (datagram->size >= sizeof sequence)
        memcpy(&sequence, datagram->data, sizeof sequence);
    if (sequence == PROBE)
        return false;

    struct record *record = &flows->records[sequence % RECORDS];
    const bool was_sent = sequence < flows->next;
    const bool is_out = was_sent && flows->next - sequence <= RECORDS && record->socket == socket;

    if (!was_sent || !is_intact(shard->load, datagram)) {
        tally_fail(&shard->tally, FAILED_REPLY, "a datagram differs from what was sent");
    } else if (is_out) {
        shard_count_reply(shard, record->start);
        shard->tally.so_far.bytes += datagram->size;
    } else {
        shard->tally.counts[STRAY]++;
    }
    if (is_out)
        record->socket = NULL;
    return is_out;
}

static void receive_replies(struct shard *shard, weft_udp *socket, char *payload)
{
    weft_datagram batch[WEFT_UDP_BATCH];
    ssize_t count;

    for (uint64_t i = 0; i < shard->load->pipeline && is_refilling(shard); i++)
        send_next(shard, socket, payload, weft_now_coarse());
    while ((count = weft_udp_receive(socket, batch, WEFT_UDP_BATCH, WEFT_FOREVER)) > 0)
        for (ssize_t i = 0; i < count; i++)
            if (take_reply(shard, socket, &batch[i]) && is_refilling(shard))
                send_next(shard, socket, payload, weft_now_coarse());
}

static void send_on_schedule(struct shard *shard, char *payload)
{
    const struct flows *flows = shard->state;
    weft_time turn = 0;
    unsigned sent_in_turn = 0;
    weft_time due;

    for (uint64_t batch = 0; (due = shard_await_send(shard)) != 0; batch++) {
        for (uint64_t i = 0; i < shard->load->pipeline; i++) {
            send_next(shard, flows->sockets[batch % shard->connections], payload, due);
            sent_in_turn = turn == weft_now_coarse() ? sent_in_turn + 1 : 1;
            turn = weft_now_coarse();
            /* Catching up faster than replies are read would lose them here. */
            while (sent_in_turn == SENDS_A_TURN && turn == weft_now_coarse())
                if (weft_yield() < 0)
                    return;
        }
    }
}

/* Returns when the run is over and every datagram is settled. */
static void sweep_for_losses(struct shard *shard, char *payload)
{
    struct flows *flows = shard->state;

    while (weft_sleep(SWEEP_INTERVAL) == 0) {
        for (; flows->oldest < flows->next; flows->oldest++) {
            flows->oldest = MAX(flows->oldest + RECORDS, flows->next) - RECORDS;

            struct record *record = &flows->records[flows->oldest % RECORDS];
            weft_udp *socket = record->socket;

            if (!socket)
                continue;
            if (record->deadline > weft_now_coarse())
                break;
            record->socket = NULL;
            count_loss(shard);
            if (is_refilling(shard))
                send_next(shard, socket, payload, weft_now_coarse());
        }
        if (flows->oldest == flows->next && weft_now_coarse() >= shard->end)
            return;
    }
}

static void run_receiver(void *context, uint64_t member)
{
    struct shard *shard = context;
    const struct flows *flows = shard->state;
    char payload[shard->load->size];

    memcpy(payload, shard->load->batch, sizeof payload);
    receive_replies(shard, flows->sockets[member], payload);
}

static void run_timekeeper(void *context, uint64_t member)
{
    struct shard *shard = context;
    char payload[shard->load->size];

    memcpy(payload, shard->load->batch, sizeof payload);
    (member == 0 ? sweep_for_losses : send_on_schedule)(shard, payload);
}

static void close_sockets(struct shard *shard)
{
    const struct flows *flows = shard->state;

    for (uint64_t i = 0; i < shard->connections; i++) {
        shard->tally.counts[DROPPED_HERE] += weft_udp_drops(flows->sockets[i]);
        weft_udp_close(flows->sockets[i]);
    }
}

static int drive(struct shard *shard)
{
    struct team receivers;
    struct team timekeepers;
    int error = team_start(&receivers, shard->connections, run_receiver, shard);

    if (error)
        return error;
    error = team_start(&timekeepers, shard->load->rate ? 2 : 1, run_timekeeper, shard);
    if (!error) {
        shard_measure(shard);
        team_join(&timekeepers);
    }
    team_cancel(&receivers);
    team_join(&receivers);
    close_sockets(shard);
    return error;
}

static void add_figures(struct report *report, const struct tally *sum)
{
    const double sent = (double)sum->counts[SENT];
    const double lost = (double)sum->failures[FAILED_LOST];

    report_figure(report, "sent", "Sent", sent, 0);
    report_figure(report, "lost", "Lost", lost, 0);
    report_figure(report, "loss_percent", "Lost, %", 100 * lost / sent, 4);
    report_figure(report, "dropped_here", "  by our own sockets", (double)sum->counts[DROPPED_HERE],
                  0);
    report_figure(report, "stray", "Late or doubled", (double)sum->counts[STRAY], 0);
}

const struct mode udp_mode = {
    .name = "udp",
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", NULL},
    .default_size = 64,
    .sends_regardless = true,
    .parse_target = parse_target_host,
    .check = check,
    .build = build,
    .prepare = prepare,
    .drive = drive,
    .report = add_figures,
};
