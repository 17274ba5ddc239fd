/* The ring of a capture, and the operations that fill it. */
#include "bypass/capture/tap.h"

#include "bypass/driver.h"

#define RING_SIZE (4 * MIB)

enum { LONGEST_BATCH = STACK_OUTPUT_FRAMES };

/* Positions only grow. Each side keeps the other's last, to spare it the cache line. */
struct tap { /* NOLINT(clang-analyzer-optin.performance.Padding): a line for each side */
    alignas(CACHE_LINE) _Atomic uint64_t written;
    _Atomic uint64_t drops;
    alignas(CACHE_LINE) _Atomic uint64_t read;
    uint64_t written_seen;

    alignas(CACHE_LINE) uint64_t read_seen;
    struct queue_wrapper wrapper;
    struct bypass_driver *driver;
    uint32_t longest;
    _Atomic bool stopped;
    _Atomic unsigned references;
    struct filter filter;
    uint8_t ring[RING_SIZE];
};

/* How far the reactor has got, which the reader does not see until it is published. */
struct progress {
    uint64_t written;
    uint64_t drops;
};

static uint64_t put(struct tap *tap, uint64_t position, const void *data, size_t size)
{
    const size_t before_end = MIN(size, RING_SIZE - position % RING_SIZE);

    memcpy(tap->ring + position % RING_SIZE, data, before_end);
    memcpy(tap->ring, (const uint8_t *)data + before_end, size - before_end);
    return position + size;
}

static void get(const struct tap *tap, uint64_t position, void *to, size_t size)
{
    const size_t before_end = MIN(size, RING_SIZE - position % RING_SIZE);

    memcpy(mempcpy(to, tap->ring + position % RING_SIZE, before_end), tap->ring, size - before_end);
}

static bool has_room(struct tap *tap, uint64_t end)
{
    /* Acquire: the reader has finished with those bytes. */
    if (end - tap->read_seen > RING_SIZE)
        tap->read_seen = atomic_load_explicit(&tap->read, memory_order_acquire);
    return end - tap->read_seen <= RING_SIZE;
}

static void copy_frame(struct tap *tap, struct progress *progress, const struct frame *frame,
                       struct timespec now)
{
    const struct buffer *part = &frame->buffer;
    struct tap_record record = {(uint32_t)now.tv_sec, (uint32_t)now.tv_nsec, 0, part->size};

    if (frame->flags & FRAME_SEGMENT)
        for (const struct buffer *more = part->next; more; more = more->next)
            record.whole_size += more->size;
    if (!filter_takes(&tap->filter, part->data, part->size, record.whole_size))
        return;
    record.size = MIN(record.whole_size, tap->longest);

    const uint64_t end = progress->written + sizeof record + record.size;

    if (!has_room(tap, end)) {
        progress->drops++;
        return;
    }
    for (uint64_t at = put(tap, progress->written, &record, sizeof record); part && at < end;
         part = part->next)
        at = put(tap, at, part->data, MIN(part->size, end - at));
    progress->written = end;
}

/* progress[i] is how things stand after i frames. */
static void copy_frames(struct tap *tap, struct frame *const *frames, size_t count,
                        struct progress *progress)
{
    const struct timespec now = time_to_timespec(clock_read(CLOCK_REALTIME));

    progress[0] = (struct progress){tap->written, tap->drops};
    for (size_t i = 0; i < count; i++) {
        progress[i + 1] = progress[i];
        copy_frame(tap, &progress[i + 1], frames[i], now);
    }
}

static void publish(struct tap *tap, struct progress progress)
{
    atomic_store_explicit(&tap->drops, progress.drops, memory_order_relaxed);
    /* Release: the records are written before the position shows them. */
    atomic_store_explicit(&tap->written, progress.written, memory_order_release);
}

static struct tap *tap_of(struct queue_wrapper *wrapper)
{
    return container_of(wrapper, struct tap, wrapper);
}

static size_t receive(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct tap *tap = tap_of(wrapper_of(packet));
    struct packet_queue *inner = tap->wrapper.inner;
    struct progress progress[LONGEST_BATCH + 1];

    count = inner->ops->receive(inner, frames, MIN(count, LONGEST_BATCH));
    if (tap->stopped) {
        tap_detach(tap->driver);
    } else if (count > 0) {
        copy_frames(tap, frames, count, progress);
        publish(tap, progress[count]);
    }
    return count;
}

/* Each is copied first, since the device frees what it takes. The rest will be offered again. */
static size_t transmit(struct packet_queue *packet, struct frame **frames, size_t count)
{
    struct tap *tap = tap_of(wrapper_of(packet));
    struct progress progress[LONGEST_BATCH + 1];

    count = MIN(count, LONGEST_BATCH);
    copy_frames(tap, frames, count, progress);
    count = wrapper_transmit(packet, frames, count);
    publish(tap, progress[count]);
    return count;
}

static void let_go(struct tap *tap)
{
    if (--tap->references == 0)
        free(tap);
}

int tap_attach(struct reactor *reactor, void *argument)
{
    static const struct packet_ops ops = {receive, transmit, wrapper_allocate, wrapper_free};
    struct bypass_driver *driver = bypass_driver_of(reactor->net->drivers[BYPASS]);
    struct tap *tap = argument;

    if (!driver->has_queue)
        return 0;
    tap_detach(driver);
    tap->references++;
    tap->driver = driver;
    tap->wrapper.packet.ops = &ops;
    bypass_set_wrapper(driver, WRAPPER_CAPTURE, &tap->wrapper);
    return 0;
}

void tap_detach(struct bypass_driver *driver)
{
    struct queue_wrapper *wrapper = driver->wrappers[WRAPPER_CAPTURE];

    if (!wrapper)
        return;
    bypass_set_wrapper(driver, WRAPPER_CAPTURE, NULL);
    let_go(tap_of(wrapper));
}

struct tap *tap_new(const struct filter *filter, uint32_t longest)
{
    struct tap *tap = aligned_alloc(CACHE_LINE, sizeof *tap);

    if (!tap)
        return NULL;
    memset(tap, 0, sizeof *tap); /* the ring too, so that the reactor takes no page fault */
    tap->filter = *filter;
    tap->longest = longest;
    tap->references = 1;
    return tap;
}

bool tap_peek(struct tap *tap, struct tap_record *record)
{
    const uint64_t read = atomic_load_explicit(&tap->read, memory_order_relaxed);

    if (read == tap->written_seen)
        tap->written_seen = atomic_load_explicit(&tap->written, memory_order_acquire);
    if (read == tap->written_seen)
        return false;
    get(tap, read, record, sizeof *record);
    return true;
}

void tap_take(struct tap *tap, const struct tap_record *record, uint8_t *to)
{
    const uint64_t read = atomic_load_explicit(&tap->read, memory_order_relaxed);
    const size_t size = sizeof *record + record->size;

    get(tap, read, to, size);
    atomic_store_explicit(&tap->read, read + size, memory_order_release);
}

uint64_t tap_drops(const struct tap *tap)
{
    return tap->drops;
}

void tap_stop(struct tap *tap)
{
    tap->stopped = true;
}

void tap_free(struct tap *tap)
{
    tap_stop(tap);
    let_go(tap);
}
