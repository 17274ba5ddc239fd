/* Writing a reply, straight into the connection's output queue. */
#include "http/exchange.h"

enum {
    FIXED_HEAD_ROOM = 224, /* the status line and the fields that are always there */
    MAX_CONTENT_TYPE = 1024,
    INLINE_BODY = 8 * 1024,
};

/* clang-format off */
#define FOR_EACH_STATUS(X) \
    X(200, "OK") \
    X(201, "Created") \
    X(202, "Accepted") \
    X(204, "No Content") \
    X(206, "Partial Content") \
    X(301, "Moved Permanently") \
    X(302, "Found") \
    X(303, "See Other") \
    X(304, "Not Modified") \
    X(307, "Temporary Redirect") \
    X(308, "Permanent Redirect") \
    X(400, "Bad Request") \
    X(401, "Unauthorized") \
    X(403, "Forbidden") \
    X(404, "Not Found") \
    X(405, "Method Not Allowed") \
    X(408, "Request Timeout") \
    X(409, "Conflict") \
    X(413, "Content Too Large") \
    X(414, "URI Too Long") \
    X(417, "Expectation Failed") \
    X(429, "Too Many Requests") \
    X(431, "Request Header Fields Too Large") \
    X(500, "Internal Server Error") \
    X(501, "Not Implemented") \
    X(502, "Bad Gateway") \
    X(503, "Service Unavailable") \
    X(504, "Gateway Timeout") \
    X(505, "HTTP Version Not Supported")
/* clang-format on */

static inline char *put(char *at, weft_span text)
{
    return mempcpy(at, text.data, text.size);
}

static inline char *put_text(char *at, const char *text)
{
    return put(at, span_of(text));
}

static inline char *put_number(char *at, uint64_t number)
{
    char *end = at + 1;

    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > at; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

/* The code and its reason, which may be empty (RFC 9112, section 4). */
static inline char *put_status(char *at, int status)
{
    switch (status) {
#define STATUS_CASE(code, reason)                                                                  \
    case code:                                                                                     \
        return put_text(at, #code " " reason);
        FOR_EACH_STATUS(STATUS_CASE)
#undef STATUS_CASE
    default:
        return put_text(put_number(at, (uint64_t)status), " ");
    }
}

static bool has_content(int status)
{
    return status != 204 && status != 304;
}

static inline char *put_head(char *at, const struct exchange *exchange, int status, weft_span type,
                             size_t size)
{
    struct net *net = exchange->head.request.conn->net;

    at = put_status(put_text(at, "HTTP/1.1 "), status);
    at = put_text(at, "\r\nServer: weft\r\nDate: ");
    at = put(at, (weft_span){date_text(&net->date, net->scheduler->now), DATE_SIZE});
    if (type.size > 0)
        at = put(put_text(at, "\r\nContent-Type: "), type);
    if (has_content(status))
        at = put_number(put_text(at, "\r\nContent-Length: "), size);
    if (!exchange->head.keep_alive)
        at = put_text(at, "\r\nConnection: close");
    else if (exchange->head.old_version)
        at = put_text(at, "\r\nConnection: keep-alive");
    if (exchange->added_size > 0)
        at = put(at, (weft_span){exchange->added, exchange->added_size});
    return put_text(at, "\r\n\r\n");
}

/* Waits for as long as the client keeps taking something. */
static inline int await_room(const struct exchange *exchange)
{
    weft_conn *conn = exchange->head.request.conn;

    for (;;) {
        const size_t backlog =
            likely(conn_unsent(conn) < CONN_OUTPUT_LIMIT) ? 0 : conn_backlog(conn);
        const int error = conn_await_room(conn, exchange_deadline(exchange));

        if (likely(error != -ETIMEDOUT) || conn_backlog(conn) >= backlog)
            return error;
    }
}

static int write_long_body(const struct exchange *exchange, const char *body, size_t size)
{
    ssize_t result = 0;

    for (size_t done = 0; done < size && result >= 0; done += CONN_OUTPUT_LIMIT)
        if ((result = await_room(exchange)) == 0)
            result = weft_write(exchange->head.request.conn, body + done,
                                MIN(size - done, CONN_OUTPUT_LIMIT), 0);
    return (int)MIN(result, 0);
}

/* Whether the next request could not be found, or should go elsewhere. */
static inline bool must_close(const struct exchange *exchange)
{
    const struct http_head *head = &exchange->head;

    return head->request.conn->net->reactor->stopping || exchange->body_error ||
           (head->expects_continue && exchange_body_pending(exchange));
}

int weft_http_reply(weft_request *request, int status, const char *content_type, const void *body,
                    size_t size)
{
    struct exchange *exchange = exchange_of(request);
    const weft_span type = span_of(content_type ? content_type : "");
    const size_t sent_size =
        has_content(status) && !weft_span_is(request->method, "HEAD") ? size : 0;
    const size_t inline_size = sent_size <= INLINE_BODY ? sent_size : 0;

    net_check_owner(request->conn->net, __func__);
    if (unlikely(exchange->replied))
        return -EALREADY;
    if (unlikely(status < 200 || status > 599 || type.size > MAX_CONTENT_TYPE ||
                 !http_is_field_text(type)))
        return -EINVAL;
    exchange->replied = true;
    if (unlikely(must_close(exchange)))
        exchange->head.keep_alive = false;
    exchange->reply_error = await_room(exchange);
    if (unlikely(exchange->reply_error))
        return exchange->reply_error;

    char *start = (char *)conn_reserve(request->conn, FIXED_HEAD_ROOM + type.size +
                                                          exchange->added_size + inline_size);

    if (unlikely(!start))
        return exchange->reply_error = -ENOMEM;

    char *end = put_head(start, exchange, status, type, size);

    if (inline_size > 0)
        end = put(end, (weft_span){body, inline_size});
    conn_commit(request->conn, (size_t)(end - start));
    if (sent_size > inline_size)
        exchange->reply_error = write_long_body(exchange, body, size);
    return exchange->reply_error;
}

int exchange_reply_status(struct exchange *exchange, int status)
{
    char text[64];
    const char *end = put_text(put_status(text, status), "\n");

    exchange->added_size = 0;
    return weft_http_reply(&exchange->head.request, status, "text/plain", text,
                           (size_t)(end - text));
}

static bool frames_reply(weft_span name)
{
    return http_equal_ignoring_case(name, span_of("Content-Length")) ||
           http_equal_ignoring_case(name, span_of("Transfer-Encoding")) ||
           http_equal_ignoring_case(name, span_of("Connection"));
}

int weft_http_add_header(weft_request *request, const char *name, const char *value)
{
    struct exchange *exchange = exchange_of(request);
    const size_t size = strlen("\r\n: ") + strlen(name) + strlen(value);
    char *at = exchange->added + exchange->added_size;

    if (exchange->replied)
        return -EALREADY;
    if (!http_is_token(span_of(name)) || !http_is_field_text(span_of(value)) ||
        frames_reply(span_of(name)))
        return -EINVAL;
    if (size > sizeof exchange->added - exchange->added_size)
        return -EMSGSIZE;
    put_text(put_text(put_text(put_text(at, "\r\n"), name), ": "), value);
    exchange->added_size += size;
    return 0;
}
