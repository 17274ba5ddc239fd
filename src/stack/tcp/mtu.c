/*
 * The size of segments that the path carries: lowered when ICMP says so (RFC 1191, RFC 8201) or
 * full ones vanish (RFC 2923), and raised again by probing (RFC 4821).
 */
#include "stack/ip/path.h"
#include "stack/tcp/ack.h"

enum {
    LIKELY_MTU = 1280, /* what tunnels leave, at the least */
    TIMEOUTS_TO_SUSPECT = 2,
    CLOSE_ENOUGH = 16,
};

static uint16_t text_for_mtu(const struct tcp *tcp, uint16_t mtu)
{
    return tcp_text_for(tcp, tcp_mss_for(&tcp->entry.flow, mtu));
}

static void lower_ceiling(struct tcp *tcp, uint16_t ceiling)
{
    tcp->search.ceiling = MIN(tcp->search.ceiling, ceiling);
    tcp->search.probe_size = 0;
    tcp->search.resume_at = tcp->stack->now + PATH_MTU_LIFETIME;
}

void tcp_lower_mtu(struct tcp *tcp, uint16_t mtu)
{
    const uint16_t mss = text_for_mtu(tcp, mtu);

    if (tcp->state < TCP_STATE_ESTABLISHED || mss >= MAX(tcp->mss, tcp->search.probe_size))
        return;
    lower_ceiling(tcp, mss);
    tcp->mss = mss;
    recovery_resend_all(tcp);
}

void tcp_suspect_black_hole(struct tcp *tcp)
{
    const bool tried_likely = tcp->timeouts >= 2 * TIMEOUTS_TO_SUSPECT;
    const uint16_t mss =
        text_for_mtu(tcp, tried_likely && flow_is_v4(&tcp->entry.flow) ? IPV4_MIN_MTU : LIKELY_MTU);

    if (tcp->timeouts < TIMEOUTS_TO_SUSPECT || mss >= tcp->mss || tcp_flight(tcp) <= mss)
        return;
    /* The ceiling stays. If this was only an outage, the first probe brings the old size back. */
    COUNT(tcp->stack, tcp_black_holes_suspected);
    tcp->mss = mss;
    tcp->search.probe_size = 0;
}

uint32_t tcp_mtu_probe_size(struct tcp *tcp)
{
    struct tcp_mtu_search *search = &tcp->search;

    if (search->probe_size && !before(tcp->snd_una, search->probe_end)) {
        tcp->mss = MIN(search->probe_size, search->limit);
        search->probe_size = 0;
    }
    if (search->probe_size || tcp->phase != TCP_PHASE_OPEN)
        return 0;
    if (tcp->stack->now >= search->resume_at)
        search->ceiling = search->limit;
    if (search->ceiling < tcp->mss + CLOSE_ENOUGH)
        return 0;
    return search->ceiling == search->limit ? search->limit : (tcp->mss + search->ceiling + 1U) / 2;
}

void tcp_begin_mtu_probe(struct tcp *tcp, uint32_t size)
{
    tcp->search.probe_size = (uint16_t)size;
    tcp->search.probe_end = tcp->snd_nxt + size;
}

void tcp_mtu_note_resent(struct tcp *tcp, uint32_t start, uint32_t end)
{
    const struct tcp_mtu_search *search = &tcp->search;

    if (search->probe_size && before(start, search->probe_end) &&
        after(end, search->probe_end - search->probe_size))
        lower_ceiling(tcp, search->probe_size - 1);
}
