/* What the parts of the simulator share. Only the thread that made a simulation touches it. */
#pragma once

#include "sim/machine.h"
#include "sim/seed.h"

struct weft_sim_host {
    struct switch_port switch_port;
    weft_sim_config config;  /* with its defaults, and without `ip` */
    struct machine *machine; /* NULL once it has ended or crashed */
    int result;
    struct counters retired; /* of its earlier machines */
    char name[INET6_ADDRSTRLEN];
    struct ip_config ip;
};

struct weft_sim {
    struct clock clock;
    uint64_t seed;
    struct prng prng;          /* the user's */
    weft_time step_began;      /* WEFT_FOREVER unless a machine is being stepped */
    int failure;               /* the first */
    struct list crashed_hosts; /* machines that have crashed */
    weft_sim_filter *filter;
    void *filter_arg;
    struct network network;
};

static inline weft_sim_host *host_at(struct switch_port *switch_port)
{
    return container_of(switch_port, weft_sim_host, switch_port);
}

static inline weft_sim *sim_of(const weft_sim_host *host)
{
    return container_of(host->switch_port.network, weft_sim, network);
}

/* Keeps the first that is not 0, for weft_sim_end. Returns it. */
static inline int sim_note_failure(weft_sim *sim, int error)
{
    sim->failure = sim->failure ? sim->failure : error;
    return error;
}

/* Takes its machine from it, and keeps the counts. */
struct machine *host_retire(weft_sim_host *host);
