/* Headers as they are on the wire. Fields are in network byte order, and may lie at any address. */
#pragma once

#include <netinet/in.h>

#include "stack/packet.h"

#define WIRE_FORMAT __attribute__((packed, may_alias))

enum { ETHER_TYPE_IPV4 = 0x0800, ETHER_TYPE_ARP = 0x0806 };

struct ether_header {
    uint8_t destination[MAC_SIZE];
    uint8_t source[MAC_SIZE];
    uint16_t type;
} WIRE_FORMAT;

enum { ARP_ETHERNET = 1, ARP_REQUEST = 1, ARP_REPLY = 2 };

/* RFC 826, for Ethernet and IPv4. */
struct arp_packet {
    uint16_t hardware;
    uint16_t protocol;
    uint8_t hardware_size;
    uint8_t protocol_size;
    uint16_t operation;
    uint8_t sender_mac[MAC_SIZE];
    in_addr_t sender_ip;
    uint8_t target_mac[MAC_SIZE];
    in_addr_t target_ip;
} WIRE_FORMAT;

enum { IPV4_DONT_FRAGMENT = 0x4000, IPV4_FRAGMENT_BITS = 0x3fff, IPV4_PLAIN = 0x45, IPV4_TTL = 64 };

/* RFC 791. */
struct ipv4_header {
    uint8_t version_and_words;
    uint8_t service;
    uint16_t total_size;
    uint16_t id;
    uint16_t fragment;
    uint8_t ttl;
    uint8_t protocol;
    uint16_t checksum;
    in_addr_t source;
    in_addr_t destination;
} WIRE_FORMAT;

enum { ICMP_ECHO_REPLY = 0, ICMP_UNREACHABLE = 3, ICMP_ECHO_REQUEST = 8 };
enum { ICMP_NO_PORT = 3, ICMP_TOO_BIG = 4 }; /* codes of ICMP_UNREACHABLE */

/* RFC 792. */
struct icmp_header {
    uint8_t type;
    uint8_t code;
    uint16_t checksum;
    uint32_t rest;
} WIRE_FORMAT;

/* RFC 768. */
struct udp_header {
    in_port_t source;
    in_port_t destination;
    uint16_t size;
    uint16_t checksum;
} WIRE_FORMAT;

enum { TCP_FIN = 0x01, TCP_SYN = 0x02, TCP_RST = 0x04, TCP_PSH = 0x08, TCP_ACK = 0x10 };
enum { TCP_OPTION_END = 0, TCP_OPTION_NOP = 1, TCP_OPTION_MSS = 2, TCP_OPTION_SCALE = 3 };

/* RFC 9293, section 3.1. */
struct tcp_header {
    in_port_t source;
    in_port_t destination;
    uint32_t sequence;
    uint32_t acknowledgment;
    uint8_t words; /* in the high four bits */
    uint8_t flags;
    uint16_t window;
    uint16_t checksum;
    uint16_t urgent;
} WIRE_FORMAT;

/* Where the transport header starts in a frame that this stack builds. */
enum { TRANSPORT_OFFSET = sizeof(struct ether_header) + sizeof(struct ipv4_header) };

/* The two ends of a conversation, as this host sees them. In network byte order. */
struct flow {
    in_addr_t local_ip;
    in_addr_t remote_ip;
    in_port_t local_port;
    in_port_t remote_port;
};
