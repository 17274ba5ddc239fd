/* Putting a port's timestamps on the reactors' clock. */
#define ALLOW_EXPERIMENTAL_API /* rte_eth_read_clock */

#include <rte_mbuf_dyn.h>

#include "dpdk/queue.h"
#include "os/clock.h"

/* A reading of the NIC's clock that took longer was interrupted, and says too little. */
#define LONGEST_READING (50 * WEFT_MICROSECOND)

/* A timestamp outside these is not on the clock that it was taken to be on. */
#define OLDEST_FRAME (60 * WEFT_SECOND)
#define CLOCK_TOLERANCE WEFT_MILLISECOND

void timestamps_choose(struct dpdk_port *port, const struct rte_eth_dev_info *info)
{
    struct port_timestamps *timestamps = &port->timestamps;
    const bool from_kernel = is_af_packet(info);
    const bool from_nic = !from_kernel && info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_TIMESTAMP &&
                          !port->quirks->timestamps_slow_receiving &&
                          rte_eth_read_clock(port->id, &(uint64_t){0}) != -ENOTSUP;

    if ((from_kernel || from_nic) &&
        rte_mbuf_dyn_rx_timestamp_register(&timestamps->mbuf_field, &timestamps->mbuf_flag) == 0)
        timestamps->from_nic = from_nic;
}

void timestamps_read_clock(struct dpdk_port *port)
{
    struct nic_clock *clock = &port->timestamps.clock;
    const weft_time before = dpdk_now();
    uint64_t ticks;

    if (rte_eth_read_clock(port->id, &ticks) != 0)
        return;

    const weft_time took = dpdk_now() - before;
    const weft_time time = before + took / 2;

    if (took > LONGEST_READING)
        return;
    clock->sequence++;
    /* A reset may start the clock again. */
    clock->tick_ns = clock->time > 0 && ticks > clock->ticks
                         ? (double)(time - clock->time) / (double)(ticks - clock->ticks)
                         : 0;
    clock->ticks = ticks;
    clock->time = time;
    clock->sequence++;
}

static void stamp(const struct port_timestamps *timestamps, struct rte_mbuf *mbuf, weft_time time,
                  weft_time now)
{
    struct frame *frame = frame_in(mbuf);

    if (time < now - OLDEST_FRAME || time > now + CLOCK_TOLERANCE)
        return;
    frame->arrived = MIN(time, now);
    frame->arrived_kind = timestamps->from_nic ? WEFT_TIMESTAMP_NIC : WEFT_TIMESTAMP_KERNEL;
    mbuf->ol_flags |= timestamps->mbuf_flag;
}

static void convert_nic_times(const struct port_timestamps *timestamps, struct rte_mbuf **mbufs,
                              uint16_t count, bool wanted)
{
    const struct nic_clock *clock = &timestamps->clock;
    const weft_time now = wanted ? dpdk_now() : 0;
    const unsigned sequence = clock->sequence;
    const uint64_t ticks = clock->ticks;
    const weft_time time = clock->time;
    const double tick_ns = clock->tick_ns;

    /* The writer may be preempted, so a reading that is changing is not waited for. */
    wanted &= tick_ns > 0 && sequence % 2 == 0 && sequence == clock->sequence;
    for (uint16_t i = 0; i < count; i++) {
        const bool has_ticks = mbufs[i]->ol_flags & timestamps->mbuf_flag;

        mbufs[i]->ol_flags &= ~timestamps->mbuf_flag;
        if (!wanted || !has_ticks)
            continue;

        const uint64_t own = *RTE_MBUF_DYNFIELD(mbufs[i], timestamps->mbuf_field, uint64_t *);
        const double since = (double)(int64_t)(own - ticks) * tick_ns;

        if (since > -(double)OLDEST_FRAME && since < (double)OLDEST_FRAME)
            stamp(timestamps, mbufs[i], time + (weft_time)since, now);
    }
}

/* The driver gives each slot back as it reads it, so the times are read first. */
static uint16_t receive_from_ring(struct dpdk_port *port, uint16_t queue, struct rte_mbuf **mbufs,
                                  uint16_t count, bool wanted)
{
    struct packet_ring *ring = &port->timestamps.rings[queue];
    weft_time times[BURST];
    const uint16_t known = wanted ? af_packet_peek_times(ring, times, MIN(count, BURST)) : 0;
    const uint16_t received = rte_eth_rx_burst(port->id, queue, mbufs, count);
    struct timespec real;

    af_packet_advance(ring, received);
    if (known == 0)
        return received;
    clock_gettime(CLOCK_REALTIME, &real);

    const weft_time now = dpdk_now();

    for (int i = 0; i < MIN(known, received); i++)
        stamp(&port->timestamps, mbufs[i], times[i] - time_from_timespec(real) + now, now);
    return received;
}

uint16_t timestamps_receive(struct dpdk_port *port, uint16_t queue, struct rte_mbuf **mbufs,
                            uint16_t count)
{
    const bool wanted = port->device->packet.feed_count > 0;

    if (!port->timestamps.from_nic)
        return receive_from_ring(port, queue, mbufs, count, wanted);

    const uint16_t received = rte_eth_rx_burst(port->id, queue, mbufs, count);

    if (received > 0)
        convert_nic_times(&port->timestamps, mbufs, received, wanted);
    return received;
}
