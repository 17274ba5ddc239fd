/* Giving a kernel socket its options. Those that are 0 are left as they are. */
#pragma once

#include "net/socket_options.h"

/* All but the source and the backlog. */
int socket_configure(int fd, int family, const struct socket_options *options,
                     struct problem *problem);

void socket_limit_receive_queue(int fd, uint32_t size);

/* AF_UNSPEC if it is no socket. */
int socket_family(int fd);
