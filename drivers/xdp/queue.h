/* One group of AF_XDP sockets, one for each queue, on one UMEM. It sends on the first. */
#pragma once

#include <xdp/xsk.h>

#include "base/kernel_compat.h"
#include "xdp/device.h"

/*
 * No descriptor may cross the end of a chunk, and no chunk is larger than a page. A plain frame is
 * one chunk. A jumbo frame is several in a row, so that the stack sees it whole.
 */
enum { CHUNK_SIZE = 2048, JUMBO_CHUNK_SIZE = 4096 };

enum { RING_KINDS = 4, FRAME_IS_FREE = UINT8_MAX };

/* Ends the UMEM. It is written only as the group closes, for a successor to go on from. */
struct bequest {
    _Atomic bool complete;
    uint8_t frames[]; /* FRAME_IS_FREE, or else `parts_sending` */
};

struct xdp_socket {
    struct xsk_ring_cons receive;
    struct xsk_ring_prod fill;
    struct xsk_ring_prod transmit;
    struct xsk_ring_cons completions;
    struct xsk_socket *socket; /* NULL if it is inherited, and then it has `mappings` */
    struct pages mappings[RING_KINDS];
    int fd;
    struct frame *unfinished; /* a jumbo frame whose last part has not come */
};

struct xdp_queue {
    struct packet_queue packet;
    struct xdp_device *device;
    unsigned group;
    bool in_charge; /* of the rings, which until then are a predecessor's */
    struct pages memory;
    struct bequest *bequest;
    struct xsk_umem *umem;
    size_t frame_size;
    size_t frame_capacity;
    struct frame *frames;
    size_t frame_count;
    uint8_t *parts_sending; /* by jumbo frame */
    struct frame **free;    /* last in, first out */
    size_t free_count;
    uint32_t receive_ring; /* sizes */
    uint32_t transmit_ring;
    bool busy_poll;
    unsigned next; /* socket to receive from */
    unsigned count;
    int fds[MAX_QUEUES];
    struct xdp_socket sockets[];
};

/* rings.c */

extern const struct packet_ops xdp_queue_ops;
extern const struct packet_ops xdp_jumbo_queue_ops;

/* Tops up the frames that the kernel receives into. */
void xdp_refill(struct xdp_queue *queue, struct xdp_socket *socket);

/* inherited_rings.c */

/* Leaves them unmapped where the kernel maps no rings of a bound socket, as Linux 6.1 does not. */
int xdp_map_rings(const struct xdp_queue *queue, struct xdp_socket *socket);
void xdp_unmap_rings(struct xdp_socket *socket);

void xdp_bequeath(struct xdp_queue *queue);

/* Returns false if it cannot go on from where the predecessor left the rings. */
bool xdp_resume(struct xdp_queue *queue);

/* sockets.c */

/* Binds new sockets, unless they are `inherited`. */
int xdp_open_group(struct xdp_device *device, unsigned group, bool inherited,
                   struct packet_queue **out, struct problem *problem);
void xdp_free_group(struct xdp_queue *queue);

void xdp_close_queue(struct packet_queue *packet);
