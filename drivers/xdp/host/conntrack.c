/* ctnetlink requests. */
#include "xdp/host/conntrack.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#include "os/raw_call.h"

/* An entry is found by the tuple of either of its directions. */
static void describe(struct netlink_request *request, uint16_t type, const struct flow *flow,
                     uint8_t protocol)
{
    struct nfgenmsg *header =
        netlink_begin(request, NFNL_SUBSYS_CTNETLINK << 8 | type, 0, sizeof *header);
    struct nlmsghdr *message = netlink_header(request);
    const bool v4 = flow_is_v4(flow);
    struct nlattr *tuple = mnl_attr_nest_start(message, CTA_TUPLE_ORIG);
    struct nlattr *part = mnl_attr_nest_start(message, CTA_TUPLE_IP);

    header->nfgen_family = v4 ? AF_INET : AF_INET6;
    netlink_put_ip(request, v4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, &flow->local_ip);
    netlink_put_ip(request, v4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, &flow->remote_ip);
    mnl_attr_nest_end(message, part);
    part = mnl_attr_nest_start(message, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(message, CTA_PROTO_NUM, protocol);
    mnl_attr_put_u16(message, CTA_PROTO_SRC_PORT, flow->local_port);
    mnl_attr_put_u16(message, CTA_PROTO_DST_PORT, flow->remote_port);
    mnl_attr_nest_end(message, part);
    mnl_attr_nest_end(message, tuple);
}

static int on_entry(const struct nlmsghdr *message, void *translated)
{
    const uint32_t status =
        netlink_word(netlink_find(message, sizeof(struct nfgenmsg), CTA_STATUS));

    *(bool *)translated = ntohl(status) & IPS_NAT_MASK;
    return MNL_CB_OK;
}

bool conntrack_translates(struct mnl_socket *socket, const struct flow *flow, uint8_t protocol)
{
    struct netlink_request request;
    bool translated = true;

    netlink_drain(socket); /* of errors from deletions */
    describe(&request, IPCTNL_MSG_CT_GET, flow, protocol);
    return netlink_ask(socket, &request, on_entry, &translated) != -ENOENT && translated;
}

bool conntrack_is_reachable(void)
{
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_NETFILTER, SOCK_CLOEXEC);

    if (!socket)
        return false;

    const bool reachable = !conntrack_translates(socket, &(struct flow){0}, IPPROTO_TCP);

    mnl_socket_close(socket);
    return reachable;
}

void conntrack_delete(struct mnl_socket *socket, const struct flow *flow)
{
    struct netlink_request request;
    struct nlmsghdr *message = netlink_header(&request);

    describe(&request, IPCTNL_MSG_CT_DELETE, flow, IPPROTO_TCP);
    message->nlmsg_flags = NLM_F_REQUEST;
    raw_send(mnl_socket_get_fd(socket), message, message->nlmsg_len, 0);
}
