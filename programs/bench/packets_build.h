/* Building one sender's numbered frames. A frame's size and flow follow from its number. */
#pragma once

#include "packets.h"

/* What varies between flows, the fastest first. */
enum { SOURCE_PORT, DESTINATION_PORT, SOURCE_ADDRESS, DESTINATION_ADDRESS, FLOW_FIELDS };

/* Room for the headers and the payload, with a VLAN tag. */
enum { IPV4_TEMPLATE_SIZE = 64, IPV6_TEMPLATE_SIZE = 84 };

struct flow {
    uint32_t fields[FLOW_FIELDS];
};

struct builder {
    struct template
    {
        uint8_t bytes[IPV6_TEMPLATE_SIZE];
        uint32_t size; /* of the frame, without its FCS */
        uint64_t sum;  /* of what the checksum covers, but for the flow and the number */
    }
    templates[MAX_SIZES];
    uint64_t sender; /* in its place in a frame's number */
    size_t udp_offset;
    struct range ranges[FLOW_FIELDS];
    uint64_t flow_count;
    uint64_t first_flow;
    uint64_t sequence; /* the one that `flow` is for */
    struct flow flow;
};

/* The least size that holds the plan's headers and a payload. */
unsigned smallest_frame(void);

void builder_init(struct builder *builder, unsigned direction);
void builder_fill(struct builder *builder, uint64_t sequence, weft_frame **batch, size_t count);

/* Makes a filled frame a sample of latency. */
void builder_stamp(const struct builder *builder, weft_frame *frame, weft_time now);
