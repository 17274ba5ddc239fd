/* A task that takes a known share of a CPU, however often its thread is put aside. */
#pragma once

#include <weft/time.h>

static __attribute__((noinline)) void compute(uint64_t steps)
{
    for (uint64_t state = 1; steps > 0; steps--) {
        state = state * UINT64_C(6364136223846793005) + 1;
        __asm__ volatile("" : "+r"(state));
    }
}

/* By the fastest of several trials. */
static inline uint64_t steps_in(weft_time duration)
{
    enum { TRIALS = 20, STEPS = 100000 };
    weft_time fastest = WEFT_FOREVER;

    for (int trial = 0; trial < TRIALS; trial++) {
        const weft_time began = weft_now();

        compute(STEPS);

        const weft_time took = weft_now() - began;

        fastest = took < fastest ? took : fastest;
    }
    return (uint64_t)(duration * STEPS / fastest);
}
