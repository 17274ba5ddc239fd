/*
 * THE CONGESTION SEAM. A controller owns the window, in slow start and in recovery too, and the
 * pacing rate. TCP finds the losses and tells it what happens. Sizes are in bytes, and rates in
 * bytes a second.
 */
#pragma once

#include "stack/tcp/congestion/delivery_rate.h"

/* Each but the first lasts until `recovery.end` is acknowledged. */
enum __attribute__((packed)) tcp_phase {
    TCP_PHASE_OPEN,
    TCP_PHASE_REDUCING, /* for a congestion mark, with nothing lost */
    TCP_PHASE_RECOVERING,
    TCP_PHASE_TIMED_OUT,
};

/* All that a connection's fixed block holds for its controller. */
struct congestion {
    uint32_t window;
    uint32_t threshold; /* of slow start; UINT32_MAX for none */
    const struct congestion_ops *ops;
    struct rate_sampler *sampler; /* NULL unless the controller is model-based */
    void *state;                  /* the controller's: NULL until it is first called, then zeroed */
};

/* The connection as a controller sees it. */
struct congestion_input {
    weft_time now;
    uint32_t mss;
    uint32_t srtt_us;
    uint32_t initial_window;
    uint32_t snd_una;
    uint32_t snd_nxt;
    uint32_t pipe; /* what is thought to be in the network */
    uint32_t sent_in_recovery;
    enum tcp_phase phase;
    bool sack;

    /* The rest is only for on_ack. */
    bool was_window_limited; /* what is delivered shows that a larger window could be used */
    bool advanced;           /* snd_una has moved */
    uint32_t delivered;
    uint32_t lost;
    uint32_t rtt_us; /* 0 if the ACK measures none */
    struct rate_sample sample;
};

enum congestion_event {
    CONGESTION_START,
    CONGESTION_RECOVERY_BEGINS, /* the phase is no longer TCP_PHASE_OPEN */
    CONGESTION_RECOVERY_ENDS,   /* the phase is about to be that again */
    CONGESTION_UNDO,            /* the last recovery was spurious */
    CONGESTION_TIMEOUT,         /* each one, and after CONGESTION_RECOVERY_BEGINS */
    CONGESTION_TAIL_LOSS,       /* a probe has repaired a loss, with no recovery */
    CONGESTION_RESTART,         /* it is about to send after a pause */
};

struct congestion_ops {
    const char *name;
    size_t state_size;
    /*
     * It hears of every ACK, with a rate sample, and every segment is paced. It ignores ECN. Any
     * other controller is not even started until the window is the limit or there is congestion.
     */
    bool is_model_based;
    void (*on_ack)(struct congestion *congestion, const struct congestion_input *input);
    void (*on_event)(struct congestion *congestion, enum congestion_event event,
                     const struct congestion_input *input);
    /* Above 0, or UINT64_MAX for no limit. `state` may be NULL. */
    uint64_t (*pacing_rate)(const struct congestion *congestion, uint32_t mss, uint32_t srtt_us);
};

extern const struct congestion_ops congestion_bbr;
extern const struct congestion_ops congestion_cubic;
extern const struct congestion_ops congestion_newreno;
