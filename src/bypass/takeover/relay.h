/* One reactor's part in a succession: the lanes that it has, and the queues that it waits for. */
#pragma once

#include "bypass/driver.h"
#include "bypass/takeover/device_takeover.h"

/* relay.c */

/* Begins as the guest, if the device is still a predecessor's. Returns 0 or a negative errno. */
int ferry_begin(struct bypass_driver *driver);

/* Precondition: the reactor's queues are closed. */
void ferry_end(struct bypass_driver *driver);

/* Copies the frame for the other process. Returns false if too many wait for it already. */
bool ferry_send(struct ferry *ferry, const struct frame *frame);

/* Says that no reactor has a connection left. `ferry` may be NULL, here and in the next. */
void ferry_note_emptied(struct ferry *ferry);

/* Whether a successor's frames pass between the reactors, so that those are never quiet. */
bool ferry_keeps_courier_busy(const struct ferry *ferry);

/* Tells the predecessor, if there is one, whether this process has the port. */
void ferry_note_udp_port(const struct bypass_driver *driver, in_port_t port, bool bound);

/* successor_queue.c */

/* Whether the device's queues were opened by an earlier process. */
static inline bool is_inherited(const struct bypass_config *config)
{
    return config->succession && config->succession->open_group;
}

bool has_group(const struct bypass_config *config, unsigned group);

/* Sets driver->queue. It sends by the ferry, and receives nothing, until it takes charge. */
int heir_queue_open(struct bypass_driver *driver, struct problem *problem);
void heir_queue_take_charge(struct packet_queue *queue);
