/* Sorting what arrives between the raw-frame handles and the stack. */
#include "bypass/raw/frames.h"
#include "fiber/wait.h"

enum { MAX_BACKLOG = 1024 };

/* A vectorised DPDK driver gives nothing when asked for fewer (see rte_eth_rx_burst). */
enum { BURST_UNIT = 8 };

/* A reader may be held up in a send. One that stays away longer must not hold up the stack. */
#define PATIENCE (10 * WEFT_MILLISECOND)

/* bpf/claim_raw.h judges in the same way. */
static inline bool has_udp_port(const uint8_t *at, const uint8_t *end, uint16_t type,
                                in_port_t port)
{
    const struct ipv4_header *v4 = (const struct ipv4_header *)at;
    const struct ipv6_header *v6 = (const struct ipv6_header *)at;
    const size_t size = (size_t)(end - at);
    size_t offset;

    if (type == htons(ETHER_TYPE_IPV4) && size >= sizeof *v4 && v4->protocol == IPPROTO_UDP &&
        !(v4->fragment & htons(IPV4_MORE_FRAGMENTS | IPV4_OFFSET_BITS)))
        offset = (v4->version_and_words & 0x0f) * sizeof(uint32_t);
    else if (type == htons(ETHER_TYPE_IPV6) && size >= sizeof *v6 && v6->next_header == IPPROTO_UDP)
        offset = sizeof *v6;
    else
        return false;
    if (size < offset + sizeof(struct udp_header))
        return false;

    const struct udp_header *udp = (const struct udp_header *)(at + offset);

    return udp->destination == port || udp->source == port;
}

static inline bool is_claimed(weft_claim claim, const struct buffer *buffer)
{
    const uint8_t *at = buffer->data + sizeof(struct ether_header);

    if (claim.kind == WEFT_CLAIM_NONE ||
        buffer->size < sizeof(struct ether_header) + sizeof(struct vlan_tag))
        return false;

    uint16_t type = ((const struct ether_header *)buffer->data)->type;

    if (type == htons(ETHER_TYPE_VLAN)) {
        type = ((const struct vlan_tag *)at)->type;
        at += sizeof(struct vlan_tag);
    }
    if (claim.kind == WEFT_CLAIM_ETHER_TYPE)
        return type == htons(claim.value);
    return has_udp_port(at, buffer->data + buffer->size, type, htons(claim.value));
}

/* Leaves the claimed frames at the front, and returns how many. */
static size_t pass_others_on(weft_frames *frames, struct frame **batch, size_t count)
{
    struct frame *others[WEFT_FRAMES_BATCH];
    size_t claimed = 0;
    size_t other_count = 0;

    for (size_t i = 0; i < count; i++) {
        if (is_claimed(frames->claim, &batch[i]->buffer)) {
            batch[claimed++] = batch[i];
        } else {
            batch[i]->hops = 0;
            others[other_count++] = batch[i];
        }
    }
    if (other_count > 0 && frames->id == WEFT_MAIN_DEVICE) {
        stack_input(&frames->driver->stack, others, other_count);
    } else if (other_count > 0) {
        frames->scheduler->counters.frames_not_ours += other_count;
        frames->wrapper.inner->ops->free(frames->wrapper.inner, others, other_count);
    }
    return claimed;
}

static inline size_t receive_claimed(weft_frames *frames, struct frame **batch, size_t count)
{
    count = frames->wrapper.inner->ops->receive(frames->wrapper.inner, batch, count);
    if (count == 0)
        return 0;

    /* A program that polls may have run for long since the turn began. */
    const weft_time now = frames->scheduler->clock->read(frames->scheduler->clock);

    for (size_t i = 0; i < count; i++)
        frame_stamp_as_polled(batch[i], now);
    frames->driver->last_frame = frames->scheduler->now;
    frames->scheduler->counters.frames_received += count;
    return frames->claim.kind == WEFT_CLAIM_ALL ? count : pass_others_on(frames, batch, count);
}

size_t frames_take(weft_frames *frames, struct frame **batch, size_t count)
{
    if (frames->backlog_count == 0)
        return receive_claimed(frames, batch, count);
    count = MIN(count, frames->backlog_count);
    for (size_t i = 0; i < count; i++) {
        batch[i] = frame_of(frames->backlog);
        frames->backlog = frames->backlog->next;
    }
    frames->backlog_count -= count;
    if (frames->backlog_count == 0)
        frames->backlog_end = &frames->backlog;
    return count;
}

void frames_drop_backlog(weft_frames *frames)
{
    struct frame *batch[WEFT_FRAMES_BATCH];

    while (frames->backlog_count > 0)
        frames->wrapper.inner->ops->free(frames->wrapper.inner, batch,
                                         frames_take(frames, batch, COUNT_OF(batch)));
}

static void fill_backlog(weft_frames *frames)
{
    struct frame *batch[WEFT_FRAMES_BATCH];
    const size_t room = MAX_BACKLOG - frames->backlog_count;
    const size_t wanted = MIN(room - room % BURST_UNIT, COUNT_OF(batch));

    if (wanted == 0 && frames->scheduler->now < frames->patient_until)
        return;

    const size_t received = receive_claimed(frames, batch, wanted > 0 ? wanted : COUNT_OF(batch));
    const size_t count = MIN(received, room);

    if (count < received) {
        frames->scheduler->counters.raw_overflows += received - count;
        frames->wrapper.inner->ops->free(frames->wrapper.inner, batch + count, received - count);
    }
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        *frames->backlog_end = &batch[i]->buffer;
        frames->backlog_end = &batch[i]->buffer.next;
    }
    frames->backlog_count += count;
    frames->patient_until = frames->scheduler->now + PATIENCE;
    wake_all(&frames->receivers);
}

/* The stack has been given its frames by the time that this returns. */
static size_t receive(struct packet_queue *packet, struct frame **batch, size_t count)
{
    fill_backlog(container_of(packet, weft_frames, wrapper.packet));
    return 0;
}

static bool poll_second_device(struct poller *poller)
{
    weft_frames *frames = container_of(poller, weft_frames, poller);

    fill_backlog(frames);
    return frames->driver->last_frame == frames->scheduler->now;
}

static void flush_nothing(struct poller *poller)
{
}

/* Nothing wakes the reactor for the second device. */
static weft_time guess_next_poll(struct poller *poller)
{
    return bypass_next_guess(container_of(poller, weft_frames, poller)->driver);
}

void frames_attach(weft_frames *frames)
{
    static const struct packet_ops ops = {receive, wrapper_transmit, wrapper_allocate,
                                          wrapper_free};
    struct bypass_driver *driver = frames->driver;

    if (frames->id == WEFT_MAIN_DEVICE) {
        frames->wrapper.packet.ops = &ops;
        bypass_set_wrapper(driver, WRAPPER_RAW_FRAMES, &frames->wrapper);
    } else {
        frames->wrapper.inner = driver->second_queue;
        frames->poller = (struct poller){poll_second_device, flush_nothing, guess_next_poll};
        reactor_add_poller(driver->stream.net->reactor, &frames->poller);
    }
}

void frames_detach(weft_frames *frames)
{
    if (frames->id == WEFT_MAIN_DEVICE)
        bypass_set_wrapper(frames->driver, WRAPPER_RAW_FRAMES, NULL);
    else
        reactor_remove_poller(frames->driver->stream.net->reactor, &frames->poller);
}
