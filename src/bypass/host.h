/*
 * For a device that Weft shares with the kernel. The kernel keeps the addresses, routes and
 * neighbours, and gets every packet that Weft has not claimed. Any reactor may use this.
 */
#pragma once

#include "net/endpoint.h"
#include "stack/stack.h"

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

/* What a reactor reads from its channel. */
struct host_news {
    union ip_address neighbor; /* none if the news is that something else has changed */
    uint8_t mac[MAC_SIZE];
};

/* A packet that the host's firewall has let in. `bytes` start at its TCP or UDP header. */
struct admitted_packet {
    struct flow flow;
    uint8_t protocol;
    bool checksum_good;
    uint32_t size;
    const void *bytes;
};

typedef void admitted_handler(void *argument, const struct admitted_packet *packet);

/* One reactor's dealings with the kernel. Only that reactor uses it, and the host frees it. */
struct host_link {
    const struct host_link_ops *ops;
    int channel;     /* a packet socket. Writing a union ip_address to it asks for that neighbour */
    int admitted_fd; /* turns readable when take_admitted has something */
};

struct host_link_ops {
    /*
     * Reads the host's present state, and returns whether news of neighbours has been lost. Call
     * `caught_up` once the stack has acted on it.
     */
    bool (*refresh)(struct host_link *link, struct ip_config *ip, struct host_policy *policy);
    void (*caught_up)(struct host_link *link);

    /* These three are the stack's hooks route, send_by_host and host_translates. */
    struct way (*route)(struct host_link *link, const struct ip_config *ip, const struct flow *flow,
                        uint8_t protocol, struct counters *counters);
    int (*send)(struct host_link *link, const void *packet, size_t size, const union ip_address *to,
                const struct way *way);
    bool (*translates)(struct host_link *link, const struct flow *flow, uint8_t protocol);

    /* Handles some of the packets that wait, and returns whether more may. */
    bool (*take_admitted)(struct host_link *link, admitted_handler *handler, void *argument);
    /* As the process ends: from now on the kernel keeps what its firewall admits. */
    void (*stop_admitting)(struct host_link *link);

    /* While the host filters, a connection's segments come straight to Weft only if it is listed.
     */
    bool (*can_list)(struct host_link *link, const struct flow *flow);
    bool (*list)(struct host_link *link, const struct flow *flow);
    void (*unlist)(struct host_link *link, const struct flow *flow);
    /* The kernel is to keep the TCP flow's next segment, and not hand it back. */
    void (*disown)(struct host_link *link, const struct flow *flow);
    /* Removes conntrack's entry for a connection, of which it has seen only the handshake. */
    void (*untrack)(struct host_link *link, const struct flow *flow);
};

struct shared_host {
    struct host_link *const *links; /* by reactor */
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
