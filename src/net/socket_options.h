/* A socket's options once they have been checked. They hold no pointer, so they may be copied. */
#pragma once

#include <weft/socket.h>

#include "base/problem.h"
#include "net/endpoint.h"

struct net;

enum socket_use { USE_CONNECT, USE_LISTEN, USE_UDP, USE_OPEN_CONNECTION };

/* Zeroed memory changes nothing. */
struct socket_options {
    weft_address source; /* AF_UNSPEC for none. A wildcard address stands for both families */
    unsigned interface;  /* the kernel's index */
    uint32_t backlog;
    uint32_t receive_queue;
    uint16_t mss;
    uint8_t send_queue_bits; /* its logarithm */
    uint8_t ttl;
    bool sets_traffic_class;
    uint8_t traffic_class; /* the DSCP, in its place in the IP header */
    uint64_t pacing_rate;
    char congestion[16]; /* in lower case */
};

/* `given` may be NULL. */
int socket_options_check(struct socket_options *out, const weft_socket_options *given,
                         enum socket_use use, const struct net *net, struct problem *problem);

/* Sets endpoint->path to the kernel if the interface or the source address is only the kernel's. */
int socket_options_choose_path(const struct socket_options *options, const struct net *net,
                               struct endpoint *endpoint, struct problem *problem);
