/* Closing every socket of a device and binding new ones. Only its supervisor makes these calls. */
#pragma once

#include "xdp/device.h"

/* Whether every group is in charge, and no other process has a part. The caller holds the lock. */
bool rebind_is_allowed(struct xdp_device *device);

/*
 * Goes on in `mode`, or with --xdp-mode auto in the first safer one that works. If none does, it
 * leaves the interface to the kernel and returns the error. -EAGAIN means that nothing was done.
 */
int rebind(struct xdp_device *device, enum xdp_mode mode, struct problem *problem);

/* Closes the sockets, and takes the program off. Returns 0 or -EAGAIN. */
int rebind_give_up(struct xdp_device *device);

/* Has each group act on the device's state. The caller holds the lock. */
void rebind_notify_groups(struct xdp_device *device);
