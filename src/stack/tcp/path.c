/* Giving a connection its route's next hop, hop limit and sizes. */
#include "stack/tcp/path.h"

#include "stack/link/neighbor.h"
#include "stack/tcp/transmit.h"

static uint16_t mss_on(const struct way *way, const struct flow *flow)
{
    const uint16_t fitting = tcp_mss_for(flow, way->mtu);

    return way->mss ? MIN(MAX(way->mss, TCP_MIN_MSS), fitting) : fitting;
}

uint16_t tcp_offered_mss(struct stack *stack, const struct flow *flow, uint16_t max_mss)
{
    const uint16_t mss = mss_on(&path_for(stack, flow, IPPROTO_TCP)->way, flow);

    return max_mss ? MIN(mss, max_mss) : mss;
}

void tcp_set_hop_limit(struct tcp *tcp, uint8_t hop_limit)
{
    tcp->hop_limit = tcp->chosen_hop_limit = hop_limit;
}

static void fit_segments(struct tcp *tcp, const struct way *way)
{
    tcp->search.limit = MIN(tcp->search.limit, tcp_text_for(tcp, mss_on(way, &tcp->entry.flow)));
    tcp->search.ceiling = MIN(tcp->search.ceiling, tcp->search.limit);
    tcp->mss = MIN(tcp->mss, tcp->search.limit);
}

bool tcp_find_path(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;
    struct destination_path *path = tcp_path(tcp);

    if (!path->way.sources) {
        COUNT(stack, frames_unroutable);
        tcp_unreachable(tcp);
        return false;
    }
    tcp->off_device =
        path->way.foreign || (stack->policy.filters && tcp->state < TCP_STATE_ESTABLISHED);
    if (!tcp->off_device) {
        const uint8_t *mac = neighbor_resolve(stack, path, tcp);

        if (!mac)
            return false;
        memcpy(tcp->next_mac, mac, MAC_SIZE);
        tcp->off_device = mac == stack->ip.mac;
    }
    tcp->hop_limit = tcp->chosen_hop_limit ? tcp->chosen_hop_limit : path->way.hop_limit;
    fit_segments(tcp, &path->way);
    tcp->path_generation = stack->path_generation;
    return true;
}

void tcp_doubt_path(struct tcp *tcp)
{
    struct destination_path *path = tcp_path(tcp);

    tcp->path_generation = 0;
    path->mac_until = 0;
    if (path->way.sources && !path->way.foreign)
        neighbor_doubt(tcp->stack, &path->way.next_hop);
}

bool tcp_passes_policy(struct tcp *tcp)
{
    struct stack *stack = tcp->stack;

    if (!path_is_preferred(stack, tcp_path(tcp)))
        return false;
    if (!stack->policy.filters)
        return true;
    if (!tcp_find_path(tcp) || !tcp_send_syn(tcp) || stack->host_error)
        return false;
    if (!stack->config.hooks->host_translates(stack, &tcp->entry.flow, IPPROTO_TCP))
        return true;
    /* That SYN was wasted, so the next few connections do not try. */
    tcp_path(tcp)->translated_until = stack->now + VERDICT_LIFETIME;
    return false;
}
