/*
 * A connection on io_uring: one multishot receive, and one send at a time. The socket is closed
 * only when neither is in flight, so a completion can never reach another connection.
 */
#include "uring/uring_conn.h"

#include <poll.h>

#include "os/raw_call.h"

const size_t uring_conn_size = sizeof(struct uring_conn);

static struct uring_conn *conn_of(weft_conn *conn)
{
    return container_of(conn, struct uring_conn, kernel.conn);
}

static void close_if_quiet(struct uring_conn *conn)
{
    if (!conn->receive.in_flight && !conn->send.in_flight && !conn->zero_copy_send)
        kernel_close(&conn->kernel, conn->reset);
}

void uring_close(weft_conn *base, bool reset)
{
    struct uring_conn *conn = conn_of(base);

    conn->reset = reset;
    operation_cancel(driver_of(conn), &conn->receive);
    operation_cancel(driver_of(conn), &conn->send);
    zero_copy_cancel(conn);
    close_if_quiet(conn);
}

/*
 * A multishot takes all that the socket holds, and what arrives meanwhile, unless it has a limit
 * (Linux 6.17). Without one, a connection that reads short gets a multishot only while it trickles.
 */
static void prepare_receive(struct operation *operation, struct io_uring_sqe *sqe)
{
    struct uring_conn *conn = container_of(operation, struct uring_conn, receive);
    const weft_conn *base = &conn->kernel.conn;
    const size_t room = CONN_INPUT_LIMIT - MIN(base->input.bytes, CONN_INPUT_LIMIT - 1);

    conn->receive_has_limit = !driver_of(conn)->lacks_receive_limit;
    if (conn->receive_has_limit || conn->trickles || !conn_reads_short(base))
        io_uring_prep_recv_multishot(sqe, conn->kernel.fd, NULL, 0, 0);
    else
        io_uring_prep_recv(sqe, conn->kernel.fd, NULL, RECEIVE_BUFFER_SIZE, 0);
    if (conn->receive_has_limit) /* newer headers call this field `optlen` */
        sqe->file_index = (uint32_t)(conn_reads_short(base) ? CONN_SHORT_READ : room);
    sqe->flags |= IOSQE_BUFFER_SELECT;
    sqe->buf_group = URING_BUFFER_GROUP;
}

/* Starts or stops receiving. A cancel is dear, so a receive runs on to its limit, or a little way.
 */
void uring_resume(weft_conn *base)
{
    struct uring_conn *conn = conn_of(base);

    if (unlikely(!conn_may_receive(base))) {
        if (!conn->receive.in_flight ||
            (!conn->receive_has_limit && base->input.bytes > 2 * CONN_SHORT_READ))
            operation_cancel(driver_of(conn), &conn->receive);
    } else if (!conn->receive.in_flight && !base->input_ended && !base->detached &&
               !base->connecting) {
        operation_start(driver_of(conn), &conn->receive);
    }
}

/*
 * Busy connections have taken every buffer, and would win the next race for them too. So one that
 * lost reads into the heap. Returns as a receive does.
 */
SLOW_PATH static int receive_without_buffer(struct uring_conn *conn)
{
    weft_conn *base = &conn->kernel.conn;
    struct buffer *chunk =
        conn_may_receive(base) ? heap_alloc(&base->net->heap, CONN_SHORT_READ) : NULL;

    base->net->scheduler->counters.buffer_shortages++;
    if (!chunk)
        return -EAGAIN;

    const ssize_t size = raw_recv(conn->kernel.fd, chunk->data, CONN_SHORT_READ, 0);
    const int result = size < 0 ? -errno : (int)size;

    if (result > 0) {
        chunk->size = (uint32_t)result;
        chunk->room -= chunk->size;
        conn_received(base, heap_lend(chunk));
    } else {
        buffer_release(chunk);
    }
    return result;
}

static void complete_receive(struct operation *operation, int result, uint32_t flags)
{
    struct uring_conn *conn = container_of(operation, struct uring_conn, receive);
    struct kernel_driver *driver = &driver_of(conn)->kernel;
    weft_conn *base = &conn->kernel.conn;
    const bool was_detached = base->detached;

    base->references++; /* a report may close it */
    if (likely(flags & IORING_CQE_F_BUFFER)) {
        struct buffer *buffer = &driver->buffers[flags >> IORING_CQE_BUFFER_SHIFT];

        buffer->data = kernel_buffer_memory(driver, buffer);
        buffer->size = (uint32_t)MAX(result, 0);
        buffer->next = NULL;
        conn->trickles = buffer->size < CONN_SHORT_INPUT;
        if (likely(result > 0))
            conn_received(base, buffer);
        else
            buffer_discard(buffer);
    } else if (result == -ENOBUFS && !was_detached) {
        result = receive_without_buffer(conn);
    }
    if (unlikely(was_detached))
        close_if_quiet(conn);
    else if (result == 0)
        conn_input_ended(base);
    else if (result == -EINVAL && conn->receive_has_limit)
        driver_of(conn)->lacks_receive_limit = true;
    else if (result < 0 && result != -ECANCELED && result != -EAGAIN)
        conn_failed(base, result);
    uring_resume(base);
    conn_unref(base);
}

/* How many of the first `count` buffers come before one that is to be sent without a copy. */
static size_t count_plain(const struct uring_conn *conn, size_t count)
{
    const struct buffer *buffer = conn->kernel.conn.output.head->next;
    size_t plain = 1;

    for (; plain < count && !zero_copy_suits(conn, buffer); plain++)
        buffer = buffer->next;
    return plain;
}

static void prepare_send(struct operation *operation, struct io_uring_sqe *sqe)
{
    const struct uring_conn *conn = container_of(operation, struct uring_conn, send);
    const struct buffer *head = conn->kernel.conn.output.head;

    if (!head) { /* at most the end of the stream is left, which the completion sends */
        io_uring_prep_nop(sqe);
    } else if (!head->next) {
        io_uring_prep_send(sqe, conn->kernel.fd, head->data, head->size, MSG_NOSIGNAL);
    } else {
        struct uring_driver *driver = driver_of(conn);
        struct uring_message *message = &driver->messages[sqe - driver->ring.sq.sqes];
        const size_t count =
            queue_to_iovec(&conn->kernel.conn.output, message->parts, URING_SEND_PARTS);

        message->header.msg_iov = message->parts;
        message->header.msg_iovlen = count_plain(conn, count);
        io_uring_prep_sendmsg(sqe, conn->kernel.fd, &message->header,
                              MSG_NOSIGNAL | (message->header.msg_iovlen < count ? MSG_MORE : 0));
    }
}

static inline bool is_sending(const struct uring_conn *conn)
{
    return conn->send.in_flight || unlikely(conn->zero_copy_send);
}

void uring_send(weft_conn *base)
{
    struct uring_conn *conn = conn_of(base);
    const struct buffer *head = base->output.head;

    if (is_sending(conn) || list_linked(&conn->send.link))
        return;
    if (!head || !zero_copy_suits(conn, head) || !zero_copy_start(conn))
        operation_start(driver_of(conn), &conn->send);
}

ssize_t uring_send_now(weft_conn *base, const void *data, size_t size)
{
    return is_sending(conn_of(base)) ? 0 : kernel_send_now(base, data, size);
}

static const struct operation_kind sending;

/*
 * Once the peer has half-closed, every poll on the ring fires at once with POLLRDHUP, so a send
 * gives up with -EAGAIN. A multishot poll says that once, and then waits for news.
 */
static void prepare_room_wait(struct operation *operation, struct io_uring_sqe *sqe)
{
    io_uring_prep_poll_multishot(sqe, container_of(operation, struct uring_conn, send)->kernel.fd,
                                 POLLOUT);
}

static void complete_room_wait(struct operation *operation, int result, uint32_t flags)
{
    struct uring_conn *conn = container_of(operation, struct uring_conn, send);

    if (operation->in_flight) {
        if (result & (POLLOUT | POLLERR | POLLHUP))
            operation_cancel(driver_of(conn), operation);
    } else if (conn->kernel.conn.detached) {
        close_if_quiet(conn);
    } else {
        operation->kind = &sending;
        uring_send(&conn->kernel.conn);
    }
}

static const struct operation_kind awaiting_room = {prepare_room_wait, complete_room_wait};

/* As after a failed send, a new receive finds the end that the old one may have missed. */
void uring_check(weft_conn *base)
{
    kernel_check(base);
    if (base->error && !base->detached && conn_of(base)->receive.in_flight)
        operation_cancel(driver_of(conn_of(base)), &conn_of(base)->receive);
}

/* What is left decides how it is sent, so the next send starts only after the report. */
static void report_and_send_rest(struct uring_conn *conn, size_t sent)
{
    weft_conn *base = &conn->kernel.conn;

    base->references++; /* the report may close it */
    kernel_sent(&conn->kernel, sent);
    if (!base->detached)
        uring_send(base);
    conn_unref(base);
}

void uring_send_ended(struct uring_conn *conn, int result)
{
    weft_conn *base = &conn->kernel.conn;

    if (unlikely(base->detached)) {
        close_if_quiet(conn);
    } else if (unlikely(result == -EAGAIN)) {
        conn->send.kind = &awaiting_room;
        operation_start(driver_of(conn), &conn->send);
    } else if (unlikely(result < 0)) {
        /* A multishot receive misses a reset that came right behind data. A new one finds it. */
        operation_cancel(driver_of(conn), &conn->receive);
        conn_send_failed(base, result);
    } else if ((size_t)result < base->output.bytes) {
        report_and_send_rest(conn, (size_t)result);
    } else {
        kernel_sent(&conn->kernel, (size_t)result);
    }
}

static void complete_send(struct operation *operation, int result, uint32_t flags)
{
    uring_send_ended(container_of(operation, struct uring_conn, send), result);
}

static const struct operation_kind receiving = {prepare_receive, complete_receive};
static const struct operation_kind sending = {prepare_send, complete_send};

static void start_transfer(struct uring_conn *conn)
{
    conn->trickles = false;
    conn->zero_copy = ZERO_COPY_UNTRIED;
    conn->zero_copy_send = NULL;
    operation_init(&conn->receive, &receiving);
    operation_init(&conn->send, &sending);
    uring_resume(&conn->kernel.conn);
}

void uring_conn_accepted(struct kernel_conn *conn, weft_listener *listener)
{
    start_transfer(conn_of(&conn->conn));
    listener_accepted(listener, &conn->conn);
}

static void prepare_connect(struct operation *operation, struct io_uring_sqe *sqe)
{
    io_uring_prep_poll_add(sqe, container_of(operation, struct uring_conn, send)->kernel.fd,
                           POLLOUT);
}

static void complete_connect(struct operation *operation, int result, uint32_t flags)
{
    struct uring_conn *conn = container_of(operation, struct uring_conn, send);

    if (conn->kernel.conn.detached)
        close_if_quiet(conn);
    else if (result < 0)
        conn_failed(&conn->kernel.conn, result);
    else if (kernel_finish_connect(&conn->kernel))
        start_transfer(conn);
}

int uring_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out)
{
    static const struct operation_kind connecting = {prepare_connect, complete_connect};
    struct kernel_conn *kernel;
    const int error = kernel_conn_connect(stream, to, &kernel);

    if (error)
        return error;

    struct uring_conn *conn = conn_of(&kernel->conn);

    operation_init(&conn->receive, &receiving);
    operation_init(&conn->send, &connecting);
    conn->zero_copy_send = NULL;
    operation_start(driver_of(conn), &conn->send);
    *out = &kernel->conn;
    return 0;
}
