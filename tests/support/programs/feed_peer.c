/*
 * Weft's side of the tests of feeds. The last reactor reads datagrams from its port and from a
 * group, and writes each to every TCP subscriber. A datagram's first byte may ask for more:
 *
 *   b  keep the reactor busy for 500 ms
 *   t  log when this datagram arrived. Raw frames of EtherType 0x88b5 are logged likewise
 *   ?  log how many datagrams have been received and dropped, other than these questions
 */
#include <errno.h>
#include <inttypes.h>
#include <weft/frames.h>
#include <weft/weft.h>

enum { MAX_REACTORS = 2, MAX_SUBSCRIBERS = 4096, TEST_ETHER_TYPE = 0x88b5 };

static const char *listen_address;
static const char *feed_address;
static const char *group;
static bool takes_frames;

static struct audience {
    size_t count;
    weft_conn *conns[MAX_SUBSCRIBERS];
} audiences[MAX_REACTORS];

struct batch {
    ssize_t count;
    weft_datagram datagrams[WEFT_UDP_BATCH];
};

/* Subscribers stay until the process stops. */
static int subscribe(weft_conn *conn, void *argument)
{
    struct audience *audience = &audiences[weft_reactor_id()];

    if (audience->count == MAX_SUBSCRIBERS)
        return -ENOBUFS;

    const size_t place = audience->count++;

    audience->conns[place] = conn;
    weft_write(conn, "+", 1, WEFT_FOREVER);
    weft_read(conn, &(char){0}, 1, WEFT_FOREVER);
    audience->conns[place] = NULL;
    return 0;
}

static int fan_out(void *argument)
{
    const struct batch *batch = argument;
    const struct audience *audience = &audiences[weft_reactor_id()];

    for (size_t place = 0; place < audience->count; place++)
        for (ssize_t i = 0; i < batch->count && audience->conns[place]; i++)
            weft_write(audience->conns[place], batch->datagrams[i].data, batch->datagrams[i].size,
                       0);
    return 0;
}

static void log_arrival(const char *what, size_t size, weft_time arrived, weft_timestamp_kind kind)
{
    static const char *const kinds[] = {[WEFT_TIMESTAMP_POLL] = "poll",
                                        [WEFT_TIMESTAMP_KERNEL] = "kernel",
                                        [WEFT_TIMESTAMP_NIC] = "nic"};

    weft_log(WEFT_INFO, what, "size", WEFT_TEXT("%zu", size), "arrived",
             WEFT_TEXT("%" PRId64, arrived), "kind", kinds[kind], "read",
             WEFT_TEXT("%" PRId64, weft_now()));
}

static void obey(weft_udp *udp, const weft_datagram *datagram)
{
    static uint64_t received;
    const int verb = datagram->size > 0 ? *(const uint8_t *)datagram->data : 0;

    received += verb != '?';
    if (verb == 't') {
        log_arrival("datagram", datagram->size, datagram->arrived, datagram->arrived_kind);
    } else if (verb == '?') {
        weft_log(WEFT_INFO, "totals", "size", WEFT_TEXT("%zu", datagram->size), "received",
                 WEFT_TEXT("%" PRIu64, received), "drops",
                 WEFT_TEXT("%" PRIu64, weft_udp_drops(udp)));
    } else if (verb == 'b') {
        weft_log(WEFT_INFO, "busy");
        for (const weft_time end = weft_after(500 * WEFT_MILLISECOND); weft_now() < end;) {
        }
    }
}

static int read_feed(void *udp)
{
    struct batch batch;

    while ((batch.count = weft_udp_receive(udp, batch.datagrams, WEFT_UDP_BATCH, WEFT_FOREVER)) >
           0) {
        for (ssize_t i = 0; i < batch.count; i++)
            obey(udp, &batch.datagrams[i]);
        weft_call_on_all(fan_out, &batch, NULL, WEFT_FOREVER);
    }
    weft_udp_close(udp);
    return 0;
}

static int open_feed(void *argument)
{
    weft_udp *udp;
    int error = weft_udp_open(&udp, feed_address);

    if (!error && group)
        error = weft_udp_join(udp, group, NULL, "198.18.0.1");
    return error ? error : weft_spawn(NULL, read_feed, udp);
}

static int read_frames(void *frames)
{
    weft_frame *frame;

    while (weft_frames_receive(frames, &frame, 1, WEFT_FOREVER) > 0) {
        log_arrival("frame", frame->size, frame->arrived, frame->arrived_kind);
        weft_frames_free(frames, &frame, 1);
    }
    return 0;
}

static int open_frames(void)
{
    weft_frames *frames;
    const int error = weft_frames_open(&frames, WEFT_MAIN_DEVICE,
                                       (weft_claim){WEFT_CLAIM_ETHER_TYPE, TEST_ETHER_TYPE});

    return error ? error : weft_spawn(NULL, read_frames, frames);
}

static int start(void *argument)
{
    int error = 0;

    if (weft_reactor_count() > MAX_REACTORS)
        return -E2BIG;
    weft_call_on(weft_reactor_count() - 1, open_feed, NULL, &error, WEFT_FOREVER);
    if (!error && takes_frames)
        error = open_frames();
    return error ? error : weft_serve(listen_address, subscribe, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", ":0", NULL, weft_parse_address, &listen_address},
        {"feed", "ADDRESS", ":5000", NULL, weft_parse_address, &feed_address},
        {"group", "ADDRESS", NULL, NULL, weft_parse_address, &group},
        {"frames", NULL, NULL, NULL, weft_parse_switch, &takes_frames},
        {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
