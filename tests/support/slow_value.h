/* A fiber's value whose destructor waits, and then adds one to an `_Atomic int`. */
#pragma once

#include <weft/weft.h>

static inline void destroy_slowly(void *destroyed)
{
    weft_sleep(WEFT_MILLISECOND);
    ++*(_Atomic int *)destroyed;
}

static inline int keep_value(void *destroyed)
{
    static const weft_key key = {destroy_slowly};

    return weft_key_set(&key, destroyed);
}
