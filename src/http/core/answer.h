/* Having a request answered, whichever version of HTTP has carried it. */
#pragma once

#include "http/core/exchange.h"

/* What becomes of an HTTP/1.1 connection after a request. An error resets it, or the stream. */
enum outcome { CLOSE, GO_ON, UPGRADED };

/* The status for a request that could not be read, or got no reply. */
int http_status_for(int error);

/* Each of the rest returns an outcome or an error. */

/* Replies with a status of the server's own, which ends an HTTP/1.1 connection. */
int exchange_refuse(struct exchange *exchange, int status);

/* The same for `text`, which could not be parsed as a head. */
int exchange_refuse_head(struct exchange *exchange, weft_span text, int status);

/* After a handler that did more than give a plain reply, or less. It returned `result`. */
int exchange_tidy_up(struct exchange *exchange, int result);

int exchange_answer_and_log(struct exchange *exchange);

static inline int exchange_outcome(const struct exchange *exchange)
{
    if (unlikely(exchange->reply_error))
        return exchange->reply_error;
    return exchange->head.keep_alive ? GO_ON : CLOSE;
}

static inline int exchange_call_handler(struct exchange *exchange)
{
    weft_request *request = &exchange->head.request;

    return scheduler_may_shed(request->conn->net->scheduler) && weft_should_shed(request->conn)
               ? weft_http_reply_status(request, 503)
               : exchange->config->handler(request, exchange->config->arg);
}

HOT_PATH int exchange_answer(struct exchange *exchange)
{
    struct reactor *reactor = exchange->head.request.conn->net->reactor;
    const weft_time ready_since = reactor->scheduler.running->since;
    int outcome;

    reactor->scheduler.counters.http_requests++;
    if (unlikely(exchange->config->access_log)) {
        outcome = exchange_answer_and_log(exchange);
    } else {
        const int result = exchange_call_handler(exchange);

        outcome = unlikely(!exchange_has_replied(exchange) || exchange->has_extras)
                      ? exchange_tidy_up(exchange, result)
                      : exchange_outcome(exchange);
    }
    reactor_count_reply(reactor, exchange->head.request.reply_status, ready_since);
    return outcome;
}
