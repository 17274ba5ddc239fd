/*
 * When a memif peer leaves, DPDK's interrupt thread unmaps the shared memory without waiting for a
 * burst that is using it. So that thread is held in an alarm's callback, and is let go every few
 * milliseconds, for one round of its loop, while the gates of the memif devices are paused.
 */
#include <rte_alarm.h>
#include <unistd.h>

#include "dpdk/dpdk.h"

enum {
    /* How long a control message may wait. Bringing the link up takes a dozen. */
    HOLD_WHILE_UP_US = 10000,
    HOLD_WHILE_DOWN_US = 1000,
    /* Long enough that the thread goes back to its loop before the next alarm is due. */
    RELEASE_US = 50,
};

/* One for the process, as the thread is. */
static struct {
    _Atomic(struct gate *) gates[2]; /* the first device's and the second's, or NULL */
    uint16_t port;                   /* whose link sets the pace */
    _Atomic bool ending;
    _Atomic bool parked; /* the thread is held until `released`, or will not come again */
    _Atomic bool released;
} guard;

static void set_paused(bool paused)
{
    for (size_t i = 0; i < COUNT_OF(guard.gates); i++) {
        struct gate *gate = guard.gates[i];

        if (gate && paused) {
            gate->state |= GATE_PAUSED;
            gate_wait(gate);
        } else if (gate) {
            gate->state &= ~GATE_PAUSED;
        }
    }
}

static void hold(void *unused)
{
    struct rte_eth_link link = {0};

    set_paused(false);
    /* Without another alarm, bursts go unguarded, which is better than none at all. */
    if (guard.ending || rte_eth_link_get_nowait(guard.port, &link) < 0) {
        guard.parked = true;
        while (guard.ending && !guard.released)
            usleep(RELEASE_US);
        return;
    }
    usleep(link.link_status ? HOLD_WHILE_UP_US : HOLD_WHILE_DOWN_US);
    set_paused(true);
    if (rte_eal_alarm_set(RELEASE_US, hold, NULL) == 0)
        return;
    set_paused(false);
    guard.parked = true;
}

int memif_guard(const struct dpdk_port *port)
{
    struct gate *gate = port->device->gate;

    if (guard.gates[0] == gate || guard.gates[1] == gate)
        return 0;
    gate->state |= GATE_PAUSED; /* until the thread is held */
    if (guard.gates[0]) {
        guard.gates[1] = gate;
        return 0;
    }
    guard.port = port->id;
    guard.gates[0] = gate;
    if (rte_eal_alarm_set(RELEASE_US, hold, NULL) == 0)
        return 0;
    guard.gates[0] = NULL;
    return -ENOMEM;
}

void memif_park(const struct gate *gate)
{
    if (!gate || (guard.gates[0] != gate && guard.gates[1] != gate))
        return;
    guard.ending = true;
    while (!guard.parked)
        usleep(RELEASE_US);
}

void memif_release(const struct gate *gate)
{
    if (!gate || guard.gates[0] != gate)
        return;
    guard.released = true;
    rte_eal_alarm_cancel(hold, NULL); /* waits for a call that is under way */
}
