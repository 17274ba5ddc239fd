/* Getting each frame to the reactor that owns its flow, on any packet driver. */
#include "bypass/driver.h"
#include "stack/multicast.h"

static void hand_off(struct bypass_driver *driver, unsigned to, const struct frame *frame,
                     unsigned hops)
{
    if (courier_send(driver->courier, to, ERRAND_INPUT, frame, (uint16_t)hops))
        COUNT(&driver->stack, handoffs);
    else
        COUNT(&driver->stack, handoff_overflows);
}

/* It is handed on once at most, since the reactors may for a moment disagree about a group. */
SLOW_PATH static bool divert_for_group(struct bypass_driver *driver, const struct frame *frame,
                                       const struct flow *flow, uint8_t protocol)
{
    const unsigned owner = bypass_group_owner(driver, flow, protocol);

    if (owner == driver->stream.net->reactor->id || frame->hops > 0)
        return false;
    hand_off(driver, owner, frame, 1);
    return true;
}

bool bypass_divert(struct stack *stack, const struct frame *frame, const struct flow *flow,
                   uint8_t protocol, bool opens)
{
    struct bypass_driver *driver = bypass_driver_around(stack);
    const struct reactor *reactor = driver->stream.net->reactor;
    const unsigned count = reactor->group->count;

    if (unlikely(protocol == IPPROTO_IGMP || is_to_group(stack, flow)))
        return divert_for_group(driver, frame, flow, protocol);
    if (count == 1)
        return false;

    const unsigned use =
        *port_use(driver, protocol == IPPROTO_TCP ? SOCK_STREAM : SOCK_DGRAM, flow->local_port);
    const unsigned pin = use & PORT_PIN;

    if (frame->hops == 0) {
        const unsigned owner = pin ? pin - 1 : owner_of(&driver->config->owners, flow);

        if (owner != reactor->id) {
            hand_off(driver, owner, frame, 1);
            return true;
        }
    }

    /* A connection outlives the binding that placed it, so each reactor looks before one resets. */
    const unsigned looked = MAX(frame->hops, 1U);
    const bool search_on = use & PORT_EVER_PINNED && !opens && looked < count;

    if (search_on)
        hand_off(driver, (reactor->id + 1) % count, frame, looked + 1);
    return search_on;
}

void bypass_share(struct stack *stack, const struct frame *frame)
{
    struct bypass_driver *driver = bypass_driver_around(stack);
    const struct reactor *reactor = driver->stream.net->reactor;

    for (unsigned id = 0; id < reactor->group->count; id++)
        if (id != reactor->id)
            hand_off(driver, id, frame, 1);
}

void bypass_take_enclosure(struct reactor *reactor, const struct enclosure *enclosure)
{
    struct stream_driver *stream = reactor->net->drivers[BYPASS];

    /* No frame has made so few hops. It is word that the memberships have changed. */
    if (unlikely(enclosure->errand == ERRAND_INPUT && enclosure->hops == 0))
        bypass_groups_catch_up(stream);
    else
        bypass_take_frame(bypass_driver_of(stream), enclosure);
}

void bypass_take_frame(struct bypass_driver *driver, const struct enclosure *enclosure)
{
    struct stack *stack = &driver->stack;
    const bool outgoing = enclosure->errand == ERRAND_TRANSMIT;

    if (outgoing && stack_room(stack) == 0)
        bypass_transmit(driver);

    struct frame *frame = outgoing ? stack_new_frame(stack)
                          : enclosure->size > stack->config.frame_capacity
                              ? frame_alloc_on_heap(enclosure->size)
                              : frame_alloc(&stack->frames);

    if (!frame) {
        COUNT(stack, handoff_overflows);
        return;
    }
    memcpy(frame->buffer.data, enclosure + 1, enclosure->size);
    frame->buffer.size = enclosure->size;
    frame->flags |= enclosure->flags;
    frame->hops = enclosure->hops;
    if (outgoing)
        stack->output.frames[stack->output.count++] = frame;
    else
        stack_input(stack, &frame, 1);
}
