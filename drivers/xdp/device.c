/* Opening and closing the interface. */
#include "xdp/device.h"

#include <unistd.h>

/* Attaching makes Intel's drivers reset the link, and LACP then takes some seconds more. */
#define LINK_PATIENCE (15 * WEFT_SECOND)

enum { LINK_POLL_US = 20000 };

static void close_device(struct packet_device *packet)
{
    struct xdp_device *device = container_of(packet, struct xdp_device, packet);

    supervisor_stop(device);
    handover_destroy(device);
    follower_stop(device);
    program_detach(device);
    program_unload(device);
    if (device->promiscuity >= 0)
        close(device->promiscuity);
    free(device->own_claims);
    free(device);
}

static int check_mtu(const struct link *link, struct problem *problem)
{
    if (link->mtu > XDP_PLAIN_MTU && !xdp_has_multi_buffer())
        return problem_set(problem, -EMSGSIZE,
                           "use Linux 6.6 or later, or lower it: ip link set DEVICE mtu 1500",
                           "%s has an MTU of %u, and the limit is %d without multi-buffer AF_XDP",
                           link->name, link->mtu, XDP_PLAIN_MTU);
    if (link->mtu > MAX_MTU)
        return problem_set(problem, -EMSGSIZE, "lower it: ip link set DEVICE mtu 9000",
                           "%s has an MTU of %u, and the limit is %d", link->name, link->mtu,
                           MAX_MTU);
    return 0;
}

/* What is settled at the start, and not followed. `link` is the interface that the user named. */
static int read_link(struct xdp_device *device, struct link *link, struct problem *problem)
{
    int error = link_read(device->ifindex, link);

    if (!error)
        error = link->is_ethernet ? carrier_choose(link, &device->carrier) : -EMEDIUMTYPE;
    if (error)
        return cannot_follow(device->request.interface, error, problem);
    memcpy(device->packet.mac, link->mac, MAC_SIZE);
    device->packet.mtu = link->mtu;
    device->vlan = device->carrier.vlan;
    device->max_mtu = MAX(link->mtu, XDP_PLAIN_MTU);
    return check_mtu(link, problem);
}

/* The master has the addresses, and its other members may get the frames. */
static int check_master(const struct link *link, struct problem *problem)
{
    char master[IF_NAMESIZE];

    if (!link->master || !if_indextoname((unsigned)link->master, master))
        return 0;
    return problem_set(problem, -EINVAL, "give --device the name of that master",
                       "%s is a member of %s, which receives its frames", link->name, master);
}

static int share_queues_out(struct xdp_device *device, struct problem *problem)
{
    const struct xdp_request *request = &device->request;
    uint16_t *groups = device->device_takeover.group_of_queue;

    if (device->layout.queue_count == 0)
        return problem_set(problem, -ENODEV, "add one: ip link set DEVICE master BOND",
                           "%s has no members", device->carrier.name);
    if (!xdp_is_inherited(device)) {
        xdp_size_frames(device);
        layout_assign_queues(&device->layout, request->reactor_cpus, request->reactor_count,
                             groups);
    }
    device->awaited_queues = device->packet.queue_count = device->layout.queue_count;
    for (unsigned queue = 0; queue < device->layout.queue_count; queue++)
        device->packet.reactor_of_queue[queue] = (uint16_t)(groups[queue] % request->reactor_count);
    layout_read_rss(&device->layout, &device->packet.rss);
    return 0;
}

int xdp_survey(struct xdp_device *device, struct problem *problem)
{
    const unsigned reactors = MIN(device->request.reactor_count, MAX_QUEUES);
    struct link link;
    int error = 0;

    device->max_mtu = XDP_PLAIN_MTU;
    device->layout = (struct xdp_layout){.mode = XDP_MODE_COPY,
                                         .member_count = 1,
                                         .queue_count = reactors,
                                         .members[0].queue_count = reactors};
    if (device->ifindex != 0 && !(error = read_link(device, &link, problem)) &&
        !(error = check_master(&link, problem)))
        error = xdp_predict_mode(device, problem);
    return error ? error : share_queues_out(device, problem);
}

/* So that the ready line means that clients are answered. */
static void await_link(struct xdp_device *device)
{
    const weft_time deadline = weft_after(LINK_PATIENCE);
    struct xdp_layout now;
    struct problem ignored;

    while (!layout_sender(&device->layout) && weft_now() < deadline) {
        usleep(LINK_POLL_US);
        if (!layout_for_mode(&device->carrier, device->layout.mode, xdp_is_jumbo(device), &now,
                             &ignored))
            device->layout = now;
        xdp_publish_layout(device);
    }
}

static void warn_if_unaddressed(const char *name, const struct ip_config *ip)
{
    for (unsigned i = 0; i < ip->range_count; i++)
        if (!ip_is_link_local(&ip->ranges[i].first))
            return;
    weft_log(
        WEFT_WARNING,
        WEFT_TEXT("%s has no address, so only link-local ones are served until it gets one", name));
}

static int attach_or_borrow(struct xdp_device *device, bool may_borrow, struct problem *problem)
{
    const int error = xdp_attach(device, device->request.mode, problem);

    if (error != -EBUSY || !may_borrow)
        return error;

    const int refusal = handover_borrow(device, problem);

    if (!refusal)
        xdp_publish_layout(device);
    return refusal == -ENOENT ? error : refusal;
}

/* With `config` it has a stack, and follows the interface's addresses. */
static int open_device(const struct xdp_request *request, struct bypass_config *config,
                       struct packet_device **out, struct problem *problem)
{
    const unsigned ifindex = if_nametoindex(request->interface);

    if (ifindex == 0 && errno != ENODEV)
        return problem_set(problem, -errno, NULL, "cannot look up the interface %s: %s",
                           request->interface, strerror(errno));
    if (ifindex == 0)
        return problem_set(problem, -ENODEV, "choose one that ip link lists",
                           "there is no interface named %s", request->interface);

    struct xdp_device *device = malloc(sizeof *device);

    if (!device)
        return problem_no_memory(problem);
    *device = (struct xdp_device){
        .packet = {.open_queue = xdp_open_queue,
                   .claim_frames = xdp_claim_frames,
                   .read_state = xdp_read_state,
                   .admit_groups = xdp_admit_groups,
                   .close = close_device,
                   .on_hugepages = true},
        .request = *request,
        .ifindex = (int)ifindex,
        .config = config,
        .promiscuity = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .link = -1,
        .sockets_wanted = true,
    };
    memset(device->merger_links, -1, sizeof device->merger_links);
    list_init(&device->groups);
    handover_init(device);

    struct link link;
    int error = read_link(device, &link, problem);

    if (!error && config)
        error = check_master(&link, problem);
    if (!error)
        error = program_load(device, problem);
    if (!error)
        error = claims_init(device, problem);
    if (!error)
        error = attach_or_borrow(device, config != NULL, problem);
    if (!error && link.has_carrier && !xdp_is_inherited(device))
        await_link(device);
    if (!error && config)
        error = follower_start(device, &config->ip, problem);
    if (!error && request->promiscuous)
        error = xdp_become_promiscuous(device, problem);
    if (!error)
        error = share_queues_out(device, problem);
    if (!error)
        error = supervisor_start(device, problem);
    if (error) {
        close_device(&device->packet);
        return error;
    }
    *out = &device->packet;
    return 0;
}

int xdp_open(const struct xdp_request *request, struct bypass_config *config,
             struct problem *problem)
{
    struct packet_device *packet = NULL;
    const int error = open_device(request, config, &packet, problem);

    if (error)
        return error;
    warn_if_unaddressed(request->interface, &config->ip);

    struct xdp_device *device = container_of(packet, struct xdp_device, packet);

    config->device = packet;
    config->host = &device->host;
    config->device_takeover = &device->device_takeover;
    offer_publish(&device->device_takeover.offer);
    return 0;
}

int xdp_open_second(const struct xdp_request *request, struct packet_device **out,
                    struct problem *problem)
{
    return open_device(request, NULL, out, problem);
}
