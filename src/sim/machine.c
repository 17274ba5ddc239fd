/* Starting, stepping and freeing a simulated host. */
#include "sim/machine.h"

#include "bypass/driver.h"
#include "stack/tcp/internal.h"

static struct network *network_of(const struct machine *machine)
{
    return machine->device.switch_port->network;
}

static void request_stop(struct worker_group *shared)
{
    container_of(shared, struct machine, shared)->stop_requested = true;
}

static void say_nothing(const weft_address *listening)
{
}

/* In place of sleeping. */
static void note_wake_time(struct poller *poller, weft_time timeout)
{
    struct net *net = container_of(poller, struct stream_driver, poller)->net;

    container_of(net, struct core, worker.net)->wakes_at = net->scheduler->now + timeout;
}

static int open_core(struct machine *machine, struct worker *worker, struct problem *problem)
{
    worker_open(worker);
    machine->opened++;

    const int error = bypass_driver_open(&worker->net, &machine->bypass, problem);

    if (error)
        return error;

    struct bypass_driver *driver = bypass_driver_of(worker->net.drivers[BYPASS]);

    driver->stream.poller.wait = note_wake_time;
    /* Here those faults are meant, and the advice would be wrong. */
    driver->checksum_hint.next_at = driver->route_hint.next_at = WEFT_FOREVER;
    worker->http.date.clock_zero = network_of(machine)->clock_zero;
    return 0;
}

static const struct congestion_ops *const controllers[] = {
    [WEFT_SIM_CUBIC] = &congestion_cubic,
    [WEFT_SIM_NEWRENO] = &congestion_newreno,
    [WEFT_SIM_BBR] = &congestion_bbr,
};

static void prepare(struct machine *machine, struct switch_port *switch_port,
                    const weft_sim_config *config, const struct ip_config *ip)
{
    struct bypass_config *bypass = &machine->bypass;

    machine->program = (weft_program){.start = config->start, .arg = config->arg};
    machine->drain = config->drain;
    machine->phase_ends_at = WEFT_FOREVER;
    machine->shared.phase = PHASE_RUNNING;
    machine->shared.program = &machine->program;
    machine->shared.announce_ready = say_nothing;
    machine->shared.stop = request_stop;
    machine->shared.slice = WEFT_MILLISECOND; /* as --slice */
    machine->shared.group.count = config->reactors;
    machine->shared.group.memory.limit = config->memory ? config->memory : 1024 * MIB;
    machine->shared.group.reactors = machine->reactors;

    sim_device_init(&machine->device, switch_port, config, &bypass->owners);
    bypass->device = &machine->device.packet;
    bypass->ip = *ip;
    bypass->secret =
        hash_derive(&switch_port->network->prng.key, prng_below(&switch_port->network->prng, 0));
    bypass->congestion = controllers[config->congestion];
    bypass_prepare(bypass, config->reactors);
}

int machine_start(struct machine **out, struct switch_port *switch_port,
                  const weft_sim_config *config, const struct ip_config *ip,
                  const struct clock *clock, struct problem *problem)
{
    struct machine *machine = calloc(1, sizeof *machine + config->reactors * sizeof(struct core));
    int error = 0;

    if (!machine)
        return problem_no_memory(problem);
    prepare(machine, switch_port, config, ip);
    machine->shared.clock = clock;
    for (unsigned id = 0; id < config->reactors && !error; id++)
        error = worker_init(&machine->cores[id].worker, &machine->shared, id, -1, problem);
    for (unsigned id = 0; id < config->reactors && !error; id++)
        error = open_core(machine, &machine->cores[id].worker, problem);
    if (error)
        machine_free(machine);
    else
        *out = machine;
    return error;
}

static weft_time core_due(const struct machine *machine, unsigned id)
{
    return machine->reactors[id]->mailbox.has_mail || sim_device_has_input(&machine->device, id)
               ? 0
               : machine->cores[id].wakes_at;
}

/* The first worker that has not settled, or NULL. */
static const struct worker *laggard(const struct machine *machine)
{
    for (unsigned id = 0; id < machine->shared.group.count; id++)
        if (machine->cores[id].worker.settled < machine->shared.phase)
            return &machine->cores[id].worker;
    return NULL;
}

weft_time machine_due(const struct machine *machine)
{
    const bool moves_on =
        machine->shared.phase == PHASE_RUNNING ? machine->stop_requested : !laggard(machine);
    weft_time due = moves_on ? 0 : machine->phase_ends_at;

    for (unsigned id = 0; id < machine->shared.group.count; id++)
        due = MIN(due, core_due(machine, id));
    return due;
}

static enum machine_state lead(struct machine *machine)
{
    struct worker_group *shared = &machine->shared;
    const weft_time now = network_of(machine)->now;
    const struct worker *late = laggard(machine);

    if (shared->phase == PHASE_RUNNING)
        machine->drained_by = time_add(now, machine->drain);
    else if (late && now < machine->phase_ends_at)
        return MACHINE_RUNNING;
    if (late && (!machine->crashed || phase_must_settle(shared->phase)))
        worker_log_late(late, machine->drain);
    if (late && phase_must_settle(shared->phase))
        return MACHINE_STUCK;
    if (++shared->phase == PHASE_EXITING)
        return MACHINE_ENDED;
    machine->phase_ends_at = phase_deadline(shared->phase, now, machine->drained_by);
    for (unsigned id = 0; id < shared->group.count; id++)
        mailbox_alert(&machine->reactors[id]->mailbox);
    return MACHINE_RUNNING;
}

enum machine_state machine_step(struct machine *machine)
{
    struct network *network = network_of(machine);
    const unsigned count = machine->shared.group.count;
    const bool had_crashed = machine->crashed;
    /* So that seeds differ in which reactor wins a race. */
    const unsigned first = count > 1 ? (unsigned)prng_below(&network->prng, count) : 0;

    for (unsigned i = 0; i < count; i++) {
        const unsigned id = (first + i) % count;

        if (core_due(machine, id) > network->now)
            continue;
        machine->cores[id].wakes_at = 0;
        reactor_enter(machine->reactors[id]);
        worker_step(&machine->cores[id].worker);
        reactor_enter(NULL);
        if (machine->crashed != had_crashed)
            return MACHINE_RUNNING;
    }
    return machine->stop_requested ? lead(machine) : MACHINE_RUNNING;
}

static void unplug(struct machine *machine)
{
    if (machine->device.switch_port->device == &machine->device)
        machine->device.switch_port->device = NULL;
}

void machine_crash(struct machine *machine)
{
    unplug(machine);
    machine->crashed = machine->stop_requested = true;
    machine->drain = 0;
}

void machine_add_counters(const struct machine *machine, struct counters *sum)
{
    for (unsigned id = 0; id < machine->shared.group.count; id++)
        counters_add(sum, &machine->reactors[id]->scheduler.counters);
}

/* Under ASan a slab has no blocks, and the leak checker watches its objects instead. */
static bool has_object_out(struct slab *slab)
{
    unsigned blocks = 0;

    if (slab->recent)
        slab_free_slowly(slab, slab_alloc(slab)); /* which returns them all to their blocks */
    list_for_each (node, &slab->blocks)
        blocks++;
    return blocks != slab->empty_blocks;
}

static void finish_orphans(struct list *orphans)
{
    while (!list_empty(orphans))
        tcp_finish(list_first(orphans, struct tcp, link), -ECONNABORTED);
}

/* After shutdown, all that may be left is closed connections that wait for their peer. */
static const char *find_kept(struct net *net)
{
    struct bypass_driver *driver = bypass_driver_of(net->drivers[BYPASS]);

    finish_orphans(&driver->stack.tcp_delivering);
    finish_orphans(&driver->stack.tcp_delivered);
    if (driver->stack.connections.count > 0 || has_object_out(&driver->stream.conns))
        return "a connection";
    for (size_t i = 0; i < HEAP_CLASSES; i++)
        if (has_object_out(&net->heap.classes[i].slab))
            return "a buffer";
    const struct stack *stack = &driver->stack;

    return stack->send_growth.spent + stack->receive_growth.spent + stack->held.spent > 0
               ? "some of the buffer budget"
               : NULL;
}

const char *machine_free(struct machine *machine)
{
    struct scheduler *const caller = current_scheduler;
    const char *kept = NULL;

    unplug(machine);
    for (unsigned id = 0; id < machine->opened; id++) {
        struct worker *worker = &machine->cores[id].worker;

        reactor_enter(worker->reactor);
        if (machine->shared.phase == PHASE_EXITING && !kept)
            kept = find_kept(&worker->net);
        worker_close(worker);
        if (machine->device.queues[id].frames_out != 0)
            kept = "a frame";
    }
    current_scheduler = caller;
    for (unsigned id = 0; id < machine->shared.group.count && machine->reactors[id]; id++)
        reactor_free(machine->reactors[id]);
    bypass_release(&machine->bypass);
    free(machine);
    return kept;
}
