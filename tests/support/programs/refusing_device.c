/* Preloaded, it has a DPDK port refuse the first few frames that it is asked to segment. */
#include <dlfcn.h>
#include <rte_ethdev.h>

enum { REFUSALS = 3 };

static eth_tx_prep_t prepare;

static uint16_t refuse_at_first(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    static _Atomic unsigned calls;

    /* The samples that Weft tries at start are addressed to nobody. */
    if (!rte_is_zero_ether_addr(rte_pktmbuf_mtod(mbufs[0], struct rte_ether_addr *)) &&
        calls++ < REFUSALS)
        return 0;
    return prepare ? prepare(queue, mbufs, count) : count;
}

int rte_eth_dev_start(uint16_t port_id)
{
    int (*start)(uint16_t) = dlsym(RTLD_NEXT, __func__);
    const int error = start(port_id);

    prepare = rte_eth_fp_ops[port_id].tx_pkt_prepare;
    rte_eth_fp_ops[port_id].tx_pkt_prepare = refuse_at_first;
    return error;
}
