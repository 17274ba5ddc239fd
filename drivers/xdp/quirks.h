/* What Weft must know of a kernel driver, and cannot ask it. */
#pragma once

#include <stdbool.h>

struct xdp_quirks {
    const char *driver;
    bool cannot_redirect;       /* it takes an XDP program, and drops what that redirects */
    bool reverses_hash;         /* it reads its RSS key backwards, and starts from all ones */
    bool receives_on_functions; /* frames arrive on it, and on a virtual function under it */
    const char *native_fix;     /* what to try if it refuses a native program, or NULL */
};

/* Never NULL. */
const struct xdp_quirks *xdp_quirks_of(const char *interface);
