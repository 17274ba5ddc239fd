/* Making a reactor's UMEM and sockets. This runs on its thread, so the memory is on its node. */
#include <bpf/bpf.h>
#include <unistd.h>

#include "xdp/queue.h"

enum { RECEIVE_RING = 2048, TRANSMIT_RING = 1024 };
enum { BUSY_POLL_US = 20, BUSY_POLL_BUDGET = 64, BUSY_TRIES = 100, BUSY_PAUSE_US = 10000 };

_Static_assert(XDP_PACKET_HEADROOM + XDP_PLAIN_MTU + FRAME_OVERHEAD <= CHUNK_SIZE,
               "a frame fits its chunk");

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

static int refused(const struct xdp_device *device, const struct xdp_queue *queue, int error,
                   struct problem *problem)
{
    if (error == -ENOBUFS)
        return problem_set(
            problem, error, "raise the locked-memory limit (ulimit -l), or run with CAP_IPC_LOCK",
            "cannot lock %zu MiB of frames for each reactor", queue->memory.size / MIB);
    return problem_set(problem, error, XDP_CAPABILITY_FIX, "cannot open an AF_XDP socket on %s: %s",
                       device->carrier, strerror(-error));
}

static uint32_t ring_size(const struct xdp_device *device, uint32_t usual)
{
    return device->request.ring_size ? device->request.ring_size : usual;
}

/* The completion ring holds sent frames too, until they are reclaimed. */
static size_t frame_count(const struct xdp_device *device, unsigned socket_count)
{
    return device->packet.spare_frames + 2 * (size_t)ring_size(device, TRANSMIT_RING) +
           (size_t)socket_count * ring_size(device, RECEIVE_RING);
}

static uint32_t chunk_size(const struct xdp_device *device)
{
    return xdp_is_jumbo(device) ? JUMBO_CHUNK_SIZE : CHUNK_SIZE;
}

static size_t frame_size(const struct xdp_device *device)
{
    return roundup(XDP_PACKET_HEADROOM + device->packet.frame_capacity, chunk_size(device));
}

size_t xdp_memory_size(const struct xdp_device *device, unsigned socket_count)
{
    return frame_count(device, socket_count) * frame_size(device);
}

static int map_frames(struct xdp_device *device, struct xdp_queue *queue, unsigned first_queue,
                      unsigned socket_count, struct problem *problem)
{
    const size_t count = frame_count(device, socket_count);
    int error;

    queue->frame_capacity = device->packet.frame_capacity;
    queue->frame_size = frame_size(device);
    queue->frame_count = count - howmany(sizeof *queue->bequest + count, queue->frame_size);
    queue->frames = calloc(count, sizeof *queue->frames);
    queue->parts_sending = calloc(count, sizeof *queue->parts_sending);
    queue->free = calloc(count, sizeof(struct frame *));
    if (!queue->frames || !queue->parts_sending || !queue->free)
        return problem_no_memory(problem);
    if (queue->in_charge)
        error = pages_map_file(&queue->memory, count * queue->frame_size, device->request.hugepages,
                               problem);
    else if ((error = handover_map_frames(device, first_queue, &queue->memory)))
        refused(device, queue, error, problem);
    if (error)
        return error;
    for (size_t i = 0; i < queue->frame_count; i++)
        queue->frames[i].start = queue->memory.base + i * queue->frame_size + XDP_PACKET_HEADROOM;
    queue->bequest = (void *)(queue->memory.base + queue->frame_count * queue->frame_size);
    return 0;
}

static int make_umem(struct xdp_device *device, struct xdp_queue *queue, struct problem *problem)
{
    const struct xsk_umem_config config = {
        .fill_size = queue->receive_ring,
        .comp_size = queue->transmit_ring,
        .frame_size = chunk_size(device),
    };
    const int error =
        xsk_umem__create(&queue->umem, queue->memory.base, queue->memory.size,
                         &queue->sockets[0].fill, &queue->sockets[0].completions, &config);

    if (!queue->memory.huge)
        device->packet.on_hugepages = false;
    for (size_t i = 0; i < queue->frame_count; i++)
        queue->free[queue->free_count++] = &queue->frames[i];
    return error ? refused(device, queue, error, problem) : 0;
}

static int bind_socket(const struct xdp_device *device, struct xdp_queue *queue,
                       struct xdp_socket *socket, unsigned index)
{
    /* With neither copy flag, the kernel takes zero-copy where the driver has it. */
    const struct xsk_socket_config config = {
        .rx_size = queue->receive_ring,
        .tx_size = queue->transmit_ring,
        .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        .bind_flags = XDP_USE_NEED_WAKEUP | (device->native ? 0 : XDP_COPY) |
                      (xdp_is_jumbo(device) ? XDP_USE_SG : 0),
    };
    int error = -EBUSY;

    /* The kernel frees a queue some time after its last user has gone, as in a restart. */
    for (unsigned tries = 0; tries < BUSY_TRIES && error == -EBUSY; tries++) {
        usleep(tries > 0 ? BUSY_PAUSE_US : 0);
        error = xsk_socket__create_shared(&socket->socket, device->carrier, index, queue->umem,
                                          &socket->receive, &socket->transmit, &socket->fill,
                                          &socket->completions, &config);
    }
    return error;
}

static int prefer_busy_polling(int fd)
{
    const int values[][2] = {{SO_PREFER_BUSY_POLL, 1},
                             {SO_BUSY_POLL, BUSY_POLL_US},
                             {SO_BUSY_POLL_BUDGET, BUSY_POLL_BUDGET}};

    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (setsockopt(fd, SOL_SOCKET, values[i][0], &values[i][1], sizeof(int)) < 0)
            return -errno;
    return 0;
}

static const char *mode_of(const struct xdp_device *device, int fd)
{
    struct xdp_options options = {0};

    getsockopt(fd, SOL_XDP, XDP_OPTIONS, &options, &(socklen_t){sizeof options});
    if (options.flags & XDP_OPTIONS_ZEROCOPY)
        return "native,zero-copy";
    return device->native ? "native,copy" : "generic,copy";
}

static int make_socket(struct xdp_device *device, struct xdp_queue *queue, unsigned index,
                       struct problem *problem)
{
    struct xdp_socket *socket = &queue->sockets[queue->count];
    const int error = bind_socket(device, queue, socket, index);

    if (error == -EBUSY)
        return problem_set(problem, error, "stop the program that has it (ss --xdp -p shows which)",
                           "queue %u of %s already has an AF_XDP socket", index, device->carrier);
    if (error)
        return refused(device, queue, error, problem);
    queue->fds[queue->count++] = socket->fd = xsk_socket__fd(socket->socket);
    xdp_refill(queue, socket);
    return 0;
}

static int inherit_socket(struct xdp_device *device, struct xdp_queue *queue, unsigned index,
                          struct problem *problem)
{
    struct xdp_socket *socket = &queue->sockets[queue->count];

    queue->fds[queue->count++] = socket->fd = handover_take_socket(device, index);

    const int error = xdp_map_rings(queue, socket);

    return error ? refused(device, queue, error, problem) : 0;
}

static int add_socket(struct xdp_device *device, struct xdp_queue *queue, unsigned index,
                      struct problem *problem)
{
    int error = (queue->in_charge ? make_socket : inherit_socket)(device, queue, index, problem);

    if (error)
        return error;

    const int fd = queue->fds[queue->count - 1];

    device->socket_fds[index] = fd;
    device->memory_fds[index] = queue->memory.file;
    device->packet.mode = mode_of(device, fd);
    error = queue->busy_poll ? prefer_busy_polling(fd) : 0;
    if (!error)
        error = bpf_map_update_elem(program_socket_map(device), &index, &fd, BPF_ANY);
    return error ? refused(device, queue, error, problem) : 0;
}

void xdp_free_group(struct xdp_queue *queue)
{
    while (queue->count > 0) {
        struct xdp_socket *socket = &queue->sockets[--queue->count];

        xdp_unmap_rings(socket);
        if (socket->socket)
            xsk_socket__delete(socket->socket);
        else
            close(socket->fd);
    }
    xsk_umem__delete(queue->umem);
    pages_unmap(&queue->memory);
    free(queue->frames);
    free(queue->parts_sending);
    free(queue->free);
    free(queue);
}

void xdp_close_queue(struct packet_queue *packet)
{
    struct xdp_queue *queue = container_of(packet, struct xdp_queue, packet);

    /* Or its descriptors could be lent after they have closed. */
    offer_withdraw(&queue->device->succession.offer);
    if (queue->in_charge)
        xdp_bequeath(queue);
    xdp_free_group(queue);
}

int xdp_open_group(struct xdp_device *device, unsigned group, bool inherited,
                   struct packet_queue **out, struct problem *problem)
{
    unsigned members[MAX_QUEUES] = {0};
    unsigned count = 0;

    for (unsigned index = 0; index < device->packet.queue_count; index++)
        if (device->succession.group_of_queue[index] == group)
            members[count++] = index;

    struct xdp_queue *queue = calloc(1, sizeof *queue + count * sizeof *queue->sockets);

    if (!queue)
        return problem_no_memory(problem);
    queue->packet = (struct packet_queue){
        xdp_is_jumbo(device) ? &xdp_jumbo_queue_ops : &xdp_queue_ops, queue->fds, count};
    queue->device = device;
    queue->group = group;
    queue->in_charge = !inherited;
    queue->busy_poll = device->request.busy_poll;
    queue->receive_ring = ring_size(device, RECEIVE_RING);
    queue->transmit_ring = ring_size(device, TRANSMIT_RING);

    int error = map_frames(device, queue, members[0], count, problem);

    if (!error && !inherited)
        error = make_umem(device, queue, problem);
    for (unsigned i = 0; i < count && !error; i++)
        error = add_socket(device, queue, members[i], problem);
    if (error)
        xdp_free_group(queue);
    else
        *out = &queue->packet;
    return error;
}

/* In the first process, each reactor's queues are one group. */
int xdp_open_queue(struct packet_device *packet, unsigned reactor, struct packet_queue **out,
                   struct problem *problem)
{
    return xdp_open_group(container_of(packet, struct xdp_device, packet), reactor, false, out,
                          problem);
}
