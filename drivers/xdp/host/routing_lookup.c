/* Asking the kernel for a flow's route, and keeping the answer for the flows that must share it. */
#include <linux/in_route.h>
#include <linux/rtnetlink.h>

#include "stack/ip/path.h"
#include "xdp/host/routing.h"

struct question {
    const struct route_cache *cache;
    const struct flow *flow;
    uint8_t protocol;
    struct counters *counters;
};

struct reading {
    int ifindex;
    struct route_answer answer;
};

static union ip_address gateway_in(const struct nlmsghdr *message)
{
    const struct nlattr *via = netlink_find(message, sizeof(struct rtmsg), RTA_VIA);
    union ip_address gateway = netlink_ip(netlink_find(message, sizeof(struct rtmsg), RTA_GATEWAY));

    /* An IPv4 route's IPv6 gateway. */
    if (via && mnl_attr_get_payload_len(via) == sizeof(struct rtvia) + sizeof gateway)
        memcpy(&gateway, ((const struct rtvia *)mnl_attr_get_payload(via))->rtvia_addr,
               sizeof gateway);
    return gateway;
}

static uint16_t metric_in(const struct nlmsghdr *message, uint16_t type)
{
    const struct nlattr *metrics = netlink_find(message, sizeof(struct rtmsg), RTA_METRICS);

    return (uint16_t)MIN(netlink_word(netlink_find_nested(metrics, type)), UINT16_MAX);
}

static bool is_exception(const struct nlmsghdr *message)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    const struct nlattr *times = netlink_find(message, sizeof *header, RTA_CACHEINFO);

    /* Every IPv4 answer is marked as cloned, and an ordinary IPv6 route may expire. */
    if (header->rtm_family == AF_INET6)
        return header->rtm_flags & RTM_F_CLONED;
    return header->rtm_flags & RTCF_REDIRECTED ||
           (times && ((const struct rta_cacheinfo *)mnl_attr_get_payload(times))->rta_expires);
}

static int on_route(const struct nlmsghdr *message, void *data)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    struct reading *reading = data;
    const bool by_device =
        header->rtm_type == RTN_UNICAST && !netlink_find(message, sizeof *header, RTA_ENCAP_TYPE) &&
        (int)netlink_word(netlink_find(message, sizeof *header, RTA_OIF)) == reading->ifindex;

    reading->answer = (struct route_answer){
        .gateway = gateway_in(message),
        .source = netlink_ip(netlink_find(message, sizeof *header, RTA_PREFSRC)),
        .mtu = metric_in(message, RTAX_MTU),
        .mss = metric_in(message, RTAX_ADVMSS),
        .hop_limit = (uint8_t)metric_in(message, RTAX_HOPLIMIT),
        .kind = by_device ? ROUTED_BY_DEVICE : ROUTED_OTHERWISE,
        .is_exception = is_exception(message),
    };
    return MNL_CB_OK;
}

static void begin_lookup(struct netlink_request *request, const union ip_address *from,
                         const union ip_address *to)
{
    struct rtmsg *header = netlink_begin(request, RTM_GETROUTE, 0, sizeof *header);

    header->rtm_family = ip_is_v4(to) ? AF_INET : AF_INET6;
    header->rtm_dst_len = ip_is_v4(to) ? IP_BITS - IPV4_MAPPED_BITS : IP_BITS;
    netlink_put_ip(request, RTA_DST, to);
    if (ip_is_wildcard(from))
        return;
    header->rtm_src_len = header->rtm_dst_len;
    netlink_put_ip(request, RTA_SRC, from);
}

/* No route, and one that is a blackhole, unreachable or prohibited, come as errors. */
static struct route_answer ask(const struct question *question, uint32_t mark)
{
    const struct route_cache *cache = question->cache;
    const struct flow *flow = question->flow;
    struct reading reading = {cache->ifindex};
    struct netlink_request request;
    struct nlmsghdr *message = netlink_header(&request);

    begin_lookup(&request, &flow->local_ip, &flow->remote_ip);
    if (question->protocol == IPPROTO_TCP || question->protocol == IPPROTO_UDP) {
        mnl_attr_put_u8(message, RTA_IP_PROTO, question->protocol);
        mnl_attr_put_u16(message, RTA_SPORT, flow->local_port);
        mnl_attr_put_u16(message, RTA_DPORT, flow->remote_port);
    }
    if (ip_is_link_local(&flow->remote_ip) || ip_is_link_local(&flow->local_ip))
        mnl_attr_put_u32(message, RTA_OIF, (uint32_t)cache->ifindex);
    if (mark)
        mnl_attr_put_u32(message, RTA_MARK, mark);
    question->counters->route_lookups++;

    const int error = netlink_ask(cache->socket, &request, on_route, &reading);

    /* A shortage says nothing of the route, so this one flow is left to the kernel. */
    if (error == -ENOBUFS || error == -ENOMEM)
        return (struct route_answer){.kind = ROUTED_OTHERWISE, .is_exception = true};
    return reading.answer;
}

/* As it does a martian source, or one that fails rp_filter. */
static bool kernel_refuses_input(const struct question *question)
{
    struct netlink_request request;

    begin_lookup(&request, &question->flow->remote_ip, &question->flow->local_ip);
    mnl_attr_put_u32(netlink_header(&request), RTA_IIF, (uint32_t)question->cache->ifindex);
    question->counters->route_lookups++;
    return netlink_ask(question->cache->socket, &request, NULL, NULL) < 0;
}

static bool needs_ipsec(const struct routing_survey *survey, const union ip_address *peer)
{
    for (unsigned i = 0; i < survey->selector_count; i++)
        if (ip_in_prefix(peer, &survey->selectors[i].network, survey->selectors[i].bits))
            return true;
    return survey->all_ipsec;
}

/* Nothing tells which mark the firewall would give the flow, so each one is tried. */
static bool depends_on_mark(const struct question *question, const struct route_answer *plain)
{
    const struct routing_survey *survey = &question->cache->survey;

    for (unsigned i = 0; question->cache->may_be_marked && i < MIN(survey->mark_count, MAX_MARKS);
         i++) {
        const struct route_answer marked = ask(question, survey->marks[i]);

        if (marked.kind != plain->kind || !ip_equal(&marked.gateway, &plain->gateway) ||
            marked.mtu != plain->mtu || marked.mss != plain->mss ||
            marked.hop_limit != plain->hop_limit)
            return true;
    }
    return false;
}

static struct route_answer answer(const struct question *question)
{
    const struct flow *flow = question->flow;
    struct route_answer found = ask(question, 0);

    if (needs_ipsec(&question->cache->survey, &flow->remote_ip) ||
        depends_on_mark(question, &found))
        found.kind = ROUTED_OTHERWISE;
    found.refuses_input = found.kind != ROUTED_BY_DEVICE && !ip_is_wildcard(&flow->local_ip) &&
                          kernel_refuses_input(question);
    return found;
}

/* The last boundary that is not past the address, or 0. */
static address_number boundary_before(const struct routing_survey *survey, address_number address)
{
    unsigned low = 0;

    for (unsigned high = survey->boundary_count; low < high;) {
        const unsigned middle = (low + high) / 2;

        if (survey->boundaries[middle] <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? survey->boundaries[low - 1] : 0;
}

static struct route_key key_of(const struct route_cache *cache, const struct flow *flow,
                               uint8_t protocol)
{
    const struct routing_survey *survey = &cache->survey;
    const address_number destination = number_of(&flow->remote_ip);
    /* IPv6 chooses a source by how much it has in common with the destination (RFC 6724). */
    const bool alone = survey->by_destination || (!flow_is_v4(flow) && ip_is_none(&flow->local_ip));

    return (struct route_key){
        .destinations = alone ? destination : boundary_before(survey, destination),
        .source = flow->local_ip,
        .ports = flow_ports_word(flow, protocol) & ports_mask(survey->by_port),
        .generation = cache->generation,
    };
}

static const struct address_range *range_of(const struct ip_config *ip,
                                            const union ip_address *address)
{
    for (unsigned i = 0; i < ip->range_count; i++)
        if (ip_equal(&ip->ranges[i].first, address))
            return &ip->ranges[i];
    return NULL;
}

static struct way way_of(const struct route_answer *found, const struct routing_settings *settings,
                         const struct ip_config *ip, const struct flow *flow)
{
    const bool v4 = flow_is_v4(flow);
    const struct address_range *sources =
        range_of(ip, ip_is_wildcard(&flow->local_ip) ? &found->source : &flow->local_ip);
    const unsigned mtu = found->mtu ? found->mtu : v4 ? ip->mtu : settings->ipv6_mtu;
    struct way way = {
        .next_hop = ip_is_none(&found->gateway) ? flow->remote_ip : found->gateway,
        .mtu = (uint16_t)MIN(MAX(mtu, IPV4_MIN_MTU), ip->mtu),
        .mss = found->mss,
        .hop_limit = found->hop_limit ? found->hop_limit : (uint8_t)settings->hop_limits[!v4],
        .preferred =
            found->kind == ROUTED_BY_DEVICE && sources && mtu >= MIN(IPV4_MIN_MTU, ip->mtu),
        .refuses_input = found->refuses_input,
    };

    if (found->kind == ROUTED_NOWHERE)
        return way;
    way.sources = sources ? sources : route_sources(ip, &flow->remote_ip);
    way.foreign = !way.preferred;
    /* Another device's MTU is not known, nor what a tunnel adds. */
    if (way.foreign)
        way.mtu = MIN(way.mtu, IPV6_MIN_MTU);
    return way;
}

struct way routing_find(struct route_cache *cache, const struct ip_config *ip,
                        const struct flow *flow, uint8_t protocol, struct counters *counters)
{
    const struct route_key key = key_of(cache, flow, protocol);
    const uint64_t hash =
        hash_quick(&cache->hash_key, (uint64_t)key.destinations,
                   (uint64_t)(key.destinations >> 64) ^ key.source.halves[1] ^ key.ports);
    struct route_answer *kept = &cache->answers[hash % ANSWER_SLOTS];

    if (memcmp(&kept->key, &key, sizeof key) != 0) {
        *kept = answer(&(struct question){cache, flow, protocol, counters});
        if (!kept->is_exception)
            kept->key = key;
    }
    return way_of(kept, &cache->survey.settings, ip, flow);
}
