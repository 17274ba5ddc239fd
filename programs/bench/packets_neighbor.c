/* ARP (RFC 826) and neighbour discovery (RFC 4861) in raw frames, which either device can send. */
#include <net/if_arp.h>
#include <netinet/icmp6.h>
#include <netinet/if_ether.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/param.h>

#include "packets.h"

enum { ATTEMPTS = 3, ND_HOP_LIMIT = 255, VLAN_ID_MASK = 0x0fff };

#define ATTEMPT_TIME (500 * WEFT_MILLISECOND)

/* A request or an answer, of either protocol. Addresses are as on the wire. */
struct message {
    bool is_answer;
    bool has_mac_option;
    uint8_t mac[ETH_ALEN]; /* of its sender */
    uint8_t sender[sizeof(struct in6_addr)];
    uint8_t subject[sizeof(struct in6_addr)]; /* the address whose MAC is wanted */
};

struct __attribute__((packed, aligned(4))) nd_packet {
    struct ip6_hdr ip;
    struct nd_neighbor_advert body; /* a solicitation has the same layout */
    struct nd_opt_hdr option;
    uint8_t mac[ETH_ALEN];
};

static bool read_arp(struct packet packet, struct message *message)
{
    struct ether_arp arp;

    if (packet.type != htons(ETHERTYPE_ARP) || packet.size < sizeof arp)
        return false;
    memcpy(&arp, packet.data, sizeof arp);
    message->is_answer = arp.arp_op == htons(ARPOP_REPLY);
    memcpy(message->mac, arp.arp_sha, ETH_ALEN);
    memcpy(message->sender, arp.arp_spa, sizeof arp.arp_spa);
    memcpy(message->subject, message->is_answer ? arp.arp_spa : arp.arp_tpa, sizeof arp.arp_spa);
    return arp.arp_pro == htons(ETHERTYPE_IP) && arp.arp_hln == ETH_ALEN &&
           (message->is_answer || arp.arp_op == htons(ARPOP_REQUEST));
}

static bool read_nd(struct packet packet, struct message *message)
{
    struct nd_packet nd = {0};

    if (packet.type != htons(ETHERTYPE_IPV6) || packet.size < offsetof(struct nd_packet, option))
        return false;
    memcpy(&nd, packet.data, MIN(packet.size, sizeof nd));
    message->is_answer = nd.body.nd_na_type == ND_NEIGHBOR_ADVERT;
    message->has_mac_option =
        packet.size >= sizeof nd &&
        nd.option.nd_opt_type ==
            (message->is_answer ? ND_OPT_TARGET_LINKADDR : ND_OPT_SOURCE_LINKADDR);
    if (message->has_mac_option)
        memcpy(message->mac, nd.mac, ETH_ALEN);
    memcpy(message->sender, &nd.ip.ip6_src, sizeof message->sender);
    memcpy(message->subject, &nd.body.nd_na_target, sizeof message->subject);
    return nd.ip.ip6_nxt == IPPROTO_ICMPV6 && nd.ip.ip6_hlim == ND_HOP_LIMIT &&
           (message->is_answer || nd.body.nd_na_type == ND_NEIGHBOR_SOLICIT);
}

static bool read_message(const weft_frame *frame, struct message *message)
{
    const struct packet packet = packet_of(frame);
    const bool tagged = packet.data > frame->data + ETH_HLEN;

    if (!packet.type ||
        (tagged ? ntohs(get_16(frame->data + ETH_HLEN)) & VLAN_ID_MASK : 0U) != plan.vlan)
        return false;
    *message = (struct message){0};
    memcpy(message->mac, frame->data + ETH_ALEN, ETH_ALEN);
    return uses_ipv6() ? read_nd(packet, message) : read_arp(packet, message);
}

/* Both write a message to the neighbour with this MAC and address, and return its end. */

static uint8_t *write_arp(uint8_t *at, const struct message *message, const uint8_t *to_mac,
                          const uint8_t *to)
{
    struct ether_arp arp = {{htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN, sizeof arp.arp_spa,
                             htons(message->is_answer ? ARPOP_REPLY : ARPOP_REQUEST)}};

    memcpy(arp.arp_sha, message->mac, ETH_ALEN);
    memcpy(arp.arp_spa, message->sender, sizeof arp.arp_spa);
    memcpy(arp.arp_tpa, to, sizeof arp.arp_tpa);
    if (message->is_answer)
        memcpy(arp.arp_tha, to_mac, ETH_ALEN);
    return mempcpy(write_ethernet(at, to_mac, message->mac, (uint16_t)plan.vlan, ETHERTYPE_ARP),
                   &arp, sizeof arp);
}

static uint8_t *write_nd(uint8_t *at, const struct message *message, const uint8_t *to_mac,
                         const uint8_t *to)
{
    const size_t start = offsetof(struct ip6_hdr, ip6_src);
    struct nd_packet nd = {
        .option = {message->is_answer ? ND_OPT_TARGET_LINKADDR : ND_OPT_SOURCE_LINKADDR, 1}};
    const size_t size = message->has_mac_option ? sizeof nd : offsetof(struct nd_packet, option);

    nd.ip.ip6_flow = htonl(6U << 28);
    nd.ip.ip6_plen = htons((uint16_t)(size - sizeof nd.ip));
    nd.ip.ip6_nxt = IPPROTO_ICMPV6;
    nd.ip.ip6_hlim = ND_HOP_LIMIT;
    nd.body.nd_na_type = message->is_answer ? ND_NEIGHBOR_ADVERT : ND_NEIGHBOR_SOLICIT;
    nd.body.nd_na_flags_reserved =
        message->is_answer ? ND_NA_FLAG_SOLICITED | ND_NA_FLAG_OVERRIDE : 0;
    memcpy(&nd.ip.ip6_src, message->sender, sizeof message->sender);
    memcpy(&nd.ip.ip6_dst, to, sizeof nd.ip.ip6_dst);
    memcpy(&nd.body.nd_na_target, message->subject, sizeof message->subject);
    memcpy(nd.mac, message->mac, ETH_ALEN);
    nd.body.nd_na_cksum = checksum_of(sum_of((const uint8_t *)&nd + start, size - start) +
                                      nd.ip.ip6_plen + htons(IPPROTO_ICMPV6));
    return mempcpy(write_ethernet(at, to_mac, message->mac, (uint16_t)plan.vlan, ETHERTYPE_IPV6),
                   &nd, size);
}

static void write_message(weft_frame *frame, const struct message *message, const uint8_t *to_mac,
                          const uint8_t *to)
{
    const uint8_t *end = (uses_ipv6() ? write_nd : write_arp)(frame->data, message, to_mac, to);

    frame->size = (uint32_t)(end - frame->data);
}

/* A host that checks whether its own address is in use must not be told that it is. */
static bool wants_answer(const struct side *side, const struct message *request)
{
    static const uint8_t unspecified[sizeof request->sender];

    return !request->is_answer && endpoints_contain(&side->own, request->subject) &&
           !(side->next_hop.family && endpoints_contain(&side->next_hop, request->subject)) &&
           memcmp(request->sender, request->subject, sizeof unspecified) != 0 &&
           memcmp(request->sender, unspecified, sizeof unspecified) != 0;
}

bool neighbor_answer(weft_device_id device, weft_frame *frame)
{
    struct message request;

    if (!has_next_hop() || !read_message(frame, &request) ||
        !wants_answer(&plan.sides[device], &request))
        return false;

    /* So it is no longer than the request, whose buffer it takes. */
    struct message answer = {.is_answer = true, .has_mac_option = request.has_mac_option};

    memcpy(answer.mac, plan.devices[device].mac, ETH_ALEN);
    memcpy(answer.sender, request.subject, sizeof answer.sender);
    memcpy(answer.subject, request.subject, sizeof answer.subject);
    write_message(frame, &answer, request.mac, request.sender);
    return true;
}

/* An IPv6 request goes to the solicited-node group (RFC 4291, section 2.7.1, and RFC 2464). */
static void write_request(weft_frame *frame, weft_device_id device)
{
    static const uint8_t broadcast[ETH_ALEN] = {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    uint8_t group[sizeof(struct in6_addr)] = {0xff, 0x02, [11] = 0x01, 0xff};
    uint8_t group_mac[ETH_ALEN] = {0x33, 0x33, 0xff};
    struct message request = {.has_mac_option = true};

    memcpy(request.mac, plan.devices[device].mac, ETH_ALEN);
    endpoints_write_first(&plan.sides[device].own, request.sender);
    endpoints_write_first(&plan.sides[device].next_hop, request.subject);
    memcpy(group + 13, request.subject + 13, 3);
    memcpy(group_mac + 3, request.subject + 13, 3);
    memset(frame->data, 0, ETH_ZLEN);
    write_message(frame, &request, uses_ipv6() ? group_mac : broadcast,
                  uses_ipv6() ? group : request.subject);
    frame->size = MAX(frame->size, ETH_ZLEN);
}

/* The answer may come to any queue, so every reactor listens. */
struct resolution {
    weft_device_id device;
    atomic_uint listeners;
    atomic_bool found;
};

static int send_request(weft_frames *frames, weft_device_id device, weft_time deadline)
{
    weft_frame *frame;
    ssize_t result = weft_frames_allocate(frames, &frame, 1, deadline);

    if (result > 0) {
        write_request(frame, device);
        result = send_or_free(frames, &frame, 1, deadline);
    }
    return (int)MIN(result, 0);
}

static int take_answers(weft_frames *frames, struct resolution *resolution)
{
    struct side *side = &plan.sides[resolution->device];
    weft_frame *batch[WEFT_FRAMES_BATCH];
    struct message message;
    const ssize_t count =
        weft_frames_receive(frames, batch, WEFT_FRAMES_BATCH, weft_after(WEFT_MILLISECOND));

    if (count < 0)
        return count == -ETIMEDOUT ? 0 : (int)count;
    for (ssize_t i = 0; i < count; i++)
        if (read_message(batch[i], &message) && message.is_answer &&
            endpoints_contain(&side->next_hop, message.subject) &&
            !atomic_exchange(&resolution->found, true))
            memcpy(&side->to_mac, message.mac, ETH_ALEN);
    weft_frames_free(frames, batch, (size_t)count);
    return 0;
}

static int attempt(void *argument)
{
    struct resolution *resolution = argument;
    const weft_claim claim = {WEFT_CLAIM_ETHER_TYPE, uses_ipv6() ? ETHERTYPE_IPV6 : ETHERTYPE_ARP};
    const weft_time end = weft_after(ATTEMPT_TIME);
    bool must_ask = weft_reactor_id() == 0;
    weft_frames *frames;
    int error = weft_frames_open(&frames, resolution->device, claim);

    resolution->listeners++;
    if (error)
        return error == -ENXIO ? 0 : error;
    while (!error && !resolution->found && weft_now() < end) {
        if (must_ask && resolution->listeners == weft_reactor_count()) {
            must_ask = false;
            error = send_request(frames, resolution->device, end);
        } else {
            error = take_answers(frames, resolution);
        }
    }
    weft_frames_close(frames);
    return error == -ETIMEDOUT ? 0 : error;
}

int neighbor_resolve(weft_device_id device)
{
    char text[INET6_ADDRSTRLEN];

    for (unsigned i = 0; i < ATTEMPTS; i++) {
        struct resolution resolution = {device};
        const int error = on_all(attempt, &resolution);

        if (error || resolution.found)
            return error;
    }
    return refuse(-ENOLINK,
                  WEFT_TEXT("the next hop %s did not answer %s",
                            endpoints_format(&plan.sides[device].next_hop, text),
                            uses_ipv6() ? "neighbour discovery" : "ARP"),
                  "check its address and VLAN, and that it has a route to --from, or give its MAC");
}
