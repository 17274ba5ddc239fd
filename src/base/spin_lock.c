/* Waiting for a spin lock. */
#include "base/spin_lock.h"

#include <sched.h>

void spin_lock_take_slowly(spin_lock *lock)
{
    enum { LONGEST_PAUSE = 256 };

    /* Backing off lets the holder go on with its cache line. At length it may have lost its CPU. */
    for (unsigned pause = 4; atomic_load_explicit(lock, memory_order_relaxed) ||
                             atomic_exchange_explicit(lock, true, memory_order_acquire);
         pause = MIN(2 * pause, LONGEST_PAUSE)) {
        spin_pause(pause);
        if (pause == LONGEST_PAUSE)
            sched_yield();
    }
}
