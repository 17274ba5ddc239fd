/* Which addresses are the bypass driver's, and reserving its ports for the whole process. */
#include <unistd.h>

#include "bypass/takeover/relay.h"
#include "stack/ip/path.h"

enum { FIRST_CHOSEN_PORT = 32768, CHOSEN_PORT_COUNT = 28232 }; /* Linux's default range */

/* A link-local address may be another link's. */
static bool may_be_on_link(const struct stack *stack, const weft_address *address)
{
    if (address->any.sa_family != AF_INET6)
        return address->any.sa_family == AF_INET;
    return address->v6.sin6_scope_id == 0 || address->v6.sin6_scope_id == stack->ip.scope;
}

bool bypass_owns(struct stream_driver *stream, const weft_address *address)
{
    const struct stack *stack = &bypass_driver_of(stream)->stack;
    const union ip_address ip = ip_of(address);

    return may_be_on_link(stack, address) && ip_is_local(&stack->ip, &ip);
}

bool bypass_reaches(struct stream_driver *stream, const weft_address *address)
{
    struct bypass_driver *driver = bypass_driver_of(stream);
    const union ip_address ip = ip_of(address);

    if (!may_be_on_link(&driver->stack, address) || driver->config->device->out_of_service)
        return false;
    /* A host's route may depend on all of the flow, so connect and send pass on what is not theirs.
     */
    return driver->host_link ? ip_is_unicast(&ip) : path_to(&driver->stack, &ip)->way.preferred;
}

unsigned bypass_interface(struct stream_driver *stream)
{
    return bypass_driver_of(stream)->stack.ip.scope;
}

int bypass_check_options(const struct socket_options *options, struct problem *problem)
{
    if (!options->congestion[0] || tcp_find_controller(options->congestion))
        return 0;
    return problem_set(problem, -ENOTSUP, "choose cubic, newreno or bbr",
                       "Weft's TCP has no congestion controller '%s'", options->congestion);
}

int hold_address(int type, struct port_entry *entry, uint32_t scope)
{
    weft_address address = address_of(&entry->ip, entry->port, scope);
    const int fd = socket(address.any.sa_family, type | SOCK_CLOEXEC, 0);

    if (address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){entry->only_v6}, sizeof(int));
    if (fd >= 0 && bind(fd, &address.any, address_size(&address.any)) == 0) {
        getsockname(fd, &address.any, &(socklen_t){sizeof address});
        entry->port = address.v4.sin_port;
        return fd;
    }

    const int error = -errno;

    if (fd >= 0)
        close(fd);
    return error;
}

static pthread_mutex_t bindings_lock = PTHREAD_MUTEX_INITIALIZER;

static bool overlap(const struct port_entry *a, const struct port_entry *b)
{
    if (!ip_is_wildcard(&a->ip) || !ip_is_wildcard(&b->ip))
        return ip_is_wildcard(&a->ip) ? port_takes(a, &b->ip) : port_takes(b, &a->ip);
    return (!a->only_v6 && !b->only_v6) || (ip_is_none(&a->ip) && ip_is_none(&b->ip));
}

static bool share_a_port(const struct bypass_binding *a, const struct bypass_binding *b)
{
    return a->binding.type == b->binding.type && a->entry.port == b->entry.port;
}

/*
 * A port's flows go to one reactor or to all. And on a shared host a port's claim names one address
 * or whole families, so claiming a second address would take other programs' packets too.
 */
static int check_sharing(const struct bypass_driver *driver, const struct bypass_binding *binding,
                         uint16_t use)
{
    int error = -EADDRINUSE; /* with no other binding, a connection has pinned the port */

    list_for_each (node, &driver->config->bindings) {
        const struct bypass_binding *other = container_of(node, struct bypass_binding, link);
        const bool are_wildcards =
            ip_is_wildcard(&binding->entry.ip) && ip_is_wildcard(&other->entry.ip);

        if (!share_a_port(binding, other))
            continue;
        if (overlap(&binding->entry, &other->entry))
            return -EADDRINUSE;
        if (use != *port_use(driver, binding->binding.type, binding->entry.port) ||
            (driver->config->host && !are_wildcards))
            error = -EBUSY;
        else if (error != -EBUSY)
            error = 0;
    }
    return error;
}

static int take_port(struct bypass_driver *driver, const struct bind_request *request,
                     struct bypass_binding *binding, bool may_share)
{
    _Atomic uint16_t *use = port_use(driver, request->type, binding->entry.port);
    const unsigned pin = request->every_reactor ? 0 : driver->stream.net->reactor->id + 1;
    const uint16_t wanted = (uint16_t)(PORT_BOUND | pin);

    pthread_mutex_lock(&bindings_lock);

    const int error = !(*use & PORT_BOUND) ? 0
                      : may_share          ? check_sharing(driver, binding, wanted)
                                           : -EADDRINUSE;

    if (!error) {
        *use = wanted;
        list_append(&driver->config->bindings, &binding->link);
    }
    pthread_mutex_unlock(&bindings_lock);
    return error;
}

/* Returns whether it was the port's last binding. */
static bool give_port_up(struct bypass_driver *driver, struct bypass_binding *binding)
{
    bool was_last = true;

    pthread_mutex_lock(&bindings_lock);
    list_remove(&binding->link);
    list_for_each (node, &driver->config->bindings)
        was_last &= !share_a_port(binding, container_of(node, struct bypass_binding, link));
    if (was_last)
        *port_use(driver, binding->binding.type, binding->entry.port) = 0;
    pthread_mutex_unlock(&bindings_lock);
    return was_last;
}

bool bypass_pin_port(struct bypass_driver *driver, in_port_t port)
{
    _Atomic uint16_t *use = port_use(driver, SOCK_STREAM, port);

    pthread_mutex_lock(&bindings_lock);

    const bool is_free = !(*use & PORT_BOUND);

    if (is_free)
        *use = (uint16_t)(PORT_BOUND | (driver->stream.net->reactor->id + 1));
    pthread_mutex_unlock(&bindings_lock);
    return is_free;
}

static void lend_holder(struct offer *offer, struct loan *loan)
{
    loan_add(loan, container_of(offer, struct bypass_binding, offer)->holder);
}

/* Not a kernel listener's name, since a holder does not listen. */
static void name_holder(struct bypass_binding *binding, struct endpoint endpoint)
{
    char *name = binding->offer.name;

    address_set_port(&endpoint.ip, ntohs(binding->entry.port));
    offer_name_address(&binding->offer, &endpoint, binding->binding.type);
    weft_format(name + strlen(name), OFFER_NAME_SIZE - strlen(name), " by bypass");
}

static int hold(struct bypass_driver *driver, const struct bind_request *request,
                struct bypass_binding *binding, struct problem *problem)
{
    const int holder = hold_address(request->type, &binding->entry, driver->stack.ip.scope);
    struct loan loan;

    name_holder(binding, request->endpoint);
    if (holder < 0)
        bind_failed(request, holder, problem);
    if (holder != -EADDRINUSE) {
        binding->holder = holder;
        return MIN(holder, 0);
    }

    const int error = offer_borrow(&binding->offer, &loan, problem);

    if (error)
        return error == -ENOENT ? holder : error;
    binding->holder = loan_take(&loan, 0);
    loan_close(&loan);
    return 0;
}

static int reserve(struct bypass_driver *driver, const struct bind_request *request,
                   struct bypass_binding *binding)
{
    if (binding->entry.port != 0)
        return take_port(driver, request, binding, true);

    const uint32_t offset = stack_random(&driver->stack) % CHOSEN_PORT_COUNT;

    for (uint32_t i = 0; i < CHOSEN_PORT_COUNT; i++) {
        binding->entry.port = htons(FIRST_CHOSEN_PORT + (offset + i) % CHOSEN_PORT_COUNT);
        if (take_port(driver, request, binding, false) == 0)
            return 0;
    }
    return -EADDRINUSE;
}

static void refuse_port(const struct bind_request *request, int error, struct problem *problem)
{
    if (error == -EBUSY)
        problem_set(problem, error, "give each address its own port, or listen once on :PORT",
                    "cannot serve %s by bypass: its port is in use for another address",
                    request->text);
    else
        bind_failed(request, error, problem);
}

static void binding_free(struct bypass_binding *binding)
{
    offer_withdraw(&binding->offer);
    if (binding->holder >= 0)
        close(binding->holder);
    free(binding);
}

int bypass_bind(struct stream_driver *stream, const struct bind_request *request,
                struct binding **out, struct problem *problem)
{
    const weft_address *address = &request->endpoint.ip;

    if (!address_is_wildcard(address) && !bypass_owns(stream, address))
        return bind_failed(request, -EADDRNOTAVAIL, problem);
    if (bypass_check_options(&request->options, problem) < 0)
        return -ENOTSUP;

    struct bypass_binding *binding = malloc(sizeof *binding);

    if (!binding)
        return problem_no_memory(problem);
    *binding = (struct bypass_binding){
        .binding = {*address, request->type, request->options},
        .entry = {.ip = request->endpoint.wildcard ? ip_from_halves(0, 0) : ip_of(address),
                  .only_v6 = address->any.sa_family == AF_INET6,
                  .port = address->v4.sin_port},
        .holder = -1,
        .offer.lend = lend_holder,
    };

    struct bypass_driver *driver = bypass_driver_of(stream);
    /* Without the prefix, the kernel driver has bound the same address. */
    const bool needs_holder = driver->config->host && request->endpoint.path == PATH_BYPASS;
    int error = needs_holder ? hold(driver, request, binding, problem) : 0;

    if (!error && (error = reserve(driver, request, binding)))
        refuse_port(request, error, problem);
    if (error) {
        binding_free(binding);
        return error;
    }
    if (needs_holder)
        offer_publish(&binding->offer);
    if (request->type == SOCK_DGRAM)
        relay_note_udp_port(driver, binding->entry.port, true);
    address_set_port(&binding->binding.address, ntohs(binding->entry.port));

    *out = &binding->binding;
    return 0;
}

void bypass_unbind(struct stream_driver *stream, struct binding *binding)
{
    struct bypass_binding *own = container_of(binding, struct bypass_binding, binding);

    if (give_port_up(bypass_driver_of(stream), own) && binding->type == SOCK_DGRAM)
        relay_note_udp_port(bypass_driver_of(stream), own->entry.port, false);
    binding_free(own);
}
