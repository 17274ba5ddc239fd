/*
 * Telling from a socket's counts that frames are being lost for good. The kernel reports none of
 * these faults. The supervisor takes a sample of each socket every second.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum fault {
    FAULT_NONE,
    FAULT_DEAF,   /* the program redirects frames that the socket neither gets nor drops */
    FAULT_STUCK,  /* the driver takes no frame to send, though it has a link */
    FAULT_CUT,    /* the NIC's buffers are too small */
    FAULT_MERGED, /* in generic mode, frames come longer than the MTU */
};

/* The counts wrap round. */
struct health_sample {
    uint32_t arrived;    /* in the ring, or dropped with a count; read before `redirected` */
    uint32_t redirected; /* by the program */
    uint32_t submitted;
    uint32_t taken; /* by the driver, of those */
    uint32_t cut;
    uint32_t overlong; /* 0 but in generic mode, where they are not just a neighbour's wrong MTU */
    bool has_link;
};

/* It starts zeroed. */
struct health {
    bool has_sample;
    struct health_sample last;
    uint32_t unheard;   /* frames that were redirected since one last arrived */
    unsigned stuck_for; /* samples in a row */
    unsigned strikes;   /* samples with cut or overlong frames */
    unsigned clean_for; /* samples since the last of those */
};

enum fault health_judge(struct health *health, const struct health_sample *sample);
