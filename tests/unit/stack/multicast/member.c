/* The host, its joins, and the frames that are sent to its groups. */
#include "member.h"

#include "querier.h"

bool v6;
struct host *host;
struct udp_socket member;
struct subscription joins[MAX_JOINS];
size_t join_count;

size_t address_size(void)
{
    return v6 ? 16 : 4;
}

union ip_address group(unsigned number)
{
    return v6 ? ip_from_halves(UINT64_C(0xff15) << 48, number)
              : ip_from_v4(htonl(0xef800000 + number));
}

void put_address(uint8_t *at, union ip_address ip)
{
    memcpy(at, ip.bytes + sizeof ip - address_size(), address_size());
}

void check_address(const uint8_t *at, union ip_address ip)
{
    assert_memory_equal(at, ip.bytes + sizeof ip - address_size(), address_size());
}

uint8_t *destination_in(uint8_t *frame)
{
    return frame + payload_offset(v6) - address_size();
}

void pass(weft_time duration)
{
    const weft_time end = host->stack.now + duration + 10 * WEFT_MICROSECOND;

    while (host->stack.now < end)
        stack_advance(&host->stack, MIN(host->stack.now + 100 * WEFT_MILLISECOND, end));
}

void let_settle(void)
{
    pass(10 * WEFT_SECOND);
    heard();
}

void publish(void)
{
    multicast_clear(&host->stack);
    for (size_t i = 0; i < join_count; i++)
        assert_int_equal(multicast_add(&host->stack, &joins[i]), 0);
    multicast_settle(&host->stack);
}

struct subscription *add_join(unsigned number, unsigned port, const uint8_t *sources)
{
    struct subscription *added = &joins[join_count++];

    *added = (struct subscription){group(number), htons((uint16_t)port), .socket = &member};
    for (; sources && *sources; sources++)
        added->sources[added->source_count++] = host_address(v6, *sources);
    return added;
}

void join(unsigned number, unsigned port, const uint8_t *sources)
{
    add_join(number, port, sources);
    publish();
}

void leave_newest(void)
{
    join_count--;
    publish();
}

size_t build_to(uint8_t *frame, union ip_address to, uint8_t from, uint8_t protocol, size_t size)
{
    const size_t total = build_ip(frame, v6, from, protocol, size);

    multicast_mac(frame, &to);
    put_address(destination_in(frame), to);
    mend_ip_checksum(frame);
    return total;
}

size_t build_datagram(uint8_t *frame, unsigned number, uint16_t port, uint8_t from, size_t size)
{
    struct udp_header *udp = (struct udp_header *)(frame + payload_offset(v6));
    const size_t total = build_to(frame, group(number), from, IPPROTO_UDP, sizeof *udp + size);

    *udp = (struct udp_header){htons(9), htons(port), htons((uint16_t)(sizeof *udp + size))};
    pattern_fill((uint8_t *)(udp + 1), 0, size);
    udp->checksum = htons(transport_checksum(frame));
    return total;
}

bool took(unsigned number, uint16_t port, size_t size)
{
    const union ip_address to = group(number);
    struct flow flow;
    struct frame *frame = udp_take(&member, &flow);

    if (!frame)
        return false;
    assert_true(ip_equal(&flow.local_ip, &to) && flow.local_port == htons(port));
    assert_int_equal(frame->buffer.size, size);
    pattern_check(frame->buffer.data, 0, size);
    udp_done(&host->stack, frame);
    assert_null(member.first);
    return true;
}

bool delivered(unsigned number, uint16_t port, uint8_t from)
{
    uint8_t frame[FRAME_CAPACITY];

    host_input(host, frame, build_datagram(frame, number, port, from, 50));
    return took(number, port, 50);
}

/* The reporter starts before there is an IPv6 address, and so has no group of its own. */
int member_set_up(void **state)
{
    host = host_new(1, 65536);
    join_count = 0;
    assert_int_equal(igmp_mld_start(&host->stack), 0);
    host_add_ipv6(host);
    member.entry = (struct port_entry){.port = htons(PORT)};
    udp_bind(&host->stack, &member);
    return 0;
}

int member_tear_down(void **state)
{
    pass(300 * WEFT_SECOND);
    EXPECT("");
    udp_unbind(&host->stack, &member);
    host_free(host);
    return 0;
}
