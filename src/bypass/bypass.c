/* The bypass driver's turn: frames from the device into the stack, and from the stack back. */
#include "bypass/driver.h"

enum { RECEIVE_BATCH = 32 };

static struct bypass_driver *driver_polled_by(struct poller *poller)
{
    return container_of(poller, struct bypass_driver, stream.poller);
}

/*
 * A peer on a virtual link leaves checksums to hardware that is not there, and nothing else shows
 * it.
 */
SLOW_PATH static void hint_at_checksums(struct bypass_driver *driver)
{
    const struct scheduler *scheduler = driver->stream.net->scheduler;

    driver->bad_checksums_seen = scheduler->counters.frames_bad_checksum;
    if (log_is_due(&driver->next_checksum_hint, scheduler->now))
        weft_log(WEFT_WARNING, "dropping frames with bad checksums", "fix",
                 "if the peer is on a veth or a tap, run ethtool -K DEVICE tx off on its end");
}

SLOW_PATH static void hint_at_routes(struct bypass_driver *driver)
{
    const struct scheduler *scheduler = driver->stream.net->scheduler;

    driver->unroutable_seen = scheduler->counters.frames_unroutable;
    if (log_is_due(&driver->next_route_hint, scheduler->now))
        weft_log(WEFT_WARNING,
                 "dropping frames that have no route through the device, or no neighbour", "fix",
                 driver->config->host ? "give the interface a route to the peer"
                                      : "check --ip and --gateway");
}

static bool poll_device(struct poller *poller)
{
    struct bypass_driver *driver = driver_polled_by(poller);
    const struct scheduler *scheduler = driver->stream.net->scheduler;
    struct frame *frames[RECEIVE_BATCH];
    const bool looped = stack_advance(&driver->stack, scheduler->now);
    const size_t count = driver->queue->ops->receive(driver->queue, frames, RECEIVE_BATCH);

    if (count == 0)
        return looped;
    driver->last_frame = scheduler->now;
    driver->stack.config.counters->frames_received += count;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(frames[i]->buffer.data);
        frames[i]->hops = 0;
    }
    for (size_t i = 0; i < count; i++)
        stack_input(&driver->stack, frames[i]);
    if (unlikely(scheduler->counters.frames_bad_checksum != driver->bad_checksums_seen))
        hint_at_checksums(driver);
    return true;
}

void bypass_transmit(struct bypass_driver *driver)
{
    struct frame_batch *output = &driver->stack.output;

    if (output->count == 0)
        return;

    const size_t taken = driver->queue->ops->transmit(driver->queue, output->frames, output->count);

    driver->stream.net->scheduler->counters.frames_sent += taken;
    if (taken > 0)
        driver->last_frame = driver->stack.now;
    output->count -= taken;
    if (unlikely(output->count > 0))
        memmove(output->frames, output->frames + taken, output->count * sizeof(struct frame *));
}

static void flush(struct poller *poller)
{
    struct bypass_driver *driver = driver_polled_by(poller);

    stack_flush(&driver->stack);
    bypass_transmit(driver);
    if (unlikely(!list_empty(&driver->udp_blocked)))
        bypass_udp_unblock(driver);
    if (unlikely(driver->stack.config.counters->frames_unroutable != driver->unroutable_seen))
        hint_at_routes(driver);
}

static bool delivering(struct stream_driver *stream)
{
    const struct bypass_driver *driver = bypass_driver_of(stream);

    return !list_empty(&driver->stack.tcp_delivering) || !list_empty(&driver->stack.tcp_pending) ||
           courier_busy(driver->courier);
}

static void close_port(struct port *port)
{
    struct bypass_port *own = container_of(port, struct bypass_port, port);

    own->close(own);
}

/* A peer that still waits for data must not be left to time out. */
static void stop_delivering(struct stream_driver *stream)
{
    list_for_each (node, &bypass_driver_of(stream)->stack.tcp_delivering)
        tcp_abort(container_of(node, struct tcp, link));
}

static void destroy(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    bypass_unwatch(driver);
    stack_destroy(&driver->stack);
    driver->queue->ops->close(driver->queue);
    slab_destroy(&stream->conns);
    free(driver);
}

static const struct stream_ops ops = {
    .owns = bypass_owns,
    .reaches = bypass_reaches,
    .bind = bypass_bind,
    .unbind = bypass_unbind,
    .listen = bypass_listen,
    .close_port = close_port,
    .connect = bypass_connect,
    .send = bypass_send,
    .resume = bypass_resume,
    .close = bypass_close,
    .undelivered = bypass_undelivered,
    .address = bypass_address,
    .udp_open = bypass_udp_open,
    .udp_receive = bypass_udp_receive,
    .udp_send = bypass_udp_send,
    .udp_drops = bypass_udp_drops,
    .delivering = delivering,
    .stop_delivering = stop_delivering,
    .destroy = destroy,
};

static int open_queue(struct bypass_driver *driver, unsigned reactor, struct problem *problem)
{
    struct packet_device *device = driver->config->device;

    for (unsigned queue = 0; queue < device->queue_count; queue++)
        if (device->reactor_of_queue[queue] == reactor)
            return device->open_queue(device, reactor, &driver->queue, problem);
    driver->queue = relay_queue_new(
        driver->courier, device->reactor_of_queue[reactor % MAX(device->queue_count, 1)]);
    return driver->queue ? 0 : problem_no_memory(problem);
}

static int start_stack(struct bypass_driver *driver)
{
    const struct bypass_config *config = driver->config;
    struct scheduler *scheduler = driver->stream.net->scheduler;
    struct stack_config stack = {
        .hooks = &driver->hooks,
        .queue = driver->queue,
        .counters = &scheduler->counters,
        .spare_frames = config->device->spare_frames,
        .receive_buffer = CONN_INPUT_LIMIT,
        .first_source_port = config->host ? config->host->first_source_port : IPPORT_RESERVED,
        .last_source_port = config->host ? config->host->last_source_port : UINT16_MAX,
        .offload_checksums = config->device->finishes_checksums,
    };

    driver->hooks = bypass_tcp_hooks;
    driver->hooks.udp_readable = bypass_udp_readable;
    driver->hooks.divert = bypass_divert;
    driver->hooks.share = bypass_share;
    driver->hooks.resolve = config->host ? bypass_resolve : NULL;
    arc4random_buf(&stack.secret, sizeof stack.secret);
    return stack_init(&driver->stack, &stack, &config->ip, scheduler->now);
}

int bypass_driver_open(struct net *net, struct bypass_config *config, struct problem *problem)
{
    const unsigned id = net->reactor->id;
    struct courier *courier = config->couriers[id] =
        courier_new(net->reactor, bypass_take_enclosure);
    struct bypass_driver *driver = courier ? calloc(1, sizeof *driver) : NULL;

    if (!driver)
        return problem_no_memory(problem);
    driver->stream = (struct stream_driver){
        .poller = {poll_device, flush, bypass_doze},
        .ops = &ops,
        .net = net,
        .shares_addresses = config->host != NULL,
    };
    driver->config = config;
    driver->courier = courier;
    slab_init(&driver->stream.conns, bypass_conn_size);
    list_init(&driver->udp_blocked);

    int error = open_queue(driver, id, problem);

    if (error) {
        free(driver);
        return error;
    }
    net_add_driver(net, BYPASS, &driver->stream);
    error = start_stack(driver);
    if (!error)
        error = bypass_watch(driver);
    if (error)
        problem_set(problem, error, "raise the open-file or memory limit",
                    "cannot start the stack: %s", strerror(-error));
    return error;
}

void bypass_prepare(struct bypass_config *config, unsigned reactor_count)
{
    if (!config->host) {
        config->ip.mtu = config->device->mtu;
        memcpy(config->ip.mac, config->device->mac, MAC_SIZE);
    }
    owner_map_init(&config->owners, config->device, reactor_count);
}

void bypass_release(struct bypass_config *config)
{
    for (size_t id = 0; id < COUNT_OF(config->couriers); id++)
        courier_free(config->couriers[id]);
    config->device->close(config->device);
}
