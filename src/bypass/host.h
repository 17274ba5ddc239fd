/*
 * For a device that Weft shares with the kernel. The kernel keeps the addresses, routes and
 * neighbours, and gets every packet that Weft has not claimed. Any reactor may use this.
 */
#pragma once

#include "stack/route.h"

/* What a reactor reads from its channel. A message about a neighbour ends before `ip`. */
struct host_news {
    in_addr_t neighbor; /* 0 if the news is `ip` */
    uint8_t mac[MAC_SIZE];
    struct ip_config ip;
};

struct shared_host {
    /* By reactor: a packet socket. Writing an in_addr_t to it asks for that neighbour. */
    const int *channels;
    /* The kernel's own range, so that a connect takes no port that a service may want. */
    uint16_t first_source_port;
    uint16_t last_source_port;

    /* Packets to the address come to Weft while it has more claims than releases. */
    void (*claim)(struct shared_host *host, int type, const struct sockaddr_in *address);
    void (*release)(struct shared_host *host, int type, in_port_t port);

    /*
     * For an outgoing connection. Returns a socket that holds its port, -EAGAIN, or another error.
     */
    int (*take_flow)(struct shared_host *host, const struct flow *flow);
    void (*release_flow)(struct shared_host *host, const struct flow *flow, int holder);
};

/*
 * Keeps the kernel from handing the address out, and fills in a port of 0. Returns a socket or an
 * error.
 */
int hold_address(int type, struct sockaddr_in *address);
