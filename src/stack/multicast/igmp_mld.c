/* The host's state for each group, and what it has to say about it and when. */
#include "stack/multicast/igmp_mld.h"

#include "stack/link/neighbor.h"

#define UNSOLICITED_INTERVAL WEFT_SECOND /* section 8.11 */

/* Where it is in the set, or the set's count. */
static unsigned source_index(const struct source_set *set, const union ip_address *ip)
{
    unsigned index = 0;

    while (index < set->count && !ip_equal(&set->ips[index], ip))
        index++;
    return index;
}

static bool source_in(const struct source_set *set, const union ip_address *ip)
{
    return source_index(set, ip) < set->count;
}

bool source_add(struct source_set *set, const union ip_address *ip)
{
    if (source_in(set, ip))
        return true;
    if (set->count == MAX_REPORTED_SOURCES)
        return false;
    set->ips[set->count++] = *ip;
    return true;
}

struct group *igmp_mld_find(const struct igmp_mld *igmp_mld, const union ip_address *ip)
{
    list_for_each (node, &igmp_mld->groups)
        if (ip_equal(&group_at(node)->ip, ip))
            return group_at(node);
    return NULL;
}

enum version igmp_mld_version(const struct igmp_mld *igmp_mld, bool v4)
{
    enum version version = IGMP_V1;

    while (version < IGMP_V3 && igmp_mld->queriers[v4].older_until[version] <= igmp_mld->stack->now)
        version++;
    return version;
}

static void wake_by(struct igmp_mld *igmp_mld, weft_time at)
{
    if (at < igmp_mld->timer.deadline)
        timer_set(&igmp_mld->stack->wheel, &igmp_mld->timer, at);
}

void igmp_mld_schedule_by(struct igmp_mld *igmp_mld, weft_time *time, weft_time at)
{
    *time = MIN(*time, at);
    wake_by(igmp_mld, at);
}

static void forget_changes(struct group *group)
{
    group->change_at = WEFT_FOREVER;
    group->mode_reports = 0;
    group->changed.count = 0;
}

void igmp_mld_cancel(struct igmp_mld *igmp_mld, bool v4)
{
    igmp_mld->queriers[v4].answer_at = WEFT_FOREVER;
    list_for_each (node, &igmp_mld->groups) {
        if (ip_is_v4(&group_at(node)->ip) == v4) {
            forget_changes(group_at(node));
            group_at(node)->answer_at = WEFT_FOREVER;
        }
    }
}

/* Adds a record of those among `candidates` that the group takes, or does not, if there are any. */
static void add_some(struct report_writer *report, enum record_type type, const struct group *group,
                     const struct source_set *candidates, bool taken)
{
    struct source_set chosen = {0};

    for (unsigned i = 0; i < candidates->count; i++)
        if ((group->any_source || source_in(&group->sources, &candidates->ips[i])) == taken)
            chosen.ips[chosen.count++] = candidates->ips[i];
    if (chosen.count > 0)
        report_add(report, type, &group->ip, &chosen);
}

static void count_report(struct group *group)
{
    unsigned kept = 0;

    if (group->mode_reports > 0) {
        group->mode_reports--;
        return;
    }
    for (unsigned i = 0; i < group->changed.count; i++) {
        group->changed.ips[kept] = group->changed.ips[i];
        group->source_reports[kept] = group->source_reports[i] - 1;
        kept += group->source_reports[kept] > 0;
    }
    group->changed.count = kept;
}

/* Section 5.1. */
static void report_change(struct report_writer *report, enum version version, struct group *group)
{
    if (version != IGMP_V3) {
        report_in_old_form(report->stack, version, group);
    } else if (group->mode_reports > 0) {
        report_add(report, group->any_source ? TO_EXCLUDE : TO_INCLUDE, &group->ip,
                   &group->sources);
    } else {
        add_some(report, ALLOW_SOURCES, group, &group->changed, true);
        add_some(report, BLOCK_SOURCES, group, &group->changed, false);
    }
    count_report(group);
    if (group->mode_reports + group->changed.count == 0 ||
        (version != IGMP_V3 && !group_is_joined(group)))
        forget_changes(group);
}

/* Section 5.2. */
static void answer(struct report_writer *report, enum version version, const struct group *group,
                   bool whole)
{
    if (!group_is_joined(group))
        return;
    if (version != IGMP_V3)
        report_in_old_form(report->stack, version, group);
    else if (whole)
        report_add(report, group->any_source ? IS_EXCLUDE : IS_INCLUDE, &group->ip,
                   &group->sources);
    else
        add_some(report, IS_INCLUDE, group, &group->asked, true);
}

static void send_reports_in(struct igmp_mld *igmp_mld, bool v4)
{
    struct stack *stack = igmp_mld->stack;
    struct querier *querier = &igmp_mld->queriers[v4];
    struct report_writer report = {stack, v4};
    const enum version version = igmp_mld_version(igmp_mld, v4);
    const bool general = querier->answer_at <= stack->now;
    weft_time again_at = 0; /* one for all, so that they share packets again */

    list_for_each (node, &igmp_mld->groups) {
        struct group *group = group_at(node);

        if (ip_is_v4(&group->ip) != v4)
            continue;
        if (group->change_at <= stack->now) {
            if (!again_at)
                again_at = stack->now + 1 + (weft_time)(stack_random(stack) % UNSOLICITED_INTERVAL);
            group->change_at = again_at;
            report_change(&report, version, group);
        }
        if (general || group->answer_at <= stack->now) {
            answer(&report, version, group, general || group->asked.count == 0);
            group->answer_at = WEFT_FOREVER;
        }
        wake_by(igmp_mld, MIN(group->change_at, group->answer_at));
        if (!group_is_joined(group) && group->change_at == WEFT_FOREVER) {
            list_remove(node);
            free(group);
        }
    }
    report_finish(&report);
    if (general)
        querier->answer_at = WEFT_FOREVER;
    wake_by(igmp_mld, querier->answer_at);
}

static void send_reports(struct timer *timer)
{
    struct igmp_mld *igmp_mld = container_of(timer, struct igmp_mld, timer);

    send_reports_in(igmp_mld, true);
    send_reports_in(igmp_mld, false);
}

/* Notes those in `set` that are not in `other`. Returns false if there is no room. */
static bool note_sources(struct igmp_mld *igmp_mld, struct group *group,
                         const struct source_set *set, const struct source_set *other)
{
    for (const union ip_address *ip = set->ips; ip < set->ips + set->count; ip++) {
        if (source_in(other, ip))
            continue;
        if (!source_add(&group->changed, ip))
            return false;
        group->source_reports[source_index(&group->changed, ip)] =
            igmp_mld->queriers[ip_is_v4(ip)].robustness;
        group->change_at = igmp_mld->stack->now;
    }
    return true;
}

/* The union of what its subscriptions take. Returns true for any source, with none in `sources`. */
static bool merge(struct stack *stack, const struct group *group, struct source_set *sources)
{
    bool any = group->solicited;
    bool fits = true;

    for (struct subscription *one = multicast_first(stack, &group->ip);
         one && one < stack->subscriptions + stack->subscription_count &&
         ip_equal(&one->group, &group->ip);
         one++) {
        one->reported = true;
        any |= one->source_count == 0;
        for (unsigned i = 0; i < one->source_count; i++)
            fits &= source_add(sources, &one->sources[i]);
    }
    if (!fits && !any && !group->any_source)
        COUNT(stack, multicast_overflows);
    if (any || !fits)
        sources->count = 0;
    return any || !fits;
}

static void review_group(struct igmp_mld *igmp_mld, struct group *group)
{
    struct source_set sources = {0};
    const bool any = merge(igmp_mld->stack, group, &sources);

    /* A change of mode carries every source, so it also serves when too many have changed. */
    if (any != group->any_source || !note_sources(igmp_mld, group, &sources, &group->sources) ||
        !note_sources(igmp_mld, group, &group->sources, &sources)) {
        group->mode_reports = igmp_mld->queriers[ip_is_v4(&group->ip)].robustness;
        group->changed.count = 0;
        group->change_at = igmp_mld->stack->now;
    }
    group->any_source = any;
    group->sources = sources;
}

static struct group *add_group(struct igmp_mld *igmp_mld, const union ip_address *ip)
{
    struct group *group = malloc(sizeof *group);

    if (!group) {
        COUNT(igmp_mld->stack, out_of_memory);
        return NULL;
    }
    *group = (struct group){.ip = *ip, .change_at = WEFT_FOREVER, .answer_at = WEFT_FOREVER};
    list_append(&igmp_mld->groups, &group->link);
    return group;
}

void igmp_mld_review(struct stack *stack)
{
    struct igmp_mld *igmp_mld = stack->igmp_mld;

    list_for_each (node, &igmp_mld->groups)
        review_group(igmp_mld, group_at(node));
    for (size_t i = 0; i < stack->subscription_count; i++) {
        const struct subscription *one = &stack->subscriptions[i];
        const union ip_address all_hosts = link_group(ip_is_v4(&one->group), ALL_HOSTS);
        struct group *group;

        /* Every host is in that group, and none says so (section 5). */
        if (!one->reported && !ip_equal(&one->group, &all_hosts) &&
            (group = add_group(igmp_mld, &one->group)))
            review_group(igmp_mld, group);
    }
    send_reports(&igmp_mld->timer);
}

/* A snooping switch would not pass solicitations on otherwise (RFC 4861, section 7.2.1). */
static void add_solicited_groups(struct igmp_mld *igmp_mld)
{
    const struct ip_config *config = &igmp_mld->stack->ip;
    unsigned count = 0;

    for (unsigned i = 0; i < config->range_count; i++) {
        const struct address_range *range = &config->ranges[i];

        for (uint32_t offset = 0; offset < range->count && !ip_is_v4(&range->first); offset++) {
            const union ip_address own = ip_add(range->first, offset);
            const union ip_address ip = ndp_group_of(&own);

            if (igmp_mld_find(igmp_mld, &ip))
                continue;

            struct group *group = count++ < MAX_SOLICITED_GROUPS ? add_group(igmp_mld, &ip) : NULL;

            if (!group) {
                COUNT(igmp_mld->stack, multicast_overflows);
                igmp_mld->solicited_incomplete = true;
                return;
            }
            group->solicited = true;
        }
    }
}

int igmp_mld_start(struct stack *stack)
{
    const struct querier unheard = {.answer_at = WEFT_FOREVER, .robustness = DEFAULT_ROBUSTNESS};
    struct igmp_mld *igmp_mld = stack->igmp_mld = malloc(sizeof *igmp_mld);

    if (!igmp_mld)
        return -ENOMEM;
    *igmp_mld = (struct igmp_mld){.stack = stack, .queriers = {unheard, unheard}};
    timer_init(&igmp_mld->timer, send_reports);
    list_init(&igmp_mld->groups);
    add_solicited_groups(igmp_mld);
    return 0;
}

void igmp_mld_free(struct stack *stack)
{
    if (!stack->igmp_mld)
        return;
    timer_cancel(&stack->igmp_mld->timer);
    list_for_each (node, &stack->igmp_mld->groups)
        free(group_at(node));
    free(stack->igmp_mld);
}
