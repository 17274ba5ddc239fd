/* Making, binding and closing a group's sockets. libxdp cannot map the rings of inherited ones. */
#include <bpf/bpf.h>
#include <sys/mman.h>
#include <unistd.h>

#include "xdp/queue.h"

enum { BUSY_POLL_US = 20, BUSY_POLL_BUDGET = 64, RETRY_PAUSE_US = 10000 };

/* A feed has this share of a receive ring to itself. */
enum { FEED_RESERVE_DIVISOR = 4 };

/* libxdp's two kinds of ring have the same fields. */
#define POINT_INTO(view, base, offsets, count)                                                     \
    ((view) = (typeof(view)){.mask = (count)-1,                                                    \
                             .size = (count),                                                      \
                             .producer = (void *)((base) + (offsets).producer),                    \
                             .consumer = (void *)((base) + (offsets).consumer),                    \
                             .ring = (base) + (offsets).desc,                                      \
                             .flags = (void *)((base) + (offsets).flags)})

struct socket_option {
    int level;
    int name;
    uint32_t value;
};

/* The kernel checks the flags before it looks for the interface. */
bool xdp_has_multi_buffer(void)
{
    const struct sockaddr_xdp nowhere = {.sxdp_family = AF_XDP, .sxdp_flags = XDP_USE_SG};
    const int fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0);

    /* Opening the real sockets will say why. */
    if (fd < 0)
        return true;

    const bool refuses =
        bind(fd, (const struct sockaddr *)&nowhere, sizeof nowhere) < 0 && errno == EINVAL;

    close(fd);
    return !refuses;
}

struct xdp_statistics socket_statistics(const struct xdp_socket *socket)
{
    struct xdp_statistics counts = {0};

    getsockopt(socket->fd, SOL_XDP, XDP_STATISTICS, &counts, &(socklen_t){sizeof counts});
    return counts;
}

static const struct xdp_member *member_of(const struct xdp_queue *queue,
                                          const struct xdp_socket *socket)
{
    return &queue->device->layout.members[socket->member];
}

static struct claim_queue *claim_queue_of(const struct xdp_queue *queue,
                                          const struct xdp_socket *socket)
{
    return &queue->device->claims->queues.each[socket->number];
}

static int refused(const struct xdp_queue *queue, const struct xdp_socket *socket, int error,
                   struct problem *problem)
{
    const struct xdp_member *member = member_of(queue, socket);

    if (error == -ENOBUFS)
        return problem_set(
            problem, error, "raise the locked-memory limit (ulimit -l), or run with CAP_IPC_LOCK",
            "cannot lock %zu MiB of frames for each reactor", queue->memory.size / MIB);
    if (error == -EBUSY)
        return problem_set(problem, error, "stop the program that has it (ss --xdp -p shows which)",
                           "queue %u of %s already has an AF_XDP socket",
                           socket->number - member->first_queue, member->name);
    return problem_set(problem, error, XDP_CAPABILITY_FIX, "cannot open an AF_XDP socket on %s: %s",
                       member->name, strerror(-error));
}

static int set_options(int fd, const struct socket_option *options, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (setsockopt(fd, options[i].level, options[i].name, &options[i].value,
                       sizeof options[i].value) < 0)
            return -errno;
    return 0;
}

/* Each is told that it knows of no entry and no room, so that its next call reads the kernel's. */
static void start_rings(struct xdp_socket *socket)
{
    socket->receive.cached_prod = socket->receive.cached_cons = *socket->receive.consumer;
    socket->completions.cached_prod = socket->completions.cached_cons =
        *socket->completions.consumer;
    socket->transmit.cached_prod = socket->transmit.cached_cons = *socket->transmit.producer;
    socket->fill.cached_prod = socket->fill.cached_cons = *socket->fill.producer;
}

static int map_rings(const struct xdp_queue *queue, struct xdp_socket *socket)
{
    static const off_t places[RING_KINDS] = {XDP_PGOFF_RX_RING, XDP_PGOFF_TX_RING,
                                             XDP_UMEM_PGOFF_FILL_RING,
                                             XDP_UMEM_PGOFF_COMPLETION_RING};
    const uint32_t in = queue->state->receive_ring;
    const uint32_t out = queue->transmit_ring;
    struct xdp_mmap_offsets at;

    if (getsockopt(socket->fd, SOL_XDP, XDP_MMAP_OFFSETS, &at, &(socklen_t){sizeof at}) < 0)
        return -errno;

    const size_t sizes[RING_KINDS] = {
        at.rx.desc + in * sizeof(struct xdp_desc), at.tx.desc + out * sizeof(struct xdp_desc),
        at.fr.desc + in * sizeof(uint64_t), at.cr.desc + out * sizeof(uint64_t)};

    for (unsigned i = 0; i < RING_KINDS; i++) {
        void *base = mmap(NULL, sizes[i], PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
                          socket->fd, places[i]);

        if (base == MAP_FAILED)
            return -errno;
        socket->mappings[i] = (struct pages){.base = base, .size = sizes[i]};
        /* Or a child that is forked would keep the queue bound. */
        madvise(base, sizes[i], MADV_DONTFORK);
    }
    POINT_INTO(socket->receive, socket->mappings[0].base, at.rx, in);
    POINT_INTO(socket->transmit, socket->mappings[1].base, at.tx, out);
    POINT_INTO(socket->fill, socket->mappings[2].base, at.fr, in);
    POINT_INTO(socket->completions, socket->mappings[3].base, at.cr, out);
    return 0;
}

/* The kernel frees a queue, and unlocks its frames, some time after their last user has gone. */
static bool is_worth_retrying(int error, int passing, weft_time deadline)
{
    if (error != passing || weft_now() >= deadline)
        return false;
    usleep(RETRY_PAUSE_US);
    return true;
}

/* The rings are filled first, so that a driver in zero-copy mode has frames from the start. */
static int prepare(struct xdp_queue *queue, struct xdp_socket *own, weft_time deadline)
{
    const struct socket_option rings[] = {
        {SOL_XDP, XDP_RX_RING, queue->state->receive_ring},
        {SOL_XDP, XDP_UMEM_FILL_RING, queue->state->receive_ring},
        {SOL_XDP, XDP_TX_RING, queue->transmit_ring},
        {SOL_XDP, XDP_UMEM_COMPLETION_RING, queue->transmit_ring},
    };
    int error = (own->fd = socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0)) < 0 ? -errno : 0;

    if (!error && own == &queue->sockets[0])
        while (is_worth_retrying(error = umem_register(queue, own->fd), -ENOBUFS, deadline)) {
        }
    if (!error)
        error = set_options(own->fd, rings, COUNT_OF(rings));
    if (!error)
        error = map_rings(queue, own);
    if (error)
        return error;
    start_rings(own);
    xdp_refill(queue, own);
    return 0;
}

static int bind_socket(const struct xdp_queue *queue, const struct xdp_socket *socket)
{
    const struct xdp_device *device = queue->device;
    const struct xdp_member *member = member_of(queue, socket);
    const uint16_t flags = XDP_USE_NEED_WAKEUP | (xdp_is_jumbo(device) ? XDP_USE_SG : 0) |
                           (device->layout.mode == XDP_MODE_ZERO_COPY ? XDP_ZEROCOPY : XDP_COPY);
    const struct sockaddr_xdp address = {
        .sxdp_family = AF_XDP,
        .sxdp_flags = socket == &queue->sockets[0] ? flags : XDP_SHARED_UMEM,
        .sxdp_ifindex = (uint32_t)member->ifindex,
        .sxdp_queue_id = socket->number - member->first_queue,
        .sxdp_shared_umem_fd = (uint32_t)queue->sockets[0].fd,
    };

    return bind(socket->fd, (const struct sockaddr *)&address, sizeof address) < 0 ? -errno : 0;
}

/* Has the program send the queue's frames to the socket. */
static int enlist(struct xdp_queue *queue, struct xdp_socket *socket)
{
    static const struct socket_option busy_polling[] = {
        {SOL_SOCKET, SO_PREFER_BUSY_POLL, 1},
        {SOL_SOCKET, SO_BUSY_POLL, BUSY_POLL_US},
        {SOL_SOCKET, SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET},
    };
    const int error =
        queue->busy_poll ? set_options(socket->fd, busy_polling, COUNT_OF(busy_polling)) : 0;

    socket->feeds_over_limit = claim_queue_of(queue, socket)->feeds_over_limit;
    return error ? error
                 : bpf_map_update_elem(program_socket_map(queue->device), &socket->number,
                                       &socket->fd, BPF_ANY);
}

/* Lists the group's queues in `sockets`, with no descriptors yet. */
static void list_queues(struct xdp_queue *queue)
{
    const struct xdp_device *device = queue->device;

    for (unsigned i = 0; i < device->layout.member_count; i++) {
        const struct xdp_member *member = &device->layout.members[i];
        const unsigned first = queue->count;

        for (unsigned number = member->first_queue;
             number < member->first_queue + member->queue_count; number++)
            if (device->device_takeover.group_of_queue[number] == queue->group)
                queue->sockets[queue->count++] =
                    (struct xdp_socket){.fd = -1, .number = number, .member = i};
        if (queue->count > first)
            queue->senders[queue->sender_count++] = &queue->sockets[first];
    }
}

void sockets_set_limits(struct xdp_queue *queue)
{
    const bool limited = queue->has_feeds || queue->device->claims->queues.limits_redirects;

    for (unsigned i = 0; i < queue->count; i++) {
        struct xdp_socket *socket = &queue->sockets[i];
        struct claim_queue *program = claim_queue_of(queue, socket);

        socket->limit = limited ? program : NULL;
        if (limited)
            xdp_publish_room(queue, socket);
        /* Release: the program has a limit before it acts on one. */
        __atomic_store_n(&program->feed_reserve,
                         queue->has_feeds ? socket->receive.size / FEED_RESERVE_DIVISOR : 0,
                         __ATOMIC_RELEASE);
    }
}

static void start_receiving(struct xdp_queue *queue)
{
    for (unsigned i = 0; i < queue->count; i++)
        xdp_refill(queue, &queue->sockets[i]);
    sockets_set_limits(queue);
}

/* What a driver says when it has no zero-copy mode for this queue, or for these frames. */
static bool is_refusal_of_zero_copy(const struct xdp_queue *queue, int error)
{
    return queue->device->layout.mode == XDP_MODE_ZERO_COPY && error != -EBUSY;
}

static int open_socket(struct xdp_queue *queue, struct xdp_socket *socket, weft_time patience,
                       struct problem *problem)
{
    const weft_time deadline = weft_after(patience);
    int error = prepare(queue, socket, deadline);

    if (error)
        return refused(queue, socket, error, problem);
    while (is_worth_retrying(error = bind_socket(queue, socket), -EBUSY, deadline)) {
    }
    if (error && is_refusal_of_zero_copy(queue, error))
        return problem_set(problem, -EOPNOTSUPP, NULL,
                           "the driver of %s refuses zero-copy mode: %s",
                           member_of(queue, socket)->name, strerror(-error));
    if (!error)
        error = enlist(queue, socket);
    return error ? refused(queue, socket, error, problem) : 0;
}

int sockets_bind(struct xdp_queue *queue, weft_time patience, struct problem *problem)
{
    int error = 0;

    list_queues(queue);
    queue->state->receive_ring = umem_receive_ring(queue);
    for (unsigned i = 0; i < queue->count && !error; i++)
        error = open_socket(queue, &queue->sockets[i], patience, problem);
    if (error) {
        sockets_close(queue);
        umem_orphan_frames(queue);
        return error;
    }
    umem_recover_frames(queue);
    start_receiving(queue);
    return 0;
}

int sockets_inherit(struct xdp_queue *queue, struct problem *problem)
{
    list_queues(queue);
    for (unsigned i = 0; i < queue->count; i++) {
        struct xdp_socket *socket = &queue->sockets[i];

        socket->fd = handover_take_socket(queue->device, socket->number);

        int error = map_rings(queue, socket);

        /* Linux 6.1 maps no rings of a bound socket. */
        if (!error || error == -EBUSY)
            error = enlist(queue, socket);
        if (error)
            return refused(queue, socket, error, problem);
    }
    return 0;
}

bool sockets_resume(struct xdp_queue *queue)
{
    if (!atomic_exchange(&queue->state->left_in_order, false))
        return false;
    for (unsigned i = 0; i < queue->count; i++)
        if (!queue->sockets[i].receive.ring)
            return false;
    for (unsigned i = 0; i < queue->count; i++) {
        struct xdp_socket *socket = &queue->sockets[i];
        const struct xdp_statistics counts = socket_statistics(socket);

        start_rings(socket);
        socket->kernel_drops = kernel_drops_in(&counts); /* which were the predecessor's */
    }
    start_receiving(queue);
    return true;
}

void sockets_close(struct xdp_queue *queue)
{
    queue->sender = NULL;
    queue->sender_count = 0;
    while (queue->count > 0) {
        struct xdp_socket *socket = &queue->sockets[--queue->count];

        claim_queue_of(queue, socket)->feed_reserve = 0;
        if (socket->unfinished)
            queue->free[queue->free_count++] = socket->unfinished;
        for (unsigned i = 0; i < RING_KINDS; i++)
            pages_unmap(&socket->mappings[i]);
        if (socket->fd >= 0)
            close(socket->fd);
    }
}
