/*
 * A simulation: hosts on one Ethernet, in the calling thread, on a virtual clock. Each host runs an
 * unchanged program over Weft's own TCP/IP, and one seed decides the whole run. docs/guide/sim.md
 * has an example. A fiber of the simulation may make any of these calls except those that run the
 * simulation.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_sim weft_sim;
typedef struct weft_sim_host weft_sim_host; /* valid until weft_sim_end */

/*
 * Makes a simulation, which the caller must pass to weft_sim_end. WEFT_SIM_SEED in the environment
 * replaces `seed`. From here until weft_sim_end, a crash or an exit logs the seed. A process has
 * one simulation at a time: the call returns -EBUSY if a simulation or the runtime is already
 * running.
 */
int weft_sim_new(weft_sim **out, uint64_t seed);

/*
 * Stops the hosts that still run, lets them shut down, and frees everything. Returns 0, or the
 * run's first failure, which has been logged: an error in setting up or waiting, what a `start`
 * returned if that was not 0, or -ENOTRECOVERABLE for a frame or a connection that was leaked.
 */
int weft_sim_end(weft_sim *sim);

/* Returns the seed in use. */
uint64_t weft_sim_seed(const weft_sim *sim);

/*
 * Returns a random number below `limit`, derived from the seed, for a test's own choices. A `limit`
 * of 0 means no limit.
 */
uint64_t weft_sim_random(weft_sim *sim, uint64_t limit);

/* The clock that weft_now reads on every host. The seed decides where it starts. */
weft_time weft_sim_now(const weft_sim *sim);

/* Hosts. */

typedef enum weft_sim_congestion {
    WEFT_SIM_CUBIC,
    WEFT_SIM_NEWRENO,
    WEFT_SIM_BBR
} weft_sim_congestion;

/* `ip` and `start` are required. Any other field that is 0 takes its default. */
typedef struct weft_sim_config {
    const char *ip; /* as --ip: "10.0.0.1/24, fd00::1/64" */
    int (*start)(void *arg);
    void *arg;
    unsigned reactors; /* Default: 1. */
    unsigned queues;   /* The device's queues. Default: one for each reactor. */
    unsigned mtu;      /* Default: 1500. */
    unsigned vlan;
    weft_sim_congestion congestion;
    weft_time drain;        /* As --drain. Default: 30 s. */
    bool offload_checksums; /* the device computes and verifies checksums */
    bool offload_segments;  /* the device also does TCP segmentation */
    /*
     * Frame buffers for each reactor. As few as 64 simulate a device that runs short.
     * Default: 8,192.
     */
    unsigned frames;
    /* As --memory. Default: 1 GiB, so that a run is the same on any machine. */
    size_t memory;
} weft_sim_config;

/*
 * Adds a host, which runs start(arg) as weft_main does. `out` may be NULL. Returns 0, or logs why
 * and returns -EINVAL, -EADDRINUSE, -ENOSPC past 64 hosts, -ENOMEM or -EMFILE.
 */
WEFT_INLINE int weft_sim_add(weft_sim *sim, weft_sim_host **out, const weft_sim_config *config);

/* Begins the host's shutdown, as SIGTERM does. */
void weft_sim_stop(weft_sim_host *host);

/*
 * Cuts the host's power: it sends nothing more, and its fibers stand still. weft_sim_end cancels
 * them, with the host unplugged, so that they free what they hold.
 */
void weft_sim_crash(weft_sim_host *host);

/*
 * Crashes the host if it is running, and starts its program afresh. Returns 0, -ENOMEM or -EMFILE.
 */
int weft_sim_restart(weft_sim_host *host);

/* Running. */

/*
 * Runs the simulation until the host has ended or crashed, for at most `limit` of virtual time.
 * Returns 0, what its `start` returned, -ETIMEDOUT, or -EDEADLK if nothing can ever happen again.
 * Any result but 0 is logged with the seed.
 */
int weft_sim_wait(weft_sim_host *host, weft_time limit);

/*
 * Lets `duration` of virtual time pass, and returns 0. With WEFT_FOREVER it runs until every host
 * has ended, or returns -EDEADLK.
 */
int weft_sim_run(weft_sim *sim, weft_time duration);

/* Links. */

/*
 * One direction of the link between two hosts. A zeroed link has no faults. Probabilities are from
 * 0 to 1, for each frame.
 */
typedef struct weft_sim_link {
    weft_time delay;  /* added to the 10 us that every frame takes */
    weft_time jitter; /* a random extra delay of up to this much, which keeps frames in order */
    double loss;
    double duplicate;
    double reorder; /* the probability that a frame is held back, for up to `delay` plus 100 us */
    /*
     * The probability that one bit covered by a checksum is flipped. A frame with no checksum is
     * lost instead.
     */
    double corrupt;
    uint64_t bits_per_second;
    /*
     * The most bytes that may queue for `bits_per_second`. Default: 100 ms at that rate, or 64 KiB
     * if that is more.
     */
    size_t queue_bytes;
    /* With more than this many bytes queued, ECN-capable packets are marked. */
    size_t mark_bytes;
    unsigned mtu; /* larger packets vanish, with no ICMP */
} weft_sim_link;

/*
 * Sets one direction of a link. A NULL host means every host, including those added later. Frames
 * already on their way still arrive. Returns 0, or logs why and returns -EINVAL.
 */
WEFT_INLINE int weft_sim_set_link(weft_sim *sim, const weft_sim_host *from, const weft_sim_host *to,
                                  const weft_sim_link *link);

/*
 * Cut and restore both directions between two hosts, keeping the link's settings. A NULL host means
 * every host.
 */
void weft_sim_partition(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b);
void weft_sim_heal(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b);

/* Inspection. */

/* Returns a hash of every frame sent so far, with its sender and its time. */
uint64_t weft_sim_digest(const weft_sim *sim);

/*
 * Returns a counter named in docs/reference/limits.md or docs/guide/sim.md, summed over the host's
 * reactors and restarts, or -ENOENT.
 */
int64_t weft_sim_counter(const weft_sim_host *host, const char *name);

/* Sees each Ethernet frame as it is sent, and returns false to drop it. It must not wait. */
typedef bool weft_sim_filter(weft_sim_host *sender, const void *frame, size_t size, void *arg);

/* Sets the simulation's filter. NULL removes it. */
void weft_sim_set_filter(weft_sim *sim, weft_sim_filter *filter, void *arg);

/*
 * Gives a copy of an Ethernet frame to the host's device, bypassing the links. Returns 0 or
 * -ENOBUFS.
 */
int weft_sim_inject(weft_sim_host *host, const void *frame, size_t size);

/* Returns the six bytes of the host's MAC address. */
const uint8_t *weft_sim_mac(const weft_sim_host *host);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_sim_add_sized(weft_sim *sim, weft_sim_host **out, const weft_sim_config *config,
                       size_t config_size);

WEFT_INLINE int weft_sim_add(weft_sim *sim, weft_sim_host **out, const weft_sim_config *config)
{
    return weft_sim_add_sized(sim, out, config, sizeof *config);
}

int weft_sim_set_link_sized(weft_sim *sim, const weft_sim_host *from, const weft_sim_host *to,
                            const weft_sim_link *link, size_t link_size);

WEFT_INLINE int weft_sim_set_link(weft_sim *sim, const weft_sim_host *from, const weft_sim_host *to,
                                  const weft_sim_link *link)
{
    return weft_sim_set_link_sized(sim, from, to, link, sizeof *link);
}

WEFT_END_API
