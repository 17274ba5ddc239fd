/* Lending the interface to a successor, and borrowing it from a predecessor. */
#include <sys/mman.h>
#include <unistd.h>

#include "xdp/queue.h"

/*
 * A loan's descriptors. After these come a socket and its UMEM for each queue, the links of the
 * mergers that have one, and the shared rings.
 */
enum { LOAN_LINK, LOAN_CLAIMS, LOAN_QUEUES };

/* What the predecessor has settled, and its successor keeps to. */
struct terms {
    uint64_t claims_size;
    uint32_t spare_frames;
    uint32_t chunk_size;
    uint32_t ring_size;
    uint16_t max_mtu;
    uint16_t ring_pair_count;
    uint16_t merger_link_count;
    bool busy_poll;
    bool on_hugepages;
    struct xdp_layout layout;
    uint16_t group_of_queue[MAX_QUEUES];
};

_Static_assert(sizeof(struct terms) <= LOAN_TERMS_SIZE, "the terms fit a loan");

static struct xdp_device *device_of(struct offer *offer)
{
    return container_of(offer, struct xdp_device, device_takeover.offer);
}

static void add_queues(const struct xdp_device *device, struct loan *loan)
{
    int sockets[MAX_QUEUES];
    int memories[MAX_QUEUES];

    memset(sockets, -1, sizeof sockets);
    memset(memories, -1, sizeof memories);
    list_for_each (node, &device->groups) {
        const struct xdp_queue *group = container_of(node, struct xdp_queue, link);

        for (unsigned i = 0; i < group->count; i++) {
            sockets[group->sockets[i].number] = group->sockets[i].fd;
            memories[group->sockets[i].number] = group->memory.file;
        }
    }
    for (unsigned queue = 0; queue < device->layout.queue_count; queue++) {
        loan_add(loan, sockets[queue]);
        loan_add(loan, memories[queue]);
    }
}

static void fill_loan(struct xdp_device *device, struct loan *loan)
{
    struct terms terms = {
        .claims_size = sizeof(struct claims),
        .spare_frames = device->packet.spare_frames,
        .chunk_size = device->chunk_size,
        .ring_size = device->request.ring_size,
        .max_mtu = device->max_mtu,
        .ring_pair_count = (uint16_t)device->request.reactor_count,
        .busy_poll = device->request.busy_poll,
        .on_hugepages = device->packet.on_hugepages,
        .layout = device->layout,
    };

    loan_add(loan, device->link);
    loan_add(loan, program_claims_map(device));
    add_queues(device, loan);
    for (unsigned i = 0; i < CLAIM_MAX_MEMBERS; i++) {
        if (device->merger_links[i] >= 0) {
            loan_add(loan, device->merger_links[i]);
            terms.merger_link_count++;
        }
    }
    for (unsigned queue = 0; queue < terms.layout.queue_count; queue++) {
        terms.group_of_queue[queue] = device->device_takeover.group_of_queue[queue];
        terms.ring_pair_count = MAX(terms.ring_pair_count, terms.group_of_queue[queue] + 1);
    }
    memcpy(loan->terms, &terms, sizeof terms);
    device_takeover_set(
        &device->device_takeover, PREDECESSOR,
        shared_rings_lend(terms.ring_pair_count, device->packet.frame_capacity, loan));
}

static void lend(struct offer *offer, struct loan *loan)
{
    struct xdp_device *device = device_of(offer);
    const bool has_predecessor = predecessor_lives();

    pthread_mutex_lock(&device->lock);
    /* Only the process that drives the queues can relay. */
    if (has_predecessor || device->awaited_queues > 0 || device->rebinding || device->bind_failed ||
        device->layout.queue_count == 0)
        loan->error = -EAGAIN;
    else
        fill_loan(device, loan);
    pthread_mutex_unlock(&device->lock);
}

static void change(struct offer *offer, enum offer_state next)
{
    struct xdp_device *device = device_of(offer);

    if (offer->state == OFFER_BORROWED) {
        claims_share_ports(device);
    } else if (next == OFFER_OWN) {
        device_takeover_set(&device->device_takeover, PREDECESSOR, NULL);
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
    device_takeover_set(&device->device_takeover, SUCCESSOR, NULL);
}

void handover_init(struct xdp_device *device)
{
    struct offer *offer = &device->device_takeover.offer;

    *offer = (struct offer){.lend = lend, .change = change};
    weft_format(offer->name, sizeof offer->name, "%s", device->request.interface);
    pthread_mutex_init(&device->device_takeover.lock, NULL);
}

static int open_group(struct device_takeover *device_takeover, unsigned group,
                      struct packet_queue **out, struct problem *problem)
{
    return xdp_open_group(device_of(&device_takeover->offer), group, true, out, problem);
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
    device->max_mtu = terms->max_mtu;
    device->chunk_size = terms->chunk_size;
    device->layout = terms->layout;
    device->packet.frame_capacity = terms->max_mtu + FRAME_OVERHEAD;
    device->packet.spare_frames = terms->spare_frames;
    device->packet.on_hugepages = terms->on_hugepages;
    memcpy(device->device_takeover.group_of_queue, terms->group_of_queue,
           sizeof terms->group_of_queue);

    struct problem reason;

    problem_set(&reason, 0, NULL, "the old process had this mode");
    xdp_note_mode(device, terms->layout.mode,
                  terms->layout.mode > MAX(request->mode, XDP_MODE_ZERO_COPY) ? &reason : NULL);
}

static int cannot_map(int error, struct problem *problem)
{
    return problem_set(problem, error, "raise the memory limit",
                       "cannot map the old process's memory: %s", strerror(-error));
}

int handover_borrow(struct xdp_device *device, struct problem *problem)
{
    struct device_takeover *device_takeover = &device->device_takeover;
    struct terms terms;
    const int error = offer_borrow(&device_takeover->offer, &device->loan, problem);

    if (error)
        return error;
    memcpy(&terms, device->loan.terms, sizeof terms);
    if (terms.claims_size != sizeof(struct claims))
        return problem_set(problem, -EPROTO, "stop it first",
                           "the process on %s has another version of the XDP program",
                           device->carrier.name);
    if (device->request.mode != XDP_MODE_AUTO && device->request.mode != terms.layout.mode)
        return problem_set(problem, -EPROTO, "stop it first, or leave --xdp-mode out",
                           "the process on %s has another --xdp-mode", device->carrier.name);
    keep_to(device, &terms);
    device->link = loan_take(&device->loan, LOAN_LINK);

    unsigned next = LOAN_QUEUES + 2 * terms.layout.queue_count;

    for (unsigned i = 0; i < terms.merger_link_count; i++)
        device->merger_links[i] = loan_take(&device->loan, next++);
    device_takeover->offer.outlive = outlive;
    device_takeover->open_group = open_group;
    device_takeover->take_charge = xdp_take_charge;

    void *claims = mmap(NULL, sizeof(struct claims), PROT_READ | PROT_WRITE, MAP_SHARED,
                        device->loan.fds[LOAN_CLAIMS], 0);

    if (claims != MAP_FAILED) {
        device->old_claims = device->old_claims_mapping = claims;
        /* Frames that its program has stamped may be left in the rings. */
        device->timestamp_mark = device->old_claims_mapping->queues.timestamp_mark;
        device_takeover->as[SUCCESSOR] = shared_rings_borrow(
            terms.ring_pair_count, device->packet.frame_capacity, &device->loan, next);
    }
    return device_takeover->as[SUCCESSOR] ? 0 : cannot_map(-errno, problem);
}

int handover_take_socket(struct xdp_device *device, unsigned queue)
{
    const int same_memory = loan_take(&device->loan, LOAN_QUEUES + 2 * queue + 1);

    if (same_memory >= 0)
        close(same_memory);
    return loan_take(&device->loan, LOAN_QUEUES + 2 * queue);
}

/* By way of the group's first queue. */
int handover_map_frames(struct xdp_device *device, unsigned group, struct pages *out,
                        struct problem *problem)
{
    unsigned queue = 0;

    while (device->device_takeover.group_of_queue[queue] != group)
        queue++;

    const int error = loan_map(&device->loan, LOAN_QUEUES + 2 * queue + 1, out);

    /* So that advice on hugepages holds for a full restart. */
    pages_demand += roundup(out->size, HUGEPAGE_SIZE);
    return error ? cannot_map(error, problem) : 0;
}

void handover_destroy(struct xdp_device *device)
{
    offer_withdraw(&device->device_takeover.offer);
    device_takeover_set(&device->device_takeover, PREDECESSOR, NULL);
    device_takeover_set(&device->device_takeover, SUCCESSOR, NULL);
    loan_close(&device->loan);
    if (device->old_claims_mapping)
        munmap(device->old_claims_mapping, sizeof(struct claims));
}
