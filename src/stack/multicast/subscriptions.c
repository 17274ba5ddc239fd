/* The table of subscriptions: an array, sorted by group and then by port. */
#include "stack/multicast/igmp_mld.h"

static int compare(const struct subscription *subscription, const union ip_address *group,
                   in_port_t port)
{
    for (size_t i = 0; i < COUNT_OF(group->halves); i++)
        if (subscription->group.halves[i] != group->halves[i])
            return subscription->group.halves[i] < group->halves[i] ? -1 : 1;
    return subscription->port - port;
}

static int compare_subscriptions(const void *a, const void *b)
{
    const struct subscription *other = b;

    return compare(a, &other->group, other->port);
}

void multicast_clear(struct stack *stack)
{
    stack->subscription_count = 0;
}

int multicast_add(struct stack *stack, const struct subscription *subscription)
{
    /* At its full size, so that a leave cannot fail. */
    if (!stack->subscriptions)
        stack->subscriptions = malloc(WEFT_UDP_MAX_GROUPS * sizeof *subscription);
    if (!stack->subscriptions)
        return -ENOMEM;
    stack->subscriptions[stack->subscription_count++] = *subscription;
    return 0;
}

void multicast_settle(struct stack *stack)
{
    if (stack->subscription_count > 0)
        qsort(stack->subscriptions, stack->subscription_count, sizeof *stack->subscriptions,
              compare_subscriptions);
    if (stack->igmp_mld)
        igmp_mld_review(stack);
}

/* The group's first whose port is not below `port`. */
static struct subscription *search(const struct stack *stack, const union ip_address *group,
                                   in_port_t port)
{
    size_t low = 0;

    for (size_t high = stack->subscription_count; low < high;) {
        const size_t middle = (low + high) / 2;

        if (compare(&stack->subscriptions[middle], group, port) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low < stack->subscription_count && ip_equal(&stack->subscriptions[low].group, group)
               ? &stack->subscriptions[low]
               : NULL;
}

struct subscription *multicast_first(const struct stack *stack, const union ip_address *group)
{
    return search(stack, group, 0);
}

const struct subscription *multicast_find(const struct stack *stack, const struct flow *flow)
{
    const struct subscription *found = search(stack, &flow->local_ip, flow->local_port);

    if (!found || found->port != flow->local_port)
        return NULL;
    for (unsigned i = 0; i < found->source_count; i++)
        if (ip_equal(&found->sources[i], &flow->remote_ip))
            return found;
    return found->source_count == 0 ? found : NULL;
}

/* Nothing else is taken, so nothing to a group draws a ping's reply, an error or a reset. */
bool multicast_takes(const struct stack *stack, const struct packet *packet, uint8_t protocol)
{
    const bool v4 = flow_is_v4(&packet->flow);

    if (!ip_is_multicast(&packet->flow.local_ip))
        return false;
    if (protocol == IPPROTO_UDP || (protocol == IPPROTO_FRAGMENT && !v4))
        return multicast_first(stack, &packet->flow.local_ip);
    return protocol == (v4 ? IPPROTO_IGMP : IPPROTO_ICMPV6) && is_query(packet);
}

size_t multicast_wanted(const struct stack *stack, struct group_port wanted[MAX_ADMITTED_GROUPS])
{
    const struct igmp_mld *igmp_mld = stack->igmp_mld;
    size_t count = 0;

    _Static_assert(WEFT_UDP_MAX_GROUPS + MAX_SOLICITED_GROUPS + 2 <= MAX_ADMITTED_GROUPS,
                   "it fits");
    for (; count < stack->subscription_count; count++)
        wanted[count] = (struct group_port){stack->subscriptions[count].group,
                                            stack->subscriptions[count].port};
    if (!igmp_mld)
        return count;
    wanted[count++] = (struct group_port){link_group(true, ALL_HOSTS)};
    wanted[count++] = (struct group_port){link_group(false, ALL_HOSTS)};
    list_for_each (node, &igmp_mld->groups)
        if (group_at(node)->solicited)
            wanted[count++] = (struct group_port){group_at(node)->ip};
    return igmp_mld->solicited_incomplete ? SIZE_MAX : count;
}
