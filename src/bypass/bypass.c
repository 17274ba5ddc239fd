/* The bypass driver's turn: frames from the device into the stack, and from the stack back. */
#include "bypass/capture/tap.h"
#include "bypass/takeover/relay.h"

enum { MOST_WAITING_FRAMES = 16384 };

#define PAUSE_SIGN (10 * WEFT_MILLISECOND)
#define CATCH_UP_TIME (250 * WEFT_MILLISECOND)

#define MAX_RECEIVE_BUFFER (8 * MIB)
#define DEFAULT_BUFFER_BUDGET (256 * MIB)

static struct bypass_driver *driver_polled_by(struct poller *poller)
{
    return container_of(poller, struct bypass_driver, stream.poller);
}

SLOW_PATH static void give_hint(struct bypass_driver *driver, struct hint *hint, uint64_t count,
                                const char *message, const char *fix)
{
    hint->seen = count;
    if (log_is_due(&hint->next_at, driver->stack.now))
        weft_log(WEFT_WARNING, message, "fix", fix);
}

/* Two faults of set-up that nothing else would show. */
static inline void hint_at_drops(struct bypass_driver *driver)
{
    const struct counters *counters = driver->stack.config.counters;

    /* A peer on a virtual link leaves checksums to hardware that is not there. */
    if (unlikely(counters->frames_bad_checksum != driver->checksum_hint.seen))
        give_hint(driver, &driver->checksum_hint, counters->frames_bad_checksum,
                  "dropping frames with bad checksums",
                  "if the peer is on a veth or a tap, run ethtool -K DEVICE tx off on its end");
    if (unlikely(counters->frames_unroutable != driver->route_hint.seen))
        give_hint(driver, &driver->route_hint, counters->frames_unroutable,
                  "dropping frames that have no route through the device, or no neighbour",
                  driver->config->host ? "give the interface a route to the peer"
                                       : "check --ip and --gateway");
}

/* After a pause, the answers that TCP's overdue timers waited for may be in the device's ring. */
static inline void note_pause(struct stack *stack, weft_time now)
{
    if (unlikely(now - PAUSE_SIGN >= MAX(stack->wheel.next_due, stack->now)) &&
        now - CATCH_UP_TIME >= stack->catching_up_until)
        stack->catching_up_until = now + CATCH_UP_TIME;
}

static size_t backlog(struct poller *poller)
{
    return driver_polled_by(poller)->batch_was_full ? MOST_WAITING_FRAMES / RECEIVE_BATCH : 0;
}

inline __attribute__((always_inline)) bool bypass_receive_batch(struct bypass_driver *driver)
{
    const struct scheduler *scheduler = driver->stream.net->scheduler;
    struct frame *frames[RECEIVE_BATCH];
    const size_t count = driver->queue->ops->receive(driver->queue, frames, RECEIVE_BATCH);

    driver->batch_was_full = count == RECEIVE_BATCH;
    /* A wrapper may have kept the frames for itself. */
    if (count == 0)
        return driver->queue != driver->device_queue && driver->last_frame == scheduler->now;
    driver->last_frame = scheduler->now;
    driver->stack.config.counters->frames_received += count;
    for (size_t i = 0; i < count; i++) {
        __builtin_prefetch(frames[i]->buffer.data);
        frames[i]->hops = 0;
    }
    stack_input(&driver->stack, frames, count);
    return true;
}

static bool poll_queue(struct poller *poller)
{
    struct bypass_driver *driver = driver_polled_by(poller);
    const weft_time now = driver->stream.net->scheduler->now;

    note_pause(&driver->stack, now);

    const bool looped = stack_advance(&driver->stack, now);
    const bool received =
        bypass_has_feeds(driver) ? bypass_drain_device(driver) : bypass_receive_batch(driver);

    return looped || received;
}

void bypass_transmit(struct bypass_driver *driver)
{
    struct frame_batch *output = &driver->stack.output;

    if (output->count == 0)
        return;

    const size_t taken = driver->queue->ops->transmit(driver->queue, output->frames, output->count);

    /* Otherwise the reactor that sends them counts them. */
    if (likely(driver->has_queue))
        driver->stream.net->scheduler->counters.frames_sent += taken;
    if (taken > 0)
        driver->last_frame = driver->stack.now;
    output->count -= taken;
    if (unlikely(output->count > 0))
        memmove(output->frames, output->frames + taken, output->count * sizeof(struct frame *));
}

static void abort_connection(struct flow_entry *entry)
{
    tcp_abort(container_of(entry, struct tcp, entry));
}

SLOW_PATH static void follow_link_change(struct bypass_driver *driver)
{
    const struct packet_device *device = driver->config->device;

    driver->link_changes = device->link_changes;
    driver->stack.config.offload_segments &= device->segments_tcp;
    /* Nothing will arrive for them, so neither end is left to time out. */
    if (driver->config->host)
        flow_table_for_each(&driver->stack.connections, abort_connection);
    else if (driver->stream.net->reactor->id == 0)
        announce_addresses(&driver->announcer, &driver->stack);
}

static void flush(struct poller *poller)
{
    struct bypass_driver *driver = driver_polled_by(poller);

    if (unlikely(driver->link_changes != driver->config->device->link_changes))
        follow_link_change(driver);
    if (unlikely(driver->device_drops != driver->config->device->feed_drops))
        bypass_count_device_drops(driver);
    stack_flush(&driver->stack);
    bypass_transmit(driver);
    if (unlikely(!list_empty(&driver->udp_blocked)))
        bypass_udp_unblock(driver);
    hint_at_drops(driver);
}

static bool delivering(struct stream_driver *stream)
{
    const struct bypass_driver *driver = bypass_driver_of(stream);

    return !list_empty(&driver->stack.tcp_delivering) || !list_empty(&driver->stack.tcp_pending) ||
           (handoff_busy(driver->handoff) && !relay_keeps_handoff_busy(driver->relay));
}

static void close_port(struct port *port)
{
    struct bypass_port *own = container_of(port, struct bypass_port, port);

    own->close(own);
}

/* A peer that still waits for data must not be left to time out. */
static void stop_delivering(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    list_for_each (node, &driver->stack.tcp_delivering)
        tcp_abort(container_of(node, struct tcp, link));
    relay_note_emptied(driver->relay);
}

static void destroy(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    tap_detach(driver);
    bypass_unwatch(driver);
    bypass_close_frames(driver);
    stack_destroy(&driver->stack);
    driver->device_queue->ops->close(driver->device_queue);
    relay_end(driver);
    slab_destroy(&stream->conns);
    free(driver);
}

static const struct conn_ops conn_ops = {
    .connect = bypass_connect,
    .send = bypass_send,
    .resume = bypass_resume,
    .close = bypass_close,
    .undelivered = bypass_undelivered,
    .keep_alive = bypass_keep_alive,
    .user_timeout = bypass_user_timeout,
    .address = bypass_address,
    .describe = bypass_describe,
    .configure = bypass_configure,
};

static const struct port_ops port_ops = {
    .bind = bypass_bind,
    .unbind = bypass_unbind,
    .listen = bypass_listen,
    .close = close_port,
};

static const struct datagram_ops datagram_ops = {
    .open = bypass_udp_open,
    .receive = bypass_udp_receive,
    .send = bypass_udp_send,
    .drops = bypass_udp_drops,
};

static const struct bypass_ops bypass_ops = {
    .owns = bypass_owns,
    .reaches = bypass_reaches,
    .interface = bypass_interface,
    .delivering = delivering,
    .stop_delivering = stop_delivering,
};

bool has_own_queue(const struct packet_device *device, unsigned reactor)
{
    for (unsigned queue = 0; queue < device->queue_count; queue++)
        if (device->reactor_of_queue[queue] == reactor)
            return true;
    return false;
}

static int open_queue(struct bypass_driver *driver, unsigned reactor, struct packet_queue **out,
                      struct problem *problem)
{
    struct packet_device *device = driver->config->device;

    driver->has_queue = has_own_queue(device, reactor);
    if (driver->has_queue && is_inherited(driver->config))
        return successor_queue_open(driver, out, problem);
    if (driver->has_queue)
        return device->open_queue(device, reactor, out, problem);
    *out = handoff_queue_new(driver->handoff,
                             device->reactor_of_queue[reactor % MAX(device->queue_count, 1)],
                             device->frame_capacity);
    return *out ? 0 : problem_no_memory(problem);
}

static bool divert(struct stack *stack, const struct frame *frame, const struct flow *flow,
                   uint8_t protocol, bool opens)
{
    struct bypass_driver *driver = bypass_driver_around(stack);

    return unlikely(driver->relay) ? relay_divert(driver->relay, frame, flow, protocol, opens)
                                   : bypass_steer(driver, frame, flow, protocol, opens);
}

static int start_stack(struct bypass_driver *driver)
{
    const struct bypass_config *config = driver->config;
    struct net *net = driver->stream.net;
    struct scheduler *scheduler = net->scheduler;
    const size_t memory_share = net->memory.budget->limit / net->reactor->group->count;
    const struct stack_config stack = {
        .hooks = &driver->hooks,
        .queue = driver->device_queue,
        .heap = &net->heap,
        .counters = &scheduler->counters,
        .memory = &net->memory,
        .congestion = config->congestion ? config->congestion : &congestion_cubic,
        .secret = hash_derive(&config->secret, net->reactor->id),
        .frame_capacity = config->device->frame_capacity,
        .spare_frames = config->device->spare_frames,
        .receive_buffer = CONN_INPUT_LIMIT,
        .max_receive_buffer = MAX_RECEIVE_BUFFER,
        .buffer_budget = config->buffer_budget ?: MIN(DEFAULT_BUFFER_BUDGET, memory_share / 2),
        .first_source_port = config->host ? config->host->first_source_port : IPPORT_RESERVED,
        .last_source_port = config->host ? config->host->last_source_port : UINT16_MAX,
        .probe_times = &driver->config->probe_times,
        .segments_only_ipv4 = config->device->segments_only_ipv4,
        .max_frame_parts = config->device->max_frame_parts,
        .offload_checksums = config->device->finishes_checksums,
        .offload_segments = config->device->segments_tcp && driver->has_queue,
    };

    driver->hooks = bypass_tcp_hooks;
    driver->hooks.udp_readable = bypass_udp_readable;
    driver->hooks.divert = divert;
    driver->hooks.share = bypass_share;
    driver->hooks.resolve = config->host ? bypass_resolve : NULL;

    return stack_init(&driver->stack, &stack, &config->ip, scheduler->now);
}

/* Lets the other reactors find this one's connections. */
static int publish_flows(struct bypass_driver *driver)
{
    struct stack *stack = &driver->stack;
    struct flow_filter *filter = calloc(1, sizeof *filter);

    if (!filter)
        return -ENOMEM;
    filter->key = hash_derive(&stack->table_key, 2);
    stack->connections.filter = stack->time_waits.filter = filter;
    driver->config->filters[driver->stream.net->reactor->id] = filter;
    return 0;
}

int bypass_driver_open(struct net *net, struct bypass_config *config, struct problem *problem)
{
    const unsigned id = net->reactor->id;
    struct handoff *handoff = config->handoffs[id] =
        handoff_new(net->reactor, bypass_take_frame_copy);
    struct bypass_driver *driver = handoff ? calloc(1, sizeof *driver) : NULL;

    if (!driver)
        return problem_no_memory(problem);
    driver->stream = (struct stream_driver){
        .poller = {poll_queue, flush, bypass_prepare_sleep, .backlog = backlog,
                   .relayed = net->reactor->group->count > 1},
        .conn_ops = &conn_ops,
        .port_ops = &port_ops,
        .datagram_ops = &datagram_ops,
        .bypass_ops = &bypass_ops,
        .destroy = destroy,
        .net = net,
        .shares_addresses = config->host != NULL,
        .has_own_window = true,
    };
    driver->config = config;
    driver->handoff = handoff;
    slab_init(&driver->stream.conns, bypass_conn_size);
    list_init(&driver->udp_blocked);

    struct packet_queue *queue;
    int error = open_queue(driver, id, &queue, problem);

    if (error) {
        free(driver);
        return error;
    }
    bypass_set_device_queue(driver, queue);
    net_add_driver(net, BYPASS, &driver->stream);
    error = start_stack(driver);
    if (!error && net->reactor->group->count > 1)
        error = publish_flows(driver);
    if (!error)
        error = bypass_watch(driver);
    if (!error)
        error = relay_begin(driver);
    if (error)
        problem_set(problem, error, "raise the open-file or memory limit",
                    "cannot start the stack: %s", strerror(-error));
    else
        error = bypass_open_second_device(driver, problem);
    if (!error)
        bypass_groups_begin(driver);
    return error;
}

void bypass_prepare(struct bypass_config *config, unsigned reactor_count)
{
    if (!config->host) {
        config->ip.mtu = config->device->mtu;
        memcpy(config->ip.mac, config->device->mac, MAC_SIZE);
        route_add_link_local(&config->ip);
    }
    list_init(&config->bindings);
    owner_map_init(&config->owners, config->device, reactor_count, &config->secret);
}

void bypass_release(struct bypass_config *config)
{
    for (size_t id = 0; id < COUNT_OF(config->handoffs); id++) {
        handoff_free(config->handoffs[id]);
        free(config->filters[id]);
    }
    if (config->second_device)
        config->second_device->close(config->second_device);
    config->device->close(config->device);
}
