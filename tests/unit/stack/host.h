/* A stack on a bench: frames from malloc, a clock that the test moves, a user that takes notes. */
#pragma once

#include "stack/tcp/tcp.h"
#include "stack/udp/output.h"
#include "stack/udp/udp.h"
#include "support/support.h"

enum { HOST_PORT = 80, HOST_SPARE_FRAMES = 1024, FRAME_CAPACITY = 1536 };

/* In an IPv4 frame. */
enum { TRANSPORT_OFFSET = sizeof(struct ether_header) + sizeof(struct ipv4_header) };

struct peer_conn {
    struct tcp tcp;
    struct queue input;
    struct queue output;
    uint32_t in_flight;
    uint64_t written; /* of the pattern */
    uint64_t read;
    unsigned times_expected;
    bool established;
    bool input_ended;
    bool closed;
    int error;
    struct peer_conn *older;
};

struct host {
    struct stack stack;
    struct packet_queue queue;
    struct counters counters;
    struct heap heap;
    struct tcp_listener listener;
    struct peer_conn *conn; /* the newest */
    long frames_out;
    bool starved; /* the device has no frames to give */
};

/* Number 1 is 10.0.0.1/24, with MAC 02:00:00:00:00:01. It listens on HOST_PORT. */
struct host *host_new(uint8_t number, uint32_t receive_buffer);

/* Checks that every frame came back. */
void host_free(struct host *host);

in_addr_t host_ip(uint8_t number);
/* Number 1 is also fd00::1/64 and has a link-local address, with fd00::fe as its gateway. */
void host_add_ipv6(struct host *host);

union ip_address host_address(bool v6, uint8_t number);
struct peer_conn *host_connect_to(struct host *host, const union ip_address *ip, uint16_t port);
struct peer_conn *host_connect(struct host *host, uint8_t number, uint16_t port);

/* A copy of the bytes, as if the device had received them. */
struct frame *host_frame(struct host *host, const void *bytes, size_t size);
void host_input(struct host *host, const void *bytes, size_t size);

/* As if the device had stopped taking frames. Those that fill the output are empty. */
void host_fill_output(struct host *host);

/* Flushes, and copies out the next frame. Returns its size, or 0 if there is none. */
size_t host_output(struct host *host, uint8_t bytes[FRAME_CAPACITY]);

/* Queue the next bytes of the pattern, and check and take them. */
void conn_write_pattern(struct peer_conn *conn, size_t size);
void conn_read_pattern(struct peer_conn *conn, size_t size);

/* RFC 1071, the slow way. Returns the sum in host order, folded. */
uint16_t plain_sum(uint32_t sum, const void *data, size_t size);

/* Build frames from host `from` to host 1. Each returns the frame's size. */
size_t build_ipv4(uint8_t *frame, uint8_t from, uint8_t protocol, size_t payload_size);
size_t build_ip(uint8_t *frame, bool v6, uint8_t from, uint8_t protocol, size_t payload_size);
size_t build_arp(uint8_t *frame, uint8_t from, uint16_t operation, uint8_t target);

/* From the gateway, about a packet to host 2 that began with 8 bytes. An `mtu` of 0: no port. */
size_t build_icmp_error(uint8_t *frame, bool v6, uint32_t mtu, uint8_t protocol,
                        const void *quoted);

/* After a change to a built frame's IP header. */
void mend_ip_checksum(uint8_t *frame);

static inline size_t payload_offset(bool v6)
{
    return v6 ? sizeof(struct ether_header) + sizeof(struct ipv6_header) : TRANSPORT_OFFSET;
}

/* -1 if it is not IP. */
int protocol_of(const uint8_t *frame);

/* The checksum of a built frame's TCP, UDP or ICMP part, in host order: 0 if its field is right. */
uint16_t transport_checksum(const uint8_t *frame);
