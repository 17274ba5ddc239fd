/* When a datagram or a raw frame arrived. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/* What took a timestamp. Weft uses the earliest that it can get, and puts it on weft_now's clock.
 */
typedef enum weft_timestamp_kind {
    WEFT_TIMESTAMP_POLL,   /* Weft, as it took the frame. Any wait in the device is hidden */
    WEFT_TIMESTAMP_KERNEL, /* the kernel or the XDP program, as the NIC's driver delivered it */
    WEFT_TIMESTAMP_NIC,    /* the NIC, or the simulator's device */
} weft_timestamp_kind;

WEFT_END_API
