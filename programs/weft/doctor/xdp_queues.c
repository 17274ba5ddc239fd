/* An interface's queues: whether they are free, enough, and interrupt the right CPUs. */
#include <linux/ethtool.h>
#include <linux/sock_diag.h>
#include <linux/xdp_diag.h>
#include <stdalign.h>

#include "doctor.h"
#include "os/topology.h"
#include "xdp/device.h"
#include "xdp/ethtool.h"
#include "xdp/netlink_message.h"

struct search {
    int ifindex;
    long taken_queue; /* or -1 */
};

static int on_socket(const struct nlmsghdr *message, void *argument)
{
    struct search *search = argument;
    const struct nlattr *attribute;

    mnl_attr_for_each(attribute, message, sizeof(struct xdp_diag_msg))
    {
        const struct xdp_diag_info *info = mnl_attr_get_payload(attribute);

        if (mnl_attr_get_type(attribute) == XDP_DIAG_INFO && (int)info->ifindex == search->ifindex)
            search->taken_queue = info->queue_id;
    }
    return MNL_CB_OK;
}

static void check_for_sockets(struct exam *exam, const struct xdp_member *member)
{
    const struct {
        struct nlmsghdr header;
        struct xdp_diag_req body;
    } request = {
        {sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP},
        {.sdiag_family = AF_XDP, .xdiag_show = XDP_SHOW_INFO},
    };
    struct mnl_socket *socket = mnl_socket_open2(NETLINK_SOCK_DIAG, SOCK_CLOEXEC);
    struct search search = {member->ifindex, -1};
    alignas(struct nlmsghdr) char reply[32 * KIB];
    int result = socket && mnl_socket_sendto(socket, &request, sizeof request) > 0 ? MNL_CB_OK
                                                                                   : MNL_CB_ERROR;

    while (result == MNL_CB_OK) {
        const ssize_t size = mnl_socket_recvfrom(socket, reply, sizeof reply);

        /* A dump that fails ends as usual, with the error as the last message's payload. */
        if (size < 0 || (((struct nlmsghdr *)reply)->nlmsg_type == NLMSG_DONE &&
                         *(int *)mnl_nlmsg_get_payload((struct nlmsghdr *)reply) < 0))
            result = MNL_CB_ERROR;
        else
            result = mnl_cb_run(reply, (size_t)size, 0, 0, on_socket, &search);
    }
    if (result == MNL_CB_ERROR) {
        report(exam, NOTE, "this kernel does not say whether a queue has another AF_XDP socket");
    } else if (search.taken_queue >= 0) {
        report(exam, PROBLEM, "queue %ld of %s has another AF_XDP socket", search.taken_queue,
               member->name);
        suggest(exam, ADVICE, "stop the program that has it (ss --xdp -p shows which)");
    }
}

static void check_count(struct exam *exam, const struct xdp_member *member)
{
    const unsigned queues = member->queue_count;
    const unsigned reactors = exam->placement->count;
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};

    if (queues >= reactors)
        return;
    ethtool_ask(member->name, &channels);
    report(exam, WARNING, "%s has %u %s for %u reactors, so frames are copied between cores",
           member->name, queues, queues == 1 ? "queue" : "queues", reactors);

    const bool combined = channels.max_combined >= channels.max_rx;
    const unsigned most = MAX(MAX(channels.max_combined, channels.max_rx), queues);

    if (most > queues)
        suggest(exam, AS_ROOT, "ethtool -L %s %s %u", QUOTED(member->name),
                combined ? "combined" : "rx", MIN(MIN(most, reactors), MAX_QUEUES));
    if (most < reactors)
        suggest(exam, ADVICE, "it can have no more than %u, so name that many CPUs with --cpus",
                most);
}

static void check_interrupts(struct exam *exam, const struct xdp_device *device,
                             const struct xdp_member *member)
{
    struct queue_interrupt interrupts[MAX_QUEUES];
    bool reported = false;

    topology_queue_interrupts("", member->name, interrupts, member->queue_count);
    for (unsigned queue = 0; queue < member->queue_count; queue++) {
        const int cpu =
            device->request
                .reactor_cpus[device->packet.reactor_of_queue[member->first_queue + queue]];

        if (cpu < 0 || interrupts[queue].cpu < 0 || interrupts[queue].cpu == cpu)
            continue;
        if (!reported) {
            report(exam, WARNING, "queues of %s interrupt other CPUs than their reactors'",
                   member->name);
            suggest(exam, ADVICE, "stop irqbalance if it runs, or it moves them again; then:");
        }
        reported = true;
        suggest(exam, AS_ROOT, "echo %d >/proc/irq/%d/smp_affinity_list", cpu,
                interrupts[queue].number);
    }
}

void check_queues(struct exam *exam, const struct xdp_device *device, bool has_program)
{
    for (unsigned i = 0; i < device->layout.member_count; i++) {
        const struct xdp_member *member = &device->layout.members[i];

        if (!has_program)
            check_for_sockets(exam, member);
        check_count(exam, member);
        check_interrupts(exam, device, member);
    }
}
