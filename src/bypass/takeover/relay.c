/* Moving frames along a reactor's ring pairs. Its poller lasts only for the takeover. */
#include "bypass/takeover/relay.h"

#include <sys/eventfd.h>

#include "stack/multicast/subscriptions.h"

enum { RELAY_BATCH = 128 };

struct relay {
    struct poller poller;
    struct bypass_driver *driver;
    struct shared_rings *shared_rings;
    enum side side;
    bool given;            /* the predecessor's: the successor is ready */
    bool emptied;          /* the predecessor's: no reactor has a connection left */
    unsigned sending_pair; /* the ring pair that it sends on */
    uint32_t written;      /* on that */
    unsigned count;
    struct ring_end {
        unsigned ring_pair;
        struct watch doorbell;
    } ring_ends[];
};

static enum side other_side(const struct relay *relay)
{
    return relay->side == PREDECESSOR ? SUCCESSOR : PREDECESSOR;
}

static struct ring_pair *ring_pair_at(const struct relay *relay, unsigned ring_end)
{
    return &relay->shared_rings->memory->ring_pairs[relay->ring_ends[ring_end].ring_pair];
}

static struct shared_ring *outgoing(const struct relay *relay)
{
    return &relay->shared_rings->memory->ring_pairs[relay->sending_pair].to[other_side(relay)];
}

bool relay_send(struct relay *relay, const struct frame *frame)
{
    const enum side to = other_side(relay);

    /* Acquire: a slot has been read before it is written again. */
    if (relay->written - atomic_load_explicit(&outgoing(relay)->read, memory_order_acquire) ==
        SHARED_RING_SLOTS)
        return false;

    struct frame_copy *slot =
        shared_rings_slot(relay->shared_rings, relay->sending_pair, to, relay->written++);

    *slot = (struct frame_copy){
        .size = MIN(frame->buffer.size, relay->shared_rings->frame_capacity),
        .action = to == PREDECESSOR ? ACTION_TRANSMIT : ACTION_INPUT,
    };
    memcpy(slot + 1, frame->buffer.data, slot->size);
    COUNT(&relay->driver->stack, relayed);
    return true;
}

static bool is_for_successor(const struct relay *relay, const struct flow *flow, uint8_t protocol)
{
    const int type = protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM;

    /* Such as the answer to a connection that the successor makes as it starts. */
    if (!(*port_use(relay->driver, type, flow->local_port) & PORT_BOUND))
        return true;
    return relay->given && (type == SOCK_STREAM ||
                            relay->shared_rings->memory->successor_has_udp_port[flow->local_port]);
}

/* Only a flow's owner knows that the flow is not this process's, so the frame goes there first. */
bool relay_divert(struct relay *relay, const struct frame *frame, const struct flow *flow,
                  uint8_t protocol, bool opens)
{
    struct stack *stack = &relay->driver->stack;
    const bool crosses = relay->side == PREDECESSOR &&
                         (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) &&
                         !(frame->flags & FRAME_LOOPED) && !is_to_group(stack, flow) &&
                         is_for_successor(relay, flow, protocol);
    /* UDP has no connections. And what is on its way to a reactor as that ends would be lost. */
    const bool directly = crosses && (protocol == IPPROTO_UDP || relay->emptied);

    if (!directly && bypass_steer(relay->driver, frame, flow, protocol, opens))
        return true;
    if (crosses && !relay_send(relay, frame))
        COUNT(stack, relay_overflows);
    return crosses;
}

void relay_note_emptied(struct relay *relay)
{
    if (relay)
        relay->emptied = true;
}

bool relay_keeps_handoff_busy(const struct relay *relay)
{
    return relay && relay->side == PREDECESSOR && !relay->emptied;
}

void relay_note_udp_port(const struct bypass_driver *driver, in_port_t port, bool bound)
{
    struct device_takeover *device_takeover = driver->config->device_takeover;
    struct shared_rings *shared_rings =
        device_takeover ? device_takeover_get(device_takeover, SUCCESSOR) : NULL;

    if (shared_rings)
        shared_rings->memory->successor_has_udp_port[port] = bound;
    shared_rings_unref(shared_rings);
}

/* Takes frames that are on their way `to` a side, and returns how many. */
static uint32_t unload(struct relay *relay, unsigned ring_end, enum side to, uint32_t limit)
{
    struct shared_ring *ring = &ring_pair_at(relay, ring_end)->to[to];
    const uint32_t first = ring->read;
    const uint32_t waiting = ring->written - first;
    const uint32_t count = MIN(waiting, limit);

    for (uint32_t i = 0; i < count; i++)
        bypass_take_frame(relay->driver,
                          shared_rings_slot(relay->shared_rings,
                                            relay->ring_ends[ring_end].ring_pair, to, first + i));
    if (count > 0)
        ring->read = first + count;
    return count;
}

static void flush(struct poller *poller)
{
    const struct relay *relay = container_of(poller, struct relay, poller);
    struct shared_ring *ring = outgoing(relay);

    if (ring->written == relay->written)
        return;
    /* Sequentially consistent, as in prepare_sleep: one of the two sees the other's store. */
    ring->written = relay->written;
    if (atomic_exchange(&ring->reader_sleeps, false))
        eventfd_write(relay->shared_rings->doorbells[relay->sending_pair][other_side(relay)], 1);
}

static weft_time prepare_sleep(struct poller *poller)
{
    const struct relay *relay = container_of(poller, struct relay, poller);

    for (unsigned ring_end = 0; ring_end < relay->count; ring_end++) {
        struct shared_ring *ring = &ring_pair_at(relay, ring_end)->to[relay->side];

        ring->reader_sleeps = true;
        if (ring->written != ring->read)
            return 0;
    }
    return WEFT_FOREVER;
}

static void close_relay(struct bypass_driver *driver)
{
    struct relay *relay = driver->relay;
    struct net *net = driver->stream.net;

    for (unsigned ring_end = 0; ring_end < relay->count; ring_end++)
        net->drivers[KERNEL]->kernel_ops->unwatch(net->drivers[KERNEL],
                                                  &relay->ring_ends[ring_end].doorbell);
    reactor_remove_poller(net->reactor, &relay->poller);
    shared_rings_unref(relay->shared_rings);
    free(relay);
    driver->relay = NULL;
}

/* It first handles what is left in the rings: input, and output that was never sent. */
static void take_charge_of_device(struct bypass_driver *driver)
{
    struct relay *relay = driver->relay;

    flush(&relay->poller);
    if (driver->has_queue)
        successor_queue_take_charge(driver->device_queue);
    for (unsigned ring_end = 0; ring_end < relay->count; ring_end++) {
        unload(relay, ring_end, PREDECESSOR, SHARED_RING_SLOTS);
        unload(relay, ring_end, SUCCESSOR, SHARED_RING_SLOTS);
    }
    close_relay(driver);
}

static bool poll_ring_pairs(struct poller *poller)
{
    struct relay *relay = container_of(poller, struct relay, poller);
    bool orphaned = relay->side == SUCCESSOR;
    bool busy = false;

    for (unsigned ring_end = 0; ring_end < relay->count; ring_end++) {
        busy |= unload(relay, ring_end, relay->side, RELAY_BATCH) > 0;
        orphaned &= ring_pair_at(relay, ring_end)->predecessor_left;
    }
    if (orphaned)
        take_charge_of_device(relay->driver);
    return busy || orphaned;
}

static void only_wake(struct watch *watch, uint32_t events)
{
}

/* Takes over the reference. A reactor beyond the last ring pair needs no relay. */
static int open_relay(struct bypass_driver *driver, struct shared_rings *shared_rings,
                      enum side side)
{
    struct reactor *reactor = driver->stream.net->reactor;
    struct stream_driver *kernel = driver->stream.net->drivers[KERNEL];
    const unsigned stride = reactor->group->count;
    const unsigned count = reactor->id < shared_rings->ring_pair_count
                               ? howmany(shared_rings->ring_pair_count - reactor->id, stride)
                               : 0;
    struct relay *relay = count ? malloc(sizeof *relay + count * sizeof *relay->ring_ends) : NULL;
    int error = 0;

    if (!relay) {
        shared_rings_unref(shared_rings);
        return count ? -ENOMEM : 0;
    }
    *relay = (struct relay){{poll_ring_pairs, flush, prepare_sleep},
                            driver,
                            shared_rings,
                            side,
                            .sending_pair = reactor->id};
    driver->relay = relay;
    reactor_add_poller(reactor, &relay->poller);
    for (unsigned ring_pair = reactor->id; ring_pair < shared_rings->ring_pair_count && !error;
         ring_pair += stride) {
        struct ring_end *ring_end = &relay->ring_ends[relay->count++];

        *ring_end = (struct ring_end){
            ring_pair, {.fd = shared_rings->doorbells[ring_pair][side], .ready = only_wake}};
        /* The predecessor's reactor at the far end of that one has a queue to send on. */
        if (side == SUCCESSOR && has_group(driver->config, ring_pair))
            relay->sending_pair = ring_pair;
        error = kernel->kernel_ops->watch(kernel, &ring_end->doorbell);
    }
    if (error)
        close_relay(driver);
    return error;
}

int relay_begin(struct bypass_driver *driver)
{
    if (!is_inherited(driver->config))
        return 0;
    return open_relay(driver, device_takeover_get(driver->config->device_takeover, SUCCESSOR),
                      SUCCESSOR);
}

void relay_end(struct bypass_driver *driver)
{
    const struct relay *relay = driver->relay;

    if (!relay)
        return;
    flush(&driver->relay->poller);
    for (unsigned ring_end = 0; relay->side == PREDECESSOR && ring_end < relay->count; ring_end++) {
        ring_pair_at(relay, ring_end)->predecessor_left = true;
        eventfd_write(
            relay->shared_rings->doorbells[relay->ring_ends[ring_end].ring_pair][SUCCESSOR], 1);
    }
    close_relay(driver);
}

/* Has a relay to the present successor, and to no earlier one. */
static void follow_successor(struct bypass_driver *driver)
{
    struct device_takeover *device_takeover = driver->config->device_takeover;
    struct shared_rings *shared_rings = device_takeover_get(device_takeover, PREDECESSOR);
    int error = 0;

    if (driver->relay && driver->relay->shared_rings != shared_rings)
        close_relay(driver);
    if (shared_rings && !driver->relay)
        error = open_relay(driver, shared_rings, PREDECESSOR);
    else
        shared_rings_unref(shared_rings);
    if (error)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot relay to the new process: %s", strerror(-error)));
    if (driver->relay)
        driver->relay->given = device_takeover->offer.state == OFFER_GIVEN;
}

bool bypass_follow_offers(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    if (!driver->config->device_takeover)
        return true;
    /* A predecessor that was killed has said nothing on the ring pairs. */
    if (driver->relay && driver->relay->side == SUCCESSOR && !predecessor_lives())
        take_charge_of_device(driver);
    if (!driver->relay || driver->relay->side == PREDECESSOR)
        follow_successor(driver);
    /* These include handshakes that have yet to finish. */
    return driver->stack.connections.count == 0;
}
