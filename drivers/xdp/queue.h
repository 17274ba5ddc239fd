/*
 * One reactor's group of AF_XDP sockets, one for each of its queues, on one UMEM. The frames last
 * as long as the group, and the sockets are bound anew whenever the supervisor asks. Only the
 * reactor changes a group, and it holds the device's lock to change the sockets.
 */
#pragma once

#include <xdp/xsk.h>

#include "os/kernel_compat.h"
#include "xdp/device.h"

/*
 * No descriptor may cross the end of a chunk, and no chunk is larger than a page. A plain frame is
 * one chunk. A jumbo frame is several in a row, so that the stack sees it whole.
 *
 * Zero-copy mode takes large chunks too. Drivers such as igb and ixgbe round what is left after the
 * headroom down to whole KiB, and the NIC then cuts longer frames, the host's included.
 */
enum { CHUNK_SIZE = 2048, LARGE_CHUNK_SIZE = 4096 };

enum { RING_KINDS = 4, MIN_RING = 64 };

/* The frame was with a socket that has closed, and the NIC may write it until a new one is bound.
 */
enum { FRAME_ORPHANED = UINT8_MAX };

/* Ends the UMEM, so that a successor can go on from it. */
struct umem_state {
    _Atomic bool left_in_order; /* the group has closed, with its rings consistent */
    uint32_t receive_ring;
    uint8_t with_kernel[]; /* by frame: how many descriptors name it, or FRAME_ORPHANED */
};

struct xdp_socket {
    struct xsk_ring_cons receive;
    struct xsk_ring_prod fill;
    struct xsk_ring_prod transmit;
    struct xsk_ring_cons completions;
    int fd;
    unsigned number; /* of its queue, in the device's series */
    unsigned member;
    struct claim_queue *limit; /* the program's, in zero-copy mode or with feeds; else NULL */
    uint32_t feeds_over_limit; /* of that, as far as they have been added to `feed_drops` */
    uint64_t kernel_drops;     /* likewise. The supervisor's, under the device's lock */
    struct frame *unfinished;  /* a jumbo frame whose last part has not come */
    struct pages mappings[RING_KINDS];
};

struct xdp_queue {
    struct packet_queue packet;
    struct xdp_device *device;
    unsigned group;
    struct list link;
    bool in_charge;   /* of the rings, which until then are a predecessor's */
    bool bound;       /* it has done as `sockets_wanted` says, if only by failing to bind */
    unsigned version; /* of the device, as last followed */
    int wakeup;       /* an eventfd, for the supervisor */

    struct pages memory;
    struct umem_state *state;
    uint8_t *with_kernel;
    size_t frame_size;
    unsigned chunk_shift;
    size_t frame_capacity;
    struct frame *frames;
    size_t frame_count;
    struct frame **free; /* last in, first out */
    size_t free_count;
    _Atomic uint32_t cut_frames;      /* that the NIC had too small a buffer for */
    _Atomic uint32_t overlong_frames; /* jumbo ones that were longer than the MTU allows */

    uint32_t transmit_ring;
    bool busy_poll;
    bool has_feeds;            /* the device's `feed_count` was not 0, when last seen */
    struct xdp_socket *sender; /* NULL if none of its sockets can send now */
    int packet_socket;         /* for sending then, or -1 until it is needed */
    unsigned sender_count;     /* of the sockets that may be the sender: one for each member */
    struct xdp_socket *senders[CLAIM_MAX_MEMBERS];

    unsigned next; /* socket to receive from */
    unsigned count;
    int fds[MAX_QUEUES + 1]; /* `wakeup`, and then the sockets */
    struct xdp_socket sockets[MAX_QUEUES];
};

/* rings.c */

extern const struct packet_ops xdp_queue_ops;
extern const struct packet_ops xdp_jumbo_queue_ops;

/* Tops up the frames that the kernel receives into. */
void xdp_refill(struct xdp_queue *queue, struct xdp_socket *socket);

/* Tells the program how many more frames the socket has room for, and counts what had none. */
void xdp_publish_room(const struct xdp_queue *queue, struct xdp_socket *socket);

/* Frames that the kernel could not put in the socket's ring. */
static inline uint64_t kernel_drops_in(const struct xdp_statistics *counts)
{
    return counts->rx_dropped + counts->rx_ring_full;
}

/* umem.c */

uint32_t umem_transmit_ring(const struct xdp_device *device);

/* Maps a predecessor's frames unless the group is in charge. */
int umem_map(struct xdp_queue *queue, struct problem *problem);
void umem_unmap(struct xdp_queue *queue);

/* Gives the memory to the group's first socket. Returns 0 or a negative errno. */
int umem_register(const struct xdp_queue *queue, int fd);

/* The largest that the frames allow for the group's present queues. */
uint32_t umem_receive_ring(const struct xdp_queue *queue);

/* Once the sockets have closed, and once new ones are bound. */
void umem_orphan_frames(struct xdp_queue *queue);
void umem_recover_frames(struct xdp_queue *queue);

/* For a successor, frees the frames that its predecessor did not leave with the kernel. */
void umem_free_unused(struct xdp_queue *queue);

/* sockets.c. The caller holds the device's lock. */

/*
 * Binds a socket to each of the group's queues, and waits so long for the kernel to free what
 * earlier sockets had. After a failure it has none.
 */
int sockets_bind(struct xdp_queue *queue, weft_time patience, struct problem *problem);
int sockets_inherit(struct xdp_queue *queue, struct problem *problem);

/* Returns false if it cannot go on from where the predecessor left the rings. */
bool sockets_resume(struct xdp_queue *queue);
void sockets_close(struct xdp_queue *queue);
struct xdp_statistics socket_statistics(const struct xdp_socket *socket);

/* Has the program limit its redirects, or not, as the mode and `has_feeds` ask. It needs no lock.
 */
void sockets_set_limits(struct xdp_queue *queue);

/* queue.c */

/* Binds new sockets, unless they are `inherited`. */
int xdp_open_group(struct xdp_device *device, unsigned group, bool inherited,
                   struct packet_queue **out, struct problem *problem);

/* Once the predecessor has left an inherited group. */
void xdp_take_charge(struct packet_queue *packet);

/* Acts on a change of the device's version. */
void xdp_follow_device(struct xdp_queue *queue);

/* Sends copies by way of the kernel, and returns how many it is done with. */
size_t xdp_send_without_socket(struct xdp_queue *queue, struct frame *const *frames, size_t count);

void xdp_close_queue(struct packet_queue *packet);
