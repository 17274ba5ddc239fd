/* A lock between threads, for a few instructions. Zeroed memory is unlocked. */
#pragma once

#include <stdatomic.h>

#include "base/compiler.h"

typedef _Atomic bool spin_lock;

static inline void spin_pause(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        cpu_relax();
}

void spin_lock_take_slowly(spin_lock *lock);

static inline void spin_lock_take(spin_lock *lock)
{
    if (unlikely(atomic_exchange_explicit(lock, true, memory_order_acquire)))
        spin_lock_take_slowly(lock);
}

static inline void spin_lock_give(spin_lock *lock)
{
    atomic_store_explicit(lock, false, memory_order_release);
}
