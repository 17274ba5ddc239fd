/*
 * For a device that Weft shares with the kernel. The kernel keeps the addresses, routes and
 * neighbours, and gets every packet that Weft has not claimed. Any reactor may use this.
 */
#pragma once

#include "net/endpoint.h"
#include "stack/port_table.h"
#include "stack/route.h"

/* Precondition: it is of an IP family. */
static inline union ip_address ip_of(const weft_address *address)
{
    union ip_address ip;

    if (address->any.sa_family == AF_INET)
        return ip_from_v4(address->v4.sin_addr.s_addr);
    memcpy(&ip, &address->v6.sin6_addr, sizeof ip);
    return ip;
}

/* In place, since copying an address that has just been made would stall. */
HOT_PATH void address_set(weft_address *address, const union ip_address *ip, in_port_t port,
                          uint32_t scope)
{
    if (ip_is_v4(ip)) {
        memset(address, 0, sizeof *address);
        address->v4 = (struct sockaddr_in){AF_INET, port, {ip_to_v4(ip)}};
        return;
    }
    address->v6 =
        (struct sockaddr_in6){AF_INET6, port, .sin6_scope_id = ip_is_link_local(ip) ? scope : 0};
    memcpy(&address->v6.sin6_addr, ip, sizeof *ip);
}

static inline weft_address address_of(const union ip_address *ip, in_port_t port, uint32_t scope)
{
    weft_address address = {0};

    address_set(&address, ip, port, scope);
    return address;
}

/* What a reactor reads from its channel. A message about a neighbour ends before `ip`. */
struct host_news {
    union ip_address neighbor; /* none if the news is `ip` */
    uint8_t mac[MAC_SIZE];
    struct ip_config ip;
};

struct shared_host {
    /* By reactor: a packet socket. Writing a union ip_address to it asks for that neighbour. */
    const int *channels;
    /* The kernel's own range, so that a connect takes no port that a service may want. */
    uint16_t first_source_port;
    uint16_t last_source_port;

    /* Packets to the address come to Weft while it has more claims than releases. */
    void (*claim)(struct shared_host *host, int type, const struct port_entry *address);
    void (*release)(struct shared_host *host, int type, in_port_t port);

    /* For an outgoing connection. Returns a socket that holds its port, -EAGAIN, or an error. */
    int (*take_flow)(struct shared_host *host, const struct flow *flow);
    void (*release_flow)(struct shared_host *host, const struct flow *flow, int holder);
};

/* Keeps the kernel from giving the address out, and fills in a port of 0. A socket, or -errno. */
int hold_address(int type, struct port_entry *address, uint32_t scope);
