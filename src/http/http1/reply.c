/* Writing a reply, straight into the connection's output queue. */
#include "http/core/exchange.h"
#include "http/core/span.h"
#include "http/core/status.h"

enum {
    FIXED_HEAD_ROOM = 224, /* the status line and the fields that are always there */
    INLINE_BODY = 8 * 1024,
    LARGEST_WRITE = 128 * 1024,
};

SLOW_PATH static char *put_any_status(char *at, int status)
{
    return put_status(at, status);
}

static inline char *put_date(char *at, struct net *net)
{
    return put(put_text(at, "\r\nDate: "), (weft_span){http_date(net), DATE_SIZE});
}

static inline char *put_type(char *at, weft_span type)
{
    return type.size > 0 ? put(put_text(at, "\r\nContent-Type: "), type) : at;
}

/* A field that the handler has added takes the place of the server's own. */
SLOW_PATH static char *put_own_and_added(char *at, const struct exchange *exchange, weft_span type)
{
    const struct extras *extras = &exchange->extras;

    if (!extras->added_server)
        at = put_text(at, "\r\nServer: weft");
    if (!extras->added_date)
        at = put_date(at, exchange->head.request.conn->net);
    if (!extras->added_type)
        at = put_type(at, type);
    return put(at, (weft_span){exchange->added, extras->added_size});
}

HOT_PATH char *put_head(char *at, const struct exchange *exchange, int status, weft_span type,
                        uint64_t length)
{
    const struct http_head *head = &exchange->head;

    at = put_text(at, "HTTP/1.1 ");
    at = likely(status == 200) ? put_status(at, 200) : put_any_status(at, status);
    if (unlikely(exchange->has_extras))
        at = put_own_and_added(at, exchange, type);
    else
        at = put_type(put_date(put_text(at, "\r\nServer: weft"), head->request.conn->net), type);
    if (likely(status_has_content(status))) {
        if (likely(length != WEFT_HTTP_UNKNOWN_LENGTH))
            at = put_number(put_text(at, "\r\nContent-Length: "), length);
        else if (!head->old_version)
            at = put_text(at, "\r\nTransfer-Encoding: chunked");
    }
    if (unlikely(!head->keep_alive))
        at = put_text(at, "\r\nConnection: close");
    else if (unlikely(head->old_version))
        at = put_text(at, "\r\nConnection: keep-alive");
    return put_text(at, "\r\n\r\n");
}

/* Waits for as long as the client keeps taking something. */
static inline int await_room(const struct exchange *exchange)
{
    weft_conn *conn = exchange->head.request.conn;

    for (;;) {
        const size_t backlog = likely(!conn_output_is_full(conn)) ? 0 : conn_backlog(conn);
        const int error = conn_await_room(conn, exchange_deadline(exchange));

        if (likely(error != -ETIMEDOUT) || conn_backlog(conn) >= backlog)
            return error;
    }
}

/* Whether the next request could not be found, or should go elsewhere. */
static inline bool must_close(const struct exchange *exchange)
{
    const struct http_head *head = &exchange->head;

    return head->request.conn->net->reactor->stopping ||
           (exchange->has_reader &&
            (exchange->body_error || (head->expects_continue && exchange_body_pending(exchange))));
}

/* Queues the head, and with it as much of the body as is given. */
HOT_PATH int queue_head(struct exchange *exchange, int status, weft_span type, uint64_t length,
                        weft_span body)
{
    weft_conn *conn = exchange->head.request.conn;

    exchange->status = (uint16_t)status;
    exchange->sent = body.size;
    if (unlikely(must_close(exchange)))
        exchange->head.keep_alive = false;

    const int error = await_room(exchange);

    if (unlikely(error))
        return exchange->reply_error = error;

    const size_t added_size = unlikely(exchange->has_extras) ? exchange->extras.added_size : 0;
    char *start = (char *)conn_reserve(conn, FIXED_HEAD_ROOM + type.size + added_size + body.size);

    if (unlikely(!start))
        return exchange->reply_error = -ENOMEM;

    char *end = put_head(start, exchange, status, type, length);

    if (body.size > 0)
        end = put(end, body);
    conn_commit(conn, (size_t)(end - start));
    return 0;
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
    if (unlikely(exchange->status))
        return -EALREADY;
    if (unlikely(status < 200 || status > 599 || !http_is_content_type(type)))
        return -EINVAL;
    return 0;
}

static inline bool sends_body(const struct exchange *exchange, int status)
{
    return status_has_content(status) && !exchange->head.is_head;
}

static int write_body(struct exchange *exchange, struct http_writer *writer, const char *data,
                      size_t size)
{
    for (size_t done = 0, part; done < size && !exchange->reply_error; done += part) {
        exchange->reply_error = await_room(exchange);
        part = MIN(size - done, MIN(LARGEST_WRITE, conn_output_limit(exchange->head.request.conn)));
        if (!exchange->reply_error)
            exchange->reply_error = http_writer_write(writer, exchange->head.request.conn,
                                                      data + done, part, WEFT_FOREVER);
        if (!exchange->reply_error)
            exchange->sent += part;
    }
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
    if (unlikely(!sends_body(exchange, status)))
        return queue_bare_head(exchange, status, type, size);
    if (likely(size <= INLINE_BODY))
        return queue_head(exchange, status, type, size, (weft_span){body, size});
    queue_bare_head(exchange, status, type, size);
    return write_body(exchange, &(struct http_writer){HTTP_BY_LENGTH, size}, body, size);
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
    if (sends_body(exchange, status)) {
        struct extras *extras = exchange_extras(exchange);

        extras->streaming = true;
        extras->writer = (struct http_writer){HTTP_BY_LENGTH, length};
        if (length == WEFT_HTTP_UNKNOWN_LENGTH)
            extras->writer.framing = exchange->head.old_version ? HTTP_BY_CLOSE : HTTP_BY_CHUNKS;
        if (extras->writer.framing == HTTP_BY_CLOSE)
            exchange->head.keep_alive = false;
    }
    return queue_bare_head(exchange, status, type, length);
}

int weft_http_write(weft_request *request, const void *data, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    struct extras *extras = exchange_extras(exchange);

    net_check_owner(request->conn->net, __func__);
    if (!extras->streaming)
        return exchange->status && !sends_body(exchange, exchange->status) ? -ENODATA : -EINVAL;
    if (extras->writer.framing == HTTP_BY_LENGTH && size > extras->writer.left)
        return -EMSGSIZE;
    return write_body(exchange, &extras->writer, data, size);
}

int exchange_write_file(struct exchange *exchange, const weft_file *file, uint64_t offset,
                        uint64_t size)
{
    const ssize_t sent = weft_file_stream(file, exchange->head.request.conn, (int64_t)offset, size,
                                          exchange->idle_timeout, WEFT_FOREVER);

    if (sent < 0)
        return exchange->reply_error = (int)sent;
    exchange->extras.writer.left -= size;
    exchange->sent += size;
    return 0;
}

/* A close shows that a length or chunks were cut short. Without those, only a reset can. */
void exchange_end_stream(struct exchange *exchange, int result)
{
    struct http_writer *writer = &exchange->extras.writer;
    const bool whole = writer->framing == HTTP_BY_LENGTH ? writer->left == 0 : result >= 0;

    if (exchange->reply_error)
        return;
    if (!whole) {
        exchange->head.keep_alive = false;
        exchange->reply_error = writer->framing == HTTP_BY_CLOSE ? result : 0;
    } else if (writer->framing == HTTP_BY_CHUNKS) {
        exchange->reply_error = await_room(exchange);
        if (!exchange->reply_error)
            exchange->reply_error =
                http_writer_end(writer, exchange->head.request.conn, span_of(""), WEFT_FOREVER);
    }
}

/* Where to write that much of added fields, or NULL. */
static char *claim_room(struct exchange *exchange, size_t size)
{
    struct extras *extras = exchange_extras(exchange);

    if (size > sizeof exchange->added - extras->added_size)
        return NULL;
    extras->added_size += size;
    return exchange->added + extras->added_size - size;
}

int exchange_add_lines(struct exchange *exchange, weft_span lines)
{
    char *at = claim_room(exchange, lines.size);

    if (!at)
        return -EMSGSIZE;
    put(at, lines);
    return 0;
}

int weft_http_add_field(weft_request *request, weft_http_field field)
{
    struct exchange *exchange = exchange_of(request);
    struct extras *extras = exchange_extras(exchange);

    if (exchange->status)
        return -EALREADY;
    if (is_called(field.name, "Connection") && is_called(field.value, "close")) {
        exchange->head.keep_alive = false;
        return 0;
    }
    if (!http_may_add(field))
        return -EINVAL;

    char *at = claim_room(exchange, field_size(field));

    if (!at)
        return -EMSGSIZE;
    put_field(at, field);
    extras->added_date |= is_called(field.name, "Date");
    extras->added_server |= is_called(field.name, "Server");
    extras->added_type |= is_called(field.name, "Content-Type");
    return 0;
}

int weft_http_add_header(weft_request *request, const char *name, const char *value)
{
    return weft_http_add_field(request, (weft_http_field){span_of(name), span_of(value)});
}
