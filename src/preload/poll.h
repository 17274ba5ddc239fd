/* poll and select, over the stack's descriptors and the kernel's together. */
#pragma once

#include <poll.h>
#include <sys/select.h>
#include <weft/time.h>

/* Whether any of the descriptors may be on the stack. */
bool poll_involves_stack(const struct pollfd *fds, nfds_t count);
bool select_involves_stack(int count, fd_set *const sets[3]);

/* Each takes the lock, and returns as the system call does. */
int poll_mixed(struct pollfd *fds, nfds_t count, weft_time deadline);
int select_mixed(int count, fd_set *const sets[3], weft_time deadline);
