/* Writing a reply's head, straight into the connection's output queue. */
#pragma once

#include "http/core/exchange.h"
#include "http/core/status.h"

enum { FIXED_HEAD_ROOM = 224 }; /* the status line and the fields that are always there */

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

    if (!extras->added.has_server)
        at = put_text(at, "\r\nServer: weft");
    if (!extras->added.has_date)
        at = put_date(at, exchange->head.request.conn->net);
    if (!extras->added.has_type)
        at = put_type(at, type);
    return put(at, (weft_span){exchange->added, extras->added.size});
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

/* Whether the next request could not be found, or should go elsewhere. */
static inline bool must_close(const struct exchange *exchange)
{
    const struct http_head *head = &exchange->head;

    return head->request.conn->net->reactor->stopping ||
           (exchange->has_reader &&
            (exchange->body_error || (head->expects_continue && exchange_body_pending(exchange))));
}

/* With as much of the body as is given. Precondition: conn_await_room has just succeeded. */
HOT_PATH int http1_queue_head(struct exchange *exchange, int status, weft_span type,
                              uint64_t length, weft_span body)
{
    weft_conn *conn = exchange->head.request.conn;
    const size_t added_size = unlikely(exchange->has_extras) ? exchange->extras.added.size : 0;
    char *start = (char *)conn_reserve(conn, FIXED_HEAD_ROOM + type.size + added_size + body.size);

    if (unlikely(!start))
        return -ENOMEM;
    if (unlikely(must_close(exchange)))
        exchange->head.keep_alive = false;

    char *end = put_head(start, exchange, status, type, length);

    if (body.size > 0)
        end = put(end, body);
    conn_commit(conn, (size_t)(end - start));
    return 0;
}
