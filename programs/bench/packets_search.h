/*
 * The procedures of RFC 2544. They have no I/O and no clock: a tester runs their trials. Functions
 * that return int give 0, or the tester's error.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* How far off a result may be, as a share of it, unless it is called noisy. */
#define ACCURACY 0.02

struct offer {
    const char *purpose; /* for the progress line */
    unsigned frame_size; /* 0 for that of --size or --imix */
    double rate;         /* frames a second; 0 for as many as go */
    uint64_t frames;     /* the length of a burst; 0 to send for the whole duration */
};

struct outcome {
    uint64_t sent;
    uint64_t lost;
    /* How much loss the tester itself may have caused, by dropping frames or by catching up. */
    uint64_t doubtful;
    double seconds; /* of sending */
    double latency_p10_us;
    double latency_us; /* the median */
    double latency_p99_us;
};

struct tester {
    int (*run)(const struct offer *offer, struct outcome *outcome);
    void (*keep)(void);    /* says that the last trial is a search's best so far. May be NULL */
    double most_rate;      /* 0 for as many as go */
    double permitted_loss; /* as a share of the frames sent */
    unsigned burst_searches;
};

static inline double outcome_rate(const struct outcome *outcome)
{
    return outcome->sent ? (double)outcome->sent / outcome->seconds : 0;
}

/* packets_search.c */

struct finding {
    struct outcome first; /* the trial at the highest load */
    struct outcome best;  /* the highest load that passed; zeroed if none did */
    unsigned trials;
    bool at_ceiling; /* the highest load passed, so the device's limit was not found */
    bool noisy;      /* the limit may be over 2% higher */
};

/* Finds the highest rate that passes. If `first` has frames, it finds the longest burst instead. */
int search_limit(const struct tester *tester, struct offer first, struct finding *found);

/* packets_rfc2544.c */

enum { LOSS_STEPS = 10 };

/* A step's load, as a share of the highest. */
static inline double loss_step_share(unsigned step)
{
    return (double)(LOSS_STEPS - step) / LOSS_STEPS;
}

/* The results for one frame size. */
struct rfc2544 {
    unsigned frame_size;
    struct finding throughput;
    struct outcome loaded;   /* at the throughput */
    struct outcome unloaded; /* at a tenth of it */
    unsigned loss_count;
    double loss_percent[LOSS_STEPS];
    double back_to_back_frames;
    double queue_frames;
    bool noisy;
};

int rfc2544_measure(const struct tester *tester, unsigned frame_size, struct rfc2544 *result);
