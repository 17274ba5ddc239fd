/* The multicast calls of a UDP socket. */
#include "net/interface.h"

#define SEPARATORS ", \t"

enum { IPV6_SCOPE_BITS = 0x0f, IPV6_LINK_SCOPE = 2 }; /* RFC 4291, section 2.7 */

static unsigned scope_of(const weft_address *group)
{
    return group->any.sa_family == AF_INET6 ? group->v6.sin6_scope_id : 0;
}

static int parse_group(weft_address *group, const char *text, struct problem *problem)
{
    if (!text || weft_address_parse(group, text) < 0 || !address_is_group(group) ||
        weft_address_port(group) == 0)
        return problem_set(problem, -EINVAL, NULL,
                           "expected a group and its port, as 239.1.2.3:5000 or [ff15::1]:5000");
    if (group->any.sa_family == AF_INET6 &&
        (group->v6.sin6_addr.s6_addr[1] & IPV6_SCOPE_BITS) < IPV6_LINK_SCOPE)
        return problem_set(problem, -EINVAL, NULL, "a group of that scope never leaves its host");
    return 0;
}

static int add_source(struct membership *membership, const char *text, size_t size,
                      struct problem *problem)
{
    weft_address source;

    if (!ip_parse(&source, text, size) || address_is_group(&source) || address_is_wildcard(&source))
        return problem_set(problem, -EINVAL, NULL, "the source '%.*s' is not a host's address",
                           (int)size, text);
    if (source.any.sa_family != membership->group.any.sa_family)
        return problem_set(problem, -EAFNOSUPPORT, NULL,
                           "the source '%.*s' is not of the group's family", (int)size, text);
    for (unsigned i = 0; i < membership->source_count; i++)
        if (same_ip(&membership->sources[i], &source))
            return 0;
    if (membership->source_count == WEFT_UDP_MAX_SOURCES)
        return problem_set(problem, -ENOBUFS, NULL, "there are more than %d sources",
                           WEFT_UDP_MAX_SOURCES);
    membership->sources[membership->source_count++] = source;
    return 0;
}

static int parse_sources(struct membership *membership, const char *text, struct problem *problem)
{
    int error = 0;

    while (!error && text && *(text += strspn(text, SEPARATORS))) {
        const size_t size = strcspn(text, SEPARATORS);

        error = add_source(membership, text, size, problem);
        text += size;
    }
    return error;
}

/* Where the kernel has the device too, it keeps the membership, and brings what is in fragments. */
static bool needs_kernel(const struct membership *membership)
{
    return !membership->bypass || membership->bypass->driver->shares_addresses;
}

static int place(struct membership *membership, const char *text, struct problem *problem)
{
    const weft_udp *udp = membership->udp;
    struct interface interface;

    if (!udp->bound.both_families &&
        udp->bound.address.any.sa_family != membership->group.any.sa_family)
        return problem_set(problem, -EAFNOSUPPORT, "open the socket on :port, which takes both",
                           "the socket's address is not of the group's family");

    int error = interface_choose(&interface, udp, text, scope_of(&membership->group), problem);

    if (error)
        return error;
    membership->interface = interface.index;
    membership->bypass = interface.kind == BYPASS ? udp->ports[BYPASS] : NULL;
    if (needs_kernel(membership) && !udp->ports[KERNEL])
        return problem_set(problem, -ENODEV, "open the socket without the bypass: prefix",
                           "on this driver a member needs a kernel socket too");
    error = membership_list(membership);
    if (error == -EADDRINUSE)
        return problem_set(problem, error, "join each group once, on the reactor that is to get it",
                           "this process has joined it already");
    return error ? problem_set(problem, error, NULL, "this process has joined %d groups already",
                               WEFT_UDP_MAX_GROUPS)
                 : 0;
}

/* Precondition: it is no longer listed. */
static void end(struct membership *membership)
{
    weft_udp *udp = membership->udp;

    if (membership->inlet)
        udp->ports[KERNEL]->groups->leave(udp->ports[KERNEL], membership);
    if (membership->bypass)
        membership->bypass->groups->leave(membership->bypass, membership);
    udp->group_count--;
    free(membership);
}

static int catch_up(void *ops)
{
    struct stream_driver *bypass = reactor_for(__func__)->net->drivers[BYPASS];

    return ((const struct group_ops *)ops)->catch_up(bypass);
}

/* Any reactor's queue may get the frames. The socket may be closed while they are told. */
static int tell_reactors(weft_udp *udp, weft_address group, struct problem *problem)
{
    udp->references++;

    int error = call_on_all_shielded(catch_up, (void *)udp->ports[BYPASS]->groups);
    struct membership *failed = error ? membership_unlist(udp, &group) : NULL;

    if (failed)
        end(failed);
    if (udp->closed)
        error = -EBADF;
    udp_unref(udp);
    return error ? problem_set(problem, error, NULL, "%s", strerror(-error)) : 0;
}

static int join(weft_udp *udp, const char *group, const char *sources, const char *interface,
                struct problem *problem)
{
    struct membership *membership = malloc(sizeof *membership);
    struct port *kernel = udp->ports[KERNEL];

    if (!membership)
        return problem_no_memory(problem);
    *membership = (struct membership){.reactor = udp->net->reactor, .udp = udp};

    int error = parse_group(&membership->group, group, problem);

    if (!error)
        error = parse_sources(membership, sources, problem);
    if (!error)
        error = place(membership, interface, problem);
    if (error) {
        free(membership);
        return error;
    }
    udp->group_count++;
    udp->has_joined = true;
    if (needs_kernel(membership) && (error = kernel->groups->join(kernel, membership, problem))) {
        end(membership_unlist(udp, NULL));
        return error;
    }
    return membership->bypass ? tell_reactors(udp, membership->group, problem) : 0;
}

/* Logs why, if it is an error, and returns it. */
static int explained(int error, const struct problem *why, const char *verb, const char *object)
{
    struct problem problem;

    if (error) {
        problem_set(&problem, error, why->fix, "cannot %s %s: %s", verb,
                    object ? object : "nothing", why->cause);
        log_problem(WEFT_WARNING, &problem);
    }
    return error;
}

int weft_udp_join(weft_udp *udp, const char *group, const char *sources, const char *interface)
{
    struct problem problem;

    net_check_owner(udp->net, __func__);
    return explained(join(udp, group, sources, interface, &problem), &problem, "join", group);
}

bool udp_leave(weft_udp *udp, const weft_address *group)
{
    const unsigned before = udp->group_count;
    struct membership *membership;
    struct list left;

    /* All are unlisted first, so that the network hears of them together. */
    list_init(&left);
    while (before > 0 && (membership = membership_unlist(udp, group)))
        list_append(&left, &membership->link);
    list_for_each (node, &left)
        end(container_of(node, struct membership, link));
    return udp->group_count < before;
}

int weft_udp_leave(weft_udp *udp, const char *group)
{
    struct problem problem;
    weft_address address;

    net_check_owner(udp->net, __func__);

    int error = parse_group(&address, group, &problem);

    if (!error && !udp_leave(udp, &address))
        error = problem_set(&problem, -EADDRNOTAVAIL, NULL, "this socket has not joined it");
    return explained(error, &problem, "leave", group);
}

static int aim(weft_udp *udp, const char *text, unsigned hop_limit, struct problem *problem)
{
    struct interface interface;

    if (hop_limit < 1 || hop_limit > UINT8_MAX)
        return problem_set(problem, -EINVAL, NULL, "expected a hop limit from 1 to 255");

    int error = interface_choose(&interface, udp, text, 0, problem);

    if (error)
        return error;

    struct port *port = udp->ports[interface.kind];

    error = port->groups->aim(port, interface.index, (uint8_t)hop_limit);
    if (error)
        return problem_set(problem, error, "open the socket on :port", "%s", strerror(-error));
    udp->group_port = port;
    return 0;
}

int weft_udp_set_multicast(weft_udp *udp, const char *interface, unsigned hop_limit)
{
    struct problem problem;

    net_check_owner(udp->net, __func__);
    return explained(aim(udp, interface, hop_limit, &problem), &problem, "send to", "groups");
}
