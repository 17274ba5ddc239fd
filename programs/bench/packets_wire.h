/* The layout of the frames of `packets`. Sizes here include the FCS unless they say not. */
#pragma once

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>
#include <weft/frames.h>

enum { FCS_SIZE = 4, VLAN_TAG_SIZE = 4, SMALLEST_FRAME = 64, LARGEST_FRAME = 9238 };

enum { MARK_PREFIX = 0x7765, SEQUENCE_BITS = 48 };

#define LOW_48_BITS ((1ULL << SEQUENCE_BITS) - 1)

/* What follows a test frame's UDP header, little-endian. A larger frame goes on with zeros. */
struct __attribute__((packed, may_alias)) payload {
    uint32_t mark;   /* MARK_PREFIX, and 16 bits of the run's own */
    uint64_t number; /* the sender, above SEQUENCE_BITS of its sequence */
    uint32_t sent_low;
    uint16_t sent_high; /* 48 bits of nanoseconds, or 0 if it is not a sample */
};

static inline void put_16(uint8_t *at, uint16_t value)
{
    memcpy(at, &value, sizeof value);
}

static inline void put_32(uint8_t *at, uint32_t value)
{
    memcpy(at, &value, sizeof value);
}

static inline uint16_t get_16(const uint8_t *at)
{
    uint16_t value;

    memcpy(&value, at, sizeof value);
    return value;
}

/* RFC 1071. The words stay in network byte order. Precondition: `size` is even. */
static inline uint64_t sum_of(const uint8_t *bytes, size_t size)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < size; i += sizeof(uint16_t))
        sum += get_16(bytes + i);
    return sum;
}

/* Adding a value to itself with its halves swapped leaves their sum, and its carry, at the top. */
static inline uint16_t checksum_of(uint64_t sum)
{
    const uint32_t half = (uint32_t)((sum + (sum << 32 | sum >> 32)) >> 32);

    return (uint16_t) ~((half + (half << 16 | half >> 16)) >> 16);
}

/* What a frame carries after its Ethernet header, and one VLAN tag if it has one. */
struct packet {
    uint16_t type; /* in network byte order; 0 if the frame is too short to have one */
    uint8_t *data;
    size_t size;
};

static inline struct packet packet_of(const weft_frame *frame)
{
    if (frame->size < ETH_HLEN + VLAN_TAG_SIZE)
        return (struct packet){0, frame->data, 0};

    const bool tagged = get_16(frame->data + ETH_HLEN - ETHER_TYPE_LEN) == htons(ETHERTYPE_VLAN);
    const size_t offset = ETH_HLEN + (tagged ? VLAN_TAG_SIZE : 0);

    return (struct packet){get_16(frame->data + offset - ETHER_TYPE_LEN), frame->data + offset,
                           frame->size - offset};
}

/* Writes an Ethernet header, with a tag unless `vlan` is 0, and returns its end. */
static inline uint8_t *write_ethernet(uint8_t *at, const void *to, const void *from, uint16_t vlan,
                                      uint16_t type)
{
    at = mempcpy(mempcpy(at, to, ETH_ALEN), from, ETH_ALEN);
    if (vlan) {
        put_32(at, htonl((uint32_t)ETHERTYPE_VLAN << 16 | vlan));
        at += VLAN_TAG_SIZE;
    }
    put_16(at, htons(type));
    return at + ETHER_TYPE_LEN;
}
