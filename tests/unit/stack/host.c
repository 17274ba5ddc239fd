/* The bench that the stack's tests share. */
#include "host.h"

static struct host *host_of(struct stack *stack)
{
    return container_of(stack, struct host, stack);
}

static struct peer_conn *conn_of(struct tcp *tcp)
{
    return container_of(tcp, struct peer_conn, tcp);
}

static struct frame *new_frame(struct host *host)
{
    struct frame *frame = malloc(sizeof *frame + FRAME_HEADROOM + FRAME_CAPACITY);

    REQUIRE(frame);
    frame->start = (uint8_t *)(frame + 1) + FRAME_HEADROOM;
    host->frames_out++;
    return frame;
}

static size_t allocate(struct packet_queue *queue, struct frame **frames, size_t count)
{
    struct host *host = container_of(queue, struct host, queue);

    if (host->starved)
        return 0;
    frames[0] = new_frame(host);
    return 1;
}

static void free_frames(struct packet_queue *queue, struct frame **frames, size_t count)
{
    container_of(queue, struct host, queue)->frames_out -= (long)count;
    for (size_t i = 0; i < count; i++)
        free(frames[i]);
}

static struct tcp *on_create(struct stack *stack, struct tcp_listener *listener)
{
    struct peer_conn *conn = calloc(1, sizeof *conn);

    REQUIRE(conn);
    tcp_init(&conn->tcp, stack, &conn->input, &conn->output, &conn->in_flight);
    conn->older = host_of(stack)->conn;
    host_of(stack)->conn = conn;
    return &conn->tcp;
}

static void on_established(struct tcp *tcp, struct tcp_listener *listener)
{
    assert_false(conn_of(tcp)->established);
    conn_of(tcp)->established = true;
}

static void on_received(struct tcp *tcp, struct buffer *first)
{
    for (struct buffer *buffer = first, *next; buffer; buffer = next) {
        next = buffer->next;
        assert_true(conn_of(tcp)->established && !conn_of(tcp)->input_ended && buffer->size > 0);
        assert_true(queue_adopt(&conn_of(tcp)->input, &host_of(tcp->stack)->heap, buffer));
    }
    assert_true(conn_of(tcp)->input.bytes <= tcp->receive_buffer);
}

static void on_input_ended(struct tcp *tcp)
{
    assert_false(conn_of(tcp)->input_ended);
    conn_of(tcp)->input_ended = true;
}

static void on_sent(struct tcp *tcp)
{
    assert_true(conn_of(tcp)->in_flight <= conn_of(tcp)->output.bytes);
}

static void on_closed(struct tcp *tcp, int error)
{
    assert_false(conn_of(tcp)->closed);
    conn_of(tcp)->closed = true;
    conn_of(tcp)->error = error;
}

static void on_expect(struct tcp *const *tcps, size_t count)
{
    for (size_t i = 0; i < count; i++)
        conn_of(tcps[i])->times_expected++;
}

static void on_readable(struct udp_socket *socket)
{
    assert_null(socket->first->next);
}

in_addr_t host_ip(uint8_t number)
{
    return htonl(0x0a000000U + number);
}

struct host *host_new(uint8_t number, uint32_t receive_buffer)
{
    static const struct packet_ops ops = {.allocate = allocate, .free = free_frames};
    static const struct stack_hooks hooks = {
        on_create, on_established, on_received, on_input_ended,
        on_sent,   on_closed,      on_readable, .tcp_expect = on_expect};
    struct host *host = calloc(1, sizeof *host);

    REQUIRE(host);

    const struct ip_config ip = {
        .mac = {2, 0, 0, 0, 0, number},
        .mtu = 1500,
        .range_count = 1,
        .route_count = 2,
        .ranges = {{ip_from_v4(host_ip(number)), 1, IPV4_MAPPED_BITS + 24}},
        .routes = {{ip_from_v4(host_ip(0)), .prefix = IPV4_MAPPED_BITS + 24},
                   {ip_from_v4(INADDR_ANY), ip_from_v4(host_ip(254)), .prefix = IPV4_MAPPED_BITS}},
    };
    const struct stack_config config = {
        .hooks = &hooks,
        .queue = &host->queue,
        .heap = &host->heap,
        .counters = &host->counters,
        .congestion = &congestion_cubic,
        .frame_capacity = FRAME_CAPACITY,
        .secret = {{number, 99}},
        .spare_frames = HOST_SPARE_FRAMES,
        .receive_buffer = receive_buffer,
        .max_receive_buffer = receive_buffer,
        .buffer_budget = 64 * MIB,
        .first_source_port = 1024,
        .last_source_port = UINT16_MAX,
    };

    host->queue.ops = &ops;
    heap_init(&host->heap);
    assert_int_equal(stack_init(&host->stack, &config, &ip, WEFT_SECOND), 0);
    host->listener.entry.port = htons(HOST_PORT);
    tcp_listen(&host->stack, &host->listener);
    return host;
}

void host_free(struct host *host)
{
    for (struct peer_conn *conn = host->conn; conn; conn = conn->older) {
        queue_clear(&conn->input);
        queue_clear(&conn->output);
    }
    tcp_unlisten(&host->stack, &host->listener);
    stack_destroy(&host->stack);
    for (struct peer_conn *older; host->conn; host->conn = older) {
        older = host->conn->older;
        free(host->conn);
    }
    assert_int_equal(host->frames_out, 0);
    assert_int_equal(host->stack.send_growth.spent + host->stack.receive_growth.spent +
                         host->stack.held.spent + host->stack.orphan_count +
                         host->stack.datagram_frames,
                     0);
    heap_destroy(&host->heap);
    free(host);
}

union ip_address host_address(bool v6, uint8_t number)
{
    return v6 ? ip_from_halves(UINT64_C(0xfd00) << 48, number) : ip_from_v4(host_ip(number));
}

void host_add_ipv6(struct host *host)
{
    struct ip_config ip = host->stack.ip;

    route_add_range(&ip, &(struct address_range){host_address(true, ip.mac[MAC_SIZE - 1]), 1, 64});
    route_add_link_local(&ip);
    ip.routes[ip.route_count++] = (struct route){.gateway = host_address(true, 254)};
    stack_configure(&host->stack, &ip);
}

struct peer_conn *host_connect_to(struct host *host, const union ip_address *ip, uint16_t port)
{
    assert_int_equal(tcp_connect(on_create(&host->stack, NULL),
                                 (struct flow){.remote_ip = *ip, .remote_port = htons(port)}),
                     0);
    return host->conn;
}

struct peer_conn *host_connect(struct host *host, uint8_t number, uint16_t port)
{
    const union ip_address ip = host_address(false, number);

    return host_connect_to(host, &ip, port);
}

struct frame *host_frame(struct host *host, const void *bytes, size_t size)
{
    struct frame *frame = new_frame(host);

    /* At the end of its allocation, so that ASan sees a read past the frame. */
    frame->buffer.data = memcpy(frame->start + FRAME_CAPACITY - size, bytes, size);
    frame->buffer.size = (uint32_t)size;
    frame->flags = frame->hops = 0;
    return frame;
}

void host_input(struct host *host, const void *bytes, size_t size)
{
    stack_input(&host->stack, (struct frame *[]){host_frame(host, bytes, size)}, 1);
}

void host_fill_output(struct host *host)
{
    for (struct frame *frame; (frame = stack_new_frame(&host->stack));) {
        frame->buffer.size = 0;
        host->stack.output.frames[host->stack.output.count++] = frame;
    }
}

size_t host_output(struct host *host, uint8_t bytes[FRAME_CAPACITY])
{
    struct frame_batch *output = &host->stack.output;

    stack_flush(&host->stack);
    if (output->count == 0)
        return 0;

    const size_t size = output->frames[0]->buffer.size;

    memcpy(bytes, output->frames[0]->buffer.data, size);
    free_frames(&host->queue, output->frames, 1);
    memmove(output->frames, output->frames + 1, --output->count * sizeof(struct frame *));
    return size;
}

void conn_write_pattern(struct peer_conn *conn, size_t size)
{
    for (uint8_t piece[4096]; size > 0;) {
        const size_t part = MIN(size, sizeof piece);

        assert_true(queue_append(&conn->output, &host_of(conn->tcp.stack)->heap,
                                 pattern_fill(piece, conn->written, part), part));
        conn->written += part;
        size -= part;
    }
    tcp_schedule(&conn->tcp);
}

void conn_read_pattern(struct peer_conn *conn, size_t size)
{
    REQUIRE(size <= conn->input.bytes);
    while (size > 0) {
        const size_t part = MIN(size, conn->input.head->size);

        pattern_check(conn->input.head->data, conn->read, part);
        queue_drop(&conn->input, part);
        conn->read += part;
        size -= part;
    }
    tcp_consumed(&conn->tcp);
}

uint16_t plain_sum(uint32_t sum, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)sum;
}

static bool is_ipv6(const uint8_t *frame)
{
    return ((const struct ether_header *)frame)->type == htons(ETHER_TYPE_IPV6);
}

int protocol_of(const uint8_t *frame)
{
    const struct ether_header *ether = (const struct ether_header *)frame;

    if (is_ipv6(frame))
        return ((const struct ipv6_header *)(ether + 1))->next_header;
    return ether->type == htons(ETHER_TYPE_IPV4)
               ? ((const struct ipv4_header *)(ether + 1))->protocol
               : -1;
}

uint16_t transport_checksum(const uint8_t *frame)
{
    const bool v6 = is_ipv6(frame);
    const void *ip = frame + sizeof(struct ether_header);
    const uint8_t *payload = frame + payload_offset(v6);
    const size_t addresses = v6 ? 32 : 8;
    const uint32_t size = v6 ? ntohs(((const struct ipv6_header *)ip)->payload_size)
                             : ntohs(((const struct ipv4_header *)ip)->total_size) - 20U;
    const uint16_t pseudo =
        plain_sum((uint32_t)protocol_of(frame) + size, payload - addresses, addresses);

    return (uint16_t)~plain_sum(protocol_of(frame) == IPPROTO_ICMP ? 0 : pseudo, payload, size);
}

void mend_ip_checksum(uint8_t *frame)
{
    struct ipv4_header *ip = (struct ipv4_header *)(frame + sizeof(struct ether_header));

    if (is_ipv6(frame))
        return;
    ip->checksum = 0;
    ip->checksum = htons((uint16_t)~plain_sum(0, ip, (size_t)(ip->version_and_words & 15) * 4));
}

size_t build_ipv4(uint8_t *frame, uint8_t from, uint8_t protocol, size_t payload_size)
{
    struct ipv4_header *ip = (struct ipv4_header *)(frame + sizeof(struct ether_header));

    *(struct ether_header *)frame =
        (struct ether_header){{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, from}, htons(ETHER_TYPE_IPV4)};
    *ip = (struct ipv4_header){
        .version_and_words = IPV4_PLAIN,
        .total_size = htons((uint16_t)(sizeof *ip + payload_size)),
        .ttl = 1,
        .protocol = protocol,
        .source = host_ip(from),
        .destination = host_ip(1),
    };
    mend_ip_checksum(frame);
    return TRANSPORT_OFFSET + payload_size;
}

size_t build_ip(uint8_t *frame, bool v6, uint8_t from, uint8_t protocol, size_t payload_size)
{
    if (!v6)
        return build_ipv4(frame, from, protocol, payload_size);
    *(struct ether_header *)frame =
        (struct ether_header){{2, 0, 0, 0, 0, 1}, {2, 0, 0, 0, 0, from}, htons(ETHER_TYPE_IPV6)};
    *(struct ipv6_header *)(frame + sizeof(struct ether_header)) =
        (struct ipv6_header){htonl(6U << 28),          htons((uint16_t)payload_size), protocol, 255,
                             host_address(true, from), host_address(true, 1)};
    return payload_offset(true) + payload_size;
}

size_t build_icmp_error(uint8_t *frame, bool v6, uint32_t mtu, uint8_t protocol, const void *quoted)
{
    const size_t ip_size = payload_offset(v6) - sizeof(struct ether_header);
    const size_t size =
        build_ip(frame, v6, 254, v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, 8 + ip_size + 8);
    struct icmp_header *header = (struct icmp_header *)(frame + payload_offset(v6));

    if (v6) {
        *header = (struct icmp_header){mtu ? 2 : 1, mtu ? 0 : 4, 0, htonl(mtu)};
        *(struct ipv6_header *)(header + 1) = (struct ipv6_header){
            htonl(6U << 28), .next_header = protocol, .source = host_address(true, 1),
            .destination = host_address(true, 2)};
    } else {
        *header = (struct icmp_header){3, mtu ? 4 : 3, 0, htonl(mtu)};
        *(struct ipv4_header *)(header + 1) = (struct ipv4_header){
            IPV4_PLAIN, .protocol = protocol, .source = host_ip(1), .destination = host_ip(2)};
    }
    memcpy(frame + size - 8, quoted, 8);
    header->checksum = htons(transport_checksum(frame));
    return size;
}

size_t build_arp(uint8_t *frame, uint8_t from, uint16_t operation, uint8_t target)
{
    *(struct ether_header *)frame = (struct ether_header){
        {255, 255, 255, 255, 255, 255}, {2, 0, 0, 0, 0, from}, htons(ETHER_TYPE_ARP)};
    *(struct arp_packet *)(frame + sizeof(struct ether_header)) = (struct arp_packet){
        htons(ARP_ETHERNET), htons(ETHER_TYPE_IPV4), MAC_SIZE,      4,
        htons(operation),    {2, 0, 0, 0, 0, from},  host_ip(from), {0},
        host_ip(target),
    };
    return sizeof(struct ether_header) + sizeof(struct arp_packet);
}
