/* The simulated packet device. Its memory is its owner's, who reads it even after it is closed. */
#pragma once

#include "bypass/owner.h"
#include "simulated/network.h"

enum { MAX_SIM_REACTORS = 256 };

/* All of one reactor's queues. */
struct sim_queue {
    struct packet_queue packet;
    struct sim_device *device;
    struct list ring; /* of transits */
    unsigned ring_count;
    long frames_out; /* with the stack */
};

struct sim_device {
    struct packet_device packet;
    struct switch_port *switch_port;
    const struct owner_map *hasher;            /* only for its tables of the RSS key */
    struct sim_queue queues[MAX_SIM_REACTORS]; /* by reactor */
};

/*
 * Plugs a zeroed device in, until the switch port is given another. `config` has its defaults
 * filled in, and `hasher` is made from the device before the first frame arrives.
 */
void sim_device_init(struct sim_device *device, struct switch_port *switch_port,
                     const weft_sim_config *config, const struct owner_map *hasher);

/* Takes the frame over. A NULL device is a host that is down. */
void sim_device_take(struct sim_device *device, struct transit *transit);

/* Whether a receive would give that reactor a frame. */
bool sim_device_has_input(const struct sim_device *device, unsigned reactor);
