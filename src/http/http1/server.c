/* An HTTP connection: one request after another, and no fiber in between. */
#include "http/core/access_log.h"

/* What becomes of the connection after a request. An error resets it. */
enum outcome { CLOSE, GO_ON, UPGRADED };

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
    case -ENOMEM:
    case -ENOBUFS:
        return 503;
    default:
        return 500;
    }
}

static inline int await_head(struct exchange *exchange, weft_span *input)
{
    weft_conn *conn = exchange->head.request.conn;
    weft_time deadline = WEFT_FOREVER; /* the first bytes are here already */

    for (;;) {
        const ssize_t size = http_peek_more(conn, input, deadline);

        if (unlikely(size <= 0))
            return status_for((int)size);

        const int result = http_parse_head(&exchange->head, input->data, input->size);
        const weft_time timeout = exchange->config->head_timeout;

        if (likely(result != HTTP_INCOMPLETE))
            return result;
        if (deadline == WEFT_FOREVER)
            deadline = time_add(conn->net->scheduler->now, timeout ? timeout : 10 * WEFT_SECOND);
    }
}

static inline int outcome_of(const struct exchange *exchange)
{
    if (unlikely(exchange->reply_error))
        return exchange->reply_error;
    return exchange->head.keep_alive ? GO_ON : CLOSE;
}

/* After a handler that did more than give a plain reply, or less. */
SLOW_PATH static int tidy_up(struct exchange *exchange, int result)
{
    const struct extras *extras = exchange_extras(exchange);

    if (!exchange->status) {
        exchange_drop_fields(exchange);
        weft_http_reply_status(&exchange->head.request, status_for(exchange->body_error));
    } else if (extras->streaming) {
        exchange_end_stream(exchange, result);
    }
    exchange_drop_extras(exchange);
    return extras->upgraded && !exchange->reply_error ? UPGRADED : outcome_of(exchange);
}

static inline int call_handler(struct exchange *exchange)
{
    weft_request *request = &exchange->head.request;
    const int result =
        scheduler_may_shed(request->conn->net->scheduler) && weft_should_shed(request->conn)
            ? weft_http_reply_status(request, 503)
            : exchange->config->handler(request, exchange->config->arg);

    if (unlikely(!exchange->status || exchange->has_extras))
        return tidy_up(exchange, result);
    return outcome_of(exchange);
}

SLOW_PATH static int answer_and_log(struct exchange *exchange)
{
    const struct access access = access_begin(exchange);
    const int outcome = call_handler(exchange);

    access_log(&access, exchange);
    return outcome;
}

static inline int answer(struct exchange *exchange)
{
    exchange->head.request.conn->net->scheduler->counters.http_requests++;
    return exchange->config->access_log ? answer_and_log(exchange) : call_handler(exchange);
}

/* Ends the connection with a status of the server's own. */
SLOW_PATH static int refuse(struct exchange *exchange, int status)
{
    weft_conn *conn = exchange->head.request.conn;

    if (conn->error || conn->net->scheduler->running->cancelled)
        return conn->error ? conn->error : -ECANCELED;
    conn->net->scheduler->counters.http_refusals++;
    exchange->head.keep_alive = false;

    const int error = weft_http_reply_status(&exchange->head.request, status);

    if (exchange->config->access_log) {
        const struct access access = access_begin(exchange);

        access_log(&access, exchange);
    }
    return error;
}

/* All that is kept of a head that could not be parsed is its first line, for the log. */
SLOW_PATH static int refuse_head(struct exchange *exchange, int status)
{
    weft_conn *conn = exchange->head.request.conn;
    weft_span line = span_of("");

    if (conn->input.bytes > 0)
        line = (weft_span){(const char *)conn->input.head->data, conn->input.head->size};
    for (size_t i = 0; i < line.size; i++)
        if (line.data[i] == '\r' || line.data[i] == '\n')
            line.size = i;
    exchange->head = (struct http_head){
        .request.conn = conn,
        .target = line,
        .is_head = line.size > 4 && memcmp(line.data, "HEAD ", 5) == 0,
    };
    return refuse(exchange, status);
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
    exchange->has_reader = true;
    exchange->reader = head->chunked
                           ? http_reader_for(HTTP_BY_CHUNKS, exchange_max_body_size(exchange))
                           : http_reader_for(HTTP_BY_LENGTH, head->content_length);
    exchange->collection = (struct http_collection){0};
    exchange->patience = exchange->idle_timeout;
    if (head->chunked || head->content_length > CONN_SHORT_READ)
        conn_limit_read_ahead(head->request.conn, 0);

    int outcome = answer(exchange);

    if (outcome == GO_ON && exchange_skip_body(exchange) < 0)
        outcome = CLOSE;
    free(exchange->reader.trailers);
    http_state_of(head->request.conn->net)->gathered_bytes -= exchange->collection.size;
    http_collection_free(&exchange->collection);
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

    exchange->body_error = exchange->reply_error = exchange->status = 0;
    exchange->has_extras = exchange->has_reader = false;

    const int status = await_head(exchange, &input);

    if (unlikely(status != HTTP_COMPLETE))
        return refuse_head(exchange, status);
    if (head->content_length > 0 &&
        unlikely(head->content_length > exchange_max_body_size(exchange)))
        return refuse(exchange, 413);
    if (unlikely(head->chunked || head->content_length > input.size - head->size))
        return serve_streamed(exchange, input);
    exchange->at_hand = (weft_span){input.data + head->size, head->content_length};
    read_just_past(head->request.conn, head->size + head->content_length);

    const int outcome = answer(exchange);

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
    const weft_http_config *given = config;
    struct exchange exchange;

    exchange.config = given;
    exchange.idle_timeout = given->idle_timeout ? given->idle_timeout : 60 * WEFT_SECOND;
    exchange.head.request.conn = conn;

    /* The old deadline stands unless a request is served. */
    weft_time idle_deadline = MIN(conn->timer.deadline, exchange_deadline(&exchange));

    read_just_past(conn, 0);
    while (has_request(conn)) {
        if (unlikely(conn_unsent(conn) >= CONN_SHORT_OUTPUT) && conn_may_pause(conn))
            return await_client(conn, exchange.idle_timeout);

        const int outcome = serve_request(&exchange);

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
