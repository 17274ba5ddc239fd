/* The replies that the server makes itself, and what follows a handler. */
#include "http/core/answer.h"

#include "http/core/access_log.h"

int http_status_for(int error)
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

/* The cancel was only for the handler. The reply must still be delivered. */
static void lift_deadline(struct exchange *exchange)
{
    struct scheduler *scheduler = exchange->head.request.conn->net->scheduler;

    timer_cancel(&exchange->timer);
    if (exchange->extras.deadline_passed)
        scheduler->running->cancelled = scheduler->cancelling;
}

static int status_for_silence(const struct exchange *exchange)
{
    if (!exchange->extras.deadline_passed)
        return http_status_for(exchange->body_error);
    return exchange->body_error ? 408 : 503;
}

static int end_reply(struct exchange *exchange, int result)
{
    const struct extras *extras = exchange_extras(exchange);

    if (!exchange_has_replied(exchange)) {
        exchange_drop_fields(exchange);
        weft_http_reply_status(&exchange->head.request, status_for_silence(exchange));
    } else if (extras->streaming) {
        exchange_end_stream(exchange, result);
    }
    if (exchange->head.request.deadline != WEFT_FOREVER)
        lift_deadline(exchange);
    return extras->upgraded && !exchange->reply_error ? UPGRADED : exchange_outcome(exchange);
}

int exchange_tidy_up(struct exchange *exchange, int result)
{
    const int outcome = end_reply(exchange, result);

    exchange_drop_extras(exchange);
    return outcome;
}

int exchange_answer_and_log(struct exchange *exchange)
{
    const struct access access = access_begin(exchange);
    const int outcome = end_reply(exchange, exchange_call_handler(exchange));

    access_log(&access, exchange);
    exchange_drop_extras(exchange);
    return outcome;
}

int exchange_refuse(struct exchange *exchange, int status)
{
    weft_conn *conn = exchange->head.request.conn;
    struct scheduler *scheduler = conn->net->scheduler;

    if (conn->error || scheduler->running->cancelled)
        return conn->error ? conn->error : -ECANCELED;
    scheduler->counters.http_refusals++;
    exchange->head.keep_alive = false;

    const int error = weft_http_reply_status(&exchange->head.request, status);

    reactor_count_reply(conn->net->reactor, status, scheduler->running->since);
    if (exchange->config->access_log) {
        const struct access access = access_begin(exchange);

        access_log(&access, exchange);
    }
    return error;
}

/* All that is kept of it is its first line, for the log. */
int exchange_refuse_head(struct exchange *exchange, weft_span text, int status)
{
    const weft_request *request = &exchange->head.request;

    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] == '\r' || text.data[i] == '\n')
            text.size = i;
    exchange->head = (struct http_head){
        .request = {request->conn, .version = request->version, .deadline = WEFT_FOREVER},
        .target = text,
        .is_head = text.size > 4 && memcmp(text.data, "HEAD ", 5) == 0,
    };
    return exchange_refuse(exchange, status);
}
