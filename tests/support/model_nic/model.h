/*
 * A model NIC: a library to preload into a program whose only DPDK port is net_null0. It makes that
 * port behave as one of the NICs in profiles.c, cabled to a kernel interface.
 *
 * Distributions ship no headers for writing a DPDK driver, so the model replaces the public
 * rte_eth_* functions instead. It calls the real ones where it can. They ask rte_eth_dev_info_get
 * for the device's limits, so the ethdev library's own checks apply to the profile.
 *
 * One thread stands in for the hardware. `nic.lock` guards all that is not atomic, except for a
 * transmit queue, which belongs to the thread that sends on it.
 */
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include "profile.h"

/* The ethdev library's function that the model's hides. */
#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* Holds `nic.lock` until the end of the block. */
#define LOCK_NIC()                                                                                 \
    __attribute__((cleanup(unlock_nic), unused)) const int held = pthread_mutex_lock(&nic.lock)

/* What tests can read. See hardware.c. */
#define MODEL_COUNTERS(X)                                                                          \
    X(received)                                                                                    \
    X(missed)    /* for want of a free descriptor */                                               \
    X(oversized) /* for the port's MTU */                                                          \
    X(no_mbuf)                                                                                     \
    X(chained)                                                                                     \
    X(external_buffers) /* that the program holds now */                                           \
    X(interrupts)                                                                                  \
    X(sent)                                                                                        \
    X(segmented)  /* frames that it cut up */                                                      \
    X(unprepared) /* frames that tx_prepare refused */                                             \
    X(bad_frames) /* that broke a limit, and came to tx_burst */                                   \
    X(flow_restarts)                                                                               \
    X(resets)

enum { PORT = 0, MAX_MODEL_QUEUES = 256, MAX_WIRE_FRAME = 16384 };

enum hash_kind { HASH_TOEPLITZ, HASH_SYMMETRIC, HASH_REVERSED };

struct hash_settings {
    _Alignas(uint32_t) uint8_t key[MAX_KEY_SIZE];
    uint64_t types;
};

/* Where a received frame goes. */
struct steering {
    uint16_t queue;
    bool hashed;
    uint32_t hash;
};

struct headers {
    bool ipv6;
    uint8_t protocol; /* 0 for a fragment */
    const uint8_t *addresses;
    uint16_t address_size;
    uint16_t l4_offset, l4_size;
};

struct nic {
    const struct profile *profile;
    pthread_mutex_t lock;
    int wire; /* a packet socket */
    int host; /* the tap that is the kernel's side of a bifurcated port, or -1 */
    unsigned host_index;
    uint16_t wire_mtu;
    unsigned link_delay_ms;
    enum hash_kind hash;
    bool external_buffers;

    struct rte_eth_conf config;
    uint16_t rx_queue_count, tx_queue_count; /* 0 until it is configured */
    uint16_t mtu;
    struct rte_ether_addr mac;
    _Atomic bool started;
    _Atomic bool link_up;
    _Atomic bool failed;
    bool isolated;
    bool races_next_disable;

#define DECLARE(name) _Atomic uint64_t name;
    struct {
        MODEL_COUNTERS(DECLARE)
    } counters;
#undef DECLARE
};

extern struct nic nic;

static inline void unlock_nic(const int *held)
{
    pthread_mutex_unlock(&nic.lock);
}

static inline bool is_passing_frames(void)
{
    return nic.started && nic.link_up && !nic.failed;
}

/* faults.c */

void faults_probe(void);
void faults_start(void);
void faults_stop(void);
void set_link(bool up);
void fail_device(void);

/* filter.c */

bool filter_admits(const struct rte_ether_addr *destination);
void filter_reset(void);

/* flow.c */

/* Returns whether a rule matches. Here and below, `headers` is NULL for a frame that is not IP. */
bool flow_steer(const uint8_t *frame, const struct headers *headers, struct steering *out);

/* hardware.c */

/* Reads the settings and starts the thread, or ends the process. */
void hardware_start(void);
void hardware_report(const char *occasion);

/* headers.c */

/* Returns false for what is not a whole IP packet. */
bool parse_headers(const uint8_t *frame, size_t size, struct headers *out);

/* The ones' complement sum of the pseudo-header, in network order. */
uint16_t pseudo_header_sum(const struct headers *headers);
uint16_t add_sums(uint16_t left, uint16_t right);

/* receive.c */

int receive_set_up(uint16_t index, uint16_t size, struct rte_mempool *pool);
int receive_start(void);
void receive_attach(struct rte_eth_fp_ops *ops);
void receive_stop(void);
void receive_release(void);

/* Returns false if the frame is not the port's. `frame` has room to be padded. */
bool receive_from_wire(uint8_t *frame, size_t size);

/* rss.c */

int rss_configure(void);
void rss_start(void);
void rss_restart_flow_rules(void);
void rss_change_key_in_secret(void);
uint16_t rss_table_size(void);

/* Returns false if the device does not hash such a packet. */
bool rss_hash(const struct hash_settings *settings, const uint8_t *frame,
              const struct headers *headers, uint32_t *out);
struct steering rss_steer(const uint8_t *frame, const struct headers *headers);

/* transmit.c */

int transmit_set_up(uint16_t index, uint16_t size);
bool transmit_is_set_up(void);
void transmit_attach(struct rte_eth_fp_ops *ops);
void transmit_stop(void);
void transmit_release(void);

/* offloads.c */

/* Does what the mbuf's flags ask for, as far as the device would, and puts the result on the wire.
 */
void send_with_offloads(const struct rte_mbuf *mbuf);
