/* Starting a driver by the runtime's own steps, so that the verdict is the runtime's. */
#include <stdlib.h>

#include "doctor.h"
#include "os/thread.h"

void trial_init(struct trial *trial, const struct exam *exam, enum driver driver)
{
    struct settings *settings = &trial->settings;

    *trial = (struct trial){.settings = *exam->settings, .shared.clock = &monotonic_clock};
    settings->driver = driver;
    settings->takeover = false;
    settings->bond = BOND_NONE;
    settings->device = settings->second_device = settings->dpdk_args = NULL;
    settings->hugepages = HUGEPAGES_OFF; /* a shortage must not hide what else is wrong */
}

int trial_start(struct trial *trial, const struct exam *exam)
{
    const struct placement *placement = exam->placement;
    static struct reactor *reactors[CPU_SETSIZE];
    static struct worker *workers;

    thread_set_aside_cpus(&(cpu_set_t){0});
    trial->shared.group.count = placement->count;
    trial->shared.group.reactors = reactors;
    workers = calloc(placement->count, sizeof *workers);
    if (!workers)
        return problem_no_memory(&trial->problem);

    int error = drivers_prepare(&trial->drivers, &trial->settings, placement, &trial->problem);

    for (unsigned id = 0; id < placement->count && !error; id++)
        error = worker_init(&workers[id], &trial->shared, id, placement->cpus[id], &trial->problem);
    for (unsigned id = 0; id < placement->count && !error; id++) {
        reactor_enter(workers[id].reactor);
        worker_open(&workers[id]);
        error = drivers_open(&trial->drivers, &workers[id].net, &trial->problem);
    }
    return error;
}
