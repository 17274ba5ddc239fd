/* Whether the device carries traffic, and on which ports. Each supervisor calls this in turn. */
#include <unistd.h>

#include "dpdk/dpdk.h"

enum { AWAIT_STEP_US = 10000 };

/* A link takes this long to come back after a reset, so a shorter fault gets no error. */
#define FAULT_GRACE (3 * WEFT_SECOND)

static enum fault fault_of(const struct dpdk_device *device, unsigned running, unsigned links_up)
{
    if (!running || (!device->request.bond && links_up && device->ports[0].seems_stuck))
        return FAULT_STOPPED;
    if (device->carrying || (!device->request.bond && device->ports[0].quirks->peer_is_process))
        return FAULT_NONE;
    return links_up ? FAULT_NO_PARTNER : FAULT_NO_LINK;
}

static void log_fault(struct dpdk_device *device)
{
    static const struct {
        const char *cause;
        const char *fix;
    } faults[] = {
        [FAULT_STOPPED] = {"the device is out of service: it has not worked since a reset",
                           "for a virtual function, bring its physical function up; if it has "
                           "been removed, restart the program"},
        [FAULT_NO_LINK] = {"the device is out of service: it has no link",
                           "check the cable and the switch's port; for a virtual function, bring "
                           "its physical function up"},
        [FAULT_NO_PARTNER] = {"the device is out of service: no switch has agreed to the bond",
                              "turn on LACP for the switch's ports, or use --bond active-backup"},
    };

    device->logged_fault = device->fault;
    if (device->fault == FAULT_NONE)
        device_log(device, WEFT_INFO, "the device is in service", "device", device->request.device);
    else
        device_log(device, WEFT_ERROR, faults[device->fault].cause, "device",
                   device->request.device, "fix", faults[device->fault].fix);
}

static void note_fault(struct dpdk_device *device, enum fault fault)
{
    const weft_time now = dpdk_now();

    if (fault != device->fault)
        device->fault_since = now;
    device->fault = fault;
    device->packet.out_of_service = fault != FAULT_NONE;
    if (device->is_open && fault != device->logged_fault &&
        (fault == FAULT_NONE || now - device->fault_since >= FAULT_GRACE))
        log_fault(device);
}

static void log_members(const struct dpdk_device *device, unsigned before, unsigned now)
{
    for (unsigned member = 0; member < device->port_count; member++) {
        const struct dpdk_port *port = &device->ports[member];

        if ((now & ~before) >> member & 1)
            port_log(port, WEFT_INFO, "the bond uses a member");
        else if ((before & ~now) >> member & 1)
            port_log(port, WEFT_WARNING, "the bond has lost a member");
    }
}

void service_review(struct dpdk_device *device)
{
    unsigned running = 0;
    unsigned links_up = 0;

    pthread_mutex_lock(&device->lock);
    for (unsigned member = 0; member < device->port_count; member++) {
        running |= (unsigned)(device->ports[member].state == PORT_RUNNING) << member;
        links_up |= (unsigned)device->ports[member].link_up << member;
    }
    links_up &= running;

    /* A lone port is used whatever it says of its link, since there is no other to use. */
    struct port_roles roles = {(uint8_t)running, (uint8_t)running, (uint8_t)running};

    if (device->request.bond)
        bond_choose(device, links_up, &roles);

    const unsigned carrying = roles.sending & links_up;
    const bool roles_changed = gate_set_roles(device->gate, roles);
    const bool must_announce = carrying && carrying != device->carrying;

    if (device->request.bond && device->is_open)
        log_members(device, device->carrying, carrying);
    device->carrying = carrying;
    device->packet.link_changes += must_announce;
    note_fault(device, fault_of(device, running, links_up));
    if (roles_changed || must_announce)
        queues_notify(device);
    pthread_mutex_unlock(&device->lock);
}

void service_await(struct dpdk_device *device, weft_time deadline)
{
    while (device->packet.out_of_service && dpdk_now() < deadline) {
        if (device->request.bond == BOND_LACP)
            queues_poll_once(device);
        usleep(AWAIT_STEP_US);
    }
    pthread_mutex_lock(&device->lock);
    device->is_open = true;
    if (device->request.bond)
        log_members(device, 0, device->carrying);
    if (device->fault != FAULT_NONE)
        log_fault(device);
    pthread_mutex_unlock(&device->lock);
}

void service_end(struct dpdk_device *device)
{
    pthread_mutex_lock(&device->lock);
    device->is_open = false;
    pthread_mutex_unlock(&device->lock);
}
