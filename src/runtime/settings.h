/* The options of every program. They are read once, and read-only from then on. */
#pragma once

#include <sched.h>
#include <weft/overload.h>
#include <weft/pool.h>

#include "dpdk/module.h"
#include "os/log.h"
#include "os/pages.h"
#include "runtime/addresses.h"
#include "runtime/options.h"
#include "stack/tcp/tcp.h"
#include "steering_abi.h"
#include "xdp/xdp.h"

enum driver { DRIVER_AUTO, DRIVER_URING, DRIVER_EPOLL, DRIVER_XDP, DRIVER_DPDK };

enum firewall { FIREWALL_NOT_GIVEN, FIREWALL_ON, FIREWALL_OFF };

extern const char *const driver_names[];

struct settings {
    cpu_set_t cpus; /* empty if not given */
    weft_time spin;
    weft_time shutdown_delay;
    weft_time drain;
    const char *admin; /* or NULL */
    weft_time slice;
    weft_time stall;
    weft_limits limits;
    uint64_t memory; /* 0 if not given */
    weft_pool_config pool;
    enum driver driver;
    enum hugepages hugepages;
    weft_log_level log_level;
    bool takeover;
    bool control;
    bool freelists;

    enum steering_policy steering;
    bool require_ebpf;
    uint64_t buffers;

    const char *device;
    enum xdp_mode xdp_mode;
    bool busy_poll;
    bool udp_gro;
    enum firewall firewall;
    bool promiscuous;
    /* Each of the rest is 0 or NULL if not given. */
    const struct congestion_ops *congestion;
    uint64_t buffer_budget;
    const char *second_device;
    uint64_t ring_size;
    uint64_t queues;
    uint64_t mtu;
    uint64_t vlan;
    const char *dpdk_args;
    const char *network_status;
    struct ip_config ip; /* without the MAC and the MTU */
    struct gateways gateways;
    struct static_routes routes;
    enum bond_mode bond;

    struct option_texts texts;
};

/* Returns as options_read does. The caller frees settings->texts in any case. */
int settings_read(struct settings *settings, struct option_source source,
                  const weft_program *program, struct problem *problem);

/* The same, without the rules between options. */
int settings_parse(struct settings *settings, struct option_source source,
                   const weft_program *program, struct problem *problem);
