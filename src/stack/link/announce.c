/* Gratuitous ARP (RFC 5227, section 2.3) and unsolicited advertisements (RFC 4861, 7.2.6). */
#include "stack/link/announce.h"

#include "stack/link/neighbor.h"
#include "stack/multicast/igmp_mld.h"

enum { ROUNDS = 3, ADDRESSES_AT_ONCE = 16, MAX_ADDRESSES_OF_RANGE = 1024 };

#define ROUND_INTERVAL WEFT_SECOND
#define BATCH_INTERVAL (10 * WEFT_MILLISECOND) /* every host on the link has to read each one */

static void announce_batch(struct timer *timer)
{
    struct announcer *announcer = container_of(timer, struct announcer, timer);
    struct stack *stack = announcer->stack;

    for (unsigned sent = 0; announcer->range < stack->ip.range_count; sent++) {
        if (sent == ADDRESSES_AT_ONCE) {
            timer_set(&stack->wheel, timer, stack->now + BATCH_INTERVAL);
            return;
        }

        const struct address_range *range = &stack->ip.ranges[announcer->range];
        const union ip_address ip = ip_add(range->first, announcer->offset++);

        (ip_is_v4(&ip) ? arp_announce : ndp_announce)(stack, &ip);
        if (announcer->offset >= MIN(range->count, MAX_ADDRESSES_OF_RANGE)) {
            announcer->range++;
            announcer->offset = 0;
        }
    }
    announcer->range = 0;
    if (--announcer->rounds_left > 0)
        timer_set(&stack->wheel, timer, stack->now + ROUND_INTERVAL);
}

/* A snooping switch has to learn which of its ports now wants the groups. */
static void report_groups_again(struct igmp_mld *igmp_mld)
{
    for (size_t i = 0; i < COUNT_OF(igmp_mld->queriers); i++)
        igmp_mld_schedule_by(igmp_mld, &igmp_mld->queriers[i].answer_at, igmp_mld->stack->now);
}

void announce_addresses(struct announcer *announcer, struct stack *stack)
{
    if (announcer->stack) {
        timer_cancel(&announcer->timer);
        if (stack->igmp_mld)
            report_groups_again(stack->igmp_mld);
    }
    *announcer = (struct announcer){.stack = stack, .rounds_left = ROUNDS};
    timer_init(&announcer->timer, announce_batch);
    timer_set(&stack->wheel, &announcer->timer, stack->now);
}
