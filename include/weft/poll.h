/*
 * Waiting on descriptors that Weft did not make: pipes, eventfds, a library's sockets. The caller
 * still owns them, and should make them non-blocking. Any number of fibers may wait on the same
 * descriptor. Closing a descriptor does not end a wait on it, so cancel the waiter first.
 */
#pragma once

#include <poll.h>
#include <weft/time.h>

WEFT_BEGIN_API

/*
 * Waits until the descriptor is ready for one of `events`, such as POLLIN | POLLOUT. Returns the
 * events that it is ready for, including POLLERR and POLLHUP, or -EBADF if it is not open.
 */
int weft_wait_fd(int fd, short events, weft_time deadline);

/*
 * poll(2) for a fiber: waits until any descriptor is ready, sets each `revents`, and returns how
 * many are not 0. At the deadline it returns -ETIMEDOUT. In a simulation weft_poll and weft_wait_fd
 * return -ENOTSUP.
 */
int weft_poll(struct pollfd *fds, size_t count, weft_time deadline);

WEFT_END_API
