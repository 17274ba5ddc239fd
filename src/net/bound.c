/* Choosing drivers, and reserving an address on them. */
#include "net/bound.h"

#include "net/inherited.h"
#include "net/resolve.h"

unsigned route_to(struct net *net, const weft_address *address, enum path path)
{
    struct stream_driver *bypass = net->drivers[BYPASS];

    if (path != PATH_BY_ROUTE)
        return path == PATH_BYPASS ? BYPASS : KERNEL;
    return bypass && bypass->bypass_ops->reaches(bypass, address) ? BYPASS : KERNEL;
}

static bool belongs_to(struct net *net, unsigned kind, const struct endpoint *endpoint)
{
    struct stream_driver *bypass = net->drivers[BYPASS];
    const weft_address *address = &endpoint->ip;

    if (endpoint->path != PATH_BY_ROUTE || !bypass)
        return kind == (endpoint->path == PATH_BYPASS ? BYPASS : KERNEL);
    if (!net->drivers[KERNEL])
        return kind == BYPASS;
    if (address_is_wildcard(address))
        return true;
    if (!bypass->bypass_ops->owns(bypass, address))
        return kind == KERNEL;
    /* The kernel then keeps the port from others, and brings local clients and fragments. */
    return kind == BYPASS || bypass->shares_addresses;
}

static const char *fix_for(int error)
{
    switch (error) {
    case -EADDRINUSE:
        return "stop the process that has it (ss -lntupx shows which), choose another, or pass "
               "--takeover if it is Weft";
    case -EACCES:
        return "use a port above 1023 or a path that you may write, or run with "
               "CAP_NET_BIND_SERVICE";
    case -EADDRNOTAVAIL:
        return "use an address that this host has, or :port for all of them";
    case -ENXIO:
        return "check the name's spelling, /etc/hosts and /etc/resolv.conf";
    case -EREMOTEIO:
        return "check that the name servers in /etc/resolv.conf can be reached";
    case -EMFILE:
        return "raise the open-file limit (ulimit -n)";
    default:
        return "check the address";
    }
}

int bind_failed(const struct bind_request *request, int error, struct problem *problem)
{
    return problem_set(problem, error, fix_for(error), "cannot listen on %s (%s): %s",
                       request->text, request->type == SOCK_STREAM ? "stream" : "UDP",
                       weft_strerror(error));
}

static int refuse(const struct bind_request *request, const char *expected, struct problem *problem)
{
    return problem_set(problem, -EINVAL, NULL, "cannot listen on '%s': expected %s", request->text,
                       expected);
}

static int reserve_address(struct bound *bound, struct net *net, struct bind_request *request,
                           struct problem *problem)
{
    if (address_is_group(&request->endpoint.ip))
        return refuse(request,
                      "an address of this host; for a group, open :0 and call weft_udp_join",
                      problem);
    bound->both_families = request->endpoint.wildcard;
    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++) {
        struct stream_driver *driver = net->drivers[kind];

        if (!belongs_to(net, kind, &request->endpoint))
            continue;
        if (!driver)
            return problem_set(problem, -EADDRNOTAVAIL,
                               "choose one with --driver, or drop the prefix",
                               "cannot listen on %s: there is no %s driver", request->text,
                               kind == BYPASS ? "bypass" : "kernel");

        const int error = driver->port_ops->bind(driver, request, &bound->bindings[kind], problem);

        if (error == -EBUSY && bound->bindings[KERNEL]) {
            weft_log(WEFT_WARNING, WEFT_TEXT("%s, so the kernel serves it", problem->cause), "fix",
                     problem->fix);
            return 0;
        }
        if (error)
            return error == -EBUSY ? -EADDRINUSE : error;
        /* If the first driver chose the port, the second is asked for the same. */
        request->endpoint.ip = bound->address = bound->bindings[kind]->address;
    }
    return 0;
}

/*
 * Takes the first of the name's addresses that this host has. IPv4 goes first: more clients have
 * it.
 */
static int reserve_name(struct bound *bound, struct net *net, struct bind_request *request,
                        struct problem *problem)
{
    static const sa_family_t families[] = {AF_INET, AF_INET6};
    weft_address found[WEFT_RESOLVE_MAX];
    const ssize_t count =
        endpoint_resolve(&request->endpoint, found, COUNT_OF(found), WEFT_FOREVER);
    int error = -EADDRNOTAVAIL;

    if (count < 0)
        return bind_failed(request, (int)count, problem);
    for (size_t family = 0; family < COUNT_OF(families); family++) {
        for (ssize_t i = 0; i < count && error == -EADDRNOTAVAIL; i++) {
            if (found[i].any.sa_family != families[family])
                continue;
            bound_release(bound, net);
            request->endpoint.ip = found[i];
            error = reserve_address(bound, net, request, problem);
        }
    }
    return error;
}

static int reserve_inherited(struct bound *bound, struct net *net, struct bind_request *request,
                             const char *name, struct problem *problem)
{
    if (!net->drivers[KERNEL])
        return problem_set(problem, -ENOTSUP, NULL,
                           "cannot listen on %s: a simulated host has no kernel", request->text);

    const int error = inherited_find(&request->endpoint, name, request->type, problem);

    return error ? error : reserve_address(bound, net, request, problem);
}

static int reserve(struct bound *bound, struct net *net, struct bind_request *request,
                   struct problem *problem)
{
    const char *inherited = endpoint_inherited_name(request->text);

    if (inherited)
        return reserve_inherited(bound, net, request, inherited, problem);

    const char *expected = endpoint_parse(&request->endpoint, request->text);

    if (!expected && request->type == SOCK_DGRAM && request->endpoint.ip.any.sa_family == AF_UNIX)
        expected = "an IP address for UDP";
    if (expected)
        return refuse(request, expected, problem);

    const int error =
        socket_options_choose_path(&request->options, net, &request->endpoint, problem);

    if (error)
        return error;
    if (endpoint_needs_lookup(&request->endpoint))
        return reserve_name(bound, net, request, problem);
    return reserve_address(bound, net, request, problem);
}

int bound_reserve(struct bound *bound, struct net *net, const char *address, int type,
                  bool every_reactor, const weft_socket_options *options)
{
    struct bind_request request = {.type = type, .every_reactor = every_reactor, .text = address};
    struct problem problem;
    int error = socket_options_check(&request.options, options,
                                     type == SOCK_STREAM ? USE_LISTEN : USE_UDP, net, &problem);

    *bound = (struct bound){.send_queue_bits = request.options.send_queue_bits,
                            .proxy_protocol = options && options->proxy_protocol,
                            .backlog = request.options.backlog};
    if (!error && bound->proxy_protocol && !every_reactor)
        error = problem_set(&problem, -ENOTSUP, "use weft_server_start_with",
                            "the option proxy_protocol needs a handler: weft_accept returns "
                            "a connection before it has any input");
    if (!error)
        error = reserve(bound, net, &request, &problem);
    if (error) {
        bound_release(bound, net);
        /* One reactor's listener is the program's own business; a server's failure ends it. */
        log_problem(every_reactor ? WEFT_ERROR : WEFT_WARNING, &problem);
    }
    return error;
}

void bound_release(struct bound *bound, struct net *net)
{
    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++) {
        if (bound->bindings[kind])
            net->drivers[kind]->port_ops->unbind(net->drivers[kind], bound->bindings[kind]);
        bound->bindings[kind] = NULL;
    }
}

void ports_close(struct port *ports[DRIVER_KINDS])
{
    for (unsigned kind = 0; kind < DRIVER_KINDS; kind++) {
        if (ports[kind])
            ports[kind]->driver->port_ops->close(ports[kind]);
        ports[kind] = NULL;
    }
}
