/* Getting each frame to the reactor that owns its flow, on any packet driver. */
#include "bypass/driver.h"
#include "stack/multicast/subscriptions.h"

enum { HANDOFFS_A_SAMPLE = 10000, TOLERATED_HANDOFF_PERCENT = 10 };

/* Warns once for the process, since the cause is the device's set-up and does not pass. */
SLOW_PATH static void judge_handoffs(struct bypass_driver *driver)
{
    const uint64_t received = driver->stack.config.counters->frames_received;
    const uint64_t sample = MAX(received - driver->received_at_last_sample, HANDOFFS_A_SAMPLE);
    const uint64_t percent = HANDOFFS_A_SAMPLE * UINT64_C(100) / sample;

    driver->received_at_last_sample = received;
    if (percent <= TOLERATED_HANDOFF_PERCENT ||
        atomic_exchange(&driver->config->warned_of_handoffs, true))
        return;
    weft_log(WEFT_WARNING,
             WEFT_TEXT("%u%% of the frames that reactor %u receives are copied to another reactor",
                       (unsigned)percent, driver->stream.net->reactor->id),
             "fix",
             driver->config->owners.follows_rss
                 ? "reconnect, if the device's RSS has changed; serve with weft_serve, not "
                   "weft_listen; for outgoing connections, use a device whose RSS key can be read"
                 : "give the device RSS and a queue for each reactor, or run fewer reactors");
}

SLOW_PATH static void count_overflow(struct bypass_driver *driver, enum action action)
{
    COUNT(&driver->stack, handoff_overflows);
    if (action == ACTION_INPUT_DATAGRAM)
        driver->config->datagram_handoff_drops++;
}

static void hand_off(struct bypass_driver *driver, unsigned to, const struct frame *frame,
                     uint8_t protocol, unsigned hops)
{
    const enum action action = protocol == IPPROTO_UDP || protocol == IPPROTO_FRAGMENT
                                   ? ACTION_INPUT_DATAGRAM
                                   : ACTION_INPUT;

    if (!handoff_send(driver->handoff, to, action, frame, (uint16_t)hops))
        count_overflow(driver, action);
    else if (unlikely(++driver->stack.config.counters->handoffs % HANDOFFS_A_SAMPLE == 0))
        judge_handoffs(driver);
}

/* It is handed on once at most, since the reactors may for a moment disagree about a group. */
SLOW_PATH static bool divert_for_group(struct bypass_driver *driver, const struct frame *frame,
                                       const struct flow *flow, uint8_t protocol)
{
    const unsigned owner = bypass_group_owner(driver, flow, protocol);

    if (owner == driver->stream.net->reactor->id || frame->hops > 0)
        return false;
    hand_off(driver, owner, frame, protocol, 1);
    return true;
}

/* The reactor that a flow's frames are offered to first. */
static unsigned home_of(const struct bypass_driver *driver, const struct frame *frame,
                        const struct flow *flow, uint8_t protocol)
{
    const struct owner_map *map = &driver->config->owners;
    const unsigned use =
        *port_use(driver, protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM, flow->local_port);
    /* RSS chose no queue for a looped frame, and saw no ports in a reassembled one. */
    const bool placed_by_rss = map->follows_rss && !(frame->flags & (FRAME_LOOPED | FRAME_ON_HEAP));

    if (use & PORT_PIN)
        return (use & PORT_PIN) - 1;
    return placed_by_rss && use & PORT_BOUND ? driver->stream.net->reactor->id
                                             : owner_of(map, flow);
}

/*
 * A connection keeps its reactor when the device's hash, a bond's member or its port's binding
 * changes. So a segment that its home does not know goes round the reactors that may have it, and
 * if none does it comes home, to be refused or taken as a cookie's answer there. `hops` is 1 more
 * than how far round it has gone.
 */
static bool search_on(struct bypass_driver *driver, const struct frame *frame,
                      const struct flow *flow)
{
    const struct reactor *reactor = driver->stream.net->reactor;
    const unsigned count = reactor->group->count;
    const unsigned gone = MAX(frame->hops, 1U) - 1;
    unsigned step = 1;

    for (; gone + step < count; step++) {
        const struct flow_filter *filter = driver->config->filters[(reactor->id + step) % count];

        if (filter && flow_filter_may_have(filter, flow))
            break;
    }
    if (gone == count || step == count)
        return false;
    hand_off(driver, (reactor->id + step) % count, frame, IPPROTO_TCP, 1 + gone + step);
    return true;
}

bool bypass_steer(struct bypass_driver *driver, const struct frame *frame, const struct flow *flow,
                  uint8_t protocol, bool opens)
{
    const struct reactor *reactor = driver->stream.net->reactor;

    if (unlikely(protocol == IPPROTO_IGMP || is_to_group(&driver->stack, flow)))
        return divert_for_group(driver, frame, flow, protocol);
    if (reactor->group->count == 1)
        return false;

    const unsigned home = frame->hops == 0 ? home_of(driver, frame, flow, protocol) : reactor->id;

    if (home != reactor->id) {
        hand_off(driver, home, frame, protocol, 1);
        return true;
    }
    return protocol == IPPROTO_TCP && !opens && search_on(driver, frame, flow);
}

void bypass_share(struct stack *stack, const struct frame *frame)
{
    struct bypass_driver *driver = bypass_driver_around(stack);
    const struct reactor *reactor = driver->stream.net->reactor;

    for (unsigned id = 0; id < reactor->group->count; id++)
        if (id != reactor->id)
            hand_off(driver, id, frame, IPPROTO_NONE, 1);
}

void bypass_take_frame_copy(struct reactor *reactor, const struct frame_copy *frame_copy)
{
    struct stream_driver *stream = reactor->net->drivers[BYPASS];
    struct bypass_driver *driver = bypass_driver_of(stream);

    /* One delivery of mail may send thousands of a sibling's segments, whose ACKs come here. */
    if (frame_copy->action == ACTION_TRANSMIT && stack_room(&driver->stack) == 0 &&
        bypass_has_feeds(driver))
        bypass_drain_device(driver);
    /* No frame has made so few hops. It is word that the memberships have changed. */
    if (unlikely(frame_copy->action == ACTION_INPUT && frame_copy->hops == 0))
        bypass_groups_catch_up(stream);
    else
        bypass_take_frame(driver, frame_copy);
}

void bypass_take_frame(struct bypass_driver *driver, const struct frame_copy *frame_copy)
{
    struct stack *stack = &driver->stack;
    const bool outgoing = frame_copy->action == ACTION_TRANSMIT;

    if (outgoing && stack_room(stack) == 0)
        bypass_transmit(driver);

    struct frame *frame = outgoing ? stack_new_frame(stack)
                          : frame_copy->size > stack->config.frame_capacity
                              ? frame_alloc_on_heap(frame_copy->size)
                              : frame_alloc(&stack->frames);

    if (!frame) {
        count_overflow(driver, frame_copy->action);
        return;
    }
    memcpy(frame->buffer.data, frame_copy + 1, frame_copy->size);
    frame->buffer.size = frame_copy->size;
    frame->flags |= frame_copy->flags;
    frame->hops = frame_copy->hops;
    if (frame_copy->flags & FRAME_TIMESTAMPED) {
        struct copied_timestamp timestamp;

        memcpy(&timestamp, (const uint8_t *)(frame_copy + 1) + frame_copy->size, sizeof timestamp);
        frame_stamp(frame, timestamp.arrived, timestamp.kind);
    }
    if (outgoing)
        stack->output.frames[stack->output.count++] = frame;
    else
        stack_input(stack, &frame, 1);
}
