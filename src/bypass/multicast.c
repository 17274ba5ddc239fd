/*
 * Multicast on the bypass driver. Each reactor copies the process's memberships into its stack when
 * they change, so a datagram finds its reactor without a lock.
 */
#include "bypass/driver.h"
#include "stack/multicast/subscriptions.h"

/* It alone reports to the network, and sets the device's filter. */
enum { REPORTING_REACTOR = 0 };

static const struct reactor *reactor_of(const struct bypass_driver *driver)
{
    return driver->stream.net->reactor;
}

static int subscribe(const struct membership *membership, void *argument)
{
    struct bypass_driver *driver = argument;

    if (!membership->bypass)
        return 0;

    struct subscription subscription = {
        .group = ip_of(&membership->group),
        .port = membership->group.v4.sin_port,
        .reactor = (uint16_t)membership->reactor->id,
        .source_count = (uint8_t)membership->source_count,
    };

    if (membership->reactor == reactor_of(driver))
        subscription.socket = bypass_udp_socket(membership->bypass);
    for (unsigned i = 0; i < membership->source_count; i++)
        subscription.sources[i] = ip_of(&membership->sources[i]);
    return multicast_add(&driver->stack, &subscription);
}

static void set_filter(struct bypass_driver *driver)
{
    struct packet_device *device = driver->config->device;
    struct group_port wanted[MAX_ADMITTED_GROUPS];
    const size_t count = multicast_wanted(&driver->stack, wanted);

    if (device->admit_groups)
        device->admit_groups(device, count == SIZE_MAX ? NULL : wanted, count);
}

int bypass_groups_catch_up(struct stream_driver *stream)
{
    struct bypass_driver *driver = bypass_driver_of(stream);
    struct stack *stack = &driver->stack;
    const bool sends_reports = reactor_of(driver)->id == REPORTING_REACTOR;
    const uint64_t version = memberships_version();

    if (version == driver->memberships_version)
        return 0;
    multicast_clear(stack);

    int error = memberships_visit(reactor_of(driver)->group, subscribe, driver);

    /* A kernel that shares the device does the reporting. */
    if (!error && sends_reports && !driver->config->host && !stack->igmp_mld)
        error = igmp_mld_start(stack);
    multicast_settle(stack);
    if (sends_reports)
        set_filter(driver);
    if (!error)
        driver->memberships_version = version;
    return error;
}

/* If word cannot be sent, the reactor catches up when it next hands on a query. */
static void prompt(struct bypass_driver *driver, unsigned reactor)
{
    uint8_t nothing;

    if (reactor == reactor_of(driver)->id)
        bypass_groups_catch_up(&driver->stream);
    else if (!handoff_send(driver->handoff, reactor, ACTION_INPUT,
                           &(struct frame){.buffer.data = &nothing}, 0))
        COUNT(&driver->stack, handoff_overflows);
}

void bypass_groups_begin(struct bypass_driver *driver)
{
    if (!driver->config->host && reactor_of(driver)->id == REPORTING_REACTOR)
        prompt(driver, REPORTING_REACTOR);
}

void bypass_groups_leave(struct port *port, struct membership *membership)
{
    struct bypass_driver *driver = bypass_driver_of(port->driver);

    for (unsigned id = 0; id < reactor_of(driver)->group->count; id++)
        prompt(driver, id);
}

unsigned bypass_group_owner(struct bypass_driver *driver, const struct flow *flow, uint8_t protocol)
{
    if (protocol == IPPROTO_IGMP) {
        bypass_groups_catch_up(&driver->stream);
        return REPORTING_REACTOR;
    }

    /* Fragments go where the group's other datagrams are likely to, which keeps them in order. */
    const struct subscription *subscription = protocol == IPPROTO_FRAGMENT
                                                  ? multicast_first(&driver->stack, &flow->local_ip)
                                                  : multicast_find(&driver->stack, flow);

    return subscription->reactor;
}
