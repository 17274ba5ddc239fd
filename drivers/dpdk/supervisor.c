/* A port's own thread. It watches the link and the driver's events, and resets the port. */
#include <poll.h>
#include <rte_errno.h>
#include <rte_timer.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dpdk/dpdk.h"

enum { LOOK_INTERVAL_MS = 100 };

/* In seconds, since the port was given a frame and its count of those sent stood still. */
enum { SILENCE_BEFORE_PROBING = 2, SILENCE_WHEN_STUCK = 5 };

#define FIRST_RETRY_WAIT (500 * WEFT_MILLISECOND)
#define LONGEST_RETRY_WAIT (4 * WEFT_SECOND)

/* What only the thread itself knows. */
struct supervisor {
    struct dpdk_port *port;
    weft_time retry_at;
    weft_time retry_wait; /* 0 until a reset has failed */
    bool logged_cut;
    bool logged_reset; /* of those that are repeated while it seems stuck */
    bool link_was_up;
    bool was_answered; /* ever. A physical function that has set a VLAN refuses to */

    weft_time count_at;
    bool keeps_count; /* of the frames that it has sent, which a driver need not */
    uint64_t frames_sent;
    uint32_t bursts_offered; /* when that last moved */
    unsigned silent_seconds;
};

static const struct {
    enum rte_eth_event_type type;
    enum port_event event;
} driver_events[] = {
    {RTE_ETH_EVENT_INTR_RESET, EVENT_RESET},
    {RTE_ETH_EVENT_INTR_RMV, EVENT_REMOVED},
    {RTE_ETH_EVENT_ERR_RECOVERING, EVENT_RECOVERING},
    {RTE_ETH_EVENT_RECOVERY_SUCCESS, EVENT_RECOVERED},
    {RTE_ETH_EVENT_RECOVERY_FAILED, EVENT_RESET},
};

void supervisor_tell(struct dpdk_port *port, enum port_event event)
{
    if (!(atomic_fetch_or(&port->events, event) & event))
        eventfd_write(port->event_fd, 1);
}

/* On DPDK's interrupt thread, which the reset itself may need. */
static int on_driver_event(uint16_t id, enum rte_eth_event_type type, void *port, void *unused)
{
    for (size_t i = 0; i < COUNT_OF(driver_events); i++)
        if (driver_events[i].type == type)
            supervisor_tell(port, driver_events[i].event);
    return 0;
}

/* Afterwards no other thread touches the port. */
static void withdraw(struct dpdk_port *port, enum port_state state)
{
    pthread_mutex_lock(&port->lock);
    port->state = state;
    port->link_up = false;
    pthread_mutex_unlock(&port->lock);
    service_review(port->device);
    gate_wait(port->device->gate);
}

static void put_in_service(struct dpdk_port *port)
{
    pthread_mutex_lock(&port->lock);
    filter_apply_groups(port);
    port_read_link(port);
    port->state = PORT_RUNNING;
    pthread_mutex_unlock(&port->lock);
    service_review(port->device);
}

/* A burst is counted before the port sees it, so one that is counted later must move its count. */
static void note_progress(struct supervisor *supervisor)
{
    const struct dpdk_port *port = supervisor->port;

    supervisor->frames_sent = port->counts.opackets;
    supervisor->bursts_offered = gate_bursts_offered(port->device->gate, port->member);
    supervisor->silent_seconds = 0;
}

static bool is_forgotten(struct supervisor *supervisor)
{
    if (!supervisor->port->quirks->misses_resets)
        return false;

    const bool answered = port_is_answered(supervisor->port);

    supervisor->was_answered |= answered;
    return !answered && supervisor->was_answered;
}

static void restart(struct supervisor *supervisor, bool reset)
{
    struct dpdk_port *port = supervisor->port;

    withdraw(port, PORT_STOPPED);
    port->events &= ~(unsigned)(EVENT_RESET | EVENT_STUCK);

    int error = port_restart(port, reset);

    if (!error && is_forgotten(supervisor))
        error = -ENOLINK;
    if (!error) {
        if (!port->seems_stuck || !supervisor->logged_reset)
            port_log(port, WEFT_INFO, "the port has been reset");
        supervisor->logged_reset = port->seems_stuck;
        supervisor->retry_wait = 0;
        port->device->segment_refusals = 0;
        pthread_mutex_lock(&port->lock);
        port_read_counts(port);
        pthread_mutex_unlock(&port->lock);
        note_progress(supervisor);
        put_in_service(port);
        supervisor->link_was_up = port->link_up;
        return;
    }
    if (supervisor->retry_wait == 0)
        port_log(port, WEFT_WARNING, "cannot reset the port yet", "error", rte_strerror(-error));
    supervisor->retry_wait =
        MIN(MAX(2 * supervisor->retry_wait, FIRST_RETRY_WAIT), LONGEST_RETRY_WAIT);
    supervisor->retry_at = dpdk_now() + supervisor->retry_wait;
}

static void follow_state(struct supervisor *supervisor, unsigned events)
{
    struct dpdk_port *port = supervisor->port;

    if (events & EVENT_REMOVED) {
        port_log(port, WEFT_ERROR, "the device has been removed", "fix",
                 "restart the program once it is back");
        withdraw(port, PORT_REMOVED);
    } else if (events & EVENT_RESET) {
        port_log(port, WEFT_WARNING, "resetting the port, whose device has failed or been reset");
        restart(supervisor, true);
    } else if (events & EVENT_RECOVERED) {
        restart(supervisor, false); /* the driver need not have kept the settings */
    } else if (events & EVENT_RECOVERING) {
        port_log(port, WEFT_WARNING, "the port's driver is recovering from an error");
        withdraw(port, PORT_RECOVERING);
    } else if (events & EVENT_STUCK && port->link_up) {
        if (!port->seems_stuck)
            port_log(port, WEFT_WARNING, "resetting the port, which has stopped sending");
        port->seems_stuck = supervisor->keeps_count;
        restart(supervisor, true);
    } else if (port->state == PORT_STOPPED && dpdk_now() >= supervisor->retry_at) {
        restart(supervisor, true);
    }
}

static void report_frames(struct supervisor *supervisor, unsigned events)
{
    struct dpdk_port *port = supervisor->port;
    struct packet_device *packet = &port->device->packet;

    if (events & EVENT_REFUSES_SEGMENTS && atomic_exchange(&packet->segments_tcp, false)) {
        port_log(port, WEFT_WARNING, "the device keeps refusing to segment TCP", "effect",
                 "Weft cuts the segments itself");
        packet->link_changes++;
        queues_notify(port->device);
    }
    if (events & EVENT_FRAME_CUT && !supervisor->logged_cut) {
        supervisor->logged_cut = true;
        port_log(port, WEFT_WARNING, "dropping frames that are too long for the buffers", "fix",
                 "give --mtu the network's MTU");
    }
}

/*
 * With little to send, a ring that has stopped takes minutes to fill, but the port's count stops at
 * once. The port may be right to drop a frame, so it is first tried with the host's announcements.
 */
static void watch_sending(struct supervisor *supervisor)
{
    struct dpdk_port *port = supervisor->port;
    struct dpdk_device *device = port->device;

    port_read_counts(port);
    if (port->counts.opackets != supervisor->frames_sent) {
        supervisor->keeps_count = true;
        supervisor->logged_reset = false;
        port->seems_stuck = false;
        note_progress(supervisor);
    } else if (!supervisor->keeps_count || !port->link_up) {
        note_progress(supervisor);
    } else if (gate_bursts_offered(device->gate, port->member) != supervisor->bursts_offered) {
        if (++supervisor->silent_seconds == SILENCE_BEFORE_PROBING) {
            device->packet.link_changes++;
            queues_notify(device);
        } else if (supervisor->silent_seconds >= SILENCE_WHEN_STUCK) {
            supervisor_tell(port, EVENT_STUCK);
        }
    }
}

static void look_at_port(struct supervisor *supervisor)
{
    struct dpdk_port *port = supervisor->port;

    pthread_mutex_lock(&port->lock);
    rte_timer_manage(); /* ENA's watchdog is a timer of the thread that started the port */
    port_read_link(port);
    if (port->timestamps.from_nic)
        timestamps_read_clock(port);
    if (!port->quirks->peer_is_process && dpdk_now() >= supervisor->count_at) {
        supervisor->count_at = dpdk_now() + WEFT_SECOND;
        watch_sending(supervisor);
        if (is_forgotten(supervisor))
            supervisor_tell(port, EVENT_RESET);
    } else if (port->device->packet.feed_count > 0) {
        port_read_counts(port);
    }
    pthread_mutex_unlock(&port->lock);
}

static void follow_link(struct supervisor *supervisor)
{
    struct dpdk_port *port = supervisor->port;
    const bool up = port->link_up;

    if (up == supervisor->link_was_up || port->quirks->peer_is_process)
        return;
    supervisor->link_was_up = up;
    port_log(port, up ? WEFT_INFO : WEFT_WARNING, up ? "the link is up" : "the link is down");
    if (up && port->quirks->misses_resets)
        restart(supervisor, true);
}

static void supervise(struct dpdk_port *port)
{
    struct supervisor supervisor = {port, .link_was_up = port->link_up};
    struct pollfd waits[] = {{port->event_fd, POLLIN}, {port->host_socket, POLLIN}};
    weft_time look_at = 0;

    for (unsigned events; !((events = atomic_exchange(&port->events, 0)) & EVENT_CLOSE);) {
        if (port->state != PORT_REMOVED)
            follow_state(&supervisor, events);
        report_frames(&supervisor, events);
        if (port->state == PORT_RUNNING && dpdk_now() >= look_at) {
            look_at = dpdk_now() + LOOK_INTERVAL_MS * WEFT_MILLISECOND;
            look_at_port(&supervisor);
            follow_link(&supervisor);
        }
        service_review(port->device);
        if (poll(waits, COUNT_OF(waits), LOOK_INTERVAL_MS) <= 0)
            continue;
        eventfd_read(port->event_fd, &(eventfd_t){0});
        if (waits[1].revents)
            isolation_copy_frames(port);
    }
}

static void *run(void *argument)
{
    struct dpdk_port *port = argument;
    int error = rte_thread_register() < 0 ? -rte_errno : 0;

    for (size_t i = 0; i < COUNT_OF(driver_events) && !error; i++)
        error =
            rte_eth_dev_callback_register(port->id, driver_events[i].type, on_driver_event, port);
    if (!error)
        error = port_start_first(port);
    if (!error)
        put_in_service(port);
    port->first_error = error;
    sem_post(&port->first_start);
    if (!error)
        supervise(port);
    withdraw(port, PORT_STOPPED);
    for (size_t i = 0; i < COUNT_OF(driver_events); i++)
        while (rte_eth_dev_callback_unregister(port->id, driver_events[i].type, on_driver_event,
                                               port) == -EAGAIN)
            sched_yield();
    port_close(port);
    rte_thread_unregister();
    return NULL;
}

int supervisor_begin(struct dpdk_port *port)
{
    sem_init(&port->first_start, 0, 0);
    port->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (port->event_fd < 0)
        return -errno;

    const int error = port->device->request.start_thread(&port->supervisor, "weft-port", run, port);

    if (error) {
        close(port->event_fd);
        port->event_fd = -1;
        return error;
    }
    while (sem_wait(&port->first_start) < 0)
        continue;
    return port->first_error;
}

void supervisor_end(struct dpdk_port *port)
{
    if (port->event_fd < 0) {
        port_close(port);
        return;
    }
    supervisor_tell(port, EVENT_CLOSE);
    pthread_join(port->supervisor, NULL);
    close(port->event_fd);
}
