/* The packet seam's copy_to_device and attach, as DPDK's external buffers. */
#pragma once

#include "stack/packet.h"

struct device_copy *external_copy(struct packet_queue *packet, const void *data, size_t size);
void external_attach(struct frame *frame, struct device_copy *copy, size_t offset);
