/* Lending the interface to a successor, and borrowing it from a predecessor. */
#include <sys/mman.h>
#include <unistd.h>

#include "xdp/queue.h"

/* A loan's descriptors. After these come a socket and its UMEM for each queue, and the crossing. */
enum { LOAN_LINK, LOAN_CLAIMS, LOAN_QUEUES };

enum { REBIND_TRIES = 100, REBIND_PAUSE_US = 10000 };

/* What the first process settled, and all after it keep to. */
struct terms {
    uint64_t claims_size;
    uint32_t spare_frames;
    uint32_t ring_size;
    uint16_t max_mtu;
    uint16_t lane_count;
    uint16_t queue_count;
    bool native;
    bool busy_poll;
    bool on_hugepages;
    uint16_t group_of_queue[MAX_QUEUES];
};

_Static_assert(sizeof(struct terms) <= LOAN_TERMS_SIZE, "the terms fit a loan");

static struct xdp_device *device_of(struct offer *offer)
{
    return container_of(offer, struct xdp_device, succession.offer);
}

static void lend(struct offer *offer, struct loan *loan)
{
    struct xdp_device *device = device_of(offer);

    /* Only the process that drives the queues can relay. */
    if (predecessor_lives() || device->awaited_queues > 0) {
        loan->error = -EAGAIN;
        return;
    }

    struct terms terms = {
        .claims_size = sizeof(struct claims),
        .spare_frames = device->packet.spare_frames,
        .ring_size = device->request.ring_size,
        .max_mtu = device->max_mtu,
        .lane_count = (uint16_t)device->request.reactor_count,
        .queue_count = (uint16_t)device->packet.queue_count,
        .native = device->native,
        .busy_poll = device->request.busy_poll,
        .on_hugepages = device->packet.on_hugepages,
    };

    loan_add(loan, device->link);
    loan_add(loan, program_claims_map(device));
    for (unsigned queue = 0; queue < terms.queue_count; queue++) {
        terms.group_of_queue[queue] = device->succession.group_of_queue[queue];
        terms.lane_count = MAX(terms.lane_count, terms.group_of_queue[queue] + 1);
        loan_add(loan, device->socket_fds[queue]);
        loan_add(loan, device->memory_fds[queue]);
    }
    memcpy(loan->terms, &terms, sizeof terms);
    succession_set(&device->succession, HOST,
                   crossing_lend(terms.lane_count, device->packet.frame_capacity, loan));
}

static void change(struct offer *offer, enum offer_state next)
{
    struct xdp_device *device = device_of(offer);

    if (offer->state == OFFER_BORROWED) {
        claims_share_ports(device);
    } else if (next == OFFER_OWN) {
        succession_set(&device->succession, HOST, NULL);
        claims_take_back(device);
    }
}

/* This process's program knows only its claims, whatever the predecessor left in its own. */
static void outlive(struct offer *offer)
{
    struct xdp_device *device = device_of(offer);
    const int error = program_replace(device);

    if (error)
        weft_log(WEFT_ERROR,
                 WEFT_TEXT("cannot replace the old process's XDP program: %s", strerror(-error)),
                 "fix", "restart without --takeover");
    else
        device->old_claims = NULL;
    succession_set(&device->succession, GUEST, NULL);
}

void handover_init(struct xdp_device *device)
{
    struct offer *offer = &device->succession.offer;

    *offer = (struct offer){.lend = lend, .change = change};
    weft_format(offer->name, sizeof offer->name, "%s", device->request.interface);
    pthread_mutex_init(&device->succession.lock, NULL);
}

static int open_group(struct succession *succession, unsigned group, struct packet_queue **out,
                      struct problem *problem)
{
    return xdp_open_group(device_of(&succession->offer), group, true, out, problem);
}

/* The kernel unlocks the old frames some time after their sockets have closed. */
static struct packet_queue *bind_afresh(struct xdp_queue *inherited)
{
    struct xdp_device *device = inherited->device;
    const unsigned group = inherited->group;
    struct packet_queue *fresh = NULL;
    struct problem problem;

    xdp_free_group(inherited);
    for (unsigned tries = 1;
         xdp_open_group(device, group, false, &fresh, &problem) == -ENOBUFS && tries < REBIND_TRIES;
         tries++)
        usleep(REBIND_PAUSE_US);
    if (!fresh) {
        weft_log(WEFT_ERROR, problem.cause, "effect", "connections stall on the device", "fix",
                 problem.fix);
        return NULL;
    }
    weft_log(WEFT_INFO, "could not go on with the old process's AF_XDP rings, and made new ones");
    __atomic_store_n(&device->claims->stray_queue, 0, __ATOMIC_SEQ_CST);
    return fresh;
}

static struct packet_queue *take_charge(struct packet_queue *group)
{
    struct xdp_queue *queue = container_of(group, struct xdp_queue, packet);
    struct xdp_device *device = queue->device;

    if (xdp_resume(queue))
        weft_log(WEFT_DEBUG, "went on with the old process's AF_XDP rings", "frames_in_use",
                 WEFT_TEXT("%zu", queue->frame_count - queue->free_count));
    else
        group = bind_afresh(queue);
    if (group)
        device->awaited_queues -= group->wake_fd_count;
    return group;
}

static void keep_to(struct xdp_device *device, const struct terms *terms)
{
    struct xdp_request *request = &device->request;

    if (request->ring_size != terms->ring_size || request->busy_poll != terms->busy_poll ||
        device->max_mtu > terms->max_mtu)
        weft_log(WEFT_WARNING, "the largest MTU, --ring-size and --busy-poll stay as they were",
                 "fix", "to change them, stop the old process first");
    request->ring_size = terms->ring_size;
    request->busy_poll = terms->busy_poll;
    request->hugepages = terms->on_hugepages ? HUGEPAGES_AUTO : HUGEPAGES_OFF;
    device->awaited_queues = terms->queue_count;
    device->max_mtu = terms->max_mtu;
    device->native = terms->native;
    device->packet.frame_capacity = terms->max_mtu + FRAME_OVERHEAD;
    device->packet.spare_frames = terms->spare_frames;
    device->packet.on_hugepages = terms->on_hugepages;
    device->packet.queue_count = terms->queue_count;
    for (unsigned queue = 0; queue < terms->queue_count; queue++) {
        device->succession.group_of_queue[queue] = terms->group_of_queue[queue];
        device->packet.reactor_of_queue[queue] =
            (uint16_t)(terms->group_of_queue[queue] % request->reactor_count);
    }
}

int handover_borrow(struct xdp_device *device, struct problem *problem)
{
    struct succession *succession = &device->succession;
    struct terms terms;
    const int error = offer_borrow(&succession->offer, &device->loan, problem);

    if (error)
        return error;
    memcpy(&terms, device->loan.terms, sizeof terms);
    if (terms.claims_size != sizeof(struct claims))
        return problem_set(problem, -EPROTO, "stop it first",
                           "the process on %s has another version of the XDP program",
                           device->carrier);
    keep_to(device, &terms);
    device->link = loan_take(&device->loan, LOAN_LINK);
    succession->offer.outlive = outlive;
    succession->open_group = open_group;
    succession->take_charge = take_charge;

    void *claims = mmap(NULL, sizeof(struct claims), PROT_READ | PROT_WRITE, MAP_SHARED,
                        device->loan.fds[LOAN_CLAIMS], 0);

    if (claims != MAP_FAILED) {
        device->old_claims = device->old_claims_mapping = claims;
        succession->as[GUEST] =
            crossing_borrow(terms.lane_count, device->packet.frame_capacity, &device->loan,
                            LOAN_QUEUES + 2U * terms.queue_count);
    }
    if (succession->as[GUEST])
        return 0;
    return problem_set(problem, -errno, "raise the memory limit",
                       "cannot map the old process's memory: %s", strerror(errno));
}

int handover_take_socket(struct xdp_device *device, unsigned queue)
{
    const int same_memory = loan_take(&device->loan, LOAN_QUEUES + 2 * queue + 1);

    if (same_memory >= 0)
        close(same_memory);
    return loan_take(&device->loan, LOAN_QUEUES + 2 * queue);
}

int handover_map_frames(struct xdp_device *device, unsigned queue, struct pages *out)
{
    const int error = loan_map(&device->loan, LOAN_QUEUES + 2 * queue + 1, out);

    /* So that advice on hugepages holds for a full restart. */
    pages_demand += roundup(out->size, HUGEPAGE_SIZE);
    return error;
}

void handover_destroy(struct xdp_device *device)
{
    offer_withdraw(&device->succession.offer);
    succession_set(&device->succession, HOST, NULL);
    succession_set(&device->succession, GUEST, NULL);
    loan_close(&device->loan);
    if (device->old_claims_mapping)
        munmap(device->old_claims_mapping, sizeof(struct claims));
}
