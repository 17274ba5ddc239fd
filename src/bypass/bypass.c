/* The bypass driver's turn: frames from the device into the stack, and from the stack back. */
#include "bypass/driver.h"

enum { RECEIVE_BATCH = 32 };

static struct bypass_driver *driver_polled_by(struct poller *poller)
{
    return container_of(poller, struct bypass_driver, stream.poller);
}

/* A peer on a virtual link leaves checksums to hardware that is not there, and nothing else shows
 * it. */
SLOW_PATH static void hint_at_checksums(struct bypass_driver *driver)
{
    const struct scheduler *scheduler = driver->stream.net->scheduler;

    driver->bad_checksums_seen = scheduler->counters.frames_bad_checksum;
    if (log_is_due(&driver->next_checksum_hint, scheduler->now))
        weft_log(WEFT_WARNING, "dropping frames with bad checksums", "fix",
                 "if the peer is on a veth or a tap, run ethtool -K DEVICE tx off on its end");
}

static bool poll_device(struct poller *poller)
{
    struct bypass_driver *driver = driver_polled_by(poller);
    const struct scheduler *scheduler = driver->stream.net->scheduler;
    struct frame *frames[RECEIVE_BATCH];
    const bool looped = stack_advance(&driver->stack, scheduler->now);
    const size_t count = driver->queue->ops->receive(driver->queue, frames, RECEIVE_BATCH);

    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(frames[i]->buffer.data);
    for (size_t i = 0; i < count; i++)
        stack_input(&driver->stack, frames[i]);
    if (unlikely(scheduler->counters.frames_bad_checksum != driver->bad_checksums_seen))
        hint_at_checksums(driver);
    return looped || count > 0;
}

void bypass_transmit(struct bypass_driver *driver)
{
    struct frame_batch *output = &driver->stack.output;

    if (output->count == 0)
        return;

    const size_t taken = driver->queue->ops->transmit(driver->queue, output->frames, output->count);

    driver->stream.net->scheduler->counters.frames_sent += taken;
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
}

static weft_time doze(struct poller *poller)
{
    return 0; /* nothing tells a sleeper of a frame */
}

static bool delivering(struct stream_driver *stream)
{
    const struct stack *stack = &bypass_driver_of(stream)->stack;

    return !list_empty(&stack->tcp_delivering) || !list_empty(&stack->tcp_pending);
}

static void close_port(struct port *port)
{
    struct bypass_port *own = container_of(port, struct bypass_port, port);

    own->close(own);
}

/* A peer that still waits for data must not be left to time out. */
static void reset_undelivered(struct bypass_driver *driver)
{
    enum { ATTEMPTS = 1000 };

    list_for_each (node, &driver->stack.tcp_delivering)
        tcp_abort(container_of(node, struct tcp, link));
    for (unsigned i = 0;
         i < ATTEMPTS && (delivering(&driver->stream) || driver->stack.output.count > 0); i++)
        flush(&driver->stream.poller);
}

static void destroy(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    reset_undelivered(driver);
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
    .address = bypass_address,
    .udp_open = bypass_udp_open,
    .udp_receive = bypass_udp_receive,
    .udp_send = bypass_udp_send,
    .udp_drops = bypass_udp_drops,
    .delivering = delivering,
    .destroy = destroy,
};

int bypass_driver_open(struct net *net, struct bypass_config *config, struct problem *problem)
{
    struct packet_device *device = config->device;
    struct bypass_driver *driver = calloc(1, sizeof *driver);

    if (!driver)
        return problem_no_memory(problem);

    const int error = device->open_queue(device, net->reactor->id, &driver->queue, problem);

    if (error) {
        free(driver);
        return error;
    }

    struct stack_config stack = {
        .hooks = &bypass_hooks,
        .queue = driver->queue,
        .counters = &net->scheduler->counters,
        .spare_frames = device->spare_frames,
        .receive_buffer = CONN_INPUT_LIMIT,
        .offload_checksums = device->finishes_checksums,
    };

    arc4random_buf(&stack.secret, sizeof stack.secret);
    driver->stream =
        (struct stream_driver){.poller = {poll_device, flush, doze}, .ops = &ops, .net = net};
    driver->config = config;
    slab_init(&driver->stream.conns, bypass_conn_size);
    list_init(&driver->udp_blocked);
    net_add_driver(net, BYPASS, &driver->stream);
    return stack_init(&driver->stack, &stack, &config->ip, net->scheduler->now)
               ? problem_no_memory(problem)
               : 0;
}
