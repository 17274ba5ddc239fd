/* The messages are built and read here by hand, with none of the stack's code. */
#include "querier.h"

unsigned packets;
uint8_t query_frame[FRAME_CAPACITY];

static char said[16384];

#define SAY(...) snprintf(said + strlen(said), sizeof said - strlen(said), __VA_ARGS__)

static unsigned number_at(const uint8_t *at)
{
    return (unsigned)at[0] << 8 | at[1];
}

union ip_address on_link(uint8_t number)
{
    return v6 ? ip_from_halves(UINT64_C(0xff02) << 48, number)
              : ip_from_v4(htonl(0xe0000000 + number));
}

static uint16_t message_sum(uint8_t *frame, const uint8_t *message, size_t size)
{
    const uint32_t pseudo = plain_sum(IPPROTO_ICMPV6 + (uint32_t)size, frame + 22, v6 ? 32 : 0);

    return (uint16_t)~plain_sum(v6 ? pseudo : 0, message, size);
}

/* Returns the message. */
static const uint8_t *check_wrapping(uint8_t *frame, size_t size)
{
    const uint8_t *ip = frame + sizeof(struct ether_header);
    const uint8_t *to = destination_in(frame);
    const uint8_t *message = ip + (v6 ? 48 : 24);

    assert_true(size - sizeof(struct ether_header) <= host->stack.ip.mtu);
    if (v6) {
        assert_memory_equal(frame, ((uint8_t[]){0x33, 0x33, to[12], to[13], to[14], to[15]}), 6);
        assert_int_equal(number_at(ip + 4), frame + size - (ip + 40));
        assert_memory_equal(ip + 6, "\0\1\xfe\x80", 4);
        assert_memory_equal(ip + 40, "\x3a\0\5\2\0\0\1\0", 8);
    } else {
        assert_memory_equal(frame, ((uint8_t[]){1, 0, 0x5e, to[1] & 0x7f, to[2], to[3]}), 6);
        assert_memory_equal(ip, "\x46\xc0", 2);
        assert_int_equal(number_at(ip + 2), frame + size - ip);
        assert_memory_equal(ip + 8, "\1\2", 2);
        check_address(ip + 12, host_address(false, 1));
        assert_memory_equal(ip + 20, "\x94\4\0\0", 4);
        assert_int_equal(plain_sum(0, ip, 24), UINT16_MAX);
    }
    assert_int_equal(message_sum(frame, message, (size_t)(frame + size - message)), 0);
    return message;
}

static const uint8_t *decode_record(const uint8_t *record)
{
    static const char *const types[] = {"?", "is_in", "is_ex", "to_in", "to_ex", "allow", "block"};
    const uint8_t *end = record + 4 + address_size();

    REQUIRE(record[0] < COUNT_OF(types) && record[1] == 0);
    SAY("%s %u", types[record[0]], number_at(end - 2));
    for (unsigned i = 0; i < number_at(record + 2); i++, end += address_size())
        SAY("%c%u", i ? ',' : ':', end[address_size() - 1]);
    SAY(";");
    return end;
}

static void decode(uint8_t *frame, size_t size)
{
    const uint8_t *message = check_wrapping(frame, size);
    const uint8_t *end = message + 8;

    if (message[0] == (v6 ? 143 : 0x22)) {
        check_address(destination_in(frame), on_link(22));
        for (unsigned i = 0; i < number_at(message + 6); i++)
            end = decode_record(end);
    } else {
        const bool leaves = message[0] == (v6 ? 132 : 0x17);
        const bool is_first = !v6 && message[0] == 0x12;

        end += v6 ? 16 : 0;
        assert_true(leaves || is_first || message[0] == (v6 ? 131 : 0x16));
        check_address(destination_in(frame), leaves ? on_link(2) : group(number_at(end - 2)));
        SAY("%s %u;", leaves ? "leave" : is_first ? "first" : "older", number_at(end - 2));
    }
    assert_ptr_equal(end, frame + size);
}

const char *heard(void)
{
    uint8_t frame[FRAME_CAPACITY];

    said[0] = '\0';
    packets = 0;
    for (size_t size; (size = host_output(host, frame)); packets++)
        decode(frame, size);
    return said;
}

uint8_t *query_message(void)
{
    return query_frame + payload_offset(v6) + (v6 ? 8 : 0);
}

uint8_t *query_tail(void)
{
    return query_message() + (v6 ? 24 : 8);
}

size_t build_query(struct query query)
{
    const size_t count = query.sources ? strlen((const char *)query.sources) : 0;
    const uint16_t code = query.code ? query.code : v6 ? 1000 : 10;
    uint8_t *message = query_message();
    uint8_t *tail = query_tail();
    const uint8_t *end = query.version == NEWEST ? tail + 4 + count * address_size() : tail;
    const size_t size = (size_t)(end + query.extra_size - message);

    memset(query_frame, 0, sizeof query_frame);
    build_to(query_frame, query.group ? group(query.group) : on_link(1), 254,
             v6 ? IPPROTO_HOPOPTS : IPPROTO_IGMP, size + (v6 ? 8 : 0));
    if (v6) {
        memcpy(query_frame + 21, (uint8_t[]){1, 0xfe, 0x80}, 3);
        memcpy(message - 8, (uint8_t[]){IPPROTO_ICMPV6, 0, 0, 5, 2, 0, 0, 0}, 8);
        memcpy(message, (uint8_t[]){130, 0, 0, 0, (uint8_t)(code >> 8), (uint8_t)code}, 6);
    } else {
        memcpy(message, (uint8_t[]){0x11, query.version == 1 ? 0 : (uint8_t)code}, 2);
    }
    if (query.group)
        put_address(tail - address_size(), group(query.group));
    tail[0] = query.robustness;
    tail[3] = (uint8_t)count;
    for (size_t i = 0; i < count; i++)
        put_address(tail + 4 + i * address_size(), host_address(v6, query.sources[i]));
    return size;
}

void send_query(size_t size, uint16_t checksum_error)
{
    uint8_t *message = query_message();
    const uint16_t sum = htons(message_sum(query_frame, message, size) ^ checksum_error);

    memcpy(message + 2, &sum, sizeof sum);
    mend_ip_checksum(query_frame);
    host_input(host, query_frame, (size_t)(message + size - query_frame));
}
