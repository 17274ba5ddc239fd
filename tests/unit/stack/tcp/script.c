/* The peer of the segment-level tests. It reads and writes them with none of the stack's code. */
#include "script.h"

#include "stack/link/neighbor.h"

struct peer peer;
struct host *host;
bool over_ipv6;

static uint8_t *put(uint8_t *at, size_t size, uint32_t value)
{
    while (size-- > 0)
        *at++ = (uint8_t)(value >> 8 * size);
    return at;
}

static uint32_t get_word(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static uint8_t *put_options(uint8_t *at, const struct step *step)
{
    unsigned blocks = 0;

    if (peer.timestamps && !step->unstamped) {
        at = put(at, 4, 0x0101080a);
        at = put(at, 4, step->stamp ? step->stamp : (uint32_t)(host->stack.now / MS));
        at = put(at, 4, step->echo ? step->echo : peer.host_stamp);
    }
    if (step->flags & SYN)
        at = put(at, 4, 0x02040000U | (peer.mss ? peer.mss : MSS + 12 * peer.timestamps));
    if (step->scale)
        at = put(at, 4, 0x01030300U | step->scale);
    if (step->flags & SYN && peer.sack)
        at = put(at, 4, 0x01010402);
    while (blocks < 4 && step->sacks[blocks][0] != step->sacks[blocks][1])
        blocks++;
    if (blocks > 0)
        at = put(at, 4, 0x01010502 + 8 * blocks);
    for (unsigned i = 0; i < 2 * blocks; i++)
        at = put(at, 4, peer.host_isn + step->sacks[i / 2][i % 2]);
    return at;
}

size_t build_step(uint8_t *frame, struct step step)
{
    struct tcp_header *header = (struct tcp_header *)(frame + payload_offset(over_ipv6));
    uint8_t *text = put_options((uint8_t *)(header + 1), &step);
    const size_t header_size = (size_t)(text - (uint8_t *)header);
    const size_t size = build_ip(frame, over_ipv6, 2, IPPROTO_TCP, header_size + step.size);

    *header = (struct tcp_header){
        .source = htons(step.source ? step.source : PEER_PORT),
        .destination = htons(peer.port),
        .sequence = htonl(PEER_ISN + step.seq),
        .acknowledgment = htonl(peer.host_isn + step.ack),
        .words = (uint8_t)(header_size / 4 << 4),
        .flags = (uint8_t)step.flags,
        .window = htons((uint16_t)(step.window ? MAX(step.window, 0) : WINDOW)),
    };
    pattern_fill(text, (uint64_t)(int32_t)step.seq - 1, step.size);
    header->checksum = htons(transport_checksum(frame));
    frame[15] |= over_ipv6 ? step.ecn << 4 : step.ecn;
    mend_ip_checksum(frame);
    return size;
}

void send_steps(const struct step *steps, size_t count)
{
    struct frame *frames[32];
    uint8_t bytes[FRAME_CAPACITY];

    REQUIRE(count <= COUNT_OF(frames));
    for (size_t i = 0; i < count; i++)
        frames[i] = host_frame(host, bytes, build_step(bytes, steps[i]));
    stack_input(&host->stack, frames, count);
}

static void read_options(const uint8_t *at, const uint8_t *end, struct step *got)
{
    for (; at < end; at += at[0] == 1 ? 1 : at[1]) {
        if (at[0] == 3)
            got->scale = at[2];
        for (int i = 0; at[0] == 5 && i < at[1] / 4; i++)
            got->sacks[i / 2][i % 2] = get_word(at + 2 + 4 * (size_t)i) - PEER_ISN;
        if (at[0] == 8) {
            got->stamp = peer.host_stamp = get_word(at + 2);
            got->echo = get_word(at + 6);
            got->unstamped = false;
        }
    }
    assert_ptr_equal(at, end);
}

static void introduce_peer(void)
{
    for (int v6 = 0; v6 <= 1; v6++) {
        const union ip_address ip = host_address(v6, 2);

        neighbor_learn(&host->stack, &ip, (const uint8_t[]){2, 0, 0, 0, 0, 2}, NEWS_ADDS);
    }
}

bool take_segment(void)
{
    uint8_t frame[FRAME_CAPACITY] = {0};
    const struct tcp_header *header =
        (const struct tcp_header *)(frame + payload_offset(over_ipv6));
    size_t size;

    /* A timeout makes it check on the neighbour. */
    while ((size = host_output(host, frame)) && protocol_of(frame) != IPPROTO_TCP)
        introduce_peer();
    if (size == 0)
        return false;
    assert_int_equal(transport_checksum(frame), 0);
    if (header->flags & SYN) {
        peer.host_isn = ntohl(header->sequence);
        peer.port = ntohs(header->source);
    }

    const uint8_t *text = (const uint8_t *)header + (size_t)(header->words >> 4) * 4;

    peer.last = (struct step){
        .flags = header->flags,
        .seq = ntohl(header->sequence) - peer.host_isn,
        .ack = header->flags & ACK ? ntohl(header->acknowledgment) - PEER_ISN : 0,
        .size = (uint32_t)(frame + size - text),
        .window = ntohs(header->window),
        .ecn = (over_ipv6 ? frame[15] >> 4 : frame[15]) & 3,
        .unstamped = true,
    };
    read_options((const uint8_t *)(header + 1), text, &peer.last);
    pattern_check(text, peer.last.seq - 1, peer.last.size);
    return true;
}

static void complain(int line)
{
    const struct step *got = &peer.last;

    fail_msg("line %d: flags %#x seq %u ack %u size %u window %d echo %u ecn %u sacks %u-%u %u-%u",
             line, got->flags, got->seq, got->ack, got->size, got->window, got->echo, got->ecn,
             got->sacks[0][0], got->sacks[0][1], got->sacks[1][0], got->sacks[1][1]);
}

void expect_step(struct step want, int line)
{
    const struct step *got = &peer.last;

    if (!take_segment())
        fail_msg("line %d: no segment", line);
    if (got->flags != want.flags || got->seq != want.seq || got->ack != want.ack ||
        got->size != want.size || (want.window && got->window != MAX(want.window, 0)) ||
        (want.echo && got->echo != want.echo) || got->ecn != want.ecn ||
        memcmp(got->sacks, want.sacks, sizeof want.sacks) != 0)
        complain(line);
    /* RFC 7323, section 3.2. Its own SYN always offers them. */
    if (!(got->flags & RST) && got->unstamped != (!peer.timestamps && got->flags & ACK))
        complain(line);
}

void expect_silence(int line)
{
    if (take_segment())
        complain(line);
}

void expect_full(uint32_t first, uint32_t count, int line)
{
    for (uint32_t i = 0; i < count; i++) {
        if (!take_segment())
            fail_msg("line %d: only %u segments", line, i);
        if (peer.last.seq != first + i * MSS || peer.last.size != MSS)
            complain(line);
    }
    expect_silence(line);
}

void pass(weft_time duration)
{
    stack_advance(&host->stack, host->stack.now + duration);
}

unsigned ignore_for(unsigned seconds)
{
    unsigned segments = 0;

    for (unsigned i = 0; i < seconds; i++)
        for (pass(WEFT_SECOND); take_segment();)
            segments++;
    return segments;
}

void send_icmp_error(uint32_t seq, uint32_t mtu)
{
    const struct tcp_header quoted = {htons(peer.port), htons(PEER_PORT),
                                      htonl(peer.host_isn + seq)};
    uint8_t frame[FRAME_CAPACITY];

    host_input(host, frame, build_icmp_error(frame, over_ipv6, mtu, IPPROTO_TCP, &quoted));
}

struct peer_conn *establish_after(weft_time rtt)
{
    SEND(SYN | (peer.ecn ? ECE | CWR : 0));
    EXPECT(SYN | ACK | (peer.ecn ? ECE : 0), 0, 1);
    pass(rtt);
    SEND(ACK, 1, 1);
    STATE(ESTABLISHED);
    return host->conn;
}

struct peer_conn *connect_to_peer(void)
{
    const union ip_address ip = host_address(over_ipv6, 2);
    struct peer_conn *conn = host_connect_to(host, &ip, PEER_PORT);

    EXPECT(SYN | ECE | CWR);
    return conn;
}

int listening(void **state)
{
    host = host_new(1, BUFFER);
    peer = (struct peer){.port = HOST_PORT};
    if (over_ipv6)
        host_add_ipv6(host);
    introduce_peer();
    return 0;
}

int finish(void **state)
{
    SILENCE();
    host_free(host);
    return 0;
}

int run_in_both_families(const struct CMUnitTest *tests, size_t count)
{
    const int failures = _cmocka_run_group_tests("IPv4", tests, count, NULL, NULL);

    over_ipv6 = true;
    return failures + _cmocka_run_group_tests("IPv6", tests, count, NULL, NULL);
}
