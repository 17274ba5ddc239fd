/*
 * Waiting on descriptors that Weft did not make: pipes, eventfds, a library's sockets. They stay
 * the caller's, who should make them non-blocking. Any number of fibers may wait on the same one.
 * Closing one does not end a wait on it, so cancel the waiter first.
 */
#pragma once

#include <poll.h>
#include <weft/time.h>

WEFT_BEGIN_API

/*
 * Waits until the descriptor is ready for one of `events`, such as POLLIN | POLLOUT. Returns those
 * that it is ready for, with POLLERR and POLLHUP, or -EBADF if it is not open.
 */
int weft_wait_fd(int fd, short events, weft_time deadline);

/*
 * poll(2) for a fiber: waits until any is ready, sets each `revents`, and returns how many are not
 * 0. At the deadline it returns -ETIMEDOUT. In a simulation both calls return -ENOTSUP.
 */
int weft_poll(struct pollfd *fds, size_t count, weft_time deadline);

WEFT_END_API
