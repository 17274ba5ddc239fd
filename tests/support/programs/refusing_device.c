/* Preloaded, it has a DPDK port refuse the first few frames that it is asked to segment. */
#include <dlfcn.h>
#include <rte_ethdev.h>

enum { REFUSALS = 3, HEADERS_SIZE = 42 /* up to the end of TCP's sequence number */ };

static eth_tx_prep_t prepare;

static uint16_t refuse_at_first(void *queue, struct rte_mbuf **mbufs, uint16_t count)
{
    static uint8_t last_refused[HEADERS_SIZE];
    static unsigned refusals;
    const void *headers = rte_pktmbuf_mtod(mbufs[0], void *);

    /* A frame that is offered twice is refused twice, as by a real device. */
    if (memcmp(headers, last_refused, sizeof last_refused) == 0)
        return 0;
    /* The samples that Weft tries at start are addressed to nobody. */
    if (!rte_is_zero_ether_addr(headers) && refusals < REFUSALS) {
        refusals++;
        memcpy(last_refused, headers, sizeof last_refused);
        return 0;
    }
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
