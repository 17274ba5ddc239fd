/* The raw-frame calls. While the device keeps up, each is one operation of the packet seam. */
#include "bypass/raw/frames.h"

#include <pthread.h>

#include "fiber/wait.h"
#include "os/abi.h"

/* A busy handle may never have to wait, so it gives the rest of the reactor a turn by count. */
enum { CALLS_A_TURN = 32 };

_Static_assert(offsetof(weft_frame, user) == offsetof(struct frame, buffer.next) &&
                   offsetof(weft_frame, data) == offsetof(struct frame, buffer.data) &&
                   offsetof(weft_frame, size) == offsetof(struct frame, buffer.size) &&
                   offsetof(weft_frame, arrived) == offsetof(struct frame, arrived) &&
                   offsetof(weft_frame, arrived_kind) == offsetof(struct frame, arrived_kind),
               "a weft_frame is the head of a frame, so a batch needs no conversion");
_Static_assert(WEFT_MAX_QUEUES == MAX_QUEUES, "every queue's drops have a place");

static inline size_t take(weft_frames *frames, weft_frame **batch, size_t count)
{
    return frames_take(frames, (struct frame **)batch, MIN(count, WEFT_FRAMES_BATCH));
}

/* NULL if there is none. */
static struct packet_device *find_device(const struct net *net, weft_device_id id)
{
    if (!net->drivers[BYPASS] || (unsigned)id > WEFT_SECOND_DEVICE)
        return NULL;

    const struct bypass_config *config = bypass_driver_of(net->drivers[BYPASS])->config;

    return id == WEFT_MAIN_DEVICE ? config->device : config->second_device;
}

static void tell_device(const weft_frames *frames, weft_claim claim)
{
    const struct net *net = frames->driver->stream.net;
    struct packet_device *device = find_device(net, frames->id);

    if (device->claim_frames)
        device->claim_frames(device, net->reactor->id, claim);
}

int weft_frames_open_sized(weft_frames **out, weft_device_id id, const weft_claim *given,
                           size_t claim_size)
{
    const weft_claim claim = *IMPORT(weft_claim, given, claim_size);
    const struct net *net = reactor_for(__func__)->net;
    struct packet_device *device = find_device(net, id);

    if (!device)
        return -ENODEV;

    struct bypass_driver *driver = bypass_driver_of(net->drivers[BYPASS]);

    if ((unsigned)claim.kind > WEFT_CLAIM_UDP_PORT)
        return -EINVAL;
    if (!has_own_queue(device, net->reactor->id))
        return -ENXIO;
    if (driver->raw[id])
        return -EBUSY;

    weft_frames *frames = malloc(sizeof *frames);

    if (!frames)
        return -ENOMEM;
    *frames = (weft_frames){
        .driver = driver,
        .scheduler = net->scheduler,
        .id = id,
        .claim = claim,
        .capacity = device->frame_capacity,
        .references = 1,
        .backlog_end = &frames->backlog,
    };
    list_init(&frames->receivers);
    list_init(&frames->senders);
    *out = driver->raw[id] = frames;
    frames_attach(frames);
    device->feed_count++;
    tell_device(frames, claim);
    return 0;
}

static inline void check_owner(const weft_frames *frames, const char *call)
{
    if (unlikely(frames->scheduler != current_scheduler))
        log_misuse(call, "was given a handle of another reactor");
}

static void close_handle(weft_frames *frames)
{
    tell_device(frames, (weft_claim){WEFT_CLAIM_NONE});
    find_device(frames->driver->stream.net, frames->id)->feed_count--;
    frames_drop_backlog(frames);
    frames->driver->raw[frames->id] = NULL;
    frames_detach(frames);
    frames->closed = true;
    wake_all(&frames->receivers);
    wake_all(&frames->senders);
    if (--frames->references == 0)
        free(frames);
}

void weft_frames_close(weft_frames *frames)
{
    check_owner(frames, __func__);
    close_handle(frames);
}

int bypass_open_second_device(struct bypass_driver *driver, struct problem *problem)
{
    struct packet_device *device = driver->config->second_device;
    const unsigned id = driver->stream.net->reactor->id;

    return device && has_own_queue(device, id)
               ? device->open_queue(device, id, &driver->second_queue, problem)
               : 0;
}

void bypass_close_frames(struct bypass_driver *driver)
{
    for (size_t id = 0; id < COUNT_OF(driver->raw); id++)
        if (driver->raw[id])
            close_handle(driver->raw[id]);
    if (driver->second_queue)
        driver->second_queue->ops->close(driver->second_queue);
}

/* A timer could take a whole tick, and a plain yield may come straight back. */
static int yield_to_loop(struct scheduler *scheduler)
{
    scheduler_end_turns(scheduler);

    const int error = weft_yield();

    return error ? error : -ETIMEDOUT;
}

/* With a deadline of 0 it lasts one turn. After an error the handle may be gone. */
static int wait_in(weft_frames *frames, struct list *queue, weft_time deadline)
{
    frames->references++;

    const int error = deadline == 0 ? yield_to_loop(frames->scheduler)
                                    : wait_on(frames->scheduler, "the device", queue, deadline);

    frames->calls_this_turn = 0;
    frames->references--;
    if (!frames->closed)
        return error;
    if (frames->references == 0)
        free(frames);
    return -EBADF;
}

/* Lasts at least a turn. */
static int pause_until(weft_frames *frames, weft_time time)
{
    const int error = wait_in(frames, &frames->senders, time);

    return error == -ETIMEDOUT ? 0 : error;
}

static inline int begin_call(weft_frames *frames, size_t count, const char *call)
{
    check_owner(frames, call);
    if (unlikely(count == 0))
        return -EINVAL;
    return unlikely(++frames->calls_this_turn > CALLS_A_TURN) ? pause_until(frames, 0) : 0;
}

/* No device says when it has room again. Past the deadline, this still lets the reactor turn. */
static int await_room(weft_frames *frames, weft_time deadline)
{
    const struct scheduler *scheduler = frames->scheduler;
    const int error = pause_until(frames, MIN(deadline, bypass_next_guess(frames->driver)));

    return !error && scheduler->now >= deadline ? -ETIMEDOUT : error;
}

size_t weft_frames_poll(weft_frames *frames, weft_frame **batch, size_t count)
{
    check_owner(frames, __func__);
    return take(frames, batch, count);
}

ssize_t weft_frames_receive(weft_frames *frames, weft_frame **batch, size_t count,
                            weft_time deadline)
{
    int error = begin_call(frames, count, __func__);

    for (; !error; error = wait_in(frames, &frames->receivers, deadline)) {
        const size_t taken = take(frames, batch, count);

        if (taken > 0)
            return (ssize_t)taken;
    }
    return error;
}

ssize_t weft_frames_allocate(weft_frames *frames, weft_frame **batch, size_t count,
                             weft_time deadline)
{
    struct frame **own = (struct frame **)batch;
    int error = begin_call(frames, count, __func__);

    for (; !error; error = await_room(frames, deadline)) {
        const size_t made = frames->wrapper.inner->ops->allocate(frames->wrapper.inner, own,
                                                                 MIN(count, WEFT_FRAMES_BATCH));

        for (size_t i = 0; i < made; i++) {
            own[i]->buffer.data = own[i]->start;
            own[i]->flags = 0;
        }
        if (made > 0)
            return (ssize_t)made;
        frames->scheduler->counters.frame_shortages++;
    }
    return error;
}

/* How many at the front have a size that a driver can be trusted with. */
static inline size_t count_sendable(const weft_frames *frames, struct frame **batch, size_t count)
{
    const uint32_t span = frames->capacity - (uint32_t)sizeof(struct ether_header);
    size_t good = 0;

    while (good < count && batch[good]->buffer.size - (uint32_t)sizeof(struct ether_header) <= span)
        good++;
    return good;
}

ssize_t weft_frames_send(weft_frames *frames, weft_frame **batch, size_t count, weft_time deadline)
{
    struct frame **own = (struct frame **)batch;
    int error = begin_call(frames, count, __func__);

    if (!error && (count = count_sendable(frames, own, MIN(count, WEFT_FRAMES_BATCH))) == 0)
        return -EMSGSIZE;
    for (; !error; error = await_room(frames, deadline)) {
        const size_t taken =
            frames->wrapper.inner->ops->transmit(frames->wrapper.inner, own, count);

        if (taken > 0) {
            frames->scheduler->counters.frames_sent += taken;
            frames->driver->last_frame = frames->scheduler->now;
            return (ssize_t)taken;
        }
    }
    return error;
}

void weft_frames_free(weft_frames *frames, weft_frame **batch, size_t count)
{
    check_owner(frames, __func__);
    wrapper_free(&frames->wrapper.packet, (struct frame **)batch, count);
}

static void describe_stack(const struct ip_config *ip, weft_device *out)
{
    memcpy(out->mac, ip->mac, MAC_SIZE);
    out->mtu = ip->mtu;
    out->vlan = ip->vlan;
    for (unsigned i = 0; i < ip->range_count && !out->ipv4.s_addr; i++)
        if (ip_is_v4(&ip->ranges[i].first))
            out->ipv4.s_addr = ip_to_v4(&ip->ranges[i].first);
}

int bypass_read_device(struct packet_device *device, weft_device *out)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;

    if (!device->read_state)
        return 0;
    pthread_mutex_lock(&one_at_a_time);

    const int error = device->read_state(device, out);

    pthread_mutex_unlock(&one_at_a_time);
    return error;
}

int weft_device_read_sized(weft_device_id id, weft_device *out, size_t out_size)
{
    const struct net *net = reactor_for(__func__)->net;
    struct packet_device *device = find_device(net, id);

    if (!device)
        return -ENODEV;

    const struct bypass_driver *driver = bypass_driver_of(net->drivers[BYPASS]);
    weft_device state = {.link_up = true,
                         .shared = driver->config->host != NULL,
                         .mtu = device->mtu,
                         .queue_count = device->queue_count};

    memcpy(state.mac, device->mac, MAC_SIZE);
    if (id == WEFT_MAIN_DEVICE)
        describe_stack(&driver->stack.ip, &state);

    const int error = bypass_read_device(device, &state);

    abi_export(out, out_size, &state, sizeof state);
    return error;
}
