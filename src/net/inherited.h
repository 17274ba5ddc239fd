/* Sockets that the process already has, such as those of systemd's socket activation. */
#pragma once

#include "base/problem.h"
#include "net/endpoint.h"

/*
 * For the address fd://NAME, where NAME is a number, one of systemd's names, or empty. Finds a
 * listening socket or a UDP one, as `type` says, and describes it. The descriptor stays open.
 */
int inherited_find(struct endpoint *endpoint, const char *name, int type, struct problem *problem);

/* Returns 0 for a TCP or Unix stream socket that does not listen, or else why it is not one. */
int inherited_check_connection(int fd);
