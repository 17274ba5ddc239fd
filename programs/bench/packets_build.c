/* Test frames: a template for each size, in which the flow and the number are replaced. */
#include "packets_build.h"

#include <endian.h>
#include <sys/param.h>

enum { HOP_LIMIT = 64 };

/* From the UDP header, which follows the addresses in both families. */
enum {
    IPV4_CHECKSUM_AT = (int)offsetof(struct iphdr, check) - (int)sizeof(struct iphdr),
    UDP_CHECKSUM_AT = offsetof(struct udphdr, check),
    PAYLOAD_AT = sizeof(struct udphdr),
};

static size_t udp_offset(void)
{
    return ETH_HLEN + (plan.vlan ? VLAN_TAG_SIZE : 0) +
           (uses_ipv6() ? sizeof(struct ip6_hdr) : sizeof(struct iphdr));
}

unsigned smallest_frame(void)
{
    return (unsigned)(udp_offset() + PAYLOAD_AT + sizeof(struct payload) + FCS_SIZE);
}

/* Both return the sum of what their family's checksum covers. */

/* There is no UDP checksum, which RFC 768 allows, so a port or a number changes nothing else. */
static uint64_t write_ipv4(uint8_t *at, uint16_t udp_size)
{
    const struct iphdr header = {.version = IPVERSION,
                                 .ihl = sizeof header / sizeof(uint32_t),
                                 .tot_len = htons((uint16_t)(sizeof header + udp_size)),
                                 .frag_off = htons(IP_DF),
                                 .ttl = HOP_LIMIT,
                                 .protocol = IPPROTO_UDP};

    memcpy(at, &header, sizeof header);
    return sum_of(at, sizeof header);
}

/* RFC 8200, section 8.1, requires the UDP checksum. Precondition: the UDP header is written. */
static uint64_t write_ipv6(uint8_t *at, uint16_t udp_size, unsigned direction)
{
    const size_t start = offsetof(struct ip6_hdr, ip6_src);
    struct ip6_hdr header = {0};

    header.ip6_flow = htonl(6U << 28);
    header.ip6_plen = htons(udp_size);
    header.ip6_nxt = IPPROTO_UDP;
    header.ip6_hlim = HOP_LIMIT;
    memcpy(&header.ip6_src, plan.sides[direction].own.prefix, IPV6_PREFIX_SIZE);
    memcpy(&header.ip6_dst, plan.sides[!direction].own.prefix, IPV6_PREFIX_SIZE);
    memcpy(at, &header, sizeof header);
    return sum_of(at + start, sizeof header - start + PAYLOAD_AT + sizeof(struct payload)) +
           header.ip6_plen + htons(IPPROTO_UDP);
}

static inline void put_udp_checksum(uint8_t *udp, uint64_t sum)
{
    const uint16_t checksum = checksum_of(sum);

    put_16(udp + UDP_CHECKSUM_AT, checksum ? checksum : UINT16_MAX);
}

static inline void write_flow(uint8_t *udp, const struct flow *flow, uint64_t sum, bool ipv6)
{
    const uint32_t source = htonl(flow->fields[SOURCE_ADDRESS]);
    const uint32_t destination = htonl(flow->fields[DESTINATION_ADDRESS]);
    const uint32_t ports = htonl(flow->fields[SOURCE_PORT] << 16 | flow->fields[DESTINATION_PORT]);

    put_32(udp - sizeof source - (ipv6 ? sizeof(struct in6_addr) : sizeof destination), source);
    put_32(udp - sizeof destination, destination);
    put_32(udp, ports);
    if (ipv6)
        put_udp_checksum(udp, sum + source + destination + ports);
    else
        put_16(udp + IPV4_CHECKSUM_AT, checksum_of(sum + source + destination));
}

static void make_template(const struct builder *builder, struct template *template,
                          unsigned direction)
{
    const uint16_t udp_size = (uint16_t)(template->size - builder->udp_offset);
    uint8_t *udp = template->bytes + builder->udp_offset;
    uint8_t *ip =
        write_ethernet(template->bytes, &plan.sides[direction].to_mac, plan.devices[direction].mac,
                       (uint16_t)plan.vlan, uses_ipv6() ? ETHERTYPE_IPV6 : ETHERTYPE_IP);

    put_16(udp + offsetof(struct udphdr, len), htons(udp_size));
    put_32(udp + PAYLOAD_AT, htole32(plan.mark));
    template->sum = uses_ipv6() ? write_ipv6(ip, udp_size, direction) : write_ipv4(ip, udp_size);
    write_flow(udp, &builder->flow, template->sum, uses_ipv6());
}

static void seek(struct builder *builder, uint64_t sequence)
{
    uint64_t index = builder->first_flow + sequence;

    for (unsigned field = 0; field < FLOW_FIELDS; field++) {
        const uint64_t count = range_count(builder->ranges[field]);

        builder->flow.fields[field] = builder->ranges[field].first + (uint32_t)(index % count);
        index /= count;
    }
    builder->sequence = sequence;
}

void builder_init(struct builder *builder, unsigned direction)
{
    const struct endpoints *from = &plan.sides[direction].own;
    const struct endpoints *to = &plan.sides[!direction].own;
    double flows = 1;

    *builder = (struct builder){
        .sender = (uint64_t)sender_id(weft_reactor_id(), direction) << SEQUENCE_BITS,
        .udp_offset = udp_offset(),
        .ranges = {from->ports, to->ports, from->addresses, to->addresses},
    };
    for (unsigned field = 0; field < FLOW_FIELDS; field++)
        flows *= (double)range_count(builder->ranges[field]);
    builder->flow_count = (uint64_t)MIN(flows, (double)LOW_48_BITS);
    /* The reactors start evenly apart, so that a short run repeats no flow. */
    builder->first_flow =
        builder->flow_count * weft_reactor_id() / (plan.sender_count / direction_count());
    seek(builder, 0);
    for (unsigned kind = 0; kind < plan.size_count; kind++) {
        builder->templates[kind].size = plan.sizes[kind] - FCS_SIZE;
        make_template(builder, &builder->templates[kind], direction);
    }
}

/* Returns whether the field went back to its first value. */
static inline bool advance(struct flow *flow, const struct range *ranges, unsigned field)
{
    if (flow->fields[field]++ != ranges[field].last)
        return false;
    flow->fields[field] = ranges[field].first;
    return true;
}

static inline void next_flow(struct flow *flow, const struct range *ranges)
{
    if (advance(flow, ranges, SOURCE_PORT) && advance(flow, ranges, DESTINATION_PORT) &&
        advance(flow, ranges, SOURCE_ADDRESS))
        advance(flow, ranges, DESTINATION_ADDRESS);
}

/* The last two arguments are constants, so that each case has a loop of its own. */
static inline __attribute__((always_inline)) void fill(struct builder *builder, uint64_t sequence,
                                                       weft_frame **batch, size_t count, bool ipv6,
                                                       bool varies)
{
    const size_t copied = ipv6 ? IPV6_TEMPLATE_SIZE : IPV4_TEMPLATE_SIZE;
    const size_t offset = builder->udp_offset;
    const unsigned kinds = plan.size_count;
    const uint64_t first = builder->sender | sequence;
    unsigned kind = kinds > 1 ? (unsigned)(sequence % kinds) : 0;
    struct flow flow = builder->flow;

    for (size_t i = 0; i < count; i++, kind = kind + 1 < kinds ? kind + 1 : 0) {
        const struct template *template = &builder->templates[kind];
        const uint64_t number = htole64(first + i);
        const uint32_t size = template->size;
        uint8_t *data = batch[i]->data;

        batch[i]->size = size;
        memcpy(data, template->bytes, copied);
        ((struct payload *)(data + offset + PAYLOAD_AT))->number = number;
        if (varies) {
            write_flow(data + offset, &flow,
                       template->sum + (ipv6 ? (number >> 32) + (uint32_t)number : 0), ipv6);
            next_flow(&flow, builder->ranges);
        }
        /* What the buffer last held may be somebody's traffic. */
        if (size > copied)
            memset(data + copied, 0, size - copied);
    }
    builder->flow = flow;
    builder->sequence = sequence + count;
}

void builder_fill(struct builder *builder, uint64_t sequence, weft_frame **batch, size_t count)
{
    if (builder->sequence != sequence && builder->flow_count > 1)
        seek(builder, sequence);
    if (uses_ipv6())
        fill(builder, sequence, batch, count, true, true);
    else if (builder->flow_count > 1)
        fill(builder, sequence, batch, count, false, true);
    else
        fill(builder, sequence, batch, count, false, false);
}

void builder_stamp(const struct builder *builder, weft_frame *frame, weft_time now)
{
    uint8_t *udp = frame->data + builder->udp_offset;
    struct payload *payload = (struct payload *)(udp + PAYLOAD_AT);

    payload->sent_low = htole32((uint32_t)now | 1);
    payload->sent_high = htole16((uint16_t)((uint64_t)now >> 32));
    if (uses_ipv6())
        put_udp_checksum(udp, (uint64_t)(uint16_t)~get_16(udp + UDP_CHECKSUM_AT) +
                                  payload->sent_low + payload->sent_high);
}
