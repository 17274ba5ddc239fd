/* Always a kernel socket, whichever driver serves the program. */
#include "admin/listener.h"

#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/log.h>

#include "os/runtime_dir.h"

static int listen_on(const struct sockaddr *address, bool both_families)
{
    const int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){!both_families}, sizeof(int));
    if (bind(fd, address, address_size(address)) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;

    const int error = -errno;

    close(fd);
    return error;
}

static int open_anew(const struct endpoint *endpoint)
{
    if (endpoint->ip.any.sa_family == AF_UNIX)
        socket_file_sweep(endpoint->local.sun_path);
    if (endpoint->wildcard) {
        const weft_address any = {.v6 = {AF_INET6, endpoint->ip.v4.sin_port}};
        const int listener = listen_on(&any.any, true);

        if (listener != -EAFNOSUPPORT)
            return listener;
    }
    return listen_on(&endpoint->ip.any, false);
}

static void lend(struct offer *offer, struct loan *loan)
{
    loan_add(loan, container_of(offer, struct admin_listener, offer)->fd);
}

static void change(struct offer *offer, enum offer_state next)
{
    struct admin_listener *listener = container_of(offer, struct admin_listener, offer);

    listener->is_open = next == OFFER_OWN || next == OFFER_LENT;
    eventfd_write(listener->wake, 1);
}

/* It has a name of its own, so that it is never confused with one of the program's listeners. */
static void name_offer(struct offer *offer, const struct endpoint *endpoint)
{
    struct offer plain;

    offer_name_address(&plain, endpoint, SOCK_STREAM);
    weft_format(offer->name, sizeof offer->name, "--admin on %s", plain.name);
}

static int borrow(struct admin_listener *listener, const struct endpoint *endpoint,
                  struct problem *problem)
{
    struct loan loan;

    name_offer(&listener->offer, endpoint);

    const int error = offer_borrow(&listener->offer, &loan, problem);

    if (error)
        return error == -ENOENT ? -EADDRINUSE : error;

    const int fd = loan_take(&loan, 0);

    loan_close(&loan);
    return fd;
}

static struct endpoint bound_to(int listener)
{
    struct endpoint bound = {0};

    getsockname(listener, &bound.ip.any, &(socklen_t){sizeof bound.local});
    return bound;
}

int admin_listener_open(struct admin_listener *listener, const char *address, int wake,
                        struct problem *problem)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    struct endpoint endpoint;

    *listener = (struct admin_listener){-1, wake, .offer = {.lend = lend, .change = change}};
    if (endpoint_parse(&endpoint, address) || endpoint_needs_lookup(&endpoint) ||
        endpoint.path == PATH_BYPASS)
        return problem_set(problem, -EINVAL, "give it an IP address and a port, :PORT or unix:PATH",
                           "--admin takes no host name and no bypass address, but is %s", address);
    listener->fd = open_anew(&endpoint);
    if (listener->fd < 0)
        problem_set(problem, listener->fd, "give --admin a free address of this host's kernel",
                    "cannot listen on %s for --admin: %s", address, strerror(-listener->fd));
    if (listener->fd == -EADDRINUSE)
        listener->fd = borrow(listener, &endpoint, problem);
    if (listener->fd < 0)
        return listener->fd;
    if (endpoint.ip.any.sa_family != AF_UNIX) {
        const struct endpoint bound = bound_to(listener->fd);

        address_set_port(&endpoint.ip, weft_address_port(&bound.ip));
        address = weft_address_format(&bound.ip, text);
    }
    weft_log(WEFT_INFO, "admin", "address", address);
    listener->is_open = offer_is_served_here(&listener->offer);
    name_offer(&listener->offer, &endpoint);
    offer_publish(&listener->offer);
    return 0;
}

int admin_listener_accept(const struct admin_listener *listener)
{
    const int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

void admin_listener_close(struct admin_listener *listener)
{
    const struct endpoint bound = bound_to(listener->fd);

    offer_withdraw(&listener->offer);
    close(listener->fd);
    if (bound.ip.any.sa_family == AF_UNIX)
        socket_file_sweep(bound.local.sun_path);
}
