/* Switching a connection to another protocol (RFC 9110, section 7.8). */
#include <weft/program.h>

#include "http/core/exchange.h"

static bool is_offered(const struct http_head *head, weft_span protocol)
{
    for (size_t i = 0; head->wants_upgrade && i < head->request.field_count; i++)
        if (http_equal_ignoring_case(head->fields[i].name, span_of("Upgrade")) &&
            http_list_has(head->fields[i].value, protocol))
            return true;
    return false;
}

int weft_http_upgrade(weft_request *request, const char *protocol, weft_handler *handler, void *arg)
{
    struct exchange *exchange = exchange_of(request);
    const bool offered = is_offered(&exchange->head, span_of(protocol));
    /* The new protocol begins after the body. */
    int error = offered && !exchange_has_replied(exchange) ? exchange_skip_body(exchange) : 0;

    if (error)
        return error;
    if (weft_stopping()) {
        error = weft_http_reply_status(request, 503);
        return error ? error : -ESHUTDOWN;
    }
    error = weft_http_add_header(request, "Upgrade", protocol);
    if (!error)
        error = exchange_add_lines(exchange, span_of("\r\nConnection: upgrade"));
    if (error)
        return error;
    if (!offered) {
        error = weft_http_reply_status(request, 426);
        return error ? error : -EPROTONOSUPPORT;
    }
    exchange->head.keep_alive = true;
    exchange->extras.upgraded = handler;
    exchange->extras.upgraded_arg = arg;
    return exchange_reply_switching(exchange);
}
