/* A simulated host from one start to its end. It does for its workers what runtime.c does. */
#pragma once

#include "runtime/worker.h"
#include "simulated/device.h"

struct core {
    struct worker worker;
    weft_time wakes_at;
};

struct machine {
    struct list link; /* its owner's */
    weft_program program;
    struct worker_group shared;
    weft_time drain;
    bool stop_requested;
    bool crashed;
    weft_time drained_by;
    weft_time phase_ends_at;
    unsigned opened; /* cores whose networking is to be destroyed */

    struct sim_device device;
    struct bypass_config bypass;
    struct reactor *reactors[MAX_SIM_REACTORS];
    struct core cores[];
};

enum machine_state {
    MACHINE_RUNNING,
    MACHINE_ENDED,
    MACHINE_STUCK, /* its fibers outlasted shutdown, so it cannot be freed */
};

/* `config` is valid, with its defaults filled in. */
int machine_start(struct machine **out, struct switch_port *switch_port,
                  const weft_sim_config *config, const struct ip_config *ip,
                  const struct clock *clock, struct problem *problem);

/* Gives a turn to each reactor that is due one, and leads the shutdown. Not from a fiber. */
enum machine_state machine_step(struct machine *machine);

/* When it next needs a step, unless a frame arrives first. */
weft_time machine_due(const struct machine *machine);

/* Unplugs it. If it is stepped again, it shuts down without draining. */
void machine_crash(struct machine *machine);

void machine_add_counters(const struct machine *machine, struct counters *sum);

/* Returns what was never given back, or NULL. Precondition: it has ended. */
const char *machine_free(struct machine *machine);
