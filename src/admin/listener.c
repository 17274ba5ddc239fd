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
    loan_add(loan, container_of(offer, struct door, offer)->fd);
}

static void change(struct offer *offer, enum offer_state next)
{
    struct door *door = container_of(offer, struct door, offer);

    door->is_open = next == OFFER_OWN || next == OFFER_LENT;
    eventfd_write(door->wake, 1);
}

/* It has a name of its own, so that it is never confused with one of the program's listeners. */
static void name_offer(struct offer *offer, const struct endpoint *endpoint)
{
    struct offer plain;

    offer_name_address(&plain, endpoint, SOCK_STREAM);
    weft_format(offer->name, sizeof offer->name, "--admin on %s", plain.name);
}

static int borrow(struct door *door, const struct endpoint *endpoint, struct problem *problem)
{
    struct loan loan;

    name_offer(&door->offer, endpoint);

    const int error = offer_borrow(&door->offer, &loan, problem);

    if (error)
        return error == -ENOENT ? -EADDRINUSE : error;

    const int listener = loan_take(&loan, 0);

    loan_close(&loan);
    return listener;
}

static struct endpoint bound_to(int listener)
{
    struct endpoint bound = {0};

    getsockname(listener, &bound.ip.any, &(socklen_t){sizeof bound.local});
    return bound;
}

int door_open(struct door *door, const char *address, int wake, struct problem *problem)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    struct endpoint endpoint;

    *door = (struct door){-1, wake, .offer = {.lend = lend, .change = change}};
    if (endpoint_parse(&endpoint, address) || endpoint_needs_lookup(&endpoint) ||
        endpoint.path == PATH_BYPASS)
        return problem_set(problem, -EINVAL, "give it an IP address and a port, :PORT or unix:PATH",
                           "--admin takes no host name and no bypass address, but is %s", address);
    door->fd = open_anew(&endpoint);
    if (door->fd < 0)
        problem_set(problem, door->fd, "give --admin a free address of this host's kernel",
                    "cannot listen on %s for --admin: %s", address, strerror(-door->fd));
    if (door->fd == -EADDRINUSE)
        door->fd = borrow(door, &endpoint, problem);
    if (door->fd < 0)
        return door->fd;
    if (endpoint.ip.any.sa_family != AF_UNIX) {
        const struct endpoint bound = bound_to(door->fd);

        address_set_port(&endpoint.ip, weft_address_port(&bound.ip));
        address = weft_address_format(&bound.ip, text);
    }
    weft_log(WEFT_INFO, "admin", "address", address);
    door->is_open = offer_is_served_here(&door->offer);
    name_offer(&door->offer, &endpoint);
    offer_publish(&door->offer);
    return 0;
}

int door_accept(const struct door *door)
{
    const int fd = accept4(door->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

void door_close(struct door *door)
{
    const struct endpoint bound = bound_to(door->fd);

    offer_withdraw(&door->offer);
    close(door->fd);
    if (bound.ip.any.sa_family == AF_UNIX)
        socket_file_sweep(bound.local.sun_path);
}
