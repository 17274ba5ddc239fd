/* A run of `packets`: the devices, the link, and one trial or a search. Reactor 0 leads it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "packets.h"

enum { MAX_TRIALS = 16 };

#define RESOLUTION 0.01 /* of a search, as a share of the rate */
#define LOOK_INTERVAL (10 * WEFT_MILLISECOND)
#define ONE_WAY_PATIENCE                                                                           \
    (100 * WEFT_MILLISECOND) /* for a first frame back, if none is expected                        \
                              */

static const char *const device_options[] = {"--device", "--second-device"};

static int refuse(int status, const char *cause, const char *fix)
{
    weft_log(WEFT_ERROR, cause, "fix", fix);
    return status;
}

static bool expects_returns(void)
{
    return plan.search || plan.device_count > 1;
}

/* Fills in the plan. Returns an exit status. */
static int fit_to_devices(void)
{
    const weft_device *device = &plan.devices[WEFT_MAIN_DEVICE];
    unsigned largest = 0;
    int error = 0;

    while (plan.device_count < 2 &&
           !(error = weft_device_read(plan.device_count, &plan.devices[plan.device_count])))
        plan.device_count++;
    if (error && error != -ENODEV)
        return refuse(EXIT_FAILURE, WEFT_TEXT("cannot read the device: %s", strerror(-error)),
                      NULL);
    if (plan.device_count == 0)
        return refuse(EXIT_USAGE, "packets needs a bypass driver",
                      "pass --driver xdp or --driver dpdk, and a --device");
    if (plan.device_count > 1 && plan.role != SEND)
        return refuse(EXIT_USAGE, "--second-device applies only to --mode send", "see --help");
    if (device->shared && !plan.has_claim && (plan.role != SEND || expects_returns()))
        return refuse(EXIT_USAGE, "on xdp, the frames to take from the kernel must be named",
                      "pass --claim udp:9, or --claim all if the host can do without the device");
    if (device->vlan && plan.role == SEND)
        return refuse(EXIT_USAGE, "packets sends no VLAN tag", "use the device without its VLAN");
    for (unsigned kind = 0; kind < plan.size_count; kind++)
        largest = MAX(largest, plan.sizes[kind]);
    if (largest > device->mtu + ETH_HLEN + (unsigned)FCS_SIZE)
        return refuse(
            EXIT_USAGE,
            WEFT_TEXT("a frame of %u bytes does not fit an MTU of %u", largest, device->mtu),
            "send at most the MTU and 18, or raise the MTU");
    if (!device->shared && !plan.has_claim)
        plan.claim = (weft_claim){plan.role == SEND ? WEFT_CLAIM_UDP_PORT : WEFT_CLAIM_ALL,
                                  weft_address_port(&plan.to)};
    if (!plan.has_to_mac && plan.device_count > 1)
        memcpy(&plan.to_mac, plan.devices[WEFT_SECOND_DEVICE].mac, ETH_ALEN);
    else if (!plan.has_to_mac)
        plan.to_mac = (struct ether_addr){{2}};
    return EXIT_SUCCESS;
}

/* The handles stay open until shutdown. */
static int open_station(void *shards)
{
    struct station *station = calloc(1, sizeof *station);
    const bool two = plan.device_count > 1;

    if (!station)
        return -ENOMEM;
    ((struct shard *)shards)[weft_reactor_id()].state = station;

    int error = weft_frames_open(&station->main, WEFT_MAIN_DEVICE,
                                 two ? (weft_claim){WEFT_CLAIM_NONE} : plan.claim);

    if (!two)
        station->input = station->main;
    else if (!error || error == -ENXIO)
        error = weft_frames_open(&station->input, WEFT_SECOND_DEVICE, plan.claim);
    return error == -ENXIO ? 0 : error;
}

static int on_all(int (*function)(void *), void *argument)
{
    int result = 0;
    const int error = weft_call_on_all(function, argument, &result, WEFT_FOREVER);

    return error ? error : result;
}

static int open_stations(struct shard *shards)
{
    const int error = on_all(open_station, shards);

    for (unsigned id = 0; id < weft_reactor_count() && !error; id++)
        plan.sender_count += ((struct station *)shards[id].state)->main != NULL;
    if (!error && plan.sender_count < weft_reactor_count())
        weft_log(WEFT_WARNING,
                 WEFT_TEXT("the device has queues for only %u of the reactors", plan.sender_count),
                 "fix", "give it more, with --queues or ethtool -L, or use fewer --cpus");
    return error;
}

static int await_link(weft_device_id id, weft_time deadline)
{
    int error;

    while (!(error = weft_device_read(id, &plan.devices[id])) && !plan.devices[id].link_up) {
        if (weft_now() >= deadline)
            return refuse(-ENOLINK, WEFT_TEXT("the link of %s did not come up", device_options[id]),
                          "check the cable or the peer, or raise --wait");
        if ((error = weft_sleep(WEFT_MILLISECOND)))
            break;
    }
    return error;
}

static int drive(void *argument)
{
    const struct trial *trial = argument;
    struct shard *shard = &trial->shards[weft_reactor_id()];
    const struct station *station = shard->state;
    const int64_t unread = weft_counter("raw_overflows");
    const int error = plan.role == SEND && station->main
                          ? packets_send(shard, trial->offered / plan.sender_count)
                          : packets_listen(shard, weft_after(shard->load->duration));

    shard->tally.counts[UNREAD] = (uint64_t)(weft_counter("raw_overflows") - unread);
    return error;
}

static int listen_briefly(void *shards)
{
    return packets_listen((struct shard *)shards + weft_reactor_id(), weft_after(LOOK_INTERVAL));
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
        error = on_all(listen_briefly, trial->shards);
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
    struct station *station = shards[weft_reactor_id()].state;

    memset(&shards[weft_reactor_id()].tally, 0, sizeof(struct tally));
    for (unsigned id = 0; id < weft_reactor_count(); id++)
        station->trial_starts[id] = ((const struct station *)shards[id].state)->next_sequence;
    return 0;
}

/* An interrupted trial has figures too, but for a sender's loss. */
static int run_trial(struct trial *trial, struct shard *shards, double offered)
{
    const uint64_t *counts = trial->sum.counts;
    int error = on_all(begin_trial, shards);

    *trial = (struct trial){.shards = shards, .offered = offered};
    if (error)
        return error;
    error = on_all(drive, trial);
    add_up(trial);
    if (plan.role == SEND) {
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

/* A rate of zero would look like a result. Returns an exit status. */
static int check_has_result(const struct trial *trial)
{
    const uint64_t *counts = trial->sum.counts;

    if (plan.role != SEND && counts[RECEIVED] == 0)
        return refuse(EXIT_FAILURE, "no frame arrived",
                      "check --claim and the sender's --to-mac, or pass --promiscuous");
    if (plan.role != COUNT && counts[SENT] == 0)
        return refuse(EXIT_FAILURE, "no frame could be sent", "check that the peer is running");
    if (plan.role == SEND && trial->knows_loss && counts[NUMBERED] == 0)
        return refuse(EXIT_FAILURE, WEFT_TEXT("none of %" PRIu64 " frames came back", counts[SENT]),
                      "check --to-mac, --to and --claim, and that the peer sends them on");
    return EXIT_SUCCESS;
}

static int explain(int error)
{
    if (error == -ECANCELED)
        weft_log(WEFT_ERROR, "interrupted before there was a result");
    else if (error != -ENOLINK)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot move frames: %s", strerror(-error)));
    return EXIT_FAILURE;
}

/* RFC 2544, section 26.1, by halving. The first trial is at the ceiling. */
static int search(const struct load *load, struct shard *shards)
{
    static struct trial trial;
    static struct trial best;
    double low = 0;
    double high = (double)load->rate;
    unsigned count = 0;

    do {
        const int error = run_trial(&trial, shards, count == 0 ? high : (low + high) / 2);

        if (error)
            return explain(error);
        if (count++ == 0 && check_has_result(&trial) != EXIT_SUCCESS)
            return EXIT_FAILURE;
        weft_log(WEFT_INFO, "trial", "rate", WEFT_TEXT("%.0f", trial_rate(&trial)), "lost",
                 WEFT_TEXT("%" PRIu64, trial.lost));
        if (trial.lost == 0 && trial.sum.counts[SENT] > 0) {
            best = trial;
            low = count == 1 ? high : trial.offered;
        } else {
            high = count == 1 ? trial_rate(&trial) : trial.offered;
        }
    } while (count < MAX_TRIALS && high - low > RESOLUTION * high);
    if (!best.shards)
        return refuse(EXIT_FAILURE,
                      WEFT_TEXT("every trial lost frames, down to %.0f a second", high),
                      "run without --search to see where they are dropped");
    packets_report(load, &best, count, count == 1);
    return EXIT_SUCCESS;
}

static int measure(const struct load *load, struct shard *shards)
{
    static struct trial trial;
    weft_fiber *live = live_start(shards);
    const int error = run_trial(&trial, shards, (double)load->rate);

    live_stop(live);
    if (error && (error != -ECANCELED || trial.sum.so_far.replies == 0))
        return explain(error);
    if (check_has_result(&trial) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    packets_report(load, &trial, 0, false);
    if (trial.lost == 0)
        return EXIT_SUCCESS;
    return refuse(EXIT_FAILURE, WEFT_TEXT("%" PRIu64 " frames were lost", trial.lost),
                  "lower the sender's --rate. For drops here, try --spin forever and --ring-size");
}

int packets_run(const struct load *load, struct shard *shards)
{
    const int status = fit_to_devices();
    const uint8_t *mac = plan.devices[WEFT_MAIN_DEVICE].mac;
    char to[WEFT_ADDRESS_TEXT_SIZE];

    if (status != EXIT_SUCCESS)
        return status;

    const weft_time deadline = weft_after(load->wait);
    int error = open_stations(shards);

    if (!error)
        weft_ready();
    for (unsigned id = 0; id < plan.device_count && !error; id++)
        error = await_link(id, deadline);
    if (error)
        return explain(error);
    weft_log(
        WEFT_INFO, "running", "mac",
        WEFT_TEXT("%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]),
        "to", plan.role == SEND ? weft_address_format(&plan.to, to) : NULL);
    return plan.search ? search(load, shards) : measure(load, shards);
}
