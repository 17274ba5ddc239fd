/* One reactor's part in a device's takeover: its ring pairs, and the queues that it waits for. */
#pragma once

#include "bypass/driver.h"
#include "bypass/takeover/device_takeover.h"

/* relay.c */

/* Begins as the successor, if the device is still a predecessor's. Returns 0 or -errno. */
int relay_begin(struct bypass_driver *driver);

/* Precondition: the reactor's queues are closed. */
void relay_end(struct bypass_driver *driver);

/* Copies the frame for the other process. Returns false if too many wait for it already. */
bool relay_send(struct relay *relay, const struct frame *frame);

/* The stack's `divert` hook during a takeover: it may also pass the frame to the successor. */
bool relay_divert(struct relay *relay, const struct frame *frame, const struct flow *flow,
                  uint8_t protocol, bool opens);

/* Says that no reactor has a connection left. `relay` may be NULL, here and in the next. */
void relay_note_emptied(struct relay *relay);

/* Whether a successor's frames pass between the reactors, so that those are never quiet. */
bool relay_keeps_handoff_busy(const struct relay *relay);

/* Tells the predecessor, if there is one, whether this process has the port. */
void relay_note_udp_port(const struct bypass_driver *driver, in_port_t port, bool bound);

/* successor_queue.c */

/* Whether the device's queues were opened by an earlier process. */
static inline bool is_inherited(const struct bypass_config *config)
{
    return config->device_takeover && config->device_takeover->open_group;
}

bool has_group(const struct bypass_config *config, unsigned group);

/* The queue sends by the relay, and receives nothing, until it takes charge. */
int successor_queue_open(struct bypass_driver *driver, struct packet_queue **out,
                         struct problem *problem);
void successor_queue_take_charge(struct packet_queue *queue);
