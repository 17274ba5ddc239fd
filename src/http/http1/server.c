/* An HTTP/1.1 connection: one request after another, and no fiber in between. */
#include "http/http2/server.h"
#include "http/core/answer.h"

static inline int await_head(struct exchange *exchange, weft_span *input)
{
    weft_conn *conn = exchange->head.request.conn;
    weft_time deadline = WEFT_FOREVER; /* the first bytes are here already */

    for (;;) {
        const ssize_t size = http_peek_more(conn, input, deadline);

        if (unlikely(size <= 0))
            return http_status_for((int)size);

        const int result = http_parse_head(&exchange->head, input->data, input->size);

        if (likely(result != HTTP_INCOMPLETE))
            return result;
        if (deadline == WEFT_FOREVER)
            deadline = time_add(conn->net->scheduler->now, http_head_timeout(exchange->config));
    }
}

/* Beside those of enum outcome. */
enum { SPEAKS_HTTP2 = UPGRADED + 1 };

/* HTTP/2's preface is made to look like a request of another version (RFC 9113, section 3.4). */
SLOW_PATH static int refuse_head(struct exchange *exchange, int status)
{
    const struct queue *input = &exchange->head.request.conn->input;
    const weft_span text = input->bytes > 0
                               ? (weft_span){(const char *)input->head->data, input->head->size}
                               : span_of("");

    if (HAVE_NGHTTP2 && !exchange->config->only_http1 && text.size >= strlen(HTTP2_PREFACE_START) &&
        memcmp(text.data, HTTP2_PREFACE_START, strlen(HTTP2_PREFACE_START)) == 0)
        return SPEAKS_HTTP2;
    return exchange_refuse_head(exchange, text, status);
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
    exchange->at_hand = span_of("");
    exchange_begin_body(
        exchange, head->chunked ? http_reader_for(HTTP_BY_CHUNKS, exchange_max_body_size(exchange))
                                : http_reader_for(HTTP_BY_LENGTH, head->content_length));
    if (head->chunked || head->content_length > CONN_SHORT_READ)
        conn_limit_read_ahead(head->request.conn, 0);

    int outcome = exchange_answer(exchange);

    if (outcome == GO_ON && exchange_skip_body(exchange) < 0)
        outcome = CLOSE;
    exchange_end_body(exchange);
    conn_limit_read_ahead(head->request.conn, CONN_SHORT_INPUT);
    free(copy);
    return outcome;
}

/* A request stays in the input while it is handled, and a client's leaving must still be seen. */
static inline void read_just_past(weft_conn *conn, size_t request_size)
{
    if (unlikely(request_size > CONN_SHORT_INPUT / 2))
        conn_limit_read_ahead(conn, request_size + CONN_SHORT_INPUT / 2);
    else if (unlikely(conn->read_ahead != 1))
        conn_limit_read_ahead(conn, CONN_SHORT_INPUT);
}

static inline int serve_request(struct exchange *exchange)
{
    struct http_head *head = &exchange->head;
    weft_span input = {0};

    exchange_reset(exchange);

    const int status = await_head(exchange, &input);

    if (unlikely(status != HTTP_COMPLETE))
        return refuse_head(exchange, status);
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): no error is COMPLETE */
    if (head->content_length > 0 &&
        unlikely(head->content_length > exchange_max_body_size(exchange)))
        return exchange_refuse(exchange, 413);
    if (unlikely(head->chunked || head->content_length > input.size - head->size))
        return serve_streamed(exchange, input);
    exchange->at_hand = (weft_span){input.data + head->size, head->content_length};
    read_just_past(head->request.conn, head->size + head->content_length);

    const int outcome = exchange_answer(exchange);

    weft_consume(head->request.conn, head->size + head->content_length);
    return outcome;
}

/* The new handler is called as if the connection had been served by it all along. */
SLOW_PATH static int hand_over(weft_conn *conn, const struct extras *extras)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): no error is UPGRADED */
    conn->serve = extras->upgraded;
    conn->serve_arg = extras->upgraded_arg;
    conn->input_moved = false;
    conn->at_stop = AT_STOP_CALL;
    conn_limit_read_ahead(conn, 0);
    return conn->serve(conn, conn->serve_arg);
}

/* Line ends before a request are ignored (RFC 9112, section 2.2), and do not start its clock. */
static inline bool has_request(weft_conn *conn)
{
    while (conn->input.bytes > 0 &&
           unlikely(*conn->input.head->data == '\r' || *conn->input.head->data == '\n'))
        weft_consume(conn, 1);
    return conn->input.bytes > 0;
}

/* Requests are answered ahead only while the client takes the replies. Waiting holds no stack. */
SLOW_PATH static int await_client(weft_conn *conn, weft_time idle_timeout)
{
    enum { PROGRESS_CHECKS = 4 };
    const weft_time now = conn->net->scheduler->now;

    if (now - conn->progress_at >= idle_timeout && !conn_check_progress(conn))
        return -ETIMEDOUT;
    return conn_idle_until_sent(conn, time_add(now, idle_timeout / PROGRESS_CHECKS));
}

int weft_http_connection(weft_conn *conn, void *config)
{
    struct exchange exchange;

    exchange_init(&exchange, config, conn, NULL);

    /* The old deadline stands unless a request is served. */
    weft_time idle_deadline = MIN(conn->timer.deadline, exchange_deadline(&exchange));

    read_just_past(conn, 0);
    while (has_request(conn)) {
        if (unlikely(conn_unsent(conn) >= CONN_SHORT_OUTPUT) && conn_may_pause(conn))
            return await_client(conn, exchange.idle_timeout);

        const int outcome = serve_request(&exchange);

        if (HAVE_NGHTTP2 && unlikely(outcome == SPEAKS_HTTP2))
            return http2_serve(conn, config);
        if (unlikely(outcome != GO_ON))
            return outcome == UPGRADED ? hand_over(conn, &exchange.extras) : outcome;
        idle_deadline = exchange_deadline(&exchange);
    }
    return weft_idle(conn, idle_deadline);
}

int weft_http_serve(const char *address, weft_http_handler *handler, void *arg)
{
    return weft_serve(address, weft_http_connection,
                      &(weft_http_config){.handler = handler, .arg = arg});
}
