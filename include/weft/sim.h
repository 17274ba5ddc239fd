/*
 * A simulation: hosts on one Ethernet, in the calling thread, on a virtual clock. Each runs an
 * unchanged program over Weft's own TCP/IP, and one seed decides the whole run. docs/guide/sim.md
 * has an example. A fiber of the simulation may make any of these calls but those that run it.
 */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_sim weft_sim;
typedef struct weft_sim_host weft_sim_host; /* valid until weft_sim_end */

/*
 * WEFT_SIM_SEED in the environment replaces `seed`. From here until weft_sim_end, a crash or an
 * exit logs the seed. A process has one simulation at a time: a second is -EBUSY.
 */
int weft_sim_new(weft_sim **out, uint64_t seed);

/*
 * Stops the hosts that still run, lets them shut down, and frees everything. Returns 0, or the
 * run's first failure, which has been logged: an error in setting up or waiting, what a `start`
 * returned if that was not 0, or -ENOTRECOVERABLE for a frame or a connection that was never
 * returned.
 */
int weft_sim_end(weft_sim *sim);

uint64_t weft_sim_seed(const weft_sim *sim);

/* A number under `limit` that the seed decides, for a test's own choices. 0 is no limit. */
uint64_t weft_sim_random(weft_sim *sim, uint64_t limit);

/* The clock that weft_now reads on every host. The seed decides where it starts. */
weft_time weft_sim_now(const weft_sim *sim);

/* Hosts. */

typedef enum weft_sim_congestion { WEFT_SIM_CUBIC, WEFT_SIM_NEWRENO } weft_sim_congestion;

/* `ip` and `start` are required. Any other that is 0 is the default. */
typedef struct weft_sim_config {
    const char *ip; /* as --ip: "10.0.0.1/24, fd00::1/64" */
    int (*start)(void *arg);
    void *arg;
    unsigned reactors; /* 1 */
    unsigned queues;   /* one for each reactor */
    unsigned mtu;      /* 1500 */
    unsigned vlan;
    weft_sim_congestion congestion;
    weft_time drain;        /* 30 s, as --drain */
    bool offload_checksums; /* the device finishes and checks them */
    bool offload_segments;  /* and cuts TCP into segments too */
    unsigned frames;        /* 8,192 for each reactor; down to 64, for a device that runs short */
    size_t memory;          /* as --memory: 1 GiB, so that a run is the same on any machine */
} weft_sim_config;

/*
 * Adds a host, which runs start(arg) as weft_main does. `out` may be NULL. Returns 0, or logs why
 * and returns -EINVAL, -EADDRINUSE, -ENOSPC past 64 hosts, -ENOMEM or -EMFILE.
 */
WEFT_INLINE int weft_sim_add(weft_sim *sim, weft_sim_host **out, const weft_sim_config *config);

/* Begins its shutdown, as SIGTERM does. */
void weft_sim_stop(weft_sim_host *host);

/*
 * Cuts its power: it sends nothing more, and its fibers stand still. weft_sim_end cancels them,
 * with the host unplugged, so that they free what they hold.
 */
void weft_sim_crash(weft_sim_host *host);

/* Crashes it if it runs, and starts its program afresh. Returns 0, -ENOMEM or -EMFILE. */
int weft_sim_restart(weft_sim_host *host);

/* Running. */

/*
 * Runs until the host has ended or crashed, for at most `limit` of virtual time. Returns 0, what
 * its `start` returned, -ETIMEDOUT, or -EDEADLK if nothing can ever happen again. All but 0 are
 * logged with the seed.
 */
int weft_sim_wait(weft_sim_host *host, weft_time limit);

/*
 * Lets `duration` of virtual time pass, and returns 0. With WEFT_FOREVER it runs until every host
 * has ended, or returns -EDEADLK.
 */
int weft_sim_run(weft_sim *sim, weft_time duration);

/* Links. */

/* The way from one host to another. Zeroed, it is perfect. Chances are from 0 to 1, by frame. */
typedef struct weft_sim_link {
    weft_time delay;  /* beyond the 10 us that every frame takes */
    weft_time jitter; /* up to this much more, in order */
    double loss;
    double duplicate;
    double reorder; /* it is held back, for up to `delay` and 100 us */
    double corrupt; /* one bit that a checksum covers; a frame that has none is lost */
    uint64_t bits_per_second;
    size_t
        queue_bytes;   /* that may wait for that rate: by default 100 ms of it, or 64 KiB if more */
    size_t mark_bytes; /* with more than this waiting, ECN marks what it can */
    unsigned mtu;      /* larger packets vanish, with no ICMP */
} weft_sim_link;

/*
 * Sets one direction. A NULL host is every host, those added later too. Frames already on their way
 * still arrive. Returns 0, or logs why and returns -EINVAL.
 */
WEFT_INLINE int weft_sim_set_link(weft_sim *sim, const weft_sim_host *from, const weft_sim_host *to,
                                  const weft_sim_link *link);

/* Cut and mend both directions, and keep their settings. NULL is again every host. */
void weft_sim_partition(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b);
void weft_sim_heal(weft_sim *sim, const weft_sim_host *a, const weft_sim_host *b);

/* Looking on. */

/* Of every frame sent so far, with its sender and its time. */
uint64_t weft_sim_digest(const weft_sim *sim);

/* A counter of docs/reference/limits.md or docs/guide/sim.md, over all its reactors and restarts,
 * or -ENOENT. */
int64_t weft_sim_counter(const weft_sim_host *host, const char *name);

/* Sees each Ethernet frame as it is sent, and returns false to drop it. It must not wait. */
typedef bool weft_sim_filter(weft_sim_host *sender, const void *frame, size_t size, void *arg);

/* NULL for none. */
void weft_sim_set_filter(weft_sim *sim, weft_sim_filter *filter, void *arg);

/* Gives a copy of an Ethernet frame to the host's device, over no link. Returns 0 or -ENOBUFS. */
int weft_sim_inject(weft_sim_host *host, const void *frame, size_t size);

/* Its device's six bytes. */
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
