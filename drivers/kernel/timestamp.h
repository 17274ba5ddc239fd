/* Choosing between the kernel's timestamp of a datagram and the NIC's. */
#pragma once

#include <weft/time.h>

/*
 * A NIC stamps by its own clock, which means something only where phc2sys or the like keeps it in
 * step with the system's, in UTC or TAI. That shows in its time being a little before the kernel's,
 * but for the leap seconds. Returns whether it is, and moves *kernel_time back to it.
 */
static inline bool adopt_nic_time(weft_time *kernel_time, weft_time nic_time)
{
    const weft_time most_leap_seconds = 64;
    const weft_time lead = nic_time - *kernel_time + WEFT_MILLISECOND;
    const weft_time delay = WEFT_MILLISECOND - lead % WEFT_SECOND;

    if (lead < 0 || lead / WEFT_SECOND > most_leap_seconds || delay < 0)
        return false;
    *kernel_time -= delay;
    return true;
}
