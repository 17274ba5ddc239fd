/*
 * A device has one owner. Of the processes that want it, that is the first to bind an abstract name
 * for it, which belongs to the network namespace and goes with the process. All need the lock.
 */
#pragma once

#include <stdbool.h>

bool ownership_take(const char *device);
void ownership_give_up(void);

/* Once the stack runs: begins to hear ownership_warn_owner. */
void ownership_listen(void);

/*
 * For a master that is forking new workers. An old worker that owns the device is about to close
 * its listeners, so it leaves new connections to the kernel. Returns whether there is an owner.
 */
bool ownership_warn_owner(const char *device);
