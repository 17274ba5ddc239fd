/*
 * sim_seeds FIRST [COUNT]: for each seed, makes up a network and a load, and checks that every byte
 * arrives, that nothing stalls, and that all memory comes back. Prints each seed's digest, and then
 * the sums of counters that show what was exercised. With TRACE set, it prints each frame sent.
 */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/sim.h>
#include <weft/weft.h>

#include "simulated/headers.h"
#include "support/heap_meter.h"

enum { MAX_CLIENTS = 2, MAX_TALKS = 24, LARGEST_PIECE = 300 * 1024, LARGEST_DATAGRAM = 20000 };

/* Prime, so that no shift by whole segments, buffers or windows goes unseen. */
enum { PATTERN_PERIOD = 1048573 };

/* No read or write may wait longer. A few unlucky timeouts in a row take minutes. */
#define PATIENCE (600 * WEFT_SECOND)

#define PICK(...)                                                                                  \
    ((const uint64_t[]){__VA_ARGS__}[below(COUNT_OF(((const uint64_t[]){__VA_ARGS__})))])

enum manner {
    DUPLEX,     /* both ends write at once, and each half-closes when it has */
    HALF_CLOSE, /* the server writes once the client's stream has ended */
    REQUEST,    /* it writes once it has the client's bytes, and closes first */
    MANNERS,
};

struct stream {
    weft_conn *conn;
    size_t origin; /* in the pattern */
    size_t size;
    size_t piece; /* the most for one call */
    weft_time read_pause;
    weft_time write_pause;
    bool half_closes;
    bool arrived;
};

struct talk {
    uint8_t id;
    unsigned client;
    bool v6;
    enum manner manner;
    weft_time begins_after;
    struct stream up;
    struct stream down;
};

static uint8_t pattern[PATTERN_PERIOD + LARGEST_PIECE];

static struct run {
    weft_sim *sim;
    weft_time began;
    weft_sim_host *server;
    weft_sim_host *clients[MAX_CLIENTS];
    unsigned client_count;
    unsigned talk_count;
    struct talk talks[MAX_TALKS];
    bool lossless; /* no frame is dropped on purpose */
    bool corrupts;
    int64_t unanswered; /* datagrams that fit any MTU, less those that a host says it dropped */
    bool wrong;
} run;

static struct {
    const char *name;
    int64_t sum;
} totals[] = {
    {"frames_sent"},
    {"link_lost"},
    {"link_duplicated"},
    {"link_reordered"},
    {"link_corrupted"},
    {"link_partitioned"},
    {"link_too_large"},
    {"link_overflows"},
    {"link_marked"},
    {"frames_bad_checksum"},
    {"frame_shortages"},
    {"handoffs"},
    {"fragments_received"},
    {"udp_received"},
    {"tcp_segmentations"},
    {"tcp_fast_retransmits"},
    {"tcp_loss_probes"},
    {"tcp_retransmit_timeouts"},
    {"tcp_window_probes"},
    {"tcp_ecn_reductions"},
    {"tcp_needless_recoveries"},
    {"tcp_black_holes_suspected"},
};

static uint64_t below(uint64_t limit)
{
    return weft_sim_random(run.sim, limit);
}

static bool one_in(uint64_t count)
{
    return below(count) == 0;
}

/* Each power of two is as likely as the next. */
static uint64_t up_to_bits(unsigned bits)
{
    return below(UINT64_C(1) << below(bits + 1));
}

static int complain(const char *what, const struct talk *talk, int64_t value)
{
    weft_log(WEFT_ERROR, what, "talk", talk ? WEFT_TEXT("%u", talk->id) : NULL, "value",
             value < 0 ? strerror((int)-value) : WEFT_TEXT("%" PRId64, value), "seed",
             WEFT_TEXT("%" PRIu64, weft_sim_seed(run.sim)));
    run.wrong = true;
    return -EPROTO;
}

static const uint8_t *expected_at(const struct stream *stream, size_t position)
{
    return pattern + (stream->origin + position) % PATTERN_PERIOD;
}

static void dawdle(weft_time pause)
{
    if (pause > 0 && one_in(4))
        weft_sleep((weft_time)below((uint64_t)pause));
}

static int write_stream(void *argument)
{
    const struct stream *stream = argument;

    for (size_t sent = 0, size; sent < stream->size; sent += size) {
        size = 1 + below(stream->piece);
        size = MIN(size, stream->size - sent);
        dawdle(stream->write_pause);

        const ssize_t result =
            weft_write(stream->conn, expected_at(stream, sent), size, weft_after(PATIENCE));

        if (result < 0)
            return (int)result;
    }
    return stream->half_closes ? weft_shutdown(stream->conn) : 0;
}

static int read_stream(weft_conn *conn, struct stream *stream, const struct talk *talk)
{
    const void *data;

    for (size_t got = 0, size; got < stream->size; got += size) {
        dawdle(stream->read_pause);

        const ssize_t result = weft_peek(conn, &data, 1, weft_after(PATIENCE));

        if (result <= 0)
            return complain("a stream broke off", talk, result);
        size = MIN(MIN((size_t)result, stream->piece), stream->size - got);
        if (memcmp(data, expected_at(stream, got), size) != 0)
            return complain("wrong bytes", talk, (int64_t)got);
        weft_consume(conn, size);
    }
    stream->arrived = true;
    return 0;
}

static int read_end(weft_conn *conn, const struct talk *talk)
{
    const ssize_t result = weft_read(conn, &(char){0}, 1, weft_after(PATIENCE));

    return result == 0 ? 0 : complain("a stream did not end", talk, result);
}

/* Writes one stream while it reads the other to its end. */
static int exchange(weft_conn *conn, const struct talk *talk, struct stream *out, struct stream *in)
{
    weft_fiber *writer;
    int written;

    out->conn = conn;
    if (weft_spawn(&writer, write_stream, out) < 0)
        abort();

    const int error = read_stream(conn, in, talk) < 0 ? -EPROTO : read_end(conn, talk);

    if (error)
        weft_cancel(writer);
    if (weft_join(writer, &written, WEFT_FOREVER) < 0 || error)
        return -EPROTO;
    return written < 0 ? complain("a write failed", talk, written) : 0;
}

static int serve_talk(weft_conn *conn, void *unused)
{
    uint8_t id;
    const ssize_t result = weft_read(conn, &id, 1, weft_after(PATIENCE));

    if (result != 1 || id >= run.talk_count)
        return complain("a connection brought no talk", NULL, result);

    struct talk *talk = &run.talks[id];

    if (talk->down.conn)
        return complain("a talk came twice", talk, 0);
    talk->down.conn = conn;
    if (talk->manner == DUPLEX)
        return exchange(conn, talk, &talk->down, &talk->up);
    if (read_stream(conn, &talk->up, talk) < 0 ||
        (talk->manner == HALF_CLOSE && read_end(conn, talk) < 0))
        return -EPROTO;

    const int error = write_stream(&talk->down);

    return error ? complain("a write failed", talk, error) : 0;
}

static int echo_datagrams(weft_udp *udp, void *unused)
{
    weft_datagram datagram;

    while (weft_udp_receive(udp, &datagram, 1, WEFT_FOREVER) > 0)
        weft_udp_reply(udp, &datagram, datagram.data, datagram.size, WEFT_FOREVER);
    return 0;
}

static int run_server(void *unused)
{
    weft_server *datagrams;
    int error = weft_server_start_udp(&datagrams, ":7", echo_datagrams, NULL);

    if (!error)
        error = weft_serve(":7", serve_talk, NULL);
    return error ? error : weft_server_wait(datagrams);
}

static const char *server_address(bool v6)
{
    return v6 ? "[fd00::1]:7" : "10.0.0.1:7";
}

static int hold_talk(void *argument)
{
    struct talk *talk = argument;
    weft_conn *conn;
    int error = -EHOSTUNREACH;

    weft_sleep(talk->begins_after);
    /* A neighbour is given up on after 3 s, which a partition can outlast. */
    for (unsigned tries = 0; error == -EHOSTUNREACH && tries < (run.lossless ? 1 : 10); tries++)
        error = weft_connect(&conn, server_address(talk->v6), weft_after(PATIENCE));
    if (error)
        return complain("a connect failed", talk, error);
    weft_write(conn, &talk->id, 1, WEFT_FOREVER);
    error = exchange(conn, talk, &talk->up, &talk->down);

    const int closed = weft_close(conn, weft_after(PATIENCE));

    return closed && !error ? complain("a close failed", talk, closed) : error;
}

static int place_talk(void *talk)
{
    int result = 0;
    const int error =
        weft_call_on((unsigned)below(weft_reactor_count()), hold_talk, talk, &result, WEFT_FOREVER);

    return error ? error : result;
}

/* A datagram's size says where in the pattern it is from, so a late or second copy is right too. */
static int send_datagrams(void *unused)
{
    weft_udp *udp;
    weft_address to;
    weft_datagram reply;

    if (weft_udp_open(&udp, ":0") < 0 || weft_address_parse(&to, server_address(one_in(2))) < 0)
        abort();
    for (uint64_t left = PICK(0, 3, 20); left > 0; left--) {
        const size_t size = one_in(4) ? below(LARGEST_DATAGRAM) : below(1200);
        const int error = weft_udp_send(udp, &to, pattern + size, size, weft_after(PATIENCE));

        if (error)
            complain("a datagram was not sent", NULL, error);
        if (weft_udp_receive(udp, &reply, 1, weft_after(WEFT_SECOND)) != 1) {
            run.unanswered += size < 1200;
        } else if (reply.size >= LARGEST_DATAGRAM ||
                   memcmp(reply.data, pattern + reply.size, reply.size) != 0) {
            complain("a wrong datagram", NULL, (int64_t)reply.size);
        }
    }
    weft_udp_close(udp);
    return 0;
}

static int run_client(void *host)
{
    weft_fiber *fibers[MAX_TALKS + 1];
    size_t count = 1;
    int error = weft_spawn(&fibers[0], send_datagrams, NULL);

    for (unsigned i = 0; i < run.talk_count && !error; i++)
        if (&run.clients[run.talks[i].client] == host)
            error = weft_spawn(&fibers[count++], place_talk, &run.talks[i]);
    for (int result = 0; count > 0 && !error; error = error ? error : result)
        error = weft_join(fibers[--count], &result, WEFT_FOREVER);
    /* A host that left now could take its last bytes with it, after --drain. */
    for (unsigned i = 0; i < run.talk_count && !error; i++)
        while (&run.clients[run.talks[i].client] == host && !run.talks[i].up.arrived && !run.wrong)
            if (weft_sleep(WEFT_SECOND) < 0)
                return -ECANCELED;
    return error;
}

static struct stream choose_stream(unsigned bits, bool half_closes)
{
    struct stream stream = {.half_closes = half_closes};

    stream.origin = below(PATTERN_PERIOD);
    stream.size = one_in(3) ? below(UINT64_C(1) << bits) : up_to_bits(bits);
    stream.piece = PICK(1, 100, 1500, 20000, LARGEST_PIECE);
    stream.piece = MIN(MAX(stream.piece, stream.size / 200), LARGEST_PIECE);
    stream.read_pause = (weft_time)PICK(0, 0, 0, WEFT_MILLISECOND, 300 * WEFT_MILLISECOND);
    stream.write_pause = (weft_time)PICK(0, 0, 0, WEFT_MILLISECOND, 300 * WEFT_MILLISECOND);
    return stream;
}

static void choose_talks(void)
{
    run.talk_count = (unsigned)PICK(1, 1, 2, 3, 6, MAX_TALKS);
    for (unsigned i = 0; i < run.talk_count; i++) {
        struct talk *talk = &run.talks[i];
        const unsigned bits = i > 0 ? 16 : (unsigned)PICK(14, 17, 17, 19, 19, 20, 20, 22);

        talk->id = (uint8_t)i;
        talk->client = (unsigned)below(run.client_count);
        talk->v6 = one_in(2);
        talk->manner = (enum manner)below(MANNERS);
        talk->begins_after = one_in(2) ? 0 : (weft_time)up_to_bits(30);
        talk->up = choose_stream(bits, talk->manner != REQUEST);
        talk->down = choose_stream(bits, talk->manner == DUPLEX);
    }
}

static void add_host(weft_sim_host **out, unsigned number, unsigned vlan, int (*start)(void *))
{
    weft_sim_config config = {
        .ip = WEFT_TEXT("10.0.0.%u/24, fd00::%u/64", number, number),
        .start = start,
        .arg = out,
        .vlan = vlan,
        .drain = PATIENCE,
    };

    /* One by one, since an initializer's order is the compiler's to choose. */
    config.reactors = (unsigned)PICK(1, 1, 1, 2, 3);
    config.queues = (unsigned)PICK(0, 0, 1, 4);
    config.mtu = (unsigned)PICK(1280, 1500, 1500, 1500, 4000, 9216);
    config.congestion = (weft_sim_congestion)PICK(WEFT_SIM_CUBIC, WEFT_SIM_NEWRENO, WEFT_SIM_BBR);
    config.offload_checksums = one_in(3);
    config.offload_segments = one_in(3);
    config.frames = (unsigned)PICK(0, 0, 64, 64, 200);
    if (weft_sim_add(run.sim, out, &config) < 0)
        abort();
}

static double choose_chance(uint64_t most_per_mille)
{
    return one_in(2) ? 0 : (double)(1 + below(one_in(2) ? 10 : most_per_mille)) / 1000;
}

static void choose_link(const weft_sim_host *from, const weft_sim_host *to)
{
    weft_sim_link link = {0};

    link.delay = (weft_time)PICK(0, 50, 1000, 10000, 100000) * WEFT_MICROSECOND;
    link.jitter = one_in(3) ? (weft_time)up_to_bits(24) : 0;
    link.duplicate = choose_chance(200);
    link.reorder = choose_chance(300);
    if (!run.lossless) {
        link.loss = choose_chance(80);
        link.corrupt = run.corrupts ? choose_chance(30) : 0;
        link.bits_per_second = PICK(0, 0, 1, 10, 100, 10000) * 1000000;
        link.queue_bytes = PICK(0, 0, 20000, 100000);
        link.mark_bytes = PICK(0, 0, 3000, 30000);
        link.mtu = one_in(8) ? (unsigned)PICK(1280, 1400, 1499, 3000) : 0;
    }
    if (getenv("TRACE"))
        fprintf(stderr,
                "link from host %u: delay %" PRId64 " loss %g corrupt %g rate %" PRIu64
                " queue %zu mtu %u\n",
                weft_sim_mac(from)[MAC_SIZE - 1], link.delay, link.loss, link.corrupt,
                link.bits_per_second, link.queue_bytes, link.mtu);
    weft_sim_set_link(run.sim, from, to, &link);
}

/* In the middle of the load, links change, and partitions come and go. */
static void disturb(void)
{
    for (uint64_t left = PICK(0, 0, 1, 3); left > 0; left--) {
        weft_sim_host *client = run.clients[below(run.client_count)];

        weft_sim_run(run.sim, (weft_time)up_to_bits(14) * 100 * WEFT_MICROSECOND);
        if (run.lossless || one_in(2)) {
            choose_link(client, run.server);
            choose_link(run.server, client);
            continue;
        }
        weft_sim_partition(run.sim, client, NULL);
        weft_sim_run(run.sim, (weft_time)PICK(1, 30, 500, 2000, 5000) * WEFT_MILLISECOND);
        weft_sim_heal(run.sim, client, NULL);
    }
}

static void check_counters(const weft_sim_host *host)
{
    static const char *const never[] = {"frames_bad_checksum", "frames_malformed",
                                        "frames_unsupported", "out_of_memory"};

    for (size_t i = run.corrupts ? 2 : 0; i < COUNT_OF(never); i++)
        if (weft_sim_counter(host, never[i]) != 0)
            complain(never[i], NULL, weft_sim_counter(host, never[i]));
    run.unanswered -=
        weft_sim_counter(host, "udp_overflows") + weft_sim_counter(host, "neighbor_overflows");
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        totals[i].sum += weft_sim_counter(host, totals[i].name);
}

static bool print_frame(weft_sim_host *sender, const void *frame, size_t size, void *unused)
{
    struct layout layout;

    fprintf(stderr, "%.6f host %u, %zu bytes", (double)(weft_sim_now(run.sim) - run.began) / 1e9,
            weft_sim_mac(sender)[MAC_SIZE - 1], size);
    if (layout_read(&layout, frame, size) && layout.protocol == IPPROTO_TCP) {
        const struct tcp_header *tcp = (const void *)((const uint8_t *)frame + layout.payload);

        fprintf(stderr, ", %u > %u flags %02x seq %u +%zu ack %u window %u", ntohs(tcp->source),
                ntohs(tcp->destination), tcp->flags, ntohl(tcp->sequence),
                layout.end - layout_text(&layout, frame), ntohl(tcp->acknowledgment),
                ntohs(tcp->window));
    }
    fprintf(stderr, "\n");
    return true;
}

static bool passes(uint64_t seed)
{
    const size_t heap_before = heap_in_use();

    run = (struct run){0};
    if (weft_sim_new(&run.sim, seed) < 0)
        exit(EXIT_FAILURE);
    seed = weft_sim_seed(run.sim);
    run.began = weft_sim_now(run.sim);
    weft_sim_set_filter(run.sim, getenv("TRACE") ? print_frame : NULL, NULL);

    const unsigned vlan = one_in(5) ? 1 + (unsigned)below(4094) : 0;

    run.lossless = one_in(6);
    run.corrupts = !run.lossless && one_in(2);
    run.client_count = one_in(5) ? 2 : 1;
    add_host(&run.server, 1, vlan, run_server);
    for (unsigned i = 0; i < run.client_count; i++) {
        add_host(&run.clients[i], 2 + i, vlan, run_client);
        choose_link(run.clients[i], run.server);
        choose_link(run.server, run.clients[i]);
    }
    choose_talks();
    disturb();
    for (unsigned i = 0; i < run.client_count; i++) {
        weft_sim_wait(run.clients[i], 6 * PATIENCE);
        check_counters(run.clients[i]);
    }
    for (unsigned i = 0; i < run.talk_count; i++)
        if (!run.talks[i].up.arrived || !run.talks[i].down.arrived)
            complain("a talk was not finished", &run.talks[i], 0);
    weft_sim_stop(run.server);
    weft_sim_wait(run.server, 2 * PATIENCE);
    check_counters(run.server);
    if (run.lossless && run.unanswered > 0)
        complain("a datagram vanished on a lossless link", NULL, run.unanswered);

    const uint64_t digest = weft_sim_digest(run.sim);
    const bool failed = weft_sim_end(run.sim) != 0 || run.wrong;
    const bool leaked = heap_in_use() != heap_before;

    printf("%" PRIu64 " %016" PRIx64 " %s\n", seed, digest,
           failed   ? "failed"
           : leaked ? "leaked"
                    : "ok");
    return !failed && !leaked;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fprintf(stderr, "Usage: sim_seeds FIRST [COUNT]\n");
        return 2;
    }

    const uint64_t first = strtoull(argv[1], NULL, 10);
    const uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    uint64_t failures = 0;
    unsigned state = 1;

    /* Or most of the time goes on faulting the same memory in again. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = i < PATTERN_PERIOD ? (uint8_t)rand_r(&state) : pattern[i - PATTERN_PERIOD];
    for (uint64_t i = 0; i < count; i++)
        failures += !passes(first + i);
    printf("failures=%" PRIu64, failures);
    for (size_t i = 0; i < COUNT_OF(totals); i++)
        printf(" %s=%" PRId64, totals[i].name, totals[i].sum);
    printf("\n");
    return failures > 0;
}
