/* A simulation's hosts and links, as its user sets them up and looks at them. */
#include <arpa/inet.h>

#include "os/abi.h"
#include "sim/sim.h"

static unsigned or_default(unsigned value, unsigned usual)
{
    return value ? value : usual;
}

/* Fills in the defaults. Returns what was expected of a field that is wrong, or NULL. */
static const char *complete(weft_sim_config *config)
{
    config->reactors = or_default(config->reactors, 1);
    config->queues = or_default(config->queues, config->reactors);
    config->mtu = or_default(config->mtu, 1500);
    config->frames = or_default(config->frames, 8192);
    config->drain = config->drain ? config->drain : 30 * WEFT_SECOND;

    if (!config->ip || !config->start)
        return "both `ip` and `start`";
    if (config->reactors > MAX_SIM_REACTORS || config->queues > MAX_QUEUES)
        return "at most 256 reactors and 256 queues";
    if (config->mtu < 1280 || config->mtu > MAX_MTU)
        return "an MTU from 1280 to 9216";
    if (config->vlan >= VLAN_ID_BITS)
        return "a VLAN up to 4094";
    if (config->congestion > WEFT_SIM_BBR)
        return "WEFT_SIM_CUBIC, WEFT_SIM_NEWRENO or WEFT_SIM_BBR";
    if (config->drain < 0)
        return "a drain that is not negative";
    return config->frames < 64 ? "64 frames or more" : NULL;
}

static bool starts_within(const struct ip_config *a, const struct ip_config *b)
{
    for (unsigned i = 0; i < a->range_count; i++)
        if (ip_is_local(b, &a->ranges[i].first))
            return true;
    return false;
}

static int configure(weft_sim_host *host, const struct network *network,
                     const weft_sim_config *config, struct problem *problem)
{
    host->config = *config;

    const char *expected = complete(&host->config);

    if (expected || (expected = addresses_parse(config->ip, &host->ip)))
        return problem_set(problem, -EINVAL, NULL, "cannot add host '%s': expected %s",
                           config->ip ? config->ip : "", expected);
    if (network->switch_port_count == MAX_SWITCH_PORTS)
        return problem_set(problem, -ENOSPC, NULL, "a simulation has at most 64 hosts");
    host->config.ip = NULL;
    host->ip.vlan = (uint16_t)config->vlan;
    for (unsigned i = 0; i < network->switch_port_count; i++) {
        const weft_sim_host *other = host_at(network->switch_ports[i]);

        if (other->ip.vlan == host->ip.vlan &&
            (starts_within(&host->ip, &other->ip) || starts_within(&other->ip, &host->ip)))
            return problem_set(problem, -EADDRINUSE, "choose another, or call weft_sim_restart",
                               "cannot add host '%s': host %s has the address", config->ip,
                               other->name);
    }

    const union ip_address *first = &host->ip.ranges[0].first;
    const bool v4 = ip_is_v4(first);

    inet_ntop(v4 ? AF_INET : AF_INET6, &first->words[v4 ? 3 : 0], host->name, sizeof host->name);
    return 0;
}

int weft_sim_add_sized(weft_sim *sim, weft_sim_host **out, const weft_sim_config *config,
                       size_t config_size)
{
    config = IMPORT(weft_sim_config, config, config_size);

    weft_sim_host *host = calloc(1, sizeof *host);
    struct problem problem;
    int error =
        host ? configure(host, &sim->network, config, &problem) : problem_no_memory(&problem);

    if (error) {
        log_problem(WEFT_ERROR, &problem);
    } else {
        network_add(&sim->network, &host->switch_port);
        error = weft_sim_restart(host);
        sim->network.switch_port_count -= error != 0;
    }
    if (error) {
        free(host);
        return sim_note_failure(sim, error);
    }
    if (out)
        *out = host;
    return 0;
}

struct machine *host_retire(weft_sim_host *host)
{
    struct machine *machine = host->machine;

    machine_add_counters(machine, &host->retired);
    host->machine = NULL;
    return machine;
}

void weft_sim_stop(weft_sim_host *host)
{
    if (host->machine)
        host->machine->stop_requested = true;
}

void weft_sim_crash(weft_sim_host *host)
{
    if (!host->machine || host->machine->crashed)
        return;

    struct machine *machine = host_retire(host);

    machine_crash(machine);
    list_append(&sim_of(host)->crashed_hosts, &machine->link);
}

int weft_sim_restart(weft_sim_host *host)
{
    struct problem problem;

    weft_sim_crash(host);
    if (host->machine) /* weft_sim_end is unwinding one that crashed */
        return 0;
    host->result = 0;

    const int error = machine_start(&host->machine, &host->switch_port, &host->config, &host->ip,
                                    &sim_of(host)->clock, &problem);

    if (error)
        log_problem(WEFT_ERROR, &problem);
    return sim_note_failure(sim_of(host), error);
}

int64_t weft_sim_counter(const weft_sim_host *host, const char *name)
{
    struct counters sum = host->retired;

    if (host->machine)
        machine_add_counters(host->machine, &sum);

    const int64_t value = counters_find(&sum, name);

    return value >= 0 ? value : switch_port_counter(&host->switch_port, name);
}

const uint8_t *weft_sim_mac(const weft_sim_host *host)
{
    return host->switch_port.mac;
}

static unsigned index_of(const weft_sim_host *host)
{
    return host ? host->switch_port.index : EVERY_SWITCH_PORT;
}

static bool is_chance(double chance)
{
    return chance >= 0 && chance <= 1;
}

int weft_sim_set_link_sized(weft_sim *sim, const weft_sim_host *from, const weft_sim_host *to,
                            const weft_sim_link *link, size_t link_size)
{
    link = IMPORT(weft_sim_link, link, link_size);

    if (!is_chance(link->loss) || !is_chance(link->duplicate) || !is_chance(link->reorder) ||
        !is_chance(link->corrupt) || MIN(link->delay, link->jitter) < 0 ||
        MAX(link->delay, link->jitter) > WEFT_SECOND * 24 * 60 * 60) {
        weft_log(WEFT_ERROR, "cannot set a link: expected chances from 0 to 1, and times from 0 to "
                             "a day");
        return sim_note_failure(sim, -EINVAL);
    }
    network_set_links(&sim->network, index_of(from), index_of(to), link);
    return 0;
}

static void set_cut(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b, bool cut)
{
    network_set_cut(&sim->network, index_of(a), index_of(b), cut);
    network_set_cut(&sim->network, index_of(b), index_of(a), cut);
}

void weft_sim_partition(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b)
{
    set_cut(sim, a, b, true);
}

void weft_sim_heal(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b)
{
    set_cut(sim, a, b, false);
}

uint64_t weft_sim_digest(const weft_sim *sim)
{
    return sim->network.digest;
}

static bool ask_filter(struct switch_port *sender, const uint8_t *frame, size_t size)
{
    const weft_sim *sim = sim_of(host_at(sender));

    return sim->filter(host_at(sender), frame, size, sim->filter_arg);
}

void weft_sim_set_filter(weft_sim *sim, weft_sim_filter *filter, void *arg)
{
    sim->filter = filter;
    sim->filter_arg = arg;
    sim->network.filter = filter ? ask_filter : NULL;
}

int weft_sim_inject(weft_sim_host *host, const void *frame, size_t size)
{
    return network_inject(&host->switch_port, frame, size) ? 0 : -ENOBUFS;
}
