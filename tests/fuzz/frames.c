/*
 * libFuzzer's target: any frames, for a host that has connections open. Checksums are mended and
 * numbers are relative to a connection's, or almost nothing would get past the first checks.
 */
#include "stack/tcp/internal.h"
#include "unit/stack/tcp/script.h"

enum { CONNECTIONS = 4, FIRST_PORT = 7000, UDP_PORT = 53 };

struct input {
    const uint8_t *at;
    size_t left;
};

static struct peer_conn *conns[CONNECTIONS];
static struct udp_socket bound;

static uint32_t take(struct input *input, size_t size)
{
    uint32_t value = 0;

    for (; size > 0 && input->left > 0; size--, input->left--)
        value = value << 8 | *input->at++;
    return value;
}

static size_t take_bytes(struct input *input, uint8_t *to, size_t size)
{
    size = MIN(size, input->left);
    memcpy(to, input->at, size);
    input->at += size;
    input->left -= size;
    return size;
}

/* Mostly near zero, and in whole segments. */
static uint32_t take_distance(struct input *input)
{
    const uint32_t choice = take(input, 1);

    if (choice >= 250)
        return take(input, choice - 250);
    return choice < 100 ? 0 : (choice - 130) * (MSS / 4);
}

static uint32_t take_window(struct input *input)
{
    const uint32_t choice = take(input, 1);

    return choice * choice;
}

static void open_connections(void)
{
    listening(NULL);
    host->stack.config.max_receive_buffer = 8 * BUFFER;
    host->stack.held.limit = host->stack.receive_growth.limit = 80 * KIB;
    bound.entry = (struct port_entry){.port = htons(UDP_PORT)};
    udp_bind(&host->stack, &bound);
    for (unsigned i = 0; i < CONNECTIONS; i++) {
        const uint16_t source = (uint16_t)(FIRST_PORT + i);

        over_ipv6 = i & 1;
        peer = (struct peer){i < 3, i < 2, .mss = i & 1 ? 1440 : 0, .port = HOST_PORT};
        SEND(SYN | ECE | CWR, .source = source, .scale = (uint8_t)i);
        REQUIRE(take_segment());
        SEND(ACK, 1, 1, .source = source);
        conns[i] = host->conn;
        REQUIRE(conns[i]->established);
    }
}

static void mend_checksum(uint8_t *frame, size_t field_offset)
{
    uint8_t *field = frame + payload_offset(over_ipv6) + field_offset;

    memset(field, 0, 2);
    memcpy(field, &(uint16_t){htons(transport_checksum(frame))}, 2);
}

static size_t build_segment(struct input *input, uint8_t *frame, const struct tcp *tcp)
{
    const uint32_t shape = take(input, 1);
    struct step step = {.flags = ACK, .source = ntohs(tcp->entry.flow.remote_port)};

    peer =
        (struct peer){.timestamps = tcp->timestamps, .port = HOST_PORT, .host_isn = tcp->snd_una};
    peer.host_stamp = tcp_stamp(tcp) - (shape & 0x01 ? take(input, 1) : 0);
    step.flags ^= shape & 0x02 ? take(input, 1) : 0;
    step.stamp = shape & 0x04 ? tcp->stamp_to_echo + take_distance(input) : 0;
    step.seq = tcp->rcv_nxt - PEER_ISN + take_distance(input);
    step.ack = take_distance(input);
    step.size = take(input, 1) * 5;
    step.window = shape & 0x08 ? (int)take_window(input) - 1 : 0;
    step.ecn = shape & 0x10 ? ECN_CONGESTED : 0;
    for (uint32_t i = 0; i < (shape >> 6) && !(step.flags & SYN); i++) {
        step.sacks[i][0] = take_distance(input);
        step.sacks[i][1] = step.sacks[i][0] + take_distance(input);
    }

    const size_t size = build_step(frame, step);

    /* Any bytes at all for the data offset and the options. */
    if (shape & 0x20) {
        uint8_t *header = frame + payload_offset(over_ipv6);

        take_bytes(input, header + 12, 1);
        take_bytes(input, header + 20, take(input, 1) % 41);
        mend_checksum(frame, offsetof(struct tcp_header, checksum));
    }
    return size;
}

static size_t build_packet(struct input *input, uint8_t *frame)
{
    const uint8_t protocol = (uint8_t)take(input, 1);
    const size_t size = take_bytes(input, frame + payload_offset(over_ipv6), take(input, 1));
    const size_t frame_size = build_ip(frame, over_ipv6, 2, protocol, size);

    mend_checksum(frame, protocol == IPPROTO_TCP ? 16 : protocol == IPPROTO_UDP ? 6 : 2);
    /* And perhaps another value for one byte of the headers, such as a fragment's. */
    take_bytes(input, frame + take(input, 1) % payload_offset(over_ipv6), take(input, 1) & 1);
    if (!over_ipv6 && frame[12] == 8 && frame[13] == 0)
        mend_ip_checksum(frame);
    return frame_size;
}

static size_t build_error(struct input *input, uint8_t *frame, const struct tcp *tcp)
{
    const struct tcp_header quoted = {tcp->entry.flow.local_port, tcp->entry.flow.remote_port,
                                      htonl(tcp->snd_una + take_distance(input))};

    return build_icmp_error(frame, over_ipv6, take(input, 1) * 8, IPPROTO_TCP, &quoted);
}

static void receive_batch(struct input *input, const struct tcp *tcp, uint32_t count)
{
    struct frame *frames[4];

    for (uint32_t i = 0; i < count; i++) {
        uint8_t frame[FRAME_CAPACITY] = {0};
        const uint32_t kind = take(input, 1) % 8;
        const size_t size = kind == 7   ? take_bytes(input, frame, take(input, 1))
                            : kind == 6 ? build_packet(input, frame)
                            : kind == 5 ? build_error(input, frame, tcp)
                                        : build_segment(input, frame, tcp);

        frames[i] = host_frame(host, frame, size);
    }
    stack_input(&host->stack, frames, count);
}

static void use(struct input *input, struct peer_conn *conn)
{
    const uint32_t choice = take(input, 1);

    if (choice < 128 && !conn->tcp.fin_queued && conn->output.bytes < 64 * KIB) {
        conn_write_pattern(conn, (size_t)choice * 250);
    } else if (choice < 240) {
        queue_drop(&conn->input, MIN(conn->input.bytes, (size_t)choice * 20));
        tcp_consumed(&conn->tcp);
    } else if (choice < 244) {
        tcp_shutdown(&conn->tcp);
    } else if (choice < 248 && !conn->tcp.orphaned) {
        tcp_close(&conn->tcp);
    } else if (choice == 248) {
        tcp_abort(&conn->tcp);
    } else if (choice == 249) {
        tcp_set_keep_alive(&conn->tcp, (struct tcp_keep_alive){1, 1, 2});
    } else if (choice == 250) {
        tcp_set_user_timeout(&conn->tcp, 2000);
    } else if (choice == 251) {
        host->starved = !host->starved;
    } else if (choice == 252) {
        host->listener.half_open_count ^= 1 << 20; /* as in a flood */
    }
}

static void check_connection(const struct peer_conn *conn)
{
    const struct tcp *tcp = &conn->tcp;
    uint32_t marked[SPAN_RESENT] = {0};
    uint32_t start = tcp->snd_una;

    if (conn->closed)
        return;
    for (unsigned i = 0; i < tcp->board.count; start = span_at(&tcp->board, i++)->end) {
        const struct span *span = span_at(&tcp->board, i);

        REQUIRE(after(span->end, start));
        marked[span->marks & (SPAN_SACKED | SPAN_LOST)] += span->end - start;
    }
    REQUIRE(start == tcp->snd_nxt && marked[SPAN_SACKED | SPAN_LOST] == 0);
    REQUIRE(marked[SPAN_SACKED] == tcp->board.sacked && marked[SPAN_LOST] == tcp->board.lost);
    REQUIRE(tcp_flight(tcp) - conn->in_flight <= 1 && conn->in_flight <= conn->output.bytes);
    /* Whatever is still to be delivered, something will see to it. */
    REQUIRE((conn->output.bytes == 0 && tcp_flight(tcp) == 0) || list_linked(&tcp->pending_link) ||
            tcp_is_armed(tcp, TCP_TIMER_RETRANSMIT) || tcp_is_armed(tcp, TCP_TIMER_PACE));
}

static void drain(void)
{
    uint8_t frame[FRAME_CAPACITY];
    struct flow flow;

    for (size_t size, count = 0; (size = host_output(host, frame)); count++) {
        REQUIRE(size <= sizeof(struct ether_header) + 1500 && count < 10000);
        if (protocol_of(frame) == IPPROTO_TCP)
            REQUIRE(transport_checksum(frame) == 0);
    }
    for (struct frame *datagram; (datagram = udp_take(&bound, &flow));)
        udp_done(&host->stack, datagram);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};

    over_ipv6 = true;
    open_connections();
    while (input.left > 0) {
        const uint32_t choice = take(&input, 1);
        struct peer_conn *conn = conns[choice % CONNECTIONS];
        const uint32_t action = choice / CONNECTIONS % 8;

        over_ipv6 = !flow_is_v4(&conn->tcp.entry.flow);
        if (action < 4)
            receive_batch(&input, &conn->tcp, action + 1);
        else if (action < 7)
            use(&input, conn);
        else
            pass(WEFT_MICROSECOND << take(&input, 1) % 27);
        if (choice < 224)
            drain();
        for (unsigned i = 0; i < CONNECTIONS; i++)
            check_connection(conns[i]);
        REQUIRE(host->stack.held.spent <= host->stack.held.limit);
    }
    udp_unbind(&host->stack, &bound);
    host_free(host);
    return 0;
}
