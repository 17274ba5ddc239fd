/* A connection on the stack, with the results of Linux's tcp_poll, tcp_recvmsg and tcp_sendmsg. */
#include "net/conn_write.h"
#include "preload/socket.h"

void stream_attach(struct file *file, weft_conn *conn)
{
    file->conn = conn;
    weft_local_address(conn, &file->local);
    weft_peer_address(conn, &file->peer);
    options_apply(file, file->fd);
    file_move_to_stack(file);
}

bool stream_is_over(const struct file *file)
{
    return file->conn->error || (file->conn->input_ended && file->conn->output_ended);
}

static bool is_shut_both_ways(const struct file *file)
{
    return unlikely(file->input_shut) && file->conn->output_ended;
}

size_t stream_unread(const struct file *file)
{
    return is_shut_both_ways(file) ? file->last_input : file->conn->input.bytes;
}

/* The connection wakes its writers at half of its queue. */
static bool is_writable(const weft_conn *conn)
{
    return !conn_output_is_full(conn) && conn_unsent(conn) <= conn_send_queue(conn) / 2;
}

uint32_t stream_events(struct file *file)
{
    weft_conn *conn = file->conn;
    uint32_t events = conn->input.bytes > 0 ? READABLE : 0;

    /* Nobody will read it, and the peer must learn that (RFC 9293, section 3.6.1). */
    if (unlikely(conn->input.bytes > stream_unread(file)) && !conn->error) {
        conn->saw_fin = false;
        conn_break(conn, -ECONNRESET);
    }
    if (unlikely(conn->error))
        return READABLE | WRITABLE | EPOLLRDHUP | EPOLLHUP | (file->error_reported ? 0 : EPOLLERR);
    if (unlikely(conn->connecting))
        return 0;
    if (unlikely(conn->input_ended || file->input_shut))
        events |= READABLE | EPOLLRDHUP | (conn->output_ended ? EPOLLHUP : 0);
    return events | (conn->output_ended || is_writable(conn) ? WRITABLE : 0);
}

int stream_take_error(struct file *file)
{
    const int error = file->error_reported ? 0 : file->conn->error;

    file->error_reported |= error != 0;
    switch (error) {
    case -ECONNABORTED: /* Weft's name for it, once a connection is open */
        return -ETIMEDOUT;
    case -ENOBUFS: /* reset for --memory. These two would invite a retry */
    case -ENOMEM:
        return -ECONNABORTED;
    case -ECONNRESET:
        return file->conn->saw_fin && !file->conn->output_ended ? -EPIPE : error;
    default:
        return error;
    }
}

/* The part of the message from `transfer->done` on, a piece at a time. */
struct pieces {
    const struct iovec *part;
    size_t offset;
};

static inline struct iovec next_piece(struct pieces *pieces, size_t most)
{
    while (pieces->offset >= pieces->part->iov_len)
        pieces->offset -= pieces->part++->iov_len;

    uint8_t *base = pieces->part->iov_base;
    const struct iovec piece = {base ? base + pieces->offset : NULL,
                                MIN(most, pieces->part->iov_len - pieces->offset)};

    pieces->offset += piece.iov_len;
    return piece;
}

static inline bool copy_input(const weft_conn *conn, const struct transfer *transfer, size_t size)
{
    struct pieces pieces = {transfer->message->msg_iov, transfer->done};
    struct cursor cursor = {conn->input.head};

    while (size > 0) {
        const struct iovec piece = next_piece(&pieces, size);

        if (unlikely(!piece.iov_base))
            return false;
        cursor_read(&cursor, piece.iov_base, piece.iov_len);
        size -= piece.iov_len;
    }
    return true;
}

static bool input_is_over(const struct file *file)
{
    return file->conn->input_ended || file->input_shut;
}

static bool must_wait_for_all(const struct file *file, const struct transfer *transfer, size_t have)
{
    return unlikely(transfer->flags & MSG_WAITALL) && have < transfer->size &&
           !input_is_over(file) && !(transfer->flags & MSG_DONTWAIT) && file_is_blocking(file->fd);
}

ssize_t stream_receive(struct file *file, struct transfer *transfer)
{
    weft_conn *conn = file->conn;
    const size_t size = MIN(stream_unread(file), transfer->size - transfer->done);

    if (unlikely(transfer->flags & (MSG_OOB | MSG_ERRQUEUE)))
        return transfer->flags & MSG_ERRQUEUE ? -EAGAIN : -EINVAL;
    transfer->message->msg_namelen = 0;
    transfer->message->msg_controllen = 0;
    transfer->message->msg_flags = 0;
    if (stream_unread(file) == 0) {
        if (!input_is_over(file))
            return -EAGAIN;
        return transfer->done > 0 || conn->saw_fin ? (ssize_t)transfer->done
                                                   : stream_take_error(file);
    }
    if (!(transfer->flags & MSG_TRUNC) && !copy_input(conn, transfer, size))
        return -EFAULT;
    if (unlikely(transfer->flags & MSG_PEEK))
        return size < WEFT_PEEK_MAX && must_wait_for_all(file, transfer, size) ? -EAGAIN
                                                                               : (ssize_t)size;
    conn_drop_input(conn, size);
    file->last_input -= size;
    transfer->done += size;
    return must_wait_for_all(file, transfer, transfer->done) ? -EAGAIN : (ssize_t)transfer->done;
}

ssize_t stream_room(struct file *file)
{
    const weft_conn *conn = file->conn;

    if (unlikely(conn_write_status(conn)))
        return stream_take_error(file) ?: -EPIPE;
    if (likely(!conn->connecting && !conn_output_is_full(conn)))
        return (ssize_t)(conn_output_limit(conn) - conn_queued(conn));
    file_announce(file);
    return -EAGAIN;
}

void stream_note_output(struct file *file)
{
    if (unlikely(!is_writable(file->conn)))
        file_announce(file);
    stepper_note_output();
}

static inline int copy_output(weft_conn *conn, const struct transfer *transfer, size_t size)
{
    struct pieces pieces = {transfer->message->msg_iov, transfer->done};

    for (size_t left = size; left > 0;) {
        const struct iovec piece = next_piece(&pieces, left);

        if (unlikely(!piece.iov_base))
            return (int)(size - left) ?: -EFAULT;
        if (conn_queue_copy(conn, piece.iov_base, piece.iov_len) < 0)
            return -ECONNABORTED;
        left -= piece.iov_len;
    }
    return (int)size;
}

ssize_t stream_send(struct file *file, struct transfer *transfer)
{
    if (unlikely(transfer->flags & MSG_OOB)) {
        log_unsupported("MSG_OOB");
        return -EOPNOTSUPP;
    }
    do {
        /* After a partial write, the error is kept for the next call. */
        const ssize_t room =
            transfer->done > 0 && (!file->conn || file->conn->error) ? -EPIPE : stream_room(file);

        if (room < 0)
            return room == -EAGAIN && transfer->size == 0 && !file->conn->connecting ? 0 : room;

        const int count =
            copy_output(file->conn, transfer, MIN((size_t)room, transfer->size - transfer->done));

        if (count < 0)
            return count;
        transfer->done += (size_t)count;
        stream_note_output(file);
    } while (transfer->done < transfer->size);
    return (ssize_t)transfer->done;
}

int stream_shutdown(struct file *file, int how)
{
    weft_conn *conn = file->conn;

    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return -EINVAL;
    if (conn->error || (stream_is_over(file) && !conn->sending && conn->in_flight == 0))
        return -ENOTCONN;
    file->last_input = stream_unread(file);
    if (conn->connecting) {
        conn_break(conn, -ECONNRESET);
    } else if (how != SHUT_RD) {
        weft_shutdown(conn);
    }
    file->input_shut |= how != SHUT_WR;
    file->woken = UINT32_MAX;
    file_announce(file);
    stepper_turn();
    return 0;
}

/* As in Linux, the peer learns by a reset that its data was never read (RFC 2525, section 2.17). */
void stream_close(struct file *file, bool reset)
{
    weft_conn *conn = file->conn;

    if (conn->input.bytes > 0 || file->resets_on_close) {
        /* What a kernel would have sent by now must leave first. */
        reactor_turn(running_net->reactor);
        reset = true;
    }
    /* One with much left to send stays where --memory can reach it. */
    if (reset || conn->connecting || conn_unsent(conn) > CONN_SHORT_OUTPUT)
        conn_release(conn, reset || conn->connecting);
    else
        conn_release_as_orphan(conn);
}
