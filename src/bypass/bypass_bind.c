/* Which addresses are the bypass driver's, and reserving its ports for the whole process. */
#include <unistd.h>

#include "bypass/driver.h"

enum { FIRST_CHOSEN_PORT = 32768, CHOSEN_PORT_COUNT = 28232 }; /* Linux's default range */

struct bypass_binding {
    struct binding binding;
    int holder; /* or -1 */
};

bool bypass_owns(struct stream_driver *stream, const weft_address *address)
{
    return address->any.sa_family == AF_INET &&
           ip_is_local(&bypass_driver_of(stream)->stack.ip, address->v4.sin_addr.s_addr);
}

bool bypass_reaches(struct stream_driver *stream, const weft_address *address)
{
    return address->any.sa_family == AF_INET &&
           route_is_preferred(&bypass_driver_of(stream)->stack.ip, address->v4.sin_addr.s_addr);
}

int hold_address(int type, struct sockaddr_in *address)
{
    const int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);

    if (fd >= 0 && bind(fd, address, sizeof *address) == 0) {
        getsockname(fd, address, &(socklen_t){sizeof *address});
        return fd;
    }

    const int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

static bool take_port(struct bypass_driver *driver, const struct bind_request *request,
                      in_port_t port)
{
    _Atomic uint16_t *use = port_use(driver, request->type, port);
    const unsigned pin = request->every_reactor ? 0 : driver->stream.net->reactor->id + 1;
    const unsigned lasting = pin && request->type == SOCK_STREAM ? PORT_EVER_PINNED : 0;
    uint16_t before = *use;

    return !(before & PORT_BOUND) &&
           atomic_compare_exchange_strong(
               use, &before, (uint16_t)(PORT_BOUND | (before & PORT_EVER_PINNED) | lasting | pin));
}

static int reserve(struct bypass_driver *driver, const struct bind_request *request,
                   struct bypass_binding *binding)
{
    struct sockaddr_in *address = &binding->binding.address.v4;

    /* Without the prefix, the kernel driver has bound the same address. */
    if (driver->config->host && request->endpoint.path == PATH_BYPASS &&
        (binding->holder = hold_address(request->type, address)) < 0)
        return binding->holder;
    if (address->sin_port != 0)
        return take_port(driver, request, address->sin_port) ? 0 : -EADDRINUSE;

    const uint32_t offset = arc4random_uniform(CHOSEN_PORT_COUNT);

    for (uint32_t i = 0; i < CHOSEN_PORT_COUNT; i++) {
        address->sin_port = htons(FIRST_CHOSEN_PORT + (offset + i) % CHOSEN_PORT_COUNT);
        if (take_port(driver, request, address->sin_port))
            return 0;
    }
    return -EADDRINUSE;
}

static void binding_free(struct bypass_binding *binding)
{
    if (binding->holder >= 0)
        close(binding->holder);
    free(binding);
}

int bypass_bind(struct stream_driver *stream, const struct bind_request *request,
                struct binding **out, struct problem *problem)
{
    const weft_address *address = &request->endpoint.ip;

    if (address->any.sa_family != AF_INET ||
        (address->v4.sin_addr.s_addr != INADDR_ANY && !bypass_owns(stream, address)))
        return bind_failed(request, -EADDRNOTAVAIL, problem);

    struct bypass_binding *binding = malloc(sizeof *binding);

    if (!binding)
        return problem_no_memory(problem);
    *binding = (struct bypass_binding){{*address, request->type}, -1};

    const int error = reserve(bypass_driver_of(stream), request, binding);

    if (error) {
        binding_free(binding);
        return bind_failed(request, error, problem);
    }
    *out = &binding->binding;
    return 0;
}

void bypass_unbind(struct stream_driver *stream, struct binding *binding)
{
    _Atomic uint16_t *use =
        port_use(bypass_driver_of(stream), binding->type, binding->address.v4.sin_port);

    *use = binding->type == SOCK_STREAM ? *use & ~PORT_BOUND : 0;
    binding_free(container_of(binding, struct bypass_binding, binding));
}
