/* Reserving an address: one socket for each reactor, all made here so that their order is known. */
#include <fcntl.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/socket_options.h"
#include "os/runtime_dir.h"

int kernel_socket(int family, int type)
{
    return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static int duplicate_the_rest(struct kernel_binding *binding)
{
    for (unsigned i = binding->distinct; i < binding->count; i++)
        if ((binding->sockets[i] = fcntl(binding->sockets[0], F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    return 0;
}

static bool is_unix(const struct kernel_binding *binding)
{
    return binding->endpoint.ip.any.sa_family == AF_UNIX;
}

/* The kernel makes a group of a UDP socket only when a second one joins it. */
static bool forms_group(const struct kernel_binding *binding)
{
    return binding->every_reactor && !is_unix(binding) && !binding->endpoint.is_adopted &&
           (binding->binding.type == SOCK_STREAM || binding->count > 1);
}

static int listen_on(int fd, const struct kernel_binding *binding)
{
    const uint32_t backlog = binding->binding.options.backlog;

    return binding->binding.type == SOCK_STREAM ? listen(fd, backlog ? (int)backlog : INT_MAX) : 0;
}

/* Unix sockets have no reuseport, so all reactors accept from one. */
static int bind_unix(struct kernel_binding *binding, struct problem *problem)
{
    const struct endpoint *endpoint = &binding->endpoint;

    socket_file_sweep(endpoint->local.sun_path);

    const int fd = binding->sockets[0] = kernel_socket(AF_UNIX, SOCK_STREAM);
    const int error = socket_configure(fd, AF_UNIX, &binding->binding.options, problem);

    if (error)
        return error;
    if (fd < 0 || bind(fd, &endpoint->ip.any, sizeof endpoint->local) < 0)
        return -errno;
    binding->has_file = true;
    binding->distinct = 1;
    return listen_on(fd, binding) < 0 ? -errno : duplicate_the_rest(binding);
}

/* Those that can be set after a bind. */
static bool set_usual_options(int fd, int family, int type)
{
    const bool v6 = family == AF_INET6;

    if (type == SOCK_STREAM)
        return socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) == 0 &&
               socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1) == 0; /* accepted sockets inherit it */
    /* With MULTICAST_ALL, it would get every group that any socket of the host has joined. */
    return socket_set(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1) == 0 &&
           socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1) == 0 &&
           socket_set(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0) == 0 &&
           (!v6 || (socket_set(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) == 0 &&
                    socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0) == 0));
}

bool kernel_set_options(int fd, int family, int type, bool both_families)
{
    return (family != AF_INET6 || socket_set(fd, IPPROTO_IPV6, IPV6_V6ONLY, !both_families) == 0) &&
           set_usual_options(fd, family, type);
}

/* Returns a socket, and sets the port if that was 0. Only one that `joins` enters a group.
 * `problem` is set only for an option that is refused. */
static int open_member(const struct kernel_binding *binding, weft_address *address, bool joins,
                       struct problem *problem)
{
    const int type = binding->binding.type;
    const int fd = kernel_socket(address->any.sa_family, type);

    if (fd < 0)
        return -errno;

    int error = socket_configure(fd, address->any.sa_family, &binding->binding.options, problem);

    if (!error &&
        kernel_set_options(fd, address->any.sa_family, type, binding->endpoint.wildcard) &&
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, joins) == 0 &&
        bind(fd, &address->any, address_size(&address->any)) == 0 &&
        socket_set(fd, SOL_SOCKET, SO_REUSEPORT, forms_group(binding)) == 0 &&
        getsockname(fd, &address->any, &(socklen_t){sizeof *address}) == 0 &&
        listen_on(fd, binding) == 0)
        return fd;
    error = error ? error : -errno;
    close(fd);
    return error;
}

static int bind_ip(struct kernel_binding *binding, weft_address address, struct problem *problem)
{
    /* The first socket shares only once it is bound, so it cannot join another instance's group. */
    for (; binding->distinct < binding->count; binding->distinct++) {
        const int fd = open_member(binding, &address, binding->distinct > 0, problem);

        if (fd < 0)
            return fd;
        binding->sockets[binding->distinct] = fd;
    }
    address_set_port(&binding->binding.address, weft_address_port(&address));
    binding->endpoint.ip = binding->binding.address;
    return 0;
}

static int bind_all(struct kernel_binding *binding, struct problem *problem)
{
    const struct endpoint *endpoint = &binding->endpoint;

    if (is_unix(binding))
        return bind_unix(binding, problem);
    if (endpoint->wildcard) {
        const weft_address any = {
            .v6 = {.sin6_family = AF_INET6, .sin6_port = endpoint->ip.v4.sin_port}};
        const int error = bind_ip(binding, any, problem);

        if (error != -EAFNOSUPPORT)
            return error;
    }
    return bind_ip(binding, endpoint->ip, problem);
}

static void close_sockets(struct kernel_binding *binding)
{
    for (unsigned i = 0; i < binding->count; i++)
        if (binding->sockets[i] >= 0)
            close(binding->sockets[i]);
    free(binding->sockets);
}

/* Closes those that it had. */
static bool make_room(struct kernel_binding *binding, unsigned count)
{
    close_sockets(binding);
    binding->sockets = malloc(count * sizeof *binding->sockets);
    binding->count = binding->sockets ? count : 0;
    for (unsigned i = 0; i < binding->count; i++)
        binding->sockets[i] = -1;
    return binding->sockets;
}

/* The sockets, and then the steering program's map of them if there is one. */
struct terms {
    uint32_t socket_count;
};

static void lend(struct offer *offer, struct loan *loan)
{
    const struct kernel_binding *binding = container_of(offer, struct kernel_binding, offer);

    memcpy(loan->terms, &(struct terms){binding->distinct}, sizeof(struct terms));
    for (unsigned i = 0; i < binding->distinct; i++)
        loan_add(loan, binding->sockets[i]);
    if (binding->steering.socket_map >= 0)
        loan_add(loan, binding->steering.socket_map);
}

/* For a socket that another process has bound. Only a privileged process may bind it to a device
 * again. */
static int reconfigure(int fd, const struct kernel_binding *binding, struct problem *problem)
{
    struct socket_options options = binding->binding.options;
    unsigned interface = 0;

    getsockopt(fd, SOL_SOCKET, SO_BINDTOIFINDEX, &interface, &(socklen_t){sizeof interface});
    if (options.interface == interface)
        options.interface = 0;
    if (options.backlog)
        listen_on(fd, binding);
    return socket_configure(fd, socket_family(fd), &options, problem);
}

/* Its maker may not have asked for reuseport, so all reactors share the one socket. */
static int adopt(struct kernel_binding *binding, const struct bind_request *request,
                 struct problem *problem)
{
    const int fd = binding->sockets[0] = fcntl(request->endpoint.fd, F_DUPFD_CLOEXEC, 0);

    if (fd < 0 || (!is_unix(binding) && !set_usual_options(fd, socket_family(fd), request->type)))
        return bind_failed(request, -errno, problem);
    socket_take_over(fd);
    binding->distinct = 1;

    const int error = duplicate_the_rest(binding);

    return error ? bind_failed(request, error, problem) : reconfigure(fd, binding, problem);
}

/* A new member would draw traffic at once, so duplicates stand in until the process is ready. */
static int borrow(struct kernel_binding *binding, const struct bind_request *request,
                  struct problem *problem)
{
    struct loan loan;
    struct terms terms;

    offer_name_address(&binding->offer, &binding->endpoint, request->type);

    int error = offer_borrow(&binding->offer, &loan, problem);

    if (error)
        return error == -ENOENT ? -EADDRINUSE : error;
    memcpy(&terms, loan.terms, sizeof terms);
    error = make_room(binding, MAX(binding->readers, terms.socket_count)) ? 0 : -ENOMEM;
    for (binding->distinct = 0; !error && binding->distinct < terms.socket_count;
         binding->distinct++)
        binding->sockets[binding->distinct] = loan_take(&loan, binding->distinct);
    if (loan.count > terms.socket_count)
        binding->steering.socket_map = loan_take(&loan, terms.socket_count);
    loan_close(&loan);
    binding->has_file = is_unix(binding);
    if (!error)
        error = duplicate_the_rest(binding);
    if (error)
        return bind_failed(request, error, problem);
    for (unsigned i = 0; i < binding->distinct && !error; i++)
        error = reconfigure(binding->sockets[i], binding, problem);
    return error;
}

static int replace_stand_ins(struct kernel_binding *binding)
{
    weft_address address = {0};

    getsockname(binding->sockets[0], &address.any, &(socklen_t){sizeof address});
    socket_set(binding->sockets[0], SOL_SOCKET, SO_REUSEPORT, 1);
    for (; binding->distinct < binding->count; binding->distinct++) {
        const int fd = open_member(binding, &address, true, &(struct problem){0});

        if (fd < 0)
            return fd;
        dup3(fd, binding->sockets[binding->distinct], O_CLOEXEC);
        close(fd);
    }
    return 0;
}

/* It is too late to fail, and every socket is read, so whatever steered before can go on. */
static void change(struct offer *offer, enum offer_state next)
{
    struct kernel_binding *binding = container_of(offer, struct kernel_binding, offer);
    struct problem problem;

    if (offer->state != OFFER_BORROWED || !forms_group(binding))
        return;

    int error = replace_stand_ins(binding);

    if (error)
        problem_set(&problem, error, "raise the open-file or memory limit",
                    "cannot add sockets to %s: %s", offer->name, strerror(-error));
    else
        error = steering_attach(&binding->steering, binding->sockets, &problem);
    if (error)
        weft_log(WEFT_WARNING, problem.cause, "effect", "the old process's steering stays", "fix",
                 problem.fix);
}

static int reserve(struct kernel_binding *binding, struct stream_driver *driver,
                   const struct bind_request *request, struct problem *problem)
{
    if (!make_room(binding, binding->readers))
        return problem_no_memory(problem);
    if (request->endpoint.is_adopted)
        return adopt(binding, request, problem);
    problem->cause[0] = '\0';

    int error = bind_all(binding, problem);

    if (error && !problem->cause[0])
        bind_failed(request, error, problem);
    if (error == -EADDRINUSE)
        error = borrow(binding, request, problem);
    if (error || !forms_group(binding))
        return error;
    error = steering_prepare(&binding->steering, &kernel_driver_of(driver)->config->steering,
                             driver->net->reactor->group, request->type == SOCK_DGRAM, problem);
    if (error || binding->offer.state == OFFER_BORROWED)
        return error;
    return steering_attach(&binding->steering, binding->sockets, problem);
}

int kernel_bind(struct stream_driver *driver, const struct bind_request *request,
                struct binding **out, struct problem *problem)
{
    struct kernel_binding *binding = malloc(sizeof *binding);

    if (!binding)
        return problem_no_memory(problem);
    *binding = (struct kernel_binding){
        .binding = {request->endpoint.ip, request->type, request->options},
        .offer = {.lend = lend, .change = change},
        .steering = STEERING_NONE,
        .endpoint = request->endpoint,
        .every_reactor = request->every_reactor,
        .readers = request->every_reactor ? driver->net->reactor->group->count : 1,
    };

    const int error = reserve(binding, driver, request, problem);

    if (error) {
        kernel_unbind(driver, &binding->binding);
        return error;
    }
    offer_name_address(&binding->offer, &binding->endpoint, request->type);
    offer_publish(&binding->offer);
    *out = &binding->binding;
    return 0;
}

void kernel_unbind(struct stream_driver *driver, struct binding *base)
{
    struct kernel_binding *binding = kernel_binding_of(base);

    offer_withdraw(&binding->offer);
    close_sockets(binding);
    /* A successor may have the socket, or have taken the path while this process drained. */
    if (binding->has_file)
        socket_file_sweep(binding->endpoint.local.sun_path);
    steering_release(&binding->steering);
    free(binding);
}
