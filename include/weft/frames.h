/*
 * Raw Ethernet frames, on a bypass driver. A handle is one reactor's share of a device. The handle
 * and its frames stay on that reactor. Calls that wait return -ETIMEDOUT, -ECANCELED, or -EBADF if
 * another fiber closes the handle. When they need not wait, they still yield now and then, so that
 * the reactor can poll.
 */
#pragma once

#include <weft/address.h>
#include <weft/timestamp.h>

WEFT_BEGIN_API

typedef struct weft_frames weft_frames;

/* An Ethernet frame, with no FCS. The library allocates it, and its bytes are never copied. */
typedef struct __attribute__((may_alias)) weft_frame {
    void *owner; /* the library's */
    void *user;  /* free for the program's use while it holds the frame */
    /* Starts at the destination MAC. The bytes may be changed, but not the pointer. */
    uint8_t *data;
    uint32_t size;
    uint32_t opaque;
    weft_time arrived; /* of a received frame, on weft_now's clock */
    weft_timestamp_kind arrived_kind;
} weft_frame;

typedef enum weft_device_id {
    WEFT_MAIN_DEVICE,  /* --device */
    WEFT_SECOND_DEVICE /* --second-device, which carries only raw frames */
} weft_device_id;

typedef enum weft_claim_kind {
    WEFT_CLAIM_NONE,
    WEFT_CLAIM_ALL,        /* ARP too. On AF_XDP, this takes the interface from the host */
    WEFT_CLAIM_ETHER_TYPE, /* frames whose EtherType is `value` */
    /* UDP to or from port `value`, unfragmented and with no extension header. */
    WEFT_CLAIM_UDP_PORT,
} weft_claim_kind;

/*
 * Which frames come to a handle. The rest go where they would without the claim: to Weft's stack,
 * or on AF_XDP to the kernel. One VLAN tag is skipped when matching, and left in the frame.
 */
typedef struct weft_claim {
    weft_claim_kind kind;
    uint16_t value;
} weft_claim;

/* The most frames that one call moves. */
#define WEFT_FRAMES_BATCH 64

/*
 * Opens this reactor's queues on the device. The caller closes *out. The claim holds for those
 * queues, until the close or the end of the process. Returns 0, -ENODEV without such a device, as
 * on a kernel driver, -ENXIO if the device has no queue for this reactor, -EBUSY if the queues are
 * already open, -EINVAL or -ENOMEM.
 */
WEFT_INLINE int weft_frames_open(weft_frames **out, weft_device_id device, weft_claim claim);

/*
 * Waits for frames, stores up to `count` in `batch`, and returns how many. The caller must send or
 * free each, on this handle.
 */
ssize_t weft_frames_receive(weft_frames *frames, weft_frame **batch, size_t count,
                            weft_time deadline);

/*
 * As weft_frames_receive, for a loop that also has sending to do: it neither waits nor yields, and
 * may return 0.
 */
size_t weft_frames_poll(weft_frames *frames, weft_frame **batch, size_t count);

/*
 * Waits for free frames, stores up to `count` in `batch`, and returns how many. Each has room for
 * the MTU plus 18 bytes, and is not cleared. The caller sets each frame's size, and must send or
 * free it.
 */
ssize_t weft_frames_allocate(weft_frames *frames, weft_frame **batch, size_t count,
                             weft_time deadline);

/*
 * Waits until the device takes frames from the front of the batch, and returns how many. The caller
 * still owns the rest, or all of them after an error. Returns -EMSGSIZE if the first frame is
 * shorter than an Ethernet header or longer than a frame's room.
 */
ssize_t weft_frames_send(weft_frames *frames, weft_frame **batch, size_t count, weft_time deadline);

/* Gives frames back without sending them. */
void weft_frames_free(weft_frames *frames, weft_frame **batch, size_t count);

/*
 * Closes and frees the handle. Precondition: the program holds none of its frames. Shutdown closes
 * any handle that is left open.
 */
void weft_frames_close(weft_frames *frames);

#define WEFT_MAX_QUEUES 256

/*
 * A device's drop counters. They need not be 0 when the program starts. A counter that the device
 * lacks stays 0.
 */
typedef struct weft_drops {
    uint64_t missed;    /* frames that the NIC had no room for */
    uint64_t no_buffer; /* times that a receive ring could not be given a buffer, or had none */
    uint64_t receive_errors;
    uint64_t send_errors;
    uint64_t by_queue[WEFT_MAX_QUEUES]; /* received frames dropped, for each queue */
    WEFT_RESERVED(8);
} weft_drops;

typedef struct weft_device {
    bool link_up;
    bool shared; /* with the kernel, as on AF_XDP */
    /* The link speed in Mbit/s, or 0 if unknown. A virtual device reports an arbitrary speed. */
    uint32_t megabits;
    uint16_t mtu;
    uint16_t vlan; /* the VLAN that Weft's stack is on, or 0 */
    uint8_t mac[6];
    struct in_addr ipv4; /* the first IPv4 address of Weft's stack, or 0 */
    unsigned queue_count;
    weft_drops drops;
} weft_device;

/*
 * Stores the device's state in *out. The query may block the reactor for a millisecond. Returns 0
 * or an error.
 */
WEFT_INLINE int weft_device_read(weft_device_id device, weft_device *out);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_device_read_sized(weft_device_id device, weft_device *out, size_t out_size);

WEFT_INLINE int weft_device_read(weft_device_id device, weft_device *out)
{
    return weft_device_read_sized(device, out, sizeof *out);
}

int weft_frames_open_sized(weft_frames **out, weft_device_id device, const weft_claim *claim,
                           size_t claim_size);

WEFT_INLINE int weft_frames_open(weft_frames **out, weft_device_id device, weft_claim claim)
{
    return weft_frames_open_sized(out, device, &claim, sizeof claim);
}

WEFT_END_API
