/* Corked writes, back-pressure, flush and half-close. */
#include "net/conn_write.h"

#include <limits.h>

#include "fiber/wait.h"
#include "net/checkpoint.h"
#include "net/stream.h"

/* From this size on, a system call of its own costs less than a copy to the queue. */
#define WORTH_SENDING_NOW (32 * KIB)

static inline void start_sending(weft_conn *conn)
{
    if (!conn->sending) {
        conn->sending = true;
        conn->progress_at = conn->net->scheduler->now;
        conn->driver->conn_ops->send(conn);
    }
}

/* `own_turn`: the caller is the fiber that set conn->writing. */
static inline int await_room(weft_conn *conn, bool own_turn, weft_time deadline)
{
    for (;;) {
        int error = conn_write_status(conn);

        if (unlikely(error))
            return error;
        if (likely(!conn_output_is_full(conn) && (own_turn || !conn->writing)))
            return 0;
        conn->net->scheduler->counters.output_waits++;
        error = conn_wait(conn, "room to write", &conn->writers, deadline);
        if (error)
            return error;
    }
}

static inline int copy_to_output(weft_conn *conn, const void *data, size_t size)
{
    if (unlikely(!queue_append(&conn->output, &conn->net->heap, data, size))) {
        conn_break(conn, -ENOMEM);
        return -ENOMEM;
    }
    start_sending(conn);
    return 0;
}

SLOW_PATH static int send_now_and_copy_rest(weft_conn *conn, const char *data, size_t size)
{
    const ssize_t sent = conn->driver->kernel_ops->send_now(conn, data, size);

    if (sent < 0) {
        conn_send_failed(conn, (int)sent);
        return conn->error;
    }
    /* A peer that keeps up never makes the writer wait. */
    slice_check_soon(&conn->net->scheduler->slice);
    return (size_t)sent == size ? 0 : copy_to_output(conn, data + sent, size - (size_t)sent);
}

static inline int enqueue(weft_conn *conn, const void *data, size_t size)
{
    if (unlikely(conn->layer))
        return conn->layer->ops->write(conn, data, size);
    if (unlikely(size >= WORTH_SENDING_NOW) && conn->driver->kernel_ops &&
        !fiber_must_stop(conn->net->scheduler->running))
        return send_now_and_copy_rest(conn, data, size);
    return copy_to_output(conn, data, size);
}

int conn_queue_copy(weft_conn *conn, const void *data, size_t size)
{
    return enqueue(conn, data, size);
}

/* Queues a limit's worth at a time, keeping other writers out until it is done. */
static int write_large(weft_conn *conn, const struct iovec *parts, size_t count, weft_time deadline)
{
    int error = 0;

    conn->writing = true;
    conn->references++;
    for (size_t i = 0; i < count && !error; i++) {
        for (size_t done = 0, size; done < parts[i].iov_len && !error; done += size) {
            conn_checkpoint(conn);
            error = await_room(conn, true, deadline);
            size = MIN(parts[i].iov_len - done, conn_output_limit(conn));
            if (!error)
                error = enqueue(conn, (const char *)parts[i].iov_base + done, size);
        }
    }
    conn->writing = false;
    wake_all(&conn->writers);
    if (error)
        conn_break(conn, -ECONNABORTED);
    conn_unref(conn);
    return error;
}

static inline ssize_t write_parts(weft_conn *conn, const struct iovec *parts, size_t count,
                                  weft_time deadline)
{
    size_t total = 0;

    for (size_t i = 0; i < count; i++)
        if (unlikely(__builtin_add_overflow(total, parts[i].iov_len, &total) || total > SSIZE_MAX))
            return -EINVAL;
    if (unlikely(total == 0))
        return conn_write_status(conn);

    int error = await_room(conn, false, deadline);

    if (unlikely(total > CONN_OUTPUT_LIMIT) && !error)
        error = write_large(conn, parts, count, deadline);
    else
        for (size_t i = 0; i < count && !error; i++)
            error = enqueue(conn, parts[i].iov_base, parts[i].iov_len);
    /* Afterwards, so that writes are queued in the order that they were made. */
    if (!error)
        error = conn_checkpoint(conn);
    return error ? error : (ssize_t)total;
}

ssize_t weft_write(weft_conn *conn, const void *buf, size_t size, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    return write_parts(conn, &(struct iovec){(void *)buf, size}, 1, deadline);
}

ssize_t weft_writev(weft_conn *conn, const struct iovec *parts, size_t count, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    return write_parts(conn, parts, count, deadline);
}

ssize_t weft_try_write(weft_conn *conn, const void *buf, size_t size)
{
    net_check_owner(conn->net, __func__);

    int error = size > CONN_OUTPUT_LIMIT ? -EMSGSIZE : conn_write_status(conn);

    if (!error && size > 0)
        error = conn_has_room(conn) ? enqueue(conn, buf, size) : -EAGAIN;
    return error ? error : (ssize_t)size;
}

int conn_await_room(weft_conn *conn, weft_time deadline)
{
    return await_room(conn, false, deadline);
}

void conn_commit(weft_conn *conn, size_t size)
{
    queue_commit(conn_written(conn), size);
    if (unlikely(conn->layer))
        conn->layer->ops->commit(conn);
    else
        start_sending(conn);
}

void conn_send(weft_conn *conn)
{
    start_sending(conn);
}

int weft_flush(weft_conn *conn, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    conn_flush_layer(conn, false);
    while (conn->sending && !conn_status(conn)) {
        const int error = conn_wait(conn, "a flush", &conn->writers, deadline);

        if (error)
            return error;
    }
    return conn_status(conn);
}

size_t weft_backlog(weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    return conn_backlog(conn);
}

void conn_end_output(weft_conn *conn)
{
    /* An end of stream in the middle of a write would pass for a clean one. */
    if (conn->writing)
        conn_break(conn, -ECONNABORTED);
    conn_flush_layer(conn, true);
    if (conn->output_ended || conn->error)
        return;
    conn->output_ended = true;
    conn->sending = true;
    conn->driver->conn_ops->send(conn);
    wake_all(&conn->writers);
}

int weft_shutdown(weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    if (!conn->closed)
        conn_end_output(conn);
    return conn_status(conn);
}
