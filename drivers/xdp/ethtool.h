/* What a NIC's driver says through ethtool's ioctl. Nothing here changes the NIC. */
#pragma once

#include "stack/packet.h"

/* Returns whether the interface answered. */
bool ethtool_ask(const char *name, void *command);

/* Each of these gives 0 or false where the driver does not say. */
unsigned ethtool_queue_count(const char *name);
unsigned ethtool_receive_ring(const char *name);
uint32_t ethtool_megabits(const char *name);
bool ethtool_strips_tags(const char *name);
bool ethtool_merges_frames(const char *name);

/* Leaves `rss` as it is unless the hash is Toeplitz's and all of it can be read. */
void ethtool_read_rss(const char *name, struct rss *rss);
