/* The table of quirks. Each source is a path under Linux's drivers/net. */
#include "xdp/quirks.h"

#include <linux/ethtool.h>

#include "xdp/ethtool.h"

#define HALF_OF_THE_QUEUES                                                                         \
    "use at most half of the queues (ethtool -L DEVICE combined N), and an MTU of 1500"

static const struct xdp_quirks table[] = {
    /* ixgbevf_run_xdp, in ethernet/intel/ixgbevf/ixgbevf_main.c. Linux 6.3 and later say so. */
    {"ixgbevf", .cannot_redirect = true},
    /*
     * ena_rss_init_default, in ethernet/amazon/ena/ena_netdev.c, gives the hash's first value, and
     * ena_xdp_set, in ena_xdp.c, the limits.
     */
    {"ena", .reverses_hash = true, .native_fix = HALF_OF_THE_QUEUES},
    /* gve_verify_xdp_configuration, in ethernet/google/gve/gve_main.c. */
    {"gve", .native_fix = HALF_OF_THE_QUEUES},
    /* netvsc_bpf, in hyperv/netvsc_bpf.c, puts the program on the virtual function too. */
    {"hv_netvsc", .receives_on_functions = true,
     .native_fix = "turn LRO off: ethtool -K DEVICE lro off"},
};

const struct xdp_quirks *xdp_quirks_of(const char *interface)
{
    static const struct xdp_quirks none;
    struct ethtool_drvinfo info = {.cmd = ETHTOOL_GDRVINFO};

    ethtool_ask(interface, &info);
    for (size_t i = 0; i < COUNT_OF(table); i++)
        if (strcmp(info.driver, table[i].driver) == 0)
            return &table[i];
    return &none;
}
