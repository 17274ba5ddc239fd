/* Checking a socket's options, in the same way for every driver. */
#include "net/socket_options.h"

#include <ctype.h>
#include <net/if.h>

#include "net/interface.h"

/* The limits on the MSS are Linux's, so that a program means the same on every driver. */
enum { LEAST_MSS = 88, MOST_MSS = INT16_MAX, DSCP_SHIFT = 2 };

#define LARGEST_QUEUE (1024 * MIB)

enum {
    FOR_CONNECT = 1 << USE_CONNECT,
    FOR_LISTEN = 1 << USE_LISTEN,
    FOR_UDP = 1 << USE_UDP,
    FOR_NEW_TCP = FOR_CONNECT | FOR_LISTEN,
    FOR_TCP = FOR_NEW_TCP | 1 << USE_OPEN_CONNECTION,
};

static int check_numbers_and_use(const weft_socket_options *given, enum socket_use use,
                                 struct problem *problem)
{
    static const char *const uses[] = {[USE_CONNECT] = "a connect",
                                       [USE_LISTEN] = "a listener",
                                       [USE_UDP] = "a UDP socket",
                                       [USE_OPEN_CONNECTION] = "a connection that is open"};
    const struct {
        const char *name;
        unsigned uses;
        uint64_t value;
        uint64_t least;
        uint64_t most;
    } rules[] = {
        {"source", FOR_CONNECT, given->source != NULL, 1, 1},
        {"interface", FOR_NEW_TCP | FOR_UDP, given->interface != NULL, 1, 1},
        {"backlog", FOR_LISTEN, given->backlog, 1, INT32_MAX},
        {"mss", FOR_NEW_TCP, given->mss, LEAST_MSS, MOST_MSS},
        {"dscp", FOR_TCP | FOR_UDP, given->dscp == WEFT_DSCP_ZERO ? 1 : given->dscp, 1, 63},
        {"ttl", FOR_TCP | FOR_UDP, given->ttl, 1, UINT8_MAX},
        {"congestion", FOR_TCP, given->congestion != NULL, 1, 1},
        {"pacing_rate", FOR_TCP, given->pacing_rate, 1, UINT64_MAX},
        {"send_queue", FOR_TCP, given->send_queue, 1, LARGEST_QUEUE},
        {"receive_queue", FOR_TCP | FOR_UDP, given->receive_queue, 1, LARGEST_QUEUE},
        {"proxy_protocol", FOR_LISTEN, given->proxy_protocol, 1, 1},
    };

    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i].value == 0)
            continue;
        if (!(rules[i].uses & 1U << use))
            return problem_set(problem, -ENOTSUP, "leave it unset",
                               "the option %s does not apply to %s", rules[i].name, uses[use]);
        if (rules[i].value < rules[i].least || rules[i].value > rules[i].most)
            return problem_set(problem, -EINVAL, NULL, "the option %s is %ju: expected %ju to %ju",
                               rules[i].name, (uintmax_t)rules[i].value, (uintmax_t)rules[i].least,
                               (uintmax_t)rules[i].most);
    }
    return 0;
}

static int check_source(weft_address *out, const char *text, struct problem *problem)
{
    if ((weft_address_parse(out, text) == 0 || ip_parse(out, text, strlen(text))) &&
        !address_is_group(out))
        return 0;
    return problem_set(problem, -EINVAL, NULL,
                       "the option source is '%s': expected this host's ip, ip:port or :port",
                       text);
}

static int check_interface(unsigned *out, const char *name, const struct net *net,
                           struct problem *problem)
{
    if (!net->drivers[KERNEL])
        return problem_set(problem, -ENOTSUP, "leave the option interface unset",
                           "a simulated host has only one interface, which has no name");
    *out = if_nametoindex(name);
    return *out ? 0
                : problem_set(
                      problem, -ENODEV,
                      "ip link lists them; for a DPDK device, begin the address with bypass:",
                      "there is no interface '%s'", name);
}

static int check_congestion(struct socket_options *out, const char *name, struct problem *problem)
{
    if (*name == '\0' || strlen(name) >= sizeof out->congestion)
        return problem_set(problem, -EINVAL, NULL,
                           "the option congestion is '%s': expected a name such as cubic or bbr",
                           name);
    for (size_t i = 0; name[i]; i++)
        out->congestion[i] = (char)tolower((unsigned char)name[i]);
    return 0;
}

static uint8_t bits_for_queue(size_t size)
{
    uint8_t bits = 0;

    while ((size_t)1 << bits < MAX(size, CONN_SHORT_OUTPUT))
        bits++;
    return bits;
}

int socket_options_check(struct socket_options *out, const weft_socket_options *given,
                         enum socket_use use, const struct net *net, struct problem *problem)
{
    *out = (struct socket_options){0};
    if (!given)
        return 0;

    int error = check_numbers_and_use(given, use, problem);

    if (!error && given->source)
        error = check_source(&out->source, given->source, problem);
    if (!error && given->interface)
        error = check_interface(&out->interface, given->interface, net, problem);
    if (!error && given->congestion)
        error = check_congestion(out, given->congestion, problem);
    if (error)
        return error;
    out->backlog = given->backlog;
    out->receive_queue = (uint32_t)given->receive_queue;
    out->mss = (uint16_t)given->mss;
    out->send_queue_bits = given->send_queue ? bits_for_queue(given->send_queue) : 0;
    out->ttl = (uint8_t)given->ttl;
    out->sets_traffic_class = given->dscp != 0;
    out->traffic_class = (uint8_t)(given->dscp % WEFT_DSCP_ZERO << DSCP_SHIFT);
    out->pacing_rate = given->pacing_rate;
    return 0;
}

int socket_options_choose_path(const struct socket_options *options, const struct net *net,
                               struct endpoint *endpoint, struct problem *problem)
{
    struct stream_driver *bypass = net->drivers[BYPASS];
    const weft_address *source = &options->source;

    if (!bypass || !net->drivers[KERNEL])
        return 0;

    const bool is_other_interface =
        options->interface && options->interface != bypass->bypass_ops->interface(bypass);
    const bool is_other_source = source->any.sa_family != AF_UNSPEC &&
                                 !address_is_wildcard(source) &&
                                 !bypass->bypass_ops->owns(bypass, source);

    if (endpoint->path == PATH_BYPASS && is_other_interface)
        return problem_set(problem, -ENODEV, "drop the prefix bypass:, or the option interface",
                           "that interface is not the bypass device");
    if (endpoint->path == PATH_BY_ROUTE && (is_other_interface || is_other_source))
        endpoint->path = PATH_KERNEL;
    return 0;
}
