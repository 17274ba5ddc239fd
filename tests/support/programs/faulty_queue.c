/* Preloaded, it gives a DPDK port's transmit queues the fault that QUEUE_FAULT names. */
#include <dlfcn.h>
#include <rte_ethdev.h>

enum { LONGEST_CHAIN = 4, BURSTS_BEFORE_STOPPING = 20 };

static eth_tx_burst_t transmit;

static uint16_t refuse_long_chains(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    uint16_t good = 0;

    while (good < count && mbufs[good]->nb_segs <= LONGEST_CHAIN)
        good++;
    return transmit(queue, mbufs, good);
}

static bool has_stopped(void)
{
    static _Atomic unsigned bursts;

    return bursts++ >= BURSTS_BEFORE_STOPPING;
}

static uint16_t stop_taking(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    return has_stopped() ? 0 : transmit(queue, mbufs, count);
}

/* As a stopped queue seems while its ring has room. */
static uint16_t stop_sending(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    if (!has_stopped())
        return transmit(queue, mbufs, count);
    rte_pktmbuf_free_bulk(mbufs, count);
    return count;
}

/* A second start cures a queue that has stopped. */
int rte_eth_dev_start(uint16_t port_id)
{
    int (*start)(uint16_t) = dlsym(RTLD_NEXT, __func__);
    const int error = start(port_id);
    const char *fault = getenv("QUEUE_FAULT");

    if (error || transmit || !fault)
        return error;
    transmit = rte_eth_fp_ops[port_id].tx_pkt_burst;
    rte_eth_fp_ops[port_id].tx_pkt_burst = strcmp(fault, "chains") == 0 ? refuse_long_chains
                                           : strcmp(fault, "full") == 0 ? stop_taking
                                                                        : stop_sending;
    return 0;
}
