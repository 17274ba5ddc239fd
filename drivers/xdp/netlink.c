/* rtnetlink requests, through libmnl. */
#include "xdp/netlink.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>

#include "os/raw_call.h"

/* So that neither family crowds the other out. */
enum { MAX_ADDRESSES_OF_A_FAMILY = MAX_ADDRESS_RANGES * 3 / 4 };

struct address_reading {
    int ifindex;
    const struct ip_config *only; /* if not NULL, the addresses to take */
    struct ip_config *ip;
};

void netlink_drain(struct mnl_socket *socket)
{
    while (recv(mnl_socket_get_fd(socket), NULL, 0, MSG_DONTWAIT | MSG_TRUNC) > 0) {
    }
}

int netlink_dump(struct mnl_socket *socket, uint16_t type, size_t header_size, mnl_cb_t on_reply,
                 void *data)
{
    struct netlink_request request;

    netlink_begin(&request, type, NLM_F_DUMP, header_size);
    return netlink_exchange(socket, &request, on_reply, data);
}

int netlink_ask(struct mnl_socket *socket, struct netlink_request *request, mnl_cb_t on_reply,
                void *data)
{
    struct nlmsghdr *message = netlink_header(request);
    alignas(struct nlmsghdr) char reply[2048];

    message->nlmsg_flags &= (uint16_t)~NLM_F_ACK;
    if (raw_send(mnl_socket_get_fd(socket), message, message->nlmsg_len, 0) < 0)
        return -errno;

    const ssize_t size = raw_recv(mnl_socket_get_fd(socket), reply, sizeof reply, MSG_DONTWAIT);

    return size < 0 || mnl_cb_run(reply, (size_t)size, 0, 0, on_reply, data) < 0 ? -errno : 0;
}

void netlink_put_ip(struct netlink_request *request, uint16_t type, const union ip_address *ip)
{
    const size_t size = ip_is_v4(ip) ? sizeof(in_addr_t) : sizeof *ip;

    mnl_attr_put(netlink_header(request), type, size, ip->bytes + sizeof *ip - size);
}

union ip_address netlink_ip(const struct nlattr *attribute)
{
    const size_t size = attribute ? mnl_attr_get_payload_len(attribute) : 0;
    union ip_address ip = {0};

    if (size == sizeof(in_addr_t))
        return ip_from_v4(mnl_attr_get_u32(attribute));
    if (size == sizeof ip)
        memcpy(&ip, mnl_attr_get_payload(attribute), sizeof ip);
    return ip;
}

static bool copy_mac(uint8_t mac[MAC_SIZE], const struct nlattr *attribute)
{
    if (!attribute || mnl_attr_get_payload_len(attribute) != MAC_SIZE)
        return false;
    memcpy(mac, mnl_attr_get_payload(attribute), MAC_SIZE);
    return true;
}

static bool is_text(const struct nlattr *attribute, const char *text)
{
    return attribute && strcmp(mnl_attr_get_str(attribute), text) == 0;
}

static uint16_t vlan_of(const struct nlattr *info)
{
    if (!is_text(netlink_find_nested(info, IFLA_INFO_KIND), "vlan"))
        return 0;

    const struct nlattr *id =
        netlink_find_nested(netlink_find_nested(info, IFLA_INFO_DATA), IFLA_VLAN_ID);
    const struct nlattr *type =
        netlink_find_nested(netlink_find_nested(info, IFLA_INFO_DATA), IFLA_VLAN_PROTOCOL);

    return id && type && mnl_attr_get_u16(type) == htons(ETHER_TYPE_VLAN) ? mnl_attr_get_u16(id)
                                                                          : 0;
}

static int on_link(const struct nlmsghdr *message, void *data)
{
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *counts = netlink_find(message, sizeof *header, IFLA_STATS64);
    struct link_report *link = data;

    link->up = header->ifi_flags & IFF_LOWER_UP;
    if (counts)
        memcpy(&link->counts, mnl_attr_get_payload(counts),
               MIN(mnl_attr_get_payload_len(counts), sizeof link->counts));
    link->mtu =
        (uint16_t)MIN(netlink_word(netlink_find(message, sizeof *header, IFLA_MTU)), UINT16_MAX);
    link->parent = (int)netlink_word(netlink_find(message, sizeof *header, IFLA_LINK));
    link->in_vrf = is_text(netlink_find_nested(netlink_find(message, sizeof *header, IFLA_LINKINFO),
                                               IFLA_INFO_SLAVE_KIND),
                           "vrf");
    if (!netlink_find(message, sizeof *header, IFLA_LINK_NETNSID))
        link->vlan = vlan_of(netlink_find(message, sizeof *header, IFLA_LINKINFO));
    if (header->ifi_type == ARPHRD_ETHER &&
        copy_mac(link->mac, netlink_find(message, sizeof *header, IFLA_ADDRESS)))
        return MNL_CB_OK;
    errno = EMEDIUMTYPE;
    return MNL_CB_ERROR;
}

int netlink_read_link(struct mnl_socket *socket, int ifindex, struct link_report *link)
{
    struct netlink_request request;
    struct ifinfomsg *header = netlink_begin(&request, RTM_GETLINK, 0, sizeof *header);

    *link = (struct link_report){0};
    header->ifi_index = ifindex;
    return netlink_exchange(socket, &request, on_link, link);
}

static bool has_room_for(const struct ip_config *ip, const union ip_address *address)
{
    unsigned alike = 0;

    for (unsigned i = 0; i < ip->range_count; i++)
        alike += ip_is_v4(&ip->ranges[i].first) == ip_is_v4(address);
    return ip->range_count < MAX_ADDRESS_RANGES && alike < MAX_ADDRESSES_OF_A_FAMILY;
}

/* Addresses past the limit are not claimed, so the kernel serves them. */
static int on_address(const struct nlmsghdr *message, void *data)
{
    const struct ifaddrmsg *header = mnl_nlmsg_get_payload(message);
    const struct address_reading *reading = data;
    struct ip_config *ip = reading->ip;

    /* RFC 4862, section 5.4: an address is not the host's until it has proved unique. */
    if (!family_is_ip(header->ifa_family) || (int)header->ifa_index != reading->ifindex ||
        header->ifa_flags & (IFA_F_TENTATIVE | IFA_F_DADFAILED))
        return MNL_CB_OK;

    /* Where there are both, IFA_ADDRESS is the peer's. */
    const struct nlattr *local = netlink_find(message, sizeof *header, IFA_LOCAL);
    const union ip_address address =
        netlink_ip(local ? local : netlink_find(message, sizeof *header, IFA_ADDRESS));

    if ((!reading->only || ip_is_local(reading->only, &address)) && !ip_is_local(ip, &address) &&
        has_room_for(ip, &address))
        ip->ranges[ip->range_count++] = (struct address_range){
            address, 1, mapped_prefix(header->ifa_family, header->ifa_prefixlen)};
    return MNL_CB_OK;
}

int netlink_read_config(struct mnl_socket *socket, int ifindex, const struct ip_config *before,
                        struct ip_config *ip, bool *in_vrf)
{
    struct link_report link;
    int error = netlink_read_link(socket, ifindex, &link);

    memset(ip, 0, sizeof *ip);
    memcpy(ip->mac, link.mac, MAC_SIZE);
    ip->mtu = link.mtu;
    *in_vrf = link.in_vrf;
    ip->scope = (uint32_t)ifindex;
    /* An address that may have connections keeps its place, however many are added. */
    if (!error)
        error = netlink_dump(socket, RTM_GETADDR, sizeof(struct ifaddrmsg), on_address,
                             &(struct address_reading){ifindex, before, ip});
    if (!error)
        error = netlink_dump(socket, RTM_GETADDR, sizeof(struct ifaddrmsg), on_address,
                             &(struct address_reading){ifindex, NULL, ip});
    return error;
}

struct neighbor_report netlink_parse_neighbor(const struct nlmsghdr *message)
{
    const struct ndmsg *header = mnl_nlmsg_get_payload(message);
    struct neighbor_report report = {
        .ifindex = header->ndm_ifindex,
        .fixed =
            header->ndm_state & (NUD_PERMANENT | NUD_NOARP) ||
            header->ndm_flags & NTF_EXT_LEARNED ||
            netlink_word(netlink_find(message, sizeof *header, NDA_FLAGS_EXT)) & NTF_EXT_MANAGED};

    if (family_is_ip(header->ndm_family)) {
        report.ip = netlink_ip(netlink_find(message, sizeof *header, NDA_DST));
        /* The kernel gives an address only while it believes it. */
        report.known = ip_is_unicast(&report.ip) &&
                       copy_mac(report.mac, netlink_find(message, sizeof *header, NDA_LLADDR));
    }
    return report;
}

static int on_neighbor(const struct nlmsghdr *message, void *report)
{
    *(struct neighbor_report *)report = netlink_parse_neighbor(message);
    return MNL_CB_OK;
}

static void ask_about(struct mnl_socket *socket, struct neighbor_report *report, bool use)
{
    struct netlink_request request;
    struct ndmsg *header = netlink_begin(&request, use ? RTM_NEWNEIGH : RTM_GETNEIGH,
                                         use ? NLM_F_CREATE : 0, sizeof *header);
    const bool v4 = ip_is_v4(&report->ip);

    *header = (struct ndmsg){.ndm_family = v4 ? AF_INET : AF_INET6,
                             .ndm_ifindex = report->ifindex,
                             .ndm_flags = use ? NTF_USE : 0};
    netlink_put_ip(&request, NDA_DST, &report->ip);
    netlink_exchange(socket, &request, on_neighbor, report);
}

bool netlink_use_neighbor(struct mnl_socket *socket, int ifindex, const union ip_address *ip,
                          uint8_t mac[MAC_SIZE])
{
    struct neighbor_report report = {.ifindex = ifindex, .ip = *ip};

    ask_about(socket, &report, false);
    /* NTF_USE would make such an entry an ordinary one. */
    if (!report.fixed)
        ask_about(socket, &report, true);
    memcpy(mac, report.mac, MAC_SIZE);
    return report.known;
}
