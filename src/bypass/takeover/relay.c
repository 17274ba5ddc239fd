/* Moving frames along a reactor's lanes. Its poller and its hook last only for the takeover. */
#include "bypass/takeover/relay.h"

#include <sys/eventfd.h>

#include "stack/multicast/subscriptions.h"

enum { FERRY_BATCH = 128 };

struct ferry {
    struct poller poller;
    struct bypass_driver *driver;
    struct crossing *crossing;
    enum side side;
    bool given;       /* the host's: the guest is ready */
    bool emptied;     /* the host's: no reactor has a connection left */
    unsigned outlet;  /* the lane that it sends on */
    uint32_t written; /* on that */
    unsigned count;
    struct berth {
        unsigned lane;
        struct watch bell;
    } berths[];
};

static enum side other_side(const struct ferry *ferry)
{
    return ferry->side == HOST ? GUEST : HOST;
}

static struct lane *lane_at(const struct ferry *ferry, unsigned berth)
{
    return &ferry->crossing->memory->lanes[ferry->berths[berth].lane];
}

static struct lane_ring *outgoing(const struct ferry *ferry)
{
    return &ferry->crossing->memory->lanes[ferry->outlet].to[other_side(ferry)];
}

bool ferry_send(struct ferry *ferry, const struct frame *frame)
{
    const enum side to = other_side(ferry);

    /* Acquire: a slot has been read before it is written again. */
    if (ferry->written - atomic_load_explicit(&outgoing(ferry)->read, memory_order_acquire) ==
        LANE_SLOTS)
        return false;

    struct enclosure *slot = crossing_slot(ferry->crossing, ferry->outlet, to, ferry->written++);

    *slot = (struct enclosure){
        .size = MIN(frame->buffer.size, ferry->crossing->frame_capacity),
        .errand = to == HOST ? ERRAND_TRANSMIT : ERRAND_INPUT,
    };
    memcpy(slot + 1, frame->buffer.data, slot->size);
    COUNT(&ferry->driver->stack, relayed);
    return true;
}

static bool is_for_guest(const struct ferry *ferry, const struct flow *flow, uint8_t protocol)
{
    const int type = protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM;

    /* Such as the answer to a connection that the guest makes as it starts. */
    if (!(*port_use(ferry->driver, type, flow->local_port) & PORT_BOUND))
        return true;
    return ferry->given &&
           (type == SOCK_STREAM || ferry->crossing->memory->guest_has_udp_port[flow->local_port]);
}

/* The host's hook. Only a flow's owner knows that it is not this process's, so that goes first. */
static bool divert(struct stack *stack, const struct frame *frame, const struct flow *flow,
                   uint8_t protocol, bool opens)
{
    struct ferry *ferry = bypass_driver_around(stack)->ferry;
    const bool crosses = (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) &&
                         !(frame->flags & FRAME_LOOPED) && !is_to_group(stack, flow) &&
                         is_for_guest(ferry, flow, protocol);
    /* UDP has no connections. And what is on its way to a reactor as that ends would be lost. */
    const bool directly = crosses && (protocol == IPPROTO_UDP || ferry->emptied);

    if (!directly && bypass_divert(stack, frame, flow, protocol, opens))
        return true;
    if (crosses && !ferry_send(ferry, frame))
        COUNT(stack, relay_overflows);
    return crosses;
}

void ferry_note_emptied(struct ferry *ferry)
{
    if (ferry)
        ferry->emptied = true;
}

bool ferry_keeps_courier_busy(const struct ferry *ferry)
{
    return ferry && ferry->side == HOST && !ferry->emptied;
}

void ferry_note_udp_port(const struct bypass_driver *driver, in_port_t port, bool bound)
{
    struct succession *succession = driver->config->succession;
    struct crossing *crossing = succession ? succession_get(succession, GUEST) : NULL;

    if (crossing)
        crossing->memory->guest_has_udp_port[port] = bound;
    crossing_unref(crossing);
}

/* Takes frames that are on their way `to` a side, and returns how many. */
static uint32_t unload(struct ferry *ferry, unsigned berth, enum side to, uint32_t limit)
{
    struct lane_ring *ring = &lane_at(ferry, berth)->to[to];
    const uint32_t first = ring->read;
    const uint32_t waiting = ring->written - first;
    const uint32_t count = MIN(waiting, limit);

    for (uint32_t i = 0; i < count; i++)
        bypass_take_frame(ferry->driver,
                          crossing_slot(ferry->crossing, ferry->berths[berth].lane, to, first + i));
    if (count > 0)
        ring->read = first + count;
    return count;
}

static void flush(struct poller *poller)
{
    const struct ferry *ferry = container_of(poller, struct ferry, poller);
    struct lane_ring *ring = outgoing(ferry);

    if (ring->written == ferry->written)
        return;
    /* Sequentially consistent, as in doze: one of the two sees the other's store. */
    ring->written = ferry->written;
    if (atomic_exchange(&ring->reader_sleeps, false))
        eventfd_write(ferry->crossing->bells[ferry->outlet][other_side(ferry)], 1);
}

static weft_time doze(struct poller *poller)
{
    const struct ferry *ferry = container_of(poller, struct ferry, poller);

    for (unsigned berth = 0; berth < ferry->count; berth++) {
        struct lane_ring *ring = &lane_at(ferry, berth)->to[ferry->side];

        ring->reader_sleeps = true;
        if (ring->written != ring->read)
            return 0;
    }
    return WEFT_FOREVER;
}

static void close_ferry(struct bypass_driver *driver)
{
    struct ferry *ferry = driver->ferry;
    struct net *net = driver->stream.net;

    for (unsigned berth = 0; berth < ferry->count; berth++)
        net->drivers[KERNEL]->ops->unwatch(net->drivers[KERNEL], &ferry->berths[berth].bell);
    net->reactor->poller_count--;
    crossing_unref(ferry->crossing);
    free(ferry);
    driver->ferry = NULL;
    driver->hooks.divert = bypass_divert;
}

/* What is still on the lanes goes first: the input, and the output that the host never sent. */
static void succeed_host(struct bypass_driver *driver)
{
    struct ferry *ferry = driver->ferry;

    flush(&ferry->poller);
    if (driver->has_queue)
        heir_queue_take_charge(driver->queue);
    for (unsigned berth = 0; berth < ferry->count; berth++) {
        unload(ferry, berth, HOST, LANE_SLOTS);
        unload(ferry, berth, GUEST, LANE_SLOTS);
    }
    close_ferry(driver);
}

static bool poll_lanes(struct poller *poller)
{
    struct ferry *ferry = container_of(poller, struct ferry, poller);
    bool deserted = ferry->side == GUEST;
    bool busy = false;

    for (unsigned berth = 0; berth < ferry->count; berth++) {
        busy |= unload(ferry, berth, ferry->side, FERRY_BATCH) > 0;
        deserted &= lane_at(ferry, berth)->host_left;
    }
    if (deserted)
        succeed_host(ferry->driver);
    return busy || deserted;
}

static void only_wake(struct watch *watch, uint32_t events)
{
}

/* Takes over the reference. A reactor beyond the last lane needs no ferry. */
static int open_ferry(struct bypass_driver *driver, struct crossing *crossing, enum side side)
{
    struct reactor *reactor = driver->stream.net->reactor;
    struct stream_driver *kernel = driver->stream.net->drivers[KERNEL];
    const unsigned stride = reactor->group->count;
    const unsigned count = reactor->id < crossing->lane_count
                               ? howmany(crossing->lane_count - reactor->id, stride)
                               : 0;
    struct ferry *ferry = count ? malloc(sizeof *ferry + count * sizeof *ferry->berths) : NULL;
    int error = 0;

    if (!ferry) {
        crossing_unref(crossing);
        return count ? -ENOMEM : 0;
    }
    *ferry =
        (struct ferry){{poll_lanes, flush, doze}, driver, crossing, side, .outlet = reactor->id};
    driver->ferry = ferry;
    if (side == HOST)
        driver->hooks.divert = divert;
    reactor->pollers[reactor->poller_count++] = &ferry->poller;
    for (unsigned lane = reactor->id; lane < crossing->lane_count && !error; lane += stride) {
        struct berth *berth = &ferry->berths[ferry->count++];

        *berth = (struct berth){lane, {.fd = crossing->bells[lane][side], .ready = only_wake}};
        /* The host's reactor at the far end of that one has a queue to send on. */
        if (side == GUEST && has_group(driver->config, lane))
            ferry->outlet = lane;
        error = kernel->ops->watch(kernel, &berth->bell);
    }
    if (error)
        close_ferry(driver);
    return error;
}

int ferry_begin(struct bypass_driver *driver)
{
    if (!is_inherited(driver->config))
        return 0;
    return open_ferry(driver, succession_get(driver->config->succession, GUEST), GUEST);
}

void ferry_end(struct bypass_driver *driver)
{
    const struct ferry *ferry = driver->ferry;

    if (!ferry)
        return;
    flush(&driver->ferry->poller);
    for (unsigned berth = 0; ferry->side == HOST && berth < ferry->count; berth++) {
        lane_at(ferry, berth)->host_left = true;
        eventfd_write(ferry->crossing->bells[ferry->berths[berth].lane][GUEST], 1);
    }
    close_ferry(driver);
}

/* Has a ferry to the present successor, and to no earlier one. */
static void host_successor(struct bypass_driver *driver)
{
    struct succession *succession = driver->config->succession;
    struct crossing *crossing = succession_get(succession, HOST);
    int error = 0;

    if (driver->ferry && driver->ferry->crossing != crossing)
        close_ferry(driver);
    if (crossing && !driver->ferry)
        error = open_ferry(driver, crossing, HOST);
    else
        crossing_unref(crossing);
    if (error)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot relay to the new process: %s", strerror(-error)));
    if (driver->ferry)
        driver->ferry->given = succession->offer.state == OFFER_GIVEN;
}

bool bypass_follow_offers(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);

    if (!driver->config->succession)
        return true;
    /* A host that was killed has said nothing on the lanes. */
    if (driver->ferry && driver->ferry->side == GUEST && !predecessor_lives())
        succeed_host(driver);
    if (!driver->ferry || driver->ferry->side == HOST)
        host_successor(driver);
    /* These include handshakes that have yet to finish. */
    return driver->stack.connections.count == 0;
}
