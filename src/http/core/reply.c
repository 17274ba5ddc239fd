/* Replying, whole or as a stream, on either version of HTTP. */
#include "http/core/gzip.h"
#include "http/http1/reply_head.h"
#include "http/http2/server.h"
#include "net/conn_write.h"

enum { INLINE_BODY = 8 * 1024, FILE_PIECE = 32 * 1024, LARGEST_WRITE = 128 * 1024 };

SLOW_PATH static int await_stream_room(const struct exchange *exchange)
{
    if (!HAVE_NGHTTP2)
        return -ENOTSUP;
    for (;;) {
        const uint64_t progress = http2_progress(exchange->stream);
        const int error = http2_await_room(exchange->stream, exchange_deadline(exchange));

        if (error != -ETIMEDOUT || http2_progress(exchange->stream) == progress)
            return error;
    }
}

/* These two wait for as long as the client keeps taking something. */
static inline int await_connection_room(const struct exchange *exchange)
{
    weft_conn *conn = exchange->head.request.conn;

    for (;;) {
        const size_t backlog = likely(!conn_output_is_full(conn)) ? 0 : conn_backlog(conn);
        const int error = conn_await_room(conn, exchange_deadline(exchange));

        if (likely(error != -ETIMEDOUT) || conn_backlog(conn) >= backlog)
            return error;
    }
}

static int await_room(const struct exchange *exchange)
{
    return IS_HTTP2(exchange->stream) ? await_stream_room(exchange)
                                      : await_connection_room(exchange);
}

/* Queues the head, and with it all of the body or none. */
HOT_PATH int queue_head(struct exchange *exchange, int status, weft_span type, uint64_t length,
                        weft_span body)
{
    exchange->head.request.reply_status = status;
    exchange->head.request.reply_size = body.size;
    if (IS_HTTP2(exchange->stream))
        return exchange->reply_error = http2_queue_head(exchange, status, type, length, body);
    return exchange->reply_error = await_connection_room(exchange)
                                       ?: http1_queue_head(exchange, status, type, length, body);
}

SLOW_PATH static int queue_bare_head(struct exchange *exchange, int status, weft_span type,
                                     uint64_t length)
{
    return queue_head(exchange, status, type, length, (weft_span){0});
}

int exchange_reply_switching(struct exchange *exchange)
{
    return queue_bare_head(exchange, 101, span_of(""), 0);
}

static inline int check_reply(const struct exchange *exchange, int status, weft_span type,
                              const char *call)
{
    net_check_owner(exchange->head.request.conn->net, call);
    if (unlikely(exchange_has_replied(exchange)))
        return -EALREADY;
    if (unlikely(status < 200 || status > 599 || !http_is_content_type(type)))
        return -EINVAL;
    return 0;
}

static inline bool sends_body(const struct exchange *exchange, int status)
{
    return status_has_content(status) && !exchange->head.is_head;
}

int exchange_write(struct exchange *exchange, struct http_writer *writer, const char *data,
                   size_t size)
{
    weft_request *request = &exchange->head.request;

    for (size_t done = 0, part; done < size && !exchange->reply_error; done += part) {
        exchange->reply_error = await_room(exchange);
        part = MIN(size - done, MIN(LARGEST_WRITE, conn_output_limit(request->conn)));
        if (!exchange->reply_error)
            exchange->reply_error =
                http_writer_write(writer, request->conn, data + done, part, WEFT_FOREVER);
        if (!exchange->reply_error)
            request->reply_size += part;
    }
    return exchange->reply_error;
}

static int begin_stream(struct exchange *exchange, int status, weft_span type, uint64_t length)
{
    if (!sends_body(exchange, status))
        return queue_bare_head(exchange, status, type, length);

    struct extras *extras = exchange_extras(exchange);

    extras->streaming = true;
    extras->writer = (struct http_writer){HTTP_BY_LENGTH, length, exchange->stream};
    if (length == WEFT_HTTP_UNKNOWN_LENGTH)
        extras->writer.framing = exchange->head.old_version ? HTTP_BY_CLOSE : HTTP_BY_CHUNKS;
    if (extras->writer.framing == HTTP_BY_CLOSE)
        exchange->head.keep_alive = false;

    const int error = queue_bare_head(exchange, status, type, length);

    extras->added.size = 0;
    return error;
}

/* A short result is sent with its length. */
SLOW_PATH static int reply_compressed(struct exchange *exchange, int status, weft_span type,
                                      weft_span body)
{
    char start[INLINE_BODY];

    if (!sends_body(exchange, status)) {
        gzip_end(exchange);
        return queue_bare_head(exchange, status, type, WEFT_HTTP_UNKNOWN_LENGTH);
    }

    const size_t size = gzip_start_of(exchange, &body, start, sizeof start);

    if (size < sizeof start) {
        gzip_end(exchange);
        return queue_head(exchange, status, type, size, (weft_span){start, size});
    }
    begin_stream(exchange, status, type, WEFT_HTTP_UNKNOWN_LENGTH);
    exchange_write(exchange, &exchange->extras.writer, start, size);
    exchange->extras.left_to_gzip = 0;
    gzip_write(exchange, body, CODEC_FINISH);
    exchange_end_stream(exchange, 0);
    return exchange->reply_error;
}

int weft_http_reply(weft_request *request, int status, const char *content_type, const void *body,
                    size_t size)
{
    struct exchange *exchange = exchange_of(request);
    const weft_span type = span_of(content_type ? content_type : "");
    const int error = check_reply(exchange, status, type, __func__);

    if (unlikely(error))
        return error;
    if (unlikely(exchange->has_extras) && gzip_begin(exchange, status, type, size))
        return reply_compressed(exchange, status, type, (weft_span){body, size});
    if (unlikely(!sends_body(exchange, status)))
        return queue_bare_head(exchange, status, type, size);
    if (likely(size <= INLINE_BODY))
        return queue_head(exchange, status, type, size, (weft_span){body, size});
    queue_bare_head(exchange, status, type, size);
    return exchange_write(exchange, &(struct http_writer){HTTP_BY_LENGTH, size, exchange->stream},
                          body, size);
}

int weft_http_reply_status(weft_request *request, int status)
{
    char text[MAX_STATUS_SIZE + 1]; /* which has room for any number too */
    const char *end = put_text(put_any_status(text, status), "\n");

    return weft_http_reply(request, status, status_has_content(status) ? "text/plain" : NULL, text,
                           (size_t)(end - text));
}

int weft_http_begin(weft_request *request, int status, const char *content_type, uint64_t length)
{
    struct exchange *exchange = exchange_of(request);
    const weft_span type = span_of(content_type ? content_type : "");
    int error = check_reply(exchange, status, type, __func__);

    /* The handler may yet read the body, and the invitation cannot follow the reply. */
    if (!error && status < 300)
        error = exchange_invite_body(exchange);
    if (error)
        return error;
    if (!exchange->has_extras || !gzip_begin(exchange, status, type, length))
        return begin_stream(exchange, status, type, length);
    if (!sends_body(exchange, status))
        gzip_end(exchange);
    return begin_stream(exchange, status, type, WEFT_HTTP_UNKNOWN_LENGTH);
}

int weft_http_write(weft_request *request, const void *data, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    struct extras *extras = exchange_extras(exchange);

    net_check_owner(request->conn->net, __func__);
    if (!extras->streaming)
        return request->reply_status && !sends_body(exchange, request->reply_status) ? -ENODATA
                                                                                     : -EINVAL;
    if (!extras->gzip)
        return extras->writer.framing == HTTP_BY_LENGTH && size > extras->writer.left
                   ? -EMSGSIZE
                   : exchange_write(exchange, &extras->writer, data, size);
    if (size > extras->left_to_gzip)
        return -EMSGSIZE;
    if (extras->left_to_gzip != WEFT_HTTP_UNKNOWN_LENGTH)
        extras->left_to_gzip -= size;
    /* Each write may be an event that the client is waiting for. */
    return gzip_write(exchange, (weft_span){data, size}, CODEC_SYNC);
}

/* DATA frames have headers, so the kernel cannot send the file itself. */
static int copy_file(struct exchange *exchange, const weft_file *file, uint64_t offset,
                     uint64_t size)
{
    char piece[FILE_PIECE];

    for (uint64_t done = 0; done < size && !exchange->reply_error;) {
        const ssize_t count = weft_file_read(file, piece, MIN(size - done, sizeof piece),
                                             (int64_t)(offset + done), exchange_deadline(exchange));

        if (count <= 0)
            return exchange->reply_error = count < 0 ? (int)count : -ENODATA;
        exchange_write(exchange, &exchange->extras.writer, piece, (size_t)count);
        done += (uint64_t)count;
    }
    return exchange->reply_error;
}

static int note_sent(struct exchange *exchange, ssize_t result, uint64_t size)
{
    if (result < 0)
        return exchange->reply_error = (int)result;
    exchange->extras.writer.left -= size;
    exchange->head.request.reply_size += size;
    return 0;
}

int exchange_write_file(struct exchange *exchange, const weft_file *file, uint64_t offset,
                        uint64_t size)
{
    if (exchange->stream)
        return copy_file(exchange, file, offset, size);
    return note_sent(exchange,
                     weft_file_stream(file, exchange->head.request.conn, (int64_t)offset, size,
                                      exchange->idle_timeout, WEFT_FOREVER),
                     size);
}

/* On a connection it need not wait: what went before it has, and it takes no more memory. */
int exchange_write_buffer(struct exchange *exchange, weft_buffer *buffer, size_t offset,
                          size_t size)
{
    weft_conn *conn = exchange->head.request.conn;

    if (exchange->stream)
        return exchange_write(exchange, &exchange->extras.writer,
                              (const char *)buffer->data + offset, size);
    return note_sent(
        exchange, conn_write_status(conn) ?: conn_queue_buffer(conn, buffer, offset, size), size);
}

static bool is_whole(const struct extras *extras, int result)
{
    if (extras->gzip && extras->left_to_gzip != WEFT_HTTP_UNKNOWN_LENGTH)
        return extras->left_to_gzip == 0;
    return extras->writer.framing == HTTP_BY_LENGTH ? extras->writer.left == 0 : result >= 0;
}

/* A close shows that a length or chunks were cut short. Without those, only a reset can. */
static void cut_stream(struct exchange *exchange, int result)
{
    exchange->head.keep_alive = false;
    if (IS_HTTP2(exchange->stream))
        http2_cut_output(exchange->stream);
    else if (exchange->extras.writer.framing == HTTP_BY_CLOSE)
        exchange->reply_error = result < 0 ? result : -ENODATA;
}

void exchange_end_stream(struct exchange *exchange, int result)
{
    struct extras *extras = &exchange->extras;
    const bool whole = is_whole(extras, result);

    if (extras->gzip && whole)
        gzip_write(exchange, span_of(""), CODEC_FINISH);
    gzip_end(exchange);
    extras->streaming = false;
    if (exchange->reply_error)
        return;
    if (!whole)
        cut_stream(exchange, result);
    else if (extras->writer.framing == HTTP_BY_CHUNKS)
        exchange->reply_error =
            (exchange->stream ? 0 : await_connection_room(exchange))
                ?: http_writer_end(&extras->writer, exchange->head.request.conn,
                                   (weft_span){exchange->added, extras->added.size}, WEFT_FOREVER);
}
