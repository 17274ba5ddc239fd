/* Reading how an interface is stacked, and which modes it allows. Nothing here changes it. */
#include "xdp/layout.h"

#include "os/topology.h"
#include "xdp/ethtool.h"
#include "xdp/quirks.h"

struct reading {
    struct xdp_layout *layout;
    bool too_many;
};

static bool is_bond(const struct link *link)
{
    return strcmp(link->kind, "bond") == 0;
}

static void note_stripper(const struct link *link, void *data)
{
    struct xdp_carrier *carrier = data;

    if (ethtool_strips_tags(link->name))
        memcpy(carrier->stripper, link->name, IF_NAMESIZE);
}

/* A VLAN interface has only generic XDP and no queues of its own, so its parent is the better. */
int carrier_choose(const struct link *named, struct xdp_carrier *carrier)
{
    struct link parent;
    int error = named->vlan ? link_read(named->parent, &parent) : 0;

    *carrier = (struct xdp_carrier){0};
    if (!error && named->vlan && is_bond(&parent))
        error = link_for_each_member(parent.ifindex, note_stripper, carrier);
    else if (!error && named->vlan)
        note_stripper(&parent, carrier);
    if (error)
        return error;

    const struct link *chosen = named->vlan && !carrier->stripper[0] ? &parent : named;

    carrier->ifindex = chosen->ifindex;
    memcpy(carrier->name, chosen->name, IF_NAMESIZE);
    carrier->vlan = chosen == named ? 0 : named->vlan;
    carrier->is_jumbo = chosen->mtu > XDP_PLAIN_MTU;
    carrier->hides_tag = chosen == named && strcmp(named->kind, "vlan") == 0;
    return 0;
}

/* A frame keeps its member's queue number on the way up a bond, which ethtool cannot describe. */
static unsigned queue_count_of(const struct link *link)
{
    const bool aggregates = is_bond(link) || strcmp(link->kind, "team") == 0;
    const unsigned count = aggregates ? link->allocated_queues : ethtool_queue_count(link->name);

    return MAX(count, 1U);
}

static void add_member(const struct link *link, void *data)
{
    struct reading *reading = data;
    struct xdp_layout *layout = reading->layout;

    if ((reading->too_many |= layout->member_count == CLAIM_MAX_MEMBERS))
        return;

    struct xdp_member *member = &layout->members[layout->member_count++];

    *member = (struct xdp_member){
        .ifindex = link->ifindex,
        .first_queue = layout->queue_count,
        .queue_count = queue_count_of(link),
        .nic_ring = layout->mode == XDP_MODE_ZERO_COPY ? ethtool_receive_ring(link->name) : 0,
        .is_hardware = link->kind[0] == '\0',
        .standby = layout->has_members && link->standby,
        .sends = link->has_carrier && !(layout->has_members && link->standby),
    };
    memcpy(member->name, link->name, IF_NAMESIZE);
    layout->queue_count += member->queue_count;
}

static void add_mergers_under(const struct link *upper, struct reading *reading);

static void add_mergers(const struct link *link, void *data)
{
    struct reading *reading = data;
    struct xdp_layout *layout = reading->layout;
    const bool polls = link->kind[0] == '\0' || strcmp(link->kind, "veth") == 0;

    if (polls && ethtool_merges_frames(link->name) && layout->merger_count < CLAIM_MAX_MEMBERS)
        layout->mergers[layout->merger_count++] = link->ifindex;
    if (strcmp(link->kind, "veth") != 0)
        add_mergers_under(link, reading);
}

/* The kernel allows no loop of interfaces, and no more than eight levels. */
static void add_mergers_under(const struct link *upper, struct reading *reading)
{
    struct link parent;

    if (upper->parent && upper->parent != upper->ifindex && !link_read(upper->parent, &parent))
        add_mergers(&parent, reading);
    else
        link_for_each_member(upper->ifindex, add_mergers, reading);
}

static int read_members(const struct link *carrier, struct reading *reading)
{
    struct xdp_layout *layout = reading->layout;
    const bool native = layout->mode != XDP_MODE_GENERIC;
    const bool has_functions = native && xdp_quirks_of(carrier->name)->receives_on_functions;

    layout->has_members = has_functions || (native && is_bond(carrier));
    if (!native)
        add_mergers_under(carrier, reading);
    if (!layout->has_members || has_functions)
        add_member(carrier, reading);

    const int error =
        layout->has_members ? link_for_each_member(carrier->ifindex, add_member, reading) : 0;

    /* The function is the fast way out, and the host may take it away at any time. */
    for (unsigned i = 1; has_functions && i < layout->member_count; i++)
        layout->members[0].sends &= !layout->members[i].sends;
    return error;
}

static int check_member(const struct xdp_member *member, enum xdp_mode mode, bool jumbo,
                        struct problem *problem)
{
    const struct xdp_features features = link_xdp_features(member->ifindex);
    /* One that claims no native XDP may have it all the same, if it is not Linux's own driver. */
    const bool redirects = features.flags & XDP_HAS_NATIVE
                               ? features.flags & XDP_HAS_REDIRECT
                               : !xdp_quirks_of(member->name)->cannot_redirect;

    if (!redirects)
        return problem_set(problem, -EOPNOTSUPP, NULL,
                           "the driver of %s cannot pass frames to AF_XDP", member->name);
    if (mode != XDP_MODE_ZERO_COPY)
        return 0;
    if (features.known ? !(features.flags & XDP_HAS_ZERO_COPY) : !member->is_hardware)
        return problem_set(problem, -EOPNOTSUPP, NULL, "the driver of %s has no zero-copy mode",
                           member->name);
    if (jumbo && features.zero_copy_parts < 2)
        return problem_set(problem, -EOPNOTSUPP, "lower the MTU to 1500",
                           "the driver of %s has no zero-copy mode for jumbo frames", member->name);
    return 0;
}

static int check_native(const struct xdp_carrier *carrier, const struct link *link, bool jumbo,
                        const struct xdp_layout *layout, struct problem *problem)
{
    int error = 0;

    if (carrier->stripper[0])
        return problem_set(problem, -EOPNOTSUPP, "ethtool -K DEVICE rxvlan off, on that device",
                           "%s strips VLAN tags", carrier->stripper);
    if (carrier->hides_tag)
        return problem_set(problem, -EOPNOTSUPP, NULL,
                           "%s is not an 802.1Q interface with its parent in this namespace",
                           carrier->name);
    for (unsigned i = 0; i < layout->member_count && !error; i++)
        error = check_member(&layout->members[i], layout->mode, jumbo, problem);
    /* In zero-copy mode the host's own frames arrive in Weft's. */
    if (!error && layout->mode == XDP_MODE_ZERO_COPY && link->mtu > XDP_PLAIN_MTU && !jumbo)
        return problem_set(problem, -EOPNOTSUPP, "give it and --device one MTU, and restart",
                           "%s has a larger MTU than Weft's frames hold", link->name);
    return error;
}

int layout_for_mode(const struct xdp_carrier *carrier, enum xdp_mode mode, bool jumbo,
                    struct xdp_layout *layout, struct problem *problem)
{
    struct reading reading = {layout};
    struct link link;
    int error = link_read(carrier->ifindex, &link);

    *layout = (struct xdp_layout){.mode = mode};
    if (!error)
        error = read_members(&link, &reading);
    if (error)
        return problem_set(problem, error, NETLINK_FIX, "cannot follow %s: %s", carrier->name,
                           strerror(-error));
    if (reading.too_many)
        return problem_set(problem, -EOPNOTSUPP, "use fewer",
                           "%s has more than %d members, which is the limit", carrier->name,
                           CLAIM_MAX_MEMBERS);
    if (layout->queue_count > MAX_QUEUES)
        return problem_set(problem, -E2BIG, "use fewer: ethtool -L DEVICE combined N",
                           "%s has %u queues, and the limit is %d", carrier->name,
                           layout->queue_count, MAX_QUEUES);
    return mode == XDP_MODE_GENERIC ? 0 : check_native(carrier, &link, jumbo, layout, problem);
}

bool layout_fits(const struct xdp_layout *a, const struct xdp_layout *b)
{
    if (a->mode != b->mode || a->member_count != b->member_count ||
        memcmp(a->mergers, b->mergers, sizeof a->mergers) != 0)
        return false;
    for (unsigned i = 0; i < a->member_count; i++)
        if (a->members[i].ifindex != b->members[i].ifindex ||
            a->members[i].queue_count != b->members[i].queue_count)
            return false;
    return true;
}

const struct xdp_member *layout_sender(const struct xdp_layout *layout)
{
    for (unsigned i = 0; i < layout->member_count; i++)
        if (layout->members[i].sends)
            return &layout->members[i];
    return NULL;
}

void layout_read_rss(const struct xdp_layout *layout, struct rss *rss)
{
    const struct xdp_member *sender = layout_sender(layout);
    const struct xdp_member *member = sender ? sender : &layout->members[0];

    memset(rss, 0, sizeof *rss);
    /* On a virtual link the sender picks the queue, and may always pick the same. */
    rss->spreads_flows = member->is_hardware && member->queue_count > 1;
    ethtool_read_rss(member->name, rss);
    for (unsigned i = 0; i < rss->table_size; i++)
        rss->table[i] += (uint16_t)member->first_queue;
}

/* Members that are alike get the same reactors, so that a flow keeps its own when it moves. */
void layout_assign_queues(const struct xdp_layout *layout, const int *reactor_cpus,
                          unsigned reactor_count, uint16_t *reactor_of_queue)
{
    for (unsigned i = 0; i < layout->member_count; i++) {
        const struct xdp_member *member = &layout->members[i];
        uint16_t *reactors = reactor_of_queue + member->first_queue;
        int queue_cpus[MAX_QUEUES];

        if (i > 0 && member->queue_count == layout->members[0].queue_count) {
            memcpy(reactors, reactor_of_queue, member->queue_count * sizeof *reactors);
            continue;
        }
        topology_queue_cpus("", member->name, queue_cpus, member->queue_count);
        assign_queues(reactors, queue_cpus, member->queue_count, reactor_cpus, reactor_count);
    }
}
