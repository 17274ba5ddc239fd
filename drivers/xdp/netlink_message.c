/* Netlink requests and their replies' attributes, through libmnl. */
#include "xdp/netlink_message.h"

#include <errno.h>
#include <sys/socket.h>

enum { REPLY_SIZE = 32768 };

void *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
                    size_t header_size)
{
    struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);

    message->nlmsg_type = type;
    /* Either flag makes the last reply one that says so. */
    message->nlmsg_flags = NLM_F_REQUEST | (flags == NLM_F_DUMP ? NLM_F_DUMP : flags | NLM_F_ACK);
    return mnl_nlmsg_put_extra_header(message, header_size);
}

struct nlmsghdr *netlink_header(struct netlink_request *request)
{
    return (struct nlmsghdr *)request->bytes;
}

int netlink_exchange(struct mnl_socket *socket, struct netlink_request *request, mnl_cb_t on_reply,
                     void *data)
{
    alignas(struct nlmsghdr) char reply[REPLY_SIZE];
    int result = mnl_socket_sendto(socket, request->bytes, netlink_header(request)->nlmsg_len) < 0
                     ? MNL_CB_ERROR
                     : MNL_CB_OK;

    while (result == MNL_CB_OK) {
        const ssize_t size = mnl_socket_recvfrom(socket, reply, sizeof reply);

        result = size < 0 ? MNL_CB_ERROR : mnl_cb_run(reply, (size_t)size, 0, 0, on_reply, data);
    }
    if (result == MNL_CB_STOP)
        return 0;

    const int error = -errno;

    /* A dump that a change interrupted goes on, and must not pass for the next reply. */
    while (recv(mnl_socket_get_fd(socket), reply, sizeof reply, MSG_DONTWAIT) > 0) {
    }
    return error;
}

static const struct nlattr *find_in(const void *attributes, size_t size, uint16_t type)
{
    const struct nlattr *attr;

    mnl_attr_for_each_payload (attributes, size)
        if (mnl_attr_get_type(attr) == type)
            return attr;
    return NULL;
}

const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size, uint16_t type)
{
    return find_in(mnl_nlmsg_get_payload_offset(message, header_size),
                   mnl_nlmsg_get_payload_len(message) - MNL_ALIGN(header_size), type);
}

const struct nlattr *netlink_find_nested(const struct nlattr *nest, uint16_t type)
{
    return nest ? find_in(mnl_attr_get_payload(nest), mnl_attr_get_payload_len(nest), type) : NULL;
}

uint32_t netlink_word(const struct nlattr *attribute)
{
    return attribute ? mnl_attr_get_u32(attribute) : 0;
}
