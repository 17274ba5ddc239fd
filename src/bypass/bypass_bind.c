/* Which addresses are the bypass driver's, and reserving its ports for the whole process. */
#include "bypass/driver.h"

enum { FIRST_CHOSEN_PORT = 32768, CHOSEN_PORT_COUNT = 28232 }; /* Linux's default range */

bool bypass_owns(struct stream_driver *stream, const weft_address *address)
{
    return address->any.sa_family == AF_INET &&
           ip_is_local(&bypass_driver_of(stream)->stack.ip, address->v4.sin_addr.s_addr);
}

bool bypass_reaches(struct stream_driver *stream, const weft_address *address)
{
    return address->any.sa_family == AF_INET &&
           route_next_hop(&bypass_driver_of(stream)->stack.ip, address->v4.sin_addr.s_addr);
}

static _Atomic bool *taken(struct stream_driver *stream, int type, uint16_t port)
{
    return &bypass_driver_of(stream)->config->ports_taken[type == SOCK_DGRAM][port];
}

static int take_port(struct stream_driver *stream, struct binding *binding)
{
    weft_address *address = &binding->address;

    if (address->v4.sin_port != 0)
        return atomic_exchange(taken(stream, binding->type, weft_address_port(address)), true)
                   ? -EADDRINUSE
                   : 0;

    const uint32_t offset = arc4random_uniform(CHOSEN_PORT_COUNT);

    for (uint32_t i = 0; i < CHOSEN_PORT_COUNT; i++) {
        const uint16_t port = FIRST_CHOSEN_PORT + (offset + i) % CHOSEN_PORT_COUNT;

        if (!atomic_exchange(taken(stream, binding->type, port), true)) {
            address_set_port(address, port);
            return 0;
        }
    }
    return -EADDRINUSE;
}

int bypass_bind(struct stream_driver *stream, const struct bind_request *request,
                struct binding **out, struct problem *problem)
{
    const weft_address *address = &request->endpoint.ip;

    if (address->any.sa_family != AF_INET ||
        (address->v4.sin_addr.s_addr != INADDR_ANY && !bypass_owns(stream, address)))
        return bind_failed(request, -EADDRNOTAVAIL, problem);

    struct binding *binding = malloc(sizeof *binding);

    if (!binding)
        return problem_no_memory(problem);
    *binding = (struct binding){*address, request->type};

    const int error = take_port(stream, binding);

    if (error) {
        free(binding);
        return bind_failed(request, error, problem);
    }
    *out = binding;
    return 0;
}

void bypass_unbind(struct stream_driver *stream, struct binding *binding)
{
    *taken(stream, binding->type, weft_address_port(&binding->address)) = false;
    free(binding);
}
