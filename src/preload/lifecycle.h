/* Starting the stack at its first use, and stopping it as the process ends. */
#pragma once

#include <stdbool.h>
#include <weft/address.h>
#include <weft/time.h>

/* These are called with the lock. */

/* Sets running_net if it can. If another process has the device, returns when to try again. */
weft_time lifecycle_start(void);

/* Logs the ready line, once. `listening` may be NULL. Precondition: the stack runs. */
void lifecycle_announce(const weft_address *listening);

bool lifecycle_uses_dpdk(void);

/* Whether it is one of --ip. */
bool lifecycle_is_given_address(const weft_address *address);

void lifecycle_before_fork(void);

/* In the child of a fork: closes what belongs to the parent's stack. */
void lifecycle_forget(void);

/* These take the lock. */

/* Starts the stack if it may be needed, while the process still has the right to. */
void lifecycle_before_losing_privileges(void);

/* Closes every socket on the stack, and waits up to --drain until their output is delivered. */
void lifecycle_finish(void);
