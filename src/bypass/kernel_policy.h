/* The bypass driver's part in sharing a device with the kernel. */
#pragma once

#include "bypass/driver.h"

/* kernel_policy.c */

/* Returns 0 or -errno. Either way, bypass_leave_host follows. */
int bypass_join_host(struct bypass_driver *driver);
void bypass_leave_host(struct bypass_driver *driver);

/* tcp.c */

/* The host has begun to filter, and must not judge the connections that are open already. */
void bypass_list_connections(struct bypass_driver *driver);
