/* Making a netlink request, and reading the attributes of its replies. */
#pragma once

#include <libmnl/libmnl.h>
#include <stdalign.h>

struct netlink_request {
    alignas(struct nlmsghdr) char bytes[256];
};

/* Returns the zeroed family header. `flags` is NLM_F_DUMP, or those of a single request. */
void *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
                    size_t header_size);

/* For adding attributes. */
struct nlmsghdr *netlink_header(struct netlink_request *request);

/* Sends the request, and blocks until its last reply. Returns 0 or a negative errno. */
int netlink_exchange(struct mnl_socket *socket, struct netlink_request *request, mnl_cb_t on_reply,
                     void *data);

/* Each gives NULL, or 0, where there is no such attribute. `nest` and `attribute` may be NULL. */
const struct nlattr *netlink_find(const struct nlmsghdr *message, size_t header_size,
                                  uint16_t type);
const struct nlattr *netlink_find_nested(const struct nlattr *nest, uint16_t type);
uint32_t netlink_word(const struct nlattr *attribute);
