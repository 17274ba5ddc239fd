/* An HTTP connection: one request after another, and no fiber in between. */
#include "http/exchange.h"

/* What becomes of the connection after a request. An error resets it. */
enum outcome { CLOSE, GO_ON };

/* The status for a request that could not be read, or got no reply. */
static int status_for(int error)
{
    switch (error) {
    case -EMSGSIZE:
        return 413;
    case -ETIMEDOUT:
        return 408;
    case -EBADMSG:
    case -ENODATA:
        return 400;
    default:
        return 500;
    }
}

/* Parses again only when a line has ended, so a head sent byte by byte costs little more. */
static int await_head(struct exchange *exchange, weft_span *input)
{
    weft_conn *conn = exchange->head.request.conn;
    const weft_time deadline = time_add(conn->net->scheduler->now, exchange->config.head_timeout);
    int result = HTTP_INCOMPLETE;

    for (size_t seen = 0; result == HTTP_INCOMPLETE; seen = input->size) {
        const void *data = NULL;
        const ssize_t size = weft_peek(conn, &data, seen + 1, deadline);

        if (unlikely(size <= 0))
            return status_for((int)size);
        *input = (weft_span){data, (size_t)size};
        if (likely(seen == 0) || input->size >= HTTP_MAX_HEAD ||
            memchr(input->data + seen, '\n', input->size - seen))
            result = http_parse_head(&exchange->head, input->data, input->size);
    }
    return result;
}

static inline int call_handler(struct exchange *exchange)
{
    exchange->config.handler(&exchange->head.request, exchange->config.arg);
    if (unlikely(!exchange->replied))
        exchange_reply_status(exchange, status_for(exchange->body_error));
    if (unlikely(exchange->reply_error))
        return exchange->reply_error;
    return exchange->head.keep_alive ? GO_ON : CLOSE;
}

/* Reading a body moves the input on, so the head is copied out of its way first. */
SLOW_PATH static int serve_streamed(struct exchange *exchange, weft_span input)
{
    struct http_head *head = &exchange->head;
    char *copy = malloc(head->size);

    if (!copy)
        return -ENOMEM;
    http_parse_head(head, memcpy(copy, input.data, head->size), head->size);
    weft_consume(head->request.conn, head->size);
    exchange->left = head->content_length;
    exchange->more_chunks = head->chunked;
    exchange->chunked_sum = 0;
    exchange->collected = NULL;

    int outcome = call_handler(exchange);

    if (outcome == GO_ON && exchange_skip_body(exchange) < 0)
        outcome = CLOSE;
    free(exchange->collected);
    free(copy);
    return outcome;
}

SLOW_PATH static int refuse(struct exchange *exchange, int status)
{
    weft_conn *conn = exchange->head.request.conn;

    if (conn->error)
        return conn->error;
    conn->net->scheduler->counters.http_refusals++;
    exchange->head = (struct http_head){.request.conn = conn};
    return exchange_reply_status(exchange, status);
}

static inline int serve_request(struct exchange *exchange)
{
    struct http_head *head = &exchange->head;
    weft_conn *conn = head->request.conn;
    weft_span input = {0};

    exchange->at_hand = span_of("");
    exchange->left = exchange->added_size = 0;
    exchange->body_error = exchange->reply_error = 0;
    exchange->more_chunks = exchange->replied = false;

    const int status = await_head(exchange, &input);

    if (unlikely(status != HTTP_COMPLETE))
        return refuse(exchange, status);
    if (unlikely(head->content_length > exchange->config.max_body_size))
        return refuse(exchange, 413);
    conn->net->scheduler->counters.http_requests++;
    if (unlikely(head->chunked || head->content_length > input.size - head->size))
        return serve_streamed(exchange, input);
    exchange->at_hand = (weft_span){input.data + head->size, head->content_length};

    const int outcome = call_handler(exchange);

    weft_consume(conn, head->size + head->content_length);
    return outcome;
}

/* Line ends before a request are ignored (RFC 9112, section 2.2), and do not start its clock. */
static inline bool has_request(weft_conn *conn)
{
    while (conn->input.bytes > 0 &&
           unlikely(*conn->input.head->data == '\r' || *conn->input.head->data == '\n'))
        weft_consume(conn, 1);
    return conn->input.bytes > 0;
}

int weft_http_connection(weft_conn *conn, void *config)
{
    const weft_http_config *given = config;
    struct exchange exchange;

    exchange.config = (weft_http_config){
        .handler = given->handler,
        .arg = given->arg,
        .max_body_size = given->max_body_size ? given->max_body_size : 16 * MIB,
        .head_timeout = given->head_timeout ? given->head_timeout : 10 * WEFT_SECOND,
        .idle_timeout = given->idle_timeout ? given->idle_timeout : 60 * WEFT_SECOND,
    };
    exchange.head.request.conn = conn;

    /* The old deadline stands unless a request is served. */
    weft_time idle_deadline = MIN(conn->timer.deadline, exchange_deadline(&exchange));

    while (has_request(conn)) {
        const int outcome = serve_request(&exchange);

        if (outcome != GO_ON)
            return outcome;
        idle_deadline = exchange_deadline(&exchange);
    }
    return weft_idle(conn, idle_deadline);
}

int weft_http_serve(const char *address, weft_http_handler *handler, void *arg)
{
    return weft_serve(address, weft_http_connection,
                      &(weft_http_config){.handler = handler, .arg = arg});
}
