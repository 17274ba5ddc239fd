/* The ways to read. */
#include "fiber/wait.h"
#include "net/checkpoint.h"
#include "net/stream.h"

SLOW_PATH static void release_retired(weft_conn *conn)
{
    buffer_release_all(conn->retired);
    conn->retired = NULL;
}

/* Input that nobody waits for is read ahead only while the output moves, and memory is plenty. */
bool conn_may_receive_slowly(weft_conn *conn)
{
    size_t limit = CONN_INPUT_LIMIT;

    if (!conn->idle && list_empty(&conn->readers) &&
        (conn_reads_short(conn) || !list_empty(&conn->writers)))
        limit = MAX(conn->read_ahead, 1) * CONN_SHORT_INPUT;
    if (conn->input.bytes < limit)
        return true;
    conn->throttled = true;
    return false;
}

void conn_resume_input(weft_conn *conn)
{
    if (!conn->detached)
        conn->driver->conn_ops->resume(conn);
}

void conn_limit_read_ahead(weft_conn *conn, size_t size)
{
    conn->read_ahead = (uint8_t)howmany(MIN(size, CONN_INPUT_LIMIT), CONN_SHORT_INPUT);
    if (conn->throttled || conn->driver->has_own_window)
        conn_resume_input(conn);
    conn->throttled |= conn_input_is_high(conn);
}

SLOW_PATH static void note_room_for_input(weft_conn *conn)
{
    if (!conn->sending && !conn->closed)
        conn->progress_at = conn->net->scheduler->now;
    conn->throttled = conn_input_is_high(conn);
    if (!conn->throttled || conn->driver->has_own_window)
        conn_resume_input(conn);
}

static inline void drop_input(weft_conn *conn, size_t size)
{
    queue_drop(&conn->input, size);
    conn->input_moved |= size > 0;
    if (unlikely(conn->retired))
        release_retired(conn);
    if (unlikely(conn->throttled))
        note_room_for_input(conn);
}

void conn_drop_input(weft_conn *conn, size_t size)
{
    drop_input(conn, size);
}

/*
 * Whether a read with a deadline of 0 can fail without parking. A second in a row parks for a turn,
 * since its caller is polling, and only a turn lets input in.
 */
static inline bool may_skip_parking(weft_conn *conn)
{
    conn->read_nothing = !conn->read_nothing && !conn->throttled;
    return conn->read_nothing;
}

/* Returns 1 once `size` bytes are queued, 0 at a clean end of stream, or an error. */
static inline int await_input(weft_conn *conn, size_t size, weft_time deadline)
{
    if (conn->input.bytes >= size) {
        if (conn_checkpoint(conn) < 0)
            return -EBADF;
        /* A peer that keeps the input full would otherwise keep a cancelled fiber going. */
        if (unlikely(fiber_must_stop(conn->net->scheduler->running)))
            return -ECANCELED;
    }
    while (conn->input.bytes < size) {
        if (unlikely(conn->closed || (conn->input_ended && conn->error)))
            return conn_status(conn);
        if (unlikely(conn->input_ended))
            return conn->input.bytes == 0 ? 0 : -ENODATA;
        if (deadline == 0 && may_skip_parking(conn))
            return fiber_status(conn->net->scheduler->running) ?: -ETIMEDOUT;

        const int error = conn_wait(conn, "input", &conn->readers, deadline);

        if (unlikely(error))
            return error;
    }
    return 1;
}

static inline size_t take_input(weft_conn *conn, void *buf, size_t size)
{
    const size_t count = MIN(size, conn->input.bytes);

    cursor_read(&(struct cursor){.buffer = conn->input.head}, buf, count);
    drop_input(conn, count);
    return count;
}

ssize_t weft_read(weft_conn *conn, void *buf, size_t size, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    if (unlikely(size == 0))
        return conn_status(conn);

    const int ready = await_input(conn, 1, deadline);

    return ready <= 0 ? ready : (ssize_t)take_input(conn, buf, size);
}

/* Returns what a failed read had taken to the stream, so that the failure loses nothing. */
static int put_back(weft_conn *conn, const void *data, size_t size, int error)
{
    if (error == -EBADF)
        return error;
    if (!queue_prepend(&conn->input, &conn->net->heap, data, size)) {
        queue_clear(&conn->input);
        conn_break(conn, -ENOMEM);
        return -ENOMEM;
    }
    conn->throttled |= conn_input_is_high(conn);
    return error == 0 ? -ENODATA : error;
}

ssize_t weft_read_exact(weft_conn *conn, void *buf, size_t size, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    for (size_t done = 0; done < size;) {
        const int ready = await_input(conn, MIN(size - done, WEFT_PEEK_MAX), deadline);

        if (ready <= 0)
            return done == 0 ? ready : put_back(conn, buf, done, ready);

        /*
         * Until the read succeeds nothing counts as taken, or an idle handler would be called
         * again.
         */
        const bool moved = conn->input_moved;

        done += take_input(conn, (char *)buf + done, size - done);
        conn->input_moved = moved || done == size;
    }
    return (ssize_t)size;
}

ssize_t weft_peek(weft_conn *conn, const void **data, size_t at_least, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    if (unlikely(at_least > WEFT_PEEK_MAX))
        return -EMSGSIZE;

    const int ready = await_input(conn, MAX(at_least, 1), deadline);

    if (unlikely(ready <= 0))
        return ready;
    if (unlikely(conn->input.head->size < at_least) &&
        !queue_gather(&conn->input, &conn->net->heap, at_least, &conn->retired)) {
        net_note_shortage(conn->net, -ENOMEM);
        return -ENOMEM;
    }
    *data = conn->input.head->data;
    return conn->input.head->size;
}

size_t weft_available(const weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    /* The caller may be polling for more, with no other call. */
    if (unlikely(conn->throttled))
        conn_resume_input((weft_conn *)conn);
    return conn->input.bytes;
}

void weft_consume(weft_conn *conn, size_t size)
{
    net_check_owner(conn->net, __func__);
    if (likely(size <= conn->input.bytes))
        drop_input(conn, size);
    else if (!conn->closed)
        log_misuse(__func__, "was asked for more bytes than have arrived");
}

ssize_t weft_read_until(weft_conn *conn, void *buf, size_t size, const char *delimiter,
                        weft_time deadline)
{
    const size_t delimiter_size = strlen(delimiter);
    const size_t limit = MIN(size, WEFT_PEEK_MAX);

    net_check_owner(conn->net, __func__);
    if (delimiter_size == 0)
        return -EINVAL;
    for (size_t searched = 0; searched < limit;) {
        const void *data = NULL;
        const ssize_t peeked = weft_peek(conn, &data, searched + 1, deadline);

        if (peeked <= 0)
            return peeked;

        const char *text = data;
        const size_t from = searched - MIN(searched, delimiter_size - 1);

        searched = MIN((size_t)peeked, limit);

        const char *found = memmem(text + from, searched - from, delimiter, delimiter_size);

        if (found)
            return (ssize_t)take_input(conn, buf, (size_t)(found - text) + delimiter_size);
    }
    return -EMSGSIZE;
}
