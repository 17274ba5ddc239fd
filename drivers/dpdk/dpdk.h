/*
 * What the parts of the DPDK module share. A device is one of DPDK's ports, or a bond of several.
 * Reactors move its frames. Each port also has a supervisor thread, which starts, watches and
 * resets it, and keeps the reactors away meanwhile through the gate.
 */
#pragma once

#include <rte_ethdev.h>
#include <semaphore.h>

#include "dpdk/lacp.h"
#include "dpdk/quirks.h"
#include "dpdk/timestamps.h"

/* A frame lives in its mbuf's private area, which follows the mbuf. */
static inline struct frame *frame_in(struct rte_mbuf *mbuf)
{
    return (struct frame *)(mbuf + 1);
}

static inline struct rte_mbuf *mbuf_of(struct frame *frame)
{
    return (struct rte_mbuf *)frame - 1;
}

#define TX_CHECKSUMS (RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define TX_SEGMENTS (RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS)

/* What a port does for the frames that it sends. */
struct offloads {
    bool finishes_checksums;
    bool segments_only_ipv4;
    unsigned max_frame_parts; /* 0 if it does not segment */
};

enum port_state {
    PORT_STOPPED, /* not yet started, or being reset */
    PORT_RUNNING,
    PORT_RECOVERING, /* by its driver's own doing */
    PORT_REMOVED,
};

/* For a supervisor. Any thread may raise one. */
enum port_event {
    EVENT_CLOSE = 1 << 0,
    EVENT_RESET = 1 << 1,
    EVENT_STUCK = 1 << 2,
    EVENT_RECOVERING = 1 << 3,
    EVENT_RECOVERED = 1 << 4,
    EVENT_REMOVED = 1 << 5,
    EVENT_REFUSES_SEGMENTS = 1 << 6,
    EVENT_FRAME_CUT = 1 << 7,
};

struct dpdk_port {
    /* Settled by the end of its first start. */
    struct dpdk_device *device;
    unsigned member;
    uint16_t id;
    char name[64];
    const struct quirks *quirks;
    uint16_t receive_ring_size;
    uint16_t transmit_ring_size;
    struct rte_ether_addr own_mac;
    struct offloads offloads;
    struct rss rss;
    bool wants_interrupts;
    bool has_interrupts;
    int host_socket;       /* if it is isolated: see isolation.c. Else -1 */
    unsigned socket_count; /* for net_af_packet; else 0 */
    int sockets[MAX_QUEUES];
    struct port_timestamps timestamps;

    pthread_t supervisor;
    int event_fd; /* -1 without a supervisor */
    _Atomic unsigned events;
    sem_t first_start;
    int first_error;
    const char *first_fix; /* for that error, or NULL */

    /* DPDK's control calls are not thread-safe. While the port runs, each needs this lock. */
    pthread_mutex_t lock;
    _Atomic(enum port_state) state;
    _Atomic bool link_up;
    _Atomic bool seems_stuck; /* it was reset for that, and has sent nothing since */
    uint32_t megabits;
    bool logged_full_filter;
    struct rte_eth_stats counts; /* as last read. A reset may clear the device's */
    weft_drops drops;
};

/* The MAC addresses of the groups that the host wants. */
struct mac_filter {
    bool admits_all;
    uint32_t count;
    struct rte_ether_addr macs[MAX_ADMITTED_GROUPS + 1]; /* with LACP's */
};

/* Why a device carries no traffic. */
enum fault { FAULT_NONE, FAULT_STOPPED, FAULT_NO_LINK, FAULT_NO_PARTNER };

struct dpdk_device {
    struct packet_device packet;
    struct dpdk_request request;
    uint8_t rss_key[UINT8_MAX];
    bool has_interrupts;
    struct gate *gate;
    int doorbell; /* an eventfd in each reactor's epoll set, or -1 */

    /* Frames between the supervisors and the first reactor. `mbuf->port` is the member's index. */
    struct rte_ring *to_send;
    struct rte_ring *to_receive;
    struct rte_ring *lacp_arrivals; /* from any reactor to the supervisors */

    _Atomic uint64_t unsent_frames; /* that a port would not take */
    _Atomic unsigned segment_refusals;

    pthread_mutex_t lock; /* for the next group. Its holder takes no port's lock */
    struct mac_filter filter;
    struct lacp lacp;
    unsigned carrying; /* a bit for each port that has its link and is used for sending */
    bool is_open;      /* from the end of the wait for the link until the close */
    enum fault fault;
    enum fault logged_fault;
    weft_time fault_since;

    unsigned port_count;
    struct dpdk_port ports[MAX_BOND_MEMBERS];
    struct {
        struct rte_mempool *pool; /* NULL if it has no queue */
        int epoll_fd;             /* with its interrupts and the doorbell, or -1 */
    } reactors[];
};

#define for_each_port(port, device)                                                                \
    for (struct dpdk_port * (port) = (device)->ports;                                              \
         (port) < (device)->ports + (device)->port_count; (port)++)

static inline struct dpdk_device *device_of(struct packet_device *packet)
{
    return container_of(packet, struct dpdk_device, packet);
}

static inline weft_time dpdk_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * WEFT_SECOND + now.tv_nsec;
}

/* The arguments after `level` are as for weft_log. */
#define device_log(device, level, ...)                                                             \
    (device)->request.log(level, (const char *const[]){"msg", __VA_ARGS__, NULL})

#define port_log(port, level, ...)                                                                 \
    device_log((port)->device, level, __VA_ARGS__, "device", (port)->name)

/* af_packet.c */

bool is_af_packet(const struct rte_eth_dev_info *info);

/* Maps their rings too. `arguments` are the device's. */
int af_packet_find_sockets(struct dpdk_port *port, unsigned interface, const char *arguments);
void af_packet_unmap_rings(struct dpdk_port *port);

/* Reads when the frames that wait arrived, by CLOCK_REALTIME. Returns how many. */
uint16_t af_packet_peek_times(const struct packet_ring *ring, weft_time *times, uint16_t count);

/* The driver has taken so many frames. */
void af_packet_advance(struct packet_ring *ring, uint16_t count);

/* What the port's rings had no room for since the last call. 0 for any other driver. */
uint64_t af_packet_take_drops(const struct dpdk_port *port);

/* bond.c */

/* Precondition: the device's lock is held, and `roles` has the ports that are running. */
void bond_choose(struct dpdk_device *device, unsigned links_up, struct port_roles *roles);

/* Takes out the frames that are not for the host, and returns how many are left. */
uint16_t bond_sift(const struct dpdk_port *port, bool collecting, struct rte_mbuf **mbufs,
                   uint16_t count);

/* The same for all frames of a flow. */
uint32_t bond_hash(const struct buffer *frame);

/* eal.c */

/*
 * Starts the EAL or adds the second device, and finds a port for each of the devices. The caller
 * keeps its CPUs.
 */
int eal_start(const struct dpdk_request *request, const struct dpdk_devices *devices,
              uint16_t *ports, struct problem *problem);

/* Describes a failure, with what DPDK said about it, and returns `error`. */
int eal_problem(struct problem *problem, int error, const char *fix, const char *what,
                const char *device);

/* From now on DPDK's messages are held back, for eal_problem. Earlier ones are forgotten. */
void eal_capture(void);

/* From now on they go to the request's `warn`. */
void eal_stop_capturing(void);

/* filter.c */

void dpdk_admit_groups(struct packet_device *packet, const struct group_port *groups, size_t count);

/* For a port that has just started: its MAC address, its VLAN and promiscuous mode. */
int filter_start(const struct dpdk_port *port, const struct rte_eth_conf *config);

/* Precondition: the port's lock is held. */
void filter_apply_groups(struct dpdk_port *port);

/* isolation.c */

/* Isolates the port if the host uses it too. Precondition: it has not been configured. */
int isolation_choose(struct dpdk_port *port, const struct rte_eth_dev_info *info,
                     struct problem *problem);

/* For an isolated port that has just started. `hash` is NULL without RSS. */
int isolation_add_rules(const struct dpdk_port *port, const struct rte_eth_rss_conf *hash);

/* Passes on what `host_socket` has received. */
void isolation_copy_frames(const struct dpdk_port *port);

/* memif.c */

/* For a memif port that has started. */
int memif_guard(const struct dpdk_port *port);

/*
 * The first holds DPDK's interrupt thread until the second, so that a peer that leaves cannot meet
 * a close. They do nothing for a device without memif. Precondition: no reactor is running.
 */
void memif_park(const struct gate *gate);
void memif_release(const struct gate *gate);

/* offloads.c */

/* What the port says that it can do. */
struct offloads offloads_claimed(const struct dpdk_port *port, const struct rte_eth_dev_info *info);

/* Takes from port->offloads what its driver turns out to refuse. Precondition: it has started. */
int offloads_try(struct dpdk_port *port);

/* port.c. Only the port's supervisor calls these, and all but the last while no reactor uses it. */

int port_start_first(struct dpdk_port *port);

/* `reset` also resets the hardware, if its driver can. */
int port_restart(struct dpdk_port *port, bool reset);

void port_close(struct dpdk_port *port);

/* For the quirk `misses_resets`: whether the physical function still knows this virtual one. */
bool port_is_answered(const struct dpdk_port *port);

/* queue.c */

int dpdk_open_queue(struct packet_device *device, unsigned reactor, struct packet_queue **out,
                    struct problem *problem);

/* Before the reactors start: polls in their place, and drops the frames for the host. */
void queues_poll_once(struct dpdk_device *device);

/* Has the first reactor send a copy of the frame on the port, or receive one. It may be dropped. */
void queue_post(const struct dpdk_port *port, struct rte_ring *ring, const void *frame,
                size_t size);

/* Makes each reactor read the gate's state, even if it sleeps. */
void queues_notify(struct dpdk_device *device);

/* rss.c */

unsigned rss_choose_queue_count(const struct dpdk_port *port, const struct rte_eth_dev_info *info);

/* Returns false if the port is not to use RSS. */
bool rss_choose_hash(const struct dpdk_port *port, const struct rte_eth_dev_info *info,
                     struct rte_eth_rss_conf *hash);

/* For a port that has started with RSS: spreads its table evenly, and reads back what it has. */
void rss_settle(const struct dpdk_port *port, const struct rte_eth_rss_conf *hash, struct rss *out);

/* service.c */

/* Gives each port its role, by the ports' states and links, and says what has changed. */
void service_review(struct dpdk_device *device);

/* Returns once the device carries traffic, or at the deadline. */
void service_await(struct dpdk_device *device, weft_time deadline);

/* From now on, a port that stops is no fault. */
void service_end(struct dpdk_device *device);

/* state.c */

int dpdk_read_state(struct packet_device *packet, weft_device *out);

/* Each reads from a running port. Precondition: its lock is held. */
void port_read_link(struct dpdk_port *port);
void port_read_counts(struct dpdk_port *port);

/* supervisor.c */

/* Returns once the port has started, or has failed to. Either way supervisor_end follows. */
int supervisor_begin(struct dpdk_port *port);

/* Closes the port. */
void supervisor_end(struct dpdk_port *port);

/* It never waits. */
void supervisor_tell(struct dpdk_port *port, enum port_event event);
