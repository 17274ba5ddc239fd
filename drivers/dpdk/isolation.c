/*
 * A port that the kernel drives too, and that the host has an address on. Flow rules bring Weft
 * only what is sent to its own addresses. ARP, neighbour discovery and multicast are for both, and
 * a rule cannot copy a frame, so the host keeps those and Weft reads them from a packet socket.
 */
#include <ifaddrs.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/icmp6.h>
#include <rte_flow.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dpdk/dpdk.h"

enum { COPIES_AT_ONCE = 32 };

/* A VLAN, a bond or Azure's synthetic device on top of the port has its MAC address. */
static bool is_on_port(const struct ifaddrs *all, const char *name,
                       const struct rte_ether_addr *mac)
{
    for (; all; all = all->ifa_next) {
        const struct sockaddr_ll *link = (const struct sockaddr_ll *)all->ifa_addr;

        if (link && link->sll_family == AF_PACKET &&
            strlen(all->ifa_name) == strcspn(name, ":") && /* an IPv4 label may follow */
            strncmp(all->ifa_name, name, strlen(all->ifa_name)) == 0)
            return memcmp(link->sll_addr, mac->addr_bytes, MAC_SIZE) == 0;
    }
    return false;
}

static bool is_hosts_own(const struct sockaddr *address, const struct ip_config *wefts)
{
    union ip_address ip;

    if (address && address->sa_family == AF_INET)
        ip = ip_from_v4(((const struct sockaddr_in *)address)->sin_addr.s_addr);
    else if (address && address->sa_family == AF_INET6)
        memcpy(&ip, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof ip);
    else
        return false;
    return !ip_is_link_local(&ip) && !(wefts && ip_is_local(wefts, &ip));
}

/* Sets `name` to an interface on the port that has an address of the host's, if there is one. */
static int find_host_interface(const struct dpdk_port *port, char name[IFNAMSIZ])
{
    struct rte_ether_addr mac;
    struct ifaddrs *all;

    if (rte_eth_macaddr_get(port->id, &mac) != 0 || getifaddrs(&all) < 0)
        return -errno;
    for (const struct ifaddrs *one = all; one && !*name; one = one->ifa_next)
        if (is_hosts_own(one->ifa_addr, port->device->request.ip) &&
            is_on_port(all, one->ifa_name, &mac))
            snprintf(name, IFNAMSIZ, "%s", one->ifa_name);
    freeifaddrs(all);
    return 0;
}

/* The kernel has taken the VLAN tag out of the frame by the time that the filter runs. */
static int open_host_socket(struct dpdk_port *port, int interface)
{
    const uint32_t ip_offset = sizeof(struct ether_header);
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)SKF_AD_OFF + SKF_AD_VLAN_TAG_PRESENT),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 2, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)SKF_AD_OFF + SKF_AD_VLAN_TAG),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, VLAN_ID_BITS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port->device->request.ip->vlan, 0, 11),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 1, 8, 0), /* to a group, or to all */
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct ether_header, type)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETHER_TYPE_ARP, 6, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETHER_TYPE_IPV6, 0, 6),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip_offset + offsetof(struct ipv6_header, next_header)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_ICMPV6, 0, 4),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ip_offset + sizeof(struct ipv6_header)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ND_NEIGHBOR_SOLICIT, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ND_NEIGHBOR_ADVERT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog program = {COUNT_OF(code), code};
    const struct packet_mreq groups = {.mr_ifindex = interface, .mr_type = PACKET_MR_ALLMULTI};
    const struct sockaddr_ll address = {AF_PACKET, htons(ETH_P_ALL), interface};
    const int fd = port->host_socket =
        socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) < 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) < 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &groups, sizeof groups) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof address) < 0)
        return -errno;
    return 0;
}

int isolation_choose(struct dpdk_port *port, const struct rte_eth_dev_info *info,
                     struct problem *problem)
{
    const struct dpdk_request *request = &port->device->request;
    char interface[IFNAMSIZ] = "";
    int error = port->quirks->host == HOST_HAS_NO_SHARE ? 0 : find_host_interface(port, interface);

    if (!error && !*interface)
        return 0;
    if (!error && (port->quirks->host == HOST_LOSES_ITS_TRAFFIC || request->bond ||
                   request->promiscuous || !request->ip))
        return problem_set(problem, -EBUSY,
                           "use a NIC that the host has no address on, or --driver xdp; only an "
                           "mlx5 --device without --bond or --promiscuous can be shared",
                           "DPDK would take the host's traffic on %s, which is on %s", interface,
                           port->name);
    if (!error)
        error = rte_flow_isolate(port->id, true, &(struct rte_flow_error){0});
    if (!error)
        error = open_host_socket(port, (int)info->if_index);
    if (error)
        return eal_problem(problem, error,
                           "run with CAP_NET_RAW, and allow AF_PACKET and AF_NETLINK sockets",
                           "cannot leave the host its traffic on", port->name);
    port_log(port, WEFT_INFO, "the host uses this port too, so Weft takes only its own addresses",
             "interface", interface);
    return 0;
}

/* For the 2^`free_bits` addresses from `first`. */
static int add_rule(const struct dpdk_port *port, const union ip_address *first, unsigned free_bits,
                    const struct rte_flow_action *action)
{
    const uint16_t vlan = port->device->request.ip->vlan;
    const union ip_address mask = ip_from_halves(UINT64_MAX, UINT64_MAX << free_bits);
    const struct rte_flow_item_vlan tag[2] = {{.hdr.vlan_tci = htons(vlan)},
                                              {.hdr.vlan_tci = htons(VLAN_ID_BITS)}};
    const struct rte_flow_item_ipv4 v4[2] = {{.hdr.dst_addr = ip_to_v4(first)},
                                             {.hdr.dst_addr = ip_to_v4(&mask)}};
    struct rte_flow_item_ipv6 v6[2] = {0};

    memcpy(&v6[0].hdr.dst_addr, first, sizeof *first);
    memcpy(&v6[1].hdr.dst_addr, &mask, sizeof mask);

    const struct rte_flow_item pattern[] = {
        {RTE_FLOW_ITEM_TYPE_ETH},
        {vlan ? RTE_FLOW_ITEM_TYPE_VLAN : RTE_FLOW_ITEM_TYPE_VOID, .spec = tag, .mask = tag + 1},
        ip_is_v4(first)
            ? (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV4, .spec = v4, .mask = v4 + 1}
            : (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV6, .spec = v6, .mask = v6 + 1},
        {RTE_FLOW_ITEM_TYPE_END},
    };
    const struct rte_flow_action actions[] = {*action, {RTE_FLOW_ACTION_TYPE_END}};

    return rte_flow_create(port->id, &(struct rte_flow_attr){.ingress = 1}, pattern, actions,
                           &(struct rte_flow_error){0})
               ? 0
               : -rte_errno;
}

/* A range is cut into aligned blocks, since a rule matches by a mask. */
static int add_range(const struct dpdk_port *port, const struct address_range *range,
                     const struct rte_flow_action *action)
{
    int error = 0;

    for (uint32_t offset = 0; offset < range->count && !error;) {
        const union ip_address first = ip_add(range->first, offset);
        const uint32_t largest = rte_align32prevpow2(range->count - offset);
        const unsigned free_bits = (unsigned)__builtin_ctz(ntohl(first.words[3]) | largest);

        error = add_rule(port, &first, free_bits, action);
        offset += UINT32_C(1) << free_bits;
    }
    return error;
}

int isolation_add_rules(const struct dpdk_port *port, const struct rte_eth_rss_conf *hash)
{
    const struct ip_config *ip = port->device->request.ip;
    uint16_t queues[MAX_QUEUES];
    struct rte_flow_action_rss rss = {.queue_num = port->device->packet.queue_count,
                                      .queue = queues};
    const struct rte_flow_action_queue first_queue = {0};
    struct rte_flow_action action = {RTE_FLOW_ACTION_TYPE_QUEUE, &first_queue};
    int error = 0;

    for (unsigned queue = 0; queue < rss.queue_num; queue++)
        queues[queue] = (uint16_t)queue;
    if (hash) {
        rss.types = hash->rss_hf;
        rss.key = hash->rss_key;
        rss.key_len = hash->rss_key_len;
        action = (struct rte_flow_action){RTE_FLOW_ACTION_TYPE_RSS, &rss};
    }
    for (unsigned i = 0; i < ip->range_count && !error; i++)
        error = add_range(port, &ip->ranges[i], &action);
    return error;
}

void isolation_copy_frames(const struct dpdk_port *port)
{
    struct dpdk_device *device = port->device;
    const uint16_t vlan = device->request.ip->vlan;
    const uint16_t tag[] = {htons(ETHER_TYPE_VLAN), htons(vlan)};
    const size_t tag_size = vlan ? sizeof tag : 0;
    const size_t macs_size = offsetof(struct ether_header, type);
    uint8_t frame[MAX_MTU + FRAME_OVERHEAD];
    struct iovec parts[] = {
        {frame, macs_size},
        {frame + macs_size + tag_size, device->packet.mtu + sizeof(uint16_t)},
    };

    memcpy(frame + macs_size, tag, tag_size);
    for (unsigned copies = 0; copies < COPIES_AT_ONCE; copies++) {
        const ssize_t size = readv(port->host_socket, parts, COUNT_OF(parts));

        if (size < (ssize_t)sizeof(struct ether_header))
            return;
        queue_post(port, device->to_receive, frame, (size_t)size + tag_size);
    }
}
