/* The bypass stream driver: one reactor's stack, joined to one queue of a packet device. */
#pragma once

#include "net/stream.h"
#include "stack/stack.h"

/* One for the process. */
struct bypass_config {
    struct packet_device *device;
    struct ip_config ip;
    _Atomic bool ports_taken[2][UINT16_MAX + 1]; /* TCP's and UDP's */
};

/* Adds the driver to `net`, which destroys it. */
int bypass_driver_open(struct net *net, struct bypass_config *config, struct problem *problem);
