/* One reactor's AF_XDP sockets, one for each of its queues, on one UMEM. It sends on the first. */
#pragma once

#include <xdp/xsk.h>

#include "xdp/device.h"

enum { CHUNK_SIZE = 2048, RECEIVE_RING = 2048, TRANSMIT_RING = 1024 };

struct xdp_socket {
    struct xsk_ring_cons receive;
    struct xsk_ring_prod fill;
    struct xsk_ring_prod transmit;
    struct xsk_ring_cons completions;
    struct xsk_socket *socket;
    int fd;
};

struct xdp_queue {
    struct packet_queue packet;
    struct pages memory;
    struct xsk_umem *umem;
    struct frame *frames; /* one for each chunk */
    struct frame **free;  /* last in, first out */
    size_t free_count;
    bool busy_poll;
    unsigned next; /* socket to receive from */
    unsigned count;
    int fds[MAX_QUEUES];
    struct xdp_socket sockets[];
};

/* rings.c */

extern const struct packet_ops xdp_queue_ops;

/* Tops up the frames that the kernel receives into. */
void xdp_refill(struct xdp_queue *queue, struct xdp_socket *socket);

/* sockets.c */

void xdp_close_queue(struct packet_queue *packet);
