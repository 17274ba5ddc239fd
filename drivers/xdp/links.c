/* Reading interfaces by rtnetlink, and their XDP features by the netdev family. */
#include "xdp/links.h"

#include <linux/genetlink.h>
#include <linux/if.h>
#include <linux/if_bonding.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <weft/log.h>

#include "stack/wire.h"
#include "xdp/netlink_message.h"

/* From <linux/netdev.h>, which Linux 6.1's headers lack. */
enum { NETDEV_GET = 1, NETDEV_IFINDEX = 1, NETDEV_XDP_FEATURES = 3, NETDEV_ZERO_COPY_PARTS = 4 };

struct visitor {
    void (*visit)(const struct link *link, void *data);
    void *data;
};

static int ask(int bus, struct netlink_request *request, mnl_cb_t on_reply, void *data)
{
    struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC);

    if (!socket)
        return -errno;

    const int error = netlink_exchange(socket, request, on_reply, data);

    mnl_socket_close(socket);
    return error;
}

static const struct nlattr *attribute(const struct nlmsghdr *message, uint16_t type)
{
    return netlink_find(message, sizeof(struct ifinfomsg), type);
}

static const char *text_of(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_str(attribute) : "";
}

static uint16_t vlan_of(const struct nlattr *data)
{
    const struct nlattr *id = netlink_find_nested(data, IFLA_VLAN_ID);
    const struct nlattr *type = netlink_find_nested(data, IFLA_VLAN_PROTOCOL);

    return id && type && mnl_attr_get_u16(type) == htons(ETHER_TYPE_VLAN) ? mnl_attr_get_u16(id)
                                                                          : 0;
}

/* In LACP mode too, a member is active only while it is in the aggregate that is in use. */
static bool is_standby(const struct nlattr *data)
{
    const struct nlattr *state = netlink_find_nested(data, IFLA_BOND_SLAVE_STATE);

    return state && mnl_attr_get_u8(state) != BOND_STATE_ACTIVE;
}

static void read_stacking(const struct nlmsghdr *message, struct link *link)
{
    const struct nlattr *info = attribute(message, IFLA_LINKINFO);
    const char *master_kind = text_of(netlink_find_nested(info, IFLA_INFO_SLAVE_KIND));

    weft_format(link->kind, sizeof link->kind, "%s",
                text_of(netlink_find_nested(info, IFLA_INFO_KIND)));
    /* A veth's link is its peer. */
    if (!attribute(message, IFLA_LINK_NETNSID) && strcmp(link->kind, "veth") != 0)
        link->parent = (int)netlink_word(attribute(message, IFLA_LINK));
    if (link->parent && strcmp(link->kind, "vlan") == 0)
        link->vlan = vlan_of(netlink_find_nested(info, IFLA_INFO_DATA));
    /* A VRF only chooses a routing table. */
    if (strcmp(master_kind, "vrf") != 0)
        link->master = (int)netlink_word(attribute(message, IFLA_MASTER));
    if (strcmp(master_kind, "bond") == 0)
        link->standby = is_standby(netlink_find_nested(info, IFLA_INFO_SLAVE_DATA));
}

static int on_link(const struct nlmsghdr *message, void *data)
{
    const struct visitor *visitor = data;
    const struct ifinfomsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *mac = attribute(message, IFLA_ADDRESS);
    const struct nlattr *counts = attribute(message, IFLA_STATS64);
    struct link link = {
        .ifindex = header->ifi_index,
        .is_ethernet =
            header->ifi_type == ARPHRD_ETHER && mac && mnl_attr_get_payload_len(mac) == MAC_SIZE,
        .mtu = (uint16_t)MIN(netlink_word(attribute(message, IFLA_MTU)), UINT16_MAX),
        .has_carrier = header->ifi_flags & IFF_LOWER_UP,
        .allocated_queues = netlink_word(attribute(message, IFLA_NUM_RX_QUEUES)),
    };

    weft_format(link.name, sizeof link.name, "%s", text_of(attribute(message, IFLA_IFNAME)));
    if (link.is_ethernet)
        memcpy(link.mac, mnl_attr_get_payload(mac), MAC_SIZE);
    if (counts)
        memcpy(&link.counts, mnl_attr_get_payload(counts),
               MIN(mnl_attr_get_payload_len(counts), sizeof link.counts));
    read_stacking(message, &link);
    visitor->visit(&link, visitor->data);
    return MNL_CB_OK;
}

static void copy_link(const struct link *link, void *out)
{
    *(struct link *)out = *link;
}

int link_read(int ifindex, struct link *link)
{
    struct netlink_request request;
    struct ifinfomsg *header = netlink_begin(&request, RTM_GETLINK, 0, sizeof *header);

    *link = (struct link){0};
    header->ifi_index = ifindex;
    return ask(NETLINK_ROUTE, &request, on_link, &(struct visitor){copy_link, link});
}

int link_for_each_member(int master, void (*visit)(const struct link *member, void *data),
                         void *data)
{
    struct netlink_request request;

    netlink_begin(&request, RTM_GETLINK, NLM_F_DUMP, sizeof(struct ifinfomsg));
    mnl_attr_put_u32(netlink_header(&request), IFLA_MASTER, (uint32_t)master);
    return ask(NETLINK_ROUTE, &request, on_link, &(struct visitor){visit, data});
}

static struct nlmsghdr *begin_generic(struct netlink_request *request, uint16_t family,
                                      uint8_t command)
{
    struct genlmsghdr *header = netlink_begin(request, family, 0, sizeof *header);

    *header = (struct genlmsghdr){.cmd = command, .version = 1};
    return netlink_header(request);
}

static int on_family(const struct nlmsghdr *message, void *family)
{
    const struct nlattr *id = netlink_find(message, GENL_HDRLEN, CTRL_ATTR_FAMILY_ID);

    *(uint16_t *)family = id ? mnl_attr_get_u16(id) : 0;
    return MNL_CB_OK;
}

static int on_features(const struct nlmsghdr *message, void *features)
{
    const struct nlattr *flags = netlink_find(message, GENL_HDRLEN, NETDEV_XDP_FEATURES);

    *(struct xdp_features *)features = (struct xdp_features){
        .known = flags != NULL,
        .flags = flags ? mnl_attr_get_u64(flags) : 0,
        .zero_copy_parts = netlink_word(netlink_find(message, GENL_HDRLEN, NETDEV_ZERO_COPY_PARTS)),
    };
    return MNL_CB_OK;
}

struct xdp_features link_xdp_features(int ifindex)
{
    /* Asked for once, since each request for a family that is missing makes the kernel run
     * modprobe. */
    static _Atomic int family = -1;
    struct netlink_request request;
    struct xdp_features features = {0};

    if (family < 0) {
        uint16_t found = 0;

        mnl_attr_put_strz(begin_generic(&request, GENL_ID_CTRL, CTRL_CMD_GETFAMILY),
                          CTRL_ATTR_FAMILY_NAME, "netdev");
        ask(NETLINK_GENERIC, &request, on_family, &found);
        family = found;
    }
    if (family > 0) {
        mnl_attr_put_u32(begin_generic(&request, (uint16_t)family, NETDEV_GET), NETDEV_IFINDEX,
                         (uint32_t)ifindex);
        ask(NETLINK_GENERIC, &request, on_features, &features);
    }
    return features;
}
