/* A simulation's life, its clock, and the loop that runs its hosts. */
#include "sim/sim.h"

enum { PRNG_FOR_USER, PRNG_FOR_NETWORK };

/* Work takes no time but these, so that a loop on weft_yield or on weft_now comes to an end. */
#define ROUND_TIME WEFT_MICROSECOND
#define CLOCK_READ_TIME ((weft_time)100)

#define LONGEST_STEP (10 * WEFT_SECOND)
#define FIRST_TIME_OF_DAY (1893456000 * WEFT_SECOND) /* 2030-01-01 00:00:00 UTC */

static weft_time read_clock(const struct clock *clock)
{
    weft_sim *sim = container_of(clock, weft_sim, clock);

    if (unlikely(sim->network.now - sim->step_began > LONGEST_STEP))
        log_misuse("a fiber", "has kept its reactor for 10 s, as one that ignores -ECANCELED does");
    return sim->network.now += CLOCK_READ_TIME;
}

int weft_sim_new(weft_sim **out, uint64_t seed)
{
    struct problem problem;
    int error = seed_is_watched() || current_scheduler
                    ? problem_set(&problem, -EBUSY, "call weft_sim_end first, and not weft_main",
                                  "a simulation or the runtime is already running")
                    : seed_read_override(&seed, &problem);
    weft_sim *sim = error ? NULL : calloc(1, sizeof *sim);

    if (!sim) {
        error = error ? error : problem_no_memory(&problem);
        log_problem(WEFT_ERROR, &problem);
        return error;
    }

    struct network *network = &sim->network;

    sim->clock.read = read_clock;
    sim->seed = seed;
    sim->prng = prng_for(seed, PRNG_FOR_USER);
    sim->step_began = WEFT_FOREVER;
    list_init(&sim->crashed_hosts);
    network->prng = prng_for(seed, PRNG_FOR_NETWORK);
    /* Up to 52 days, in which TCP's timestamps go once round. */
    network->now = WEFT_SECOND + (weft_time)prng_below(&network->prng, UINT64_C(1) << 52);
    network->clock_zero = FIRST_TIME_OF_DAY - network->now;
    seed_watch(seed);
    *out = sim;
    return 0;
}

uint64_t weft_sim_seed(const weft_sim *sim)
{
    return sim->seed;
}

uint64_t weft_sim_random(weft_sim *sim, uint64_t limit)
{
    return prng_below(&sim->prng, limit);
}

weft_time weft_sim_now(const weft_sim *sim)
{
    return sim->network.now;
}

/* The names of those that have not ended, as far as there is room. */
static const char *name_fibers(const struct machine *machine, char *text, size_t size)
{
    size_t used = 0;

    for (unsigned id = 0; machine && id < machine->shared.group.count; id++) {
        list_for_each (node, &machine->reactors[id]->scheduler.fibers) {
            const struct weft_fiber *fiber = container_of(node, struct weft_fiber, link);

            if (fiber->state != FIBER_ENDED && used < size)
                used += (size_t)snprintf(text + used, size - used, "%s%s", used ? ", " : "",
                                         fiber->name);
        }
    }
    return used ? text : NULL;
}

static int fail(const weft_sim_host *host, int error, const char *message)
{
    char names[256];

    seed_log(message, host->name, name_fibers(host->machine, names, sizeof names));
    return sim_note_failure(sim_of(host), error);
}

static void finish(weft_sim_host *host, enum machine_state state)
{
    if (state == MACHINE_STUCK) {
        host->result = fail(host, -ETIMEDOUT, "a host could not shut down");
        machine_crash(host_retire(host)); /* its stacks are in use, so it is never freed */
        return;
    }

    struct machine *machine = host_retire(host);
    const int result = host->result = machine->crashed ? 0 : worker_group_result(&machine->shared);
    const char *kept = machine_free(machine);

    if (result)
        fail(host, result,
             result < 0 ? WEFT_TEXT("the program failed: %s", strerror(-result))
                        : WEFT_TEXT("the program returned %d", result));
    if (kept)
        fail(host, -ENOTRECOVERABLE, WEFT_TEXT("%s was never returned", kept));
}

static void run_round(weft_sim *sim)
{
    struct network *network = &sim->network;

    network_deliver(network);
    for (unsigned i = 0; i < network->switch_port_count; i++) {
        weft_sim_host *host = host_at(network->switch_ports[i]);

        if (!host->machine || machine_due(host->machine) > network->now)
            continue;
        sim->step_began = network->now;

        const enum machine_state state = machine_step(host->machine);

        if (state != MACHINE_RUNNING)
            finish(host, state);
        sim->step_began = WEFT_FOREVER;
    }
    network->now += ROUND_TIME;
}

static weft_time next_round_due(const struct network *network)
{
    weft_time due = network_next_arrival(network);

    for (unsigned i = 0; i < network->switch_port_count; i++) {
        const struct machine *machine = host_at(network->switch_ports[i])->machine;
        const weft_time own = machine ? machine_due(machine) : WEFT_FOREVER;

        due = MIN(due, own);
    }
    return due;
}

/* Runs the next round. Returns -ETIMEDOUT if that is past the deadline, or -EDEADLK for none. */
static int advance(weft_sim *sim, weft_time deadline)
{
    const weft_time due = next_round_due(&sim->network);

    if (due == WEFT_FOREVER)
        return -EDEADLK;
    if (MAX(due, sim->network.now) >= deadline)
        return -ETIMEDOUT;
    sim->network.now = MAX(due, sim->network.now);
    run_round(sim);
    return 0;
}

static void check_outside(const char *call)
{
    if (current_scheduler)
        log_misuse(call, "was called from inside the simulation");
}

/* Returns 0, or the failure to end. */
static int await(weft_sim_host *host, weft_time deadline)
{
    weft_sim *sim = sim_of(host);
    int error = 0;

    while (host->machine && !error)
        error = advance(sim, deadline);
    if (error == -EDEADLK)
        return fail(host, error, "deadlock: every fiber waits, with no deadline or frame to come");
    if (error)
        sim->network.now = MAX(sim->network.now, deadline);
    return error ? fail(host, error, "a host did not end in time") : 0;
}

int weft_sim_wait(weft_sim_host *host, weft_time limit)
{
    check_outside(__func__);

    const int error = await(host, time_add(weft_sim_now(sim_of(host)), limit));

    return error ? error : host->result;
}

static weft_sim_host *first_running(const weft_sim *sim)
{
    for (unsigned i = 0; i < sim->network.switch_port_count; i++)
        if (host_at(sim->network.switch_ports[i])->machine)
            return host_at(sim->network.switch_ports[i]);
    return NULL;
}

int weft_sim_run(weft_sim *sim, weft_time duration)
{
    const weft_time deadline = time_add(sim->network.now, duration);
    int error = 0;

    check_outside(__func__);
    if (deadline == WEFT_FOREVER) {
        while (!error && first_running(sim))
            error = await(first_running(sim), deadline);
        return error;
    }
    while (!error)
        error = advance(sim, deadline);
    sim->network.now = MAX(sim->network.now, deadline);
    return 0;
}

int weft_sim_end(weft_sim *sim)
{
    struct network *network = &sim->network;

    check_outside(__func__);
    /* A fiber may start or crash a host even now. A crashed_host is unwound in its old host's
     * place. */
    while (first_running(sim) || !list_empty(&sim->crashed_hosts)) {
        if (!first_running(sim)) {
            struct machine *crashed_host = list_pop(&sim->crashed_hosts, struct machine, link);

            host_at(crashed_host->device.switch_port)->machine = crashed_host;
        }
        for (unsigned i = 0; i < network->switch_port_count; i++)
            weft_sim_stop(host_at(network->switch_ports[i]));
        advance(sim, WEFT_FOREVER);
    }

    const int failure = sim->failure;

    for (unsigned i = 0; i < network->switch_port_count; i++)
        free(host_at(network->switch_ports[i]));
    network_destroy(network);
    free(sim);
    seed_unwatch();
    return failure;
}
