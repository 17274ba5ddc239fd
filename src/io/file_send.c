/*
 * Sending a range of a file. A long, cached stretch goes straight to a kernel socket once its queue
 * is empty. All else is read into chunks that join the queue, and so is a small chunk whenever the
 * socket fills: the driver says when it has sent that, so nothing else need watch for room.
 */
#include "fiber/slice.h"
#include "fiber/wait.h"
#include "io/file.h"
#include "net/stream.h"
#include "os/kernel_compat.h"

#define CHUNK (64 * KIB - sizeof(struct buffer))
#define SMALL_CHUNK (4 * KIB - sizeof(struct buffer))
#define STRETCH (2 * MIB)         /* the most that is sent between looks at the time slice */
#define SAMPLE_STRIDE (128 * KIB) /* the kernel's usual read-ahead */
#define STAYS_CACHED (100 * WEFT_MILLISECOND) /* how long a look at the cache is trusted */

enum { PROGRESS_CHECKS = 4 };

struct sending {
    const weft_file *file;
    weft_conn *conn;
    int64_t offset;
    size_t left;
    weft_time deadline;
    weft_time stall_timeout;
    int64_t cached_end; /* of the stretch that was last seen to be cached */
    weft_time cached_until;
    bool has_turn; /* this fiber is the one that set conn->writing */
};

static weft_time deadline_after(const struct sending *sending, weft_time span)
{
    return sending->stall_timeout == WEFT_FOREVER
               ? sending->deadline
               : MIN(sending->deadline, time_add(sending->conn->net->scheduler->now, span));
}

static int await_queue(const struct sending *sending, size_t most, weft_time deadline)
{
    weft_conn *conn = sending->conn;
    int error = 0;

    if (!sending->has_turn)
        return conn_await_room(conn, deadline);
    while (!error && !(error = conn_status(conn)) && conn_unsent(conn) > most)
        error = conn_wait(conn, "room for a file", &conn->writers, deadline);
    return error;
}

/* Waits until at most `most` bytes are unsent. It looks, as a slow peer's progress wakes none. */
static int await_peer(const struct sending *sending, size_t most)
{
    size_t seen = SIZE_MAX;

    for (unsigned idle = 0; idle < PROGRESS_CHECKS;) {
        const int error = await_queue(
            sending, most, deadline_after(sending, sending->stall_timeout / PROGRESS_CHECKS));

        if (error != -ETIMEDOUT || sending->stall_timeout == WEFT_FOREVER ||
            sending->deadline <= sending->conn->net->scheduler->now)
            return error;

        const size_t backlog = conn_backlog(sending->conn);

        idle = backlog == seen ? idle + 1 : 0;
        seen = backlog;
    }
    return -ETIMEDOUT;
}

static void advance(struct sending *sending, size_t size)
{
    sending->offset += (int64_t)size;
    sending->left -= size;
}

/* Takes the chunk over. A scrap is copied, so that it leaves in one piece with its neighbours. */
static int enqueue(weft_conn *conn, struct buffer *chunk)
{
    if (chunk->size > SMALL_CHUNK) {
        queue_push(conn_written(conn), chunk);
    } else {
        const bool copied =
            queue_append(conn_written(conn), &conn->net->heap, chunk->data, chunk->size);

        buffer_release(chunk);
        if (!copied) {
            conn_break(conn, -ENOMEM);
            return -ENOMEM;
        }
    }
    conn_commit(conn, 0);
    return 0;
}

static int copy_chunk(struct sending *sending, size_t most)
{
    weft_conn *conn = sending->conn;
    const size_t size = MIN(MIN(sending->left, most), conn_output_limit(conn));
    struct buffer *chunk = heap_alloc(&conn->net->heap, size);

    if (!chunk)
        return -ENOMEM;

    const ssize_t count = weft_file_read(sending->file, chunk->data, size, sending->offset,
                                         deadline_after(sending, sending->stall_timeout));
    const int error = count < 0 ? (int)count : (size_t)count < size ? -ENODATA : conn_status(conn);

    if (error) {
        buffer_release(chunk);
        return error;
    }
    chunk->size = (uint32_t)size;
    chunk->room -= (uint32_t)size;
    advance(sending, size);
    return enqueue(conn, chunk);
}

static int copy(struct sending *sending, size_t size)
{
    const size_t left_after = sending->left - size;
    int error = copy_chunk(sending, MIN(size, CHUNK));

    while (!error && sending->left > left_after) {
        conn_flush_layer(sending->conn, false);
        error = await_peer(sending, conn_output_limit(sending->conn) - 1);
        if (!error)
            error = copy_chunk(sending, MIN(sending->left - left_after, CHUNK));
    }
    return error;
}

static bool has_byte(const weft_file *file, int64_t offset)
{
    return file_read_cached(file, &(char){0}, 1, offset) == 1;
}

/*
 * sendfile cannot be told not to wait for the disk. cachestat counts pages, even those still being
 * read, but needs Linux 6.5 and a file that the process owns or may write. Otherwise samples must
 * do.
 */
static bool is_cached(const weft_file *file, int64_t offset, size_t size)
{
    const uint64_t range[] = {(uint64_t)offset, size};
    const size_t page = (size_t)getpagesize();
    uint64_t counts[5];

    if (syscall(SYS_cachestat, file->fd, range, counts, 0) == 0) {
        if (counts[0] < howmany((size_t)offset % page + size, page))
            return false;
    } else {
        for (size_t at = 0; at < size; at += SAMPLE_STRIDE)
            if (!has_byte(file, offset + (int64_t)at))
                return false;
    }
    return has_byte(file, offset + (int64_t)size - 1);
}

/* How much may be sent uncopied. A socket takes a stretch in bites, and one look serves all. */
static size_t cached_ahead(struct sending *sending)
{
    const weft_time now = sending->conn->net->scheduler->now;
    const size_t size = MIN(sending->left, STRETCH);

    if (sending->offset >= sending->cached_end || now > sending->cached_until) {
        if (!is_cached(sending->file, sending->offset, size))
            return 0;
        sending->cached_end = sending->offset + (int64_t)size;
        sending->cached_until = now + STAYS_CACHED;
    }
    return (size_t)(sending->cached_end - sending->offset);
}

static int send_stretch(struct sending *sending)
{
    weft_conn *conn = sending->conn;
    const int error = await_peer(sending, 0);

    if (error)
        return error;

    const size_t size = cached_ahead(sending);

    if (size == 0)
        return copy(sending, MIN(sending->left, STRETCH));

    const ssize_t sent =
        conn->driver->kernel_ops->send_file(conn, sending->file->fd, sending->offset, size);

    if (sent < 0)
        return sent == -EINVAL ? copy(sending, size) : (int)sent;
    conn->net->scheduler->counters.file_bytes_uncopied += (size_t)sent;
    conn->net->scheduler->counters.bytes_sent += (size_t)sent;
    advance(sending, (size_t)sent);
    if ((size_t)sent < size)
        return copy_chunk(sending, SMALL_CHUNK);
    /* A peer that keeps up never makes the sender wait. */
    return sending->left > 0 ? weft_checkpoint() : 0;
}

bool file_is_sent_by_kernel(const weft_conn *conn, uint64_t size)
{
    return size > 64 * KIB && conn->driver->kernel_ops && !conn->layer;
}

static int send_all(struct sending *sending)
{
    int error = 0;

    while (!error && file_is_sent_by_kernel(sending->conn, sending->left))
        error = send_stretch(sending);
    return error || sending->left == 0 ? error : copy(sending, sending->left);
}

static ssize_t send_range(struct sending *sending, const char *call)
{
    weft_conn *conn = sending->conn;
    const size_t size = sending->left;

    net_check_owner(conn->net, call);
    if (sending->offset < 0 || size > (size_t)(INT64_MAX - sending->offset))
        return -EINVAL;
    conn->references++; /* another fiber may close it during a wait */

    int error = await_peer(sending, 0);

    if (!error) {
        conn->writing = sending->has_turn = true;
        error = send_all(sending);
        conn->writing = false;
        wake_all(&conn->writers);
    }
    if (error && sending->left < size)
        conn_break(conn, -ECONNABORTED);
    conn_unref(conn);
    return error ? error : (ssize_t)size;
}

ssize_t weft_file_send(const weft_file *file, weft_conn *conn, int64_t offset, size_t size,
                       weft_time deadline)
{
    return send_range(&(struct sending){file, conn, offset, size, deadline, WEFT_FOREVER},
                      __func__);
}

ssize_t weft_file_stream(const weft_file *file, weft_conn *conn, int64_t offset, size_t size,
                         weft_time stall_timeout, weft_time deadline)
{
    return send_range(&(struct sending){file, conn, offset, size, deadline, stall_timeout},
                      __func__);
}
