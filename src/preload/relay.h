/*
 * The slow way to use a connection, where this library cannot follow it. Its kernel socket is
 * connected over loopback, and a fiber copies between the other end and the stack. Every descriptor
 * of it, in any process, then works as it is.
 */
#pragma once

#include "preload/file.h"

/* With the lock. `fd` is its kernel socket. On failure it logs why, and resets the connection. */
void relay_begin_for(struct file *file, int fd);

/* With the lock. Whether any may have more to send to its peer. */
bool relays_have_output(void);

/* The same as relay_begin_for, but it takes the lock. Other sockets move to the kernel. */
void socket_expose(int fd);

/* Whether the socket is relayed. If so, it gives the true address of that end. It needs no lock. */
bool relay_address(int fd, bool peer, weft_address *out);
