/* A run of `packets`: the devices, the links and next hops, and the trials. Reactor 0 leads it. */
#include <inttypes.h>
#include <stdlib.h>

#include "packets.h"

#define LEARNING_RATE 1000
#define LEARNING_TIME (100 * WEFT_MILLISECOND)

static const char *const device_options[] = {"--device", "--second-device"};

int refuse(int status, const char *cause, const char *fix)
{
    weft_log(WEFT_ERROR, cause, "fix", fix);
    return status;
}

int explain(int error)
{
    if (error == -ECANCELED)
        weft_log(WEFT_ERROR, "interrupted before there was a result");
    else if (error == -ETIMEDOUT)
        refuse(EXIT_FAILURE, "the device took no frame within --timeout",
               "check that the peer is running");
    else if (error != -ENOLINK)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot move frames: %s", strerror(-error)));
    return EXIT_FAILURE;
}

int on_all(int (*function)(void *), void *argument)
{
    int result = 0;
    const int error = weft_call_on_all(function, argument, &result, WEFT_FOREVER);

    return error ? error : result;
}

/* The handles stay open until shutdown. */
static int open_station(void *shards)
{
    struct shard *shard = (struct shard *)shards + weft_reactor_id();
    struct station *station = shard->state = calloc(1, sizeof *station);
    weft_frames *handles[2] = {NULL};

    if (!station)
        return -ENOMEM;
    for (unsigned id = 0; id < plan.device_count; id++) {
        const int error = weft_frames_open(&handles[id], id, plan.sides[id].claim);

        if (error && error != -ENXIO)
            return error;
    }
    for (unsigned id = 0; id < direction_count(); id++)
        station->directions[id] =
            (struct direction){shard, id, handles[id], handles[input_device(id)]};
    return 0;
}

static int open_stations(struct shard *shards)
{
    const int error = on_all(open_station, shards);

    for (unsigned id = 0; id < weft_reactor_count() && !error; id++)
        for (unsigned direction = 0; direction < direction_count(); direction++)
            plan.sender_count +=
                ((struct station *)shards[id].state)->directions[direction].output != NULL;

    const unsigned reactors = plan.sender_count / direction_count();

    if (!error && plan.role != REPLAY && reactors < weft_reactor_count())
        weft_log(WEFT_WARNING,
                 WEFT_TEXT("the device has queues for only %u of the reactors", reactors), "fix",
                 "give it more, with --queues or ethtool -L, or use fewer --cpus");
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

static int reach_next_hops(const struct load *load)
{
    const weft_time deadline = weft_after(load->wait);
    int error = 0;

    weft_ready();
    for (unsigned id = 0; id < plan.device_count && !error; id++)
        error = await_link(id, deadline);
    for (unsigned id = 0; id < direction_count() && !error; id++)
        if (plan.sides[id].next_hop.family)
            error = neighbor_resolve(id);
    return error;
}

/* RFC 2544, section 23: a router must have found its own next hop before frames are counted. */
static int send_learning_frames(struct shard *shards)
{
    static struct trial trial;

    return trial_run(&trial, shards, (struct offer){.rate = LEARNING_RATE}, LEARNING_TIME);
}

/* Finding a next hop needs a claim of its own. Otherwise the claims hold once it is ready. */
static int get_ready(const struct load *load, struct shard *shards)
{
    const bool resolves = has_next_hop();
    int error = resolves ? reach_next_hops(load) : open_stations(shards);

    if (!error)
        error = resolves ? open_stations(shards) : reach_next_hops(load);
    return !error && resolves && expects_returns() ? send_learning_frames(shards) : error;
}

static const char *format_mac(const void *address, char text[sizeof "00:00:00:00:00:00"])
{
    const uint8_t *mac = address;

    return weft_format(text, sizeof "00:00:00:00:00:00", "%02x:%02x:%02x:%02x:%02x:%02x", mac[0],
                       mac[1], mac[2], mac[3], mac[4], mac[5]);
}

static void log_running(void)
{
    const struct endpoints *to = &plan.sides[REVERSE].own;
    char address[INET6_ADDRSTRLEN];
    char macs[2][sizeof "00:00:00:00:00:00"];

    endpoints_format(to, address);
    weft_log(
        WEFT_INFO, "running", "mac", format_mac(plan.devices[WEFT_MAIN_DEVICE].mac, macs[0]), "to",
        plan.role == SEND ? WEFT_TEXT(uses_ipv6() ? "[%s]:%u" : "%s:%u", address, to->ports.first)
                          : NULL,
        "to_mac", plan.role == SEND ? format_mac(&plan.sides[FORWARD].to_mac, macs[1]) : NULL);
}

static int measure(const struct load *load, struct shard *shards)
{
    static struct trial trial;
    weft_fiber *live = live_start(shards);
    const int error =
        trial_run(&trial, shards, (struct offer){.rate = (double)load->rate}, load->duration);

    live_stop(live);
    if (error && (error != -ECANCELED || trial.sum.so_far.replies == 0))
        return explain(error);
    if (!trial_has_result(&trial))
        return EXIT_FAILURE;
    packets_report(&trial, NULL);
    if (trial.lost == 0)
        return EXIT_SUCCESS;
    return refuse(EXIT_FAILURE, WEFT_TEXT("%" PRIu64 " frames were lost", trial.lost),
                  "lower the sender's --rate. For drops here, try --spin forever and --ring-size");
}

static int run_plan(const struct load *load, struct shard *shards)
{
    const int error = get_ready(load, shards);

    if (error)
        return explain(error);
    log_running();
    if (plan.rfc2544)
        return packets_sweep(shards);
    return plan.search ? packets_search(shards) : measure(load, shards);
}

int packets_run(const struct load *load, struct shard *shards)
{
    int status = plan_fit_to_devices(load);

    if (status == EXIT_SUCCESS && plan.role == REPLAY)
        status = replay_load();
    if (status == EXIT_SUCCESS)
        status = run_plan(load, shards);
    replay_free();
    return status;
}
