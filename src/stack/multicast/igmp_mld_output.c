/* Writing IGMP and MLD messages. One that finds no frame is lost, as both protocols allow. */
#include "stack/multicast/igmp_mld.h"

enum { IGMP_V1_REPORT = 0x12, IGMP_V2_REPORT = 0x16, IGMP_LEAVE = 0x17, IGMP_V3_REPORT = 0x22 };
enum { MLD_V1_REPORT = 131, MLD_DONE = 132, MLD_V2_REPORT = 143 };
enum { INTERNETWORK_CONTROL = 0xc0 }; /* section 4 */

/* The router alerts: an option (RFC 2113), and a padded hop-by-hop header (RFC 2711). */
static const uint8_t alert_v4[] = {0x94, 4, 0, 0};
static const uint8_t alert_v6[] = {IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0};

/* Section 4.2.4. The group and its sources follow. */
struct record_header {
    uint8_t type;
    uint8_t auxiliary_words;
    uint16_t source_count;
} WIRE_FORMAT;

static size_t headers_size(bool v4)
{
    return v4 ? sizeof(struct ipv4_header) + sizeof alert_v4
              : sizeof(struct ipv6_header) + sizeof alert_v6;
}

static uint8_t *message_in(const struct frame *frame, bool v4)
{
    return frame->buffer.data + sizeof(struct ether_header) + headers_size(v4);
}

static uint8_t *write_address(uint8_t *to, const union ip_address *ip)
{
    const size_t size = wire_address_size(ip_is_v4(ip));

    return mempcpy(to, ip->bytes + sizeof *ip - size, size);
}

/* A host without a fit address uses none (section 4.2.13; RFC 3810, section 5.2.13). */
static union ip_address own_address(const struct stack *stack, bool v4)
{
    const union ip_address link = link_group(v4, ALL_HOSTS);
    const struct address_range *own = route_sources(&stack->ip, &link);

    if (own && (v4 || ip_is_link_local(&own->first)))
        return own->first;
    return v4 ? ip_from_v4(INADDR_ANY) : ip_from_halves(0, 0);
}

static void wrap_v4(struct frame *frame, const struct flow *flow, size_t size)
{
    struct ipv4_header *header = (void *)(frame->buffer.data + sizeof(struct ether_header));

    ip_wrap(frame, flow, (struct ip_fields){IPPROTO_IGMP, 1}, sizeof alert_v4 + size);
    memcpy(ip_payload(frame, flow), alert_v4, sizeof alert_v4);
    header->version_and_words = IPV4_PLAIN + sizeof alert_v4 / 4;
    header->service = INTERNETWORK_CONTROL;
    header->checksum = 0;
    header->checksum = checksum_finish(checksum_bytes(0, header, headers_size(true)));
}

/* Both kinds of message begin as ICMP's do. */
static void send_message(struct stack *stack, struct frame *frame, union ip_address to, size_t size)
{
    const bool v4 = ip_is_v4(&to);
    const struct flow flow = {own_address(stack, v4), to};
    struct icmp_header *header = (struct icmp_header *)message_in(frame, v4);

    header->checksum = icmp_checksum(&flow, header, header + 1, size - sizeof *header);
    if (v4) {
        wrap_v4(frame, &flow, size);
    } else {
        ip_wrap(frame, &flow, (struct ip_fields){IPPROTO_HOPOPTS, 1}, sizeof alert_v6 + size);
        memcpy(ip_payload(frame, &flow), alert_v6, sizeof alert_v6);
    }
    group_output(stack, &to, frame);
    COUNT(stack, multicast_reports);
}

void report_finish(struct report_writer *report)
{
    if (!report->frame)
        return;
    *(struct icmp_header *)message_in(report->frame, report->v4) = (struct icmp_header){
        report->v4 ? IGMP_V3_REPORT : MLD_V2_REPORT, .rest = htonl(report->record_count)};
    send_message(report->stack, report->frame, link_group(report->v4, ALL_REPORT_READERS),
                 report->size);
    *report = (struct report_writer){report->stack, report->v4};
}

void report_add(struct report_writer *report, enum record_type type, const union ip_address *group,
                const struct source_set *sources)
{
    const size_t room = report->stack->ip.mtu - headers_size(report->v4);
    const size_t size =
        sizeof(struct record_header) + (1 + sources->count) * wire_address_size(report->v4);

    if (report->size + size > room)
        report_finish(report);
    if (!report->frame) {
        report->size = sizeof(struct icmp_header);
        if (report->size + size > room || !(report->frame = stack_new_link_frame(report->stack)))
            return;
    }

    const struct record_header header = {(uint8_t)type, 0, htons((uint16_t)sources->count)};
    uint8_t *at = message_in(report->frame, report->v4) + report->size;

    at = write_address(mempcpy(at, &header, sizeof header), group);
    for (unsigned i = 0; i < sources->count; i++)
        at = write_address(at, &sources->ips[i]);
    report->size += size;
    report->record_count++;
}

/* RFC 1112, appendix I; RFC 2236, section 2; RFC 2710, section 3. */
void report_in_old_form(struct stack *stack, enum version version, const struct group *group)
{
    const bool v4 = ip_is_v4(&group->ip);
    const bool joined = group_is_joined(group);
    /* The first version has no way to leave. */
    struct frame *frame = joined || version != IGMP_V1 ? stack_new_link_frame(stack) : NULL;

    if (!frame)
        return;

    uint8_t *message = message_in(frame, v4);
    const uint8_t igmp_report = version == IGMP_V1 ? IGMP_V1_REPORT : IGMP_V2_REPORT;

    *(struct icmp_header *)message = (struct icmp_header){v4 ? (joined ? igmp_report : IGMP_LEAVE)
                                                             : (joined ? MLD_V1_REPORT : MLD_DONE)};

    const uint8_t *end = write_address(message + old_group_offset(v4), &group->ip);

    send_message(stack, frame, joined ? group->ip : link_group(v4, ALL_ROUTERS),
                 (size_t)(end - message));
}
