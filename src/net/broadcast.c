/* Queueing a shared buffer on one connection, or on many. */
#include "memory/shared.h"
#include "net/checkpoint.h"
#include "net/conn_write.h"

/* Less is copied, so that it joins its neighbours and a send has few pieces. */
enum { WORTH_SHARING = 512 };

enum { PREFETCH_LEAD = 8 };

/* One range, on its way to some connections of a reactor. */
struct payload {
    const uint8_t *data;
    size_t size;
    size_t audience;   /* how many connections it is for */
    struct hold *hold; /* NULL if it is copied */
};

static bool is_inside(const weft_buffer *buffer, size_t offset, size_t size)
{
    return offset <= buffer->size && size <= buffer->size - offset;
}

/* A buffer joins the budget all at once, so a large one could have many connections reset. */
static bool is_affordable(struct net *net, const weft_buffer *buffer, size_t count)
{
    struct budget_share *share = &net->memory;

    if (buffer->size <= CONN_OUTPUT_LIMIT || shared_is_counted(buffer))
        return true;
    budget_publish(share);
    return share->total + buffer->size <=
           (count > 1 ? budget_threshold(share->budget, PRESSURE_HIGH) : share->budget->limit / 2);
}

static int payload_open(struct payload *payload, struct net *net, weft_buffer *buffer,
                        size_t offset, size_t size, size_t audience)
{
    *payload = (struct payload){(const uint8_t *)buffer->data + offset, size, audience};
    if (size < WORTH_SHARING)
        return 0;
    payload->hold = hold_take(&net->heap, buffer, offset, size);
    if (payload->hold)
        return 0;
    net_note_shortage(net, -ENOMEM);
    return -ENOMEM;
}

static void payload_close(const struct payload *payload)
{
    if (payload->hold)
        hold_drop(payload->hold);
}

static inline int queue_payload(weft_conn *conn, const struct payload *payload)
{
    if (!payload->hold)
        return payload->size > 0 ? conn_queue_copy(conn, payload->data, payload->size) : 0;

    struct buffer *slice = hold_slice(payload->hold);

    if (unlikely(!slice)) {
        conn_break(conn, -ENOMEM);
        return -ENOMEM;
    }
    /* What is encoded is a connection's own copy, so a large audience each encodes little. */
    if (unlikely(conn->layer))
        conn->layer->encode_ahead =
            MAX(conn_output_limit(conn) / payload->audience, CONN_SHORT_OUTPUT);
    conn->net->scheduler->counters.bytes_shared += payload->size;
    queue_push(conn_written(conn), slice);
    conn_commit(conn, 0);
    return conn->error;
}

int conn_queue_buffer(weft_conn *conn, weft_buffer *buffer, size_t offset, size_t size)
{
    struct payload payload;
    const int error =
        payload_open(&payload, conn->net, buffer, offset, size, 1) ?: queue_payload(conn, &payload);

    payload_close(&payload);
    return error;
}

ssize_t weft_write_buffer(weft_conn *conn, weft_buffer *buffer, size_t offset, size_t size,
                          weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    if (!is_inside(buffer, offset, size))
        return -EINVAL;
    if (size == 0)
        return conn_write_status(conn);

    int error = conn_await_room(conn, deadline);

    if (error)
        return error;
    if (!is_affordable(conn->net, buffer, 1))
        return weft_write(conn, (const uint8_t *)buffer->data + offset, size, deadline);
    error = conn_queue_buffer(conn, buffer, offset, size) ?: conn_checkpoint(conn);
    return error ? error : (ssize_t)size;
}

static inline int offer(weft_conn *conn, const struct payload *payload, size_t max_unsent)
{
    const int error = conn_write_status(conn);

    if (unlikely(error))
        return error;
    if (likely(max_unsent ? conn_queued(conn) < max_unsent && !conn->writing : conn_has_room(conn)))
        return queue_payload(conn, payload);
    conn->net->scheduler->counters.broadcast_skips++;
    return -ENOBUFS;
}

ssize_t weft_broadcast(weft_conn *const *conns, size_t count, weft_buffer *buffer, size_t offset,
                       size_t size, size_t max_unsent, int *results)
{
    struct net *net = reactor_for(__func__)->net;
    struct payload payload;
    ssize_t skipped = 0;

    if (!is_inside(buffer, offset, size))
        return -EINVAL;
    if (count == 0)
        return 0;
    if (size >= WORTH_SHARING && !is_affordable(net, buffer, count))
        return -ENOMEM;
    if (payload_open(&payload, net, buffer, offset, size, count) < 0)
        return -ENOMEM;
    /* TCP counts a connection's unsent bytes in 32 bits. */
    max_unsent = MIN(max_unsent, WEFT_BUFFER_MAX);
    for (size_t i = 0; i < count; i++) {
        if (i + PREFETCH_LEAD < count)
            prefetch_range(conns[i + PREFETCH_LEAD], offsetof(weft_conn, state));
        net_check_owner(conns[i]->net, __func__);

        const int result = offer(conns[i], &payload, max_unsent);

        skipped += result != 0;
        if (results)
            results[i] = result;
    }
    payload_close(&payload);
    slice_check_soon(&net->scheduler->slice);
    return skipped;
}
