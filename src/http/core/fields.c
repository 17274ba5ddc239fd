/* The fields that a handler adds to its reply, before the body and after it. */
#include "http/core/compose.h"
#include "http/core/exchange.h"
#include "http/core/span.h"

/* Where to write that much of added fields, or NULL. */
static char *claim_room(struct exchange *exchange, size_t size)
{
    struct extras *extras = exchange_extras(exchange);

    if (size > sizeof exchange->added - extras->added.size)
        return NULL;
    extras->added.size += size;
    return exchange->added + extras->added.size - size;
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

    if (exchange_has_replied(exchange))
        return -EALREADY;
    if (is_called(field.name, "Connection") && is_called(field.value, "close")) {
        exchange->head.keep_alive = false;
        extras->asked_to_close = true;
        return 0;
    }
    if (!http_may_add(field))
        return -EINVAL;

    char *at = claim_room(exchange, field_size(field));

    if (!at)
        return -EMSGSIZE;
    put_field(at, field);
    extras->added.has_date |= is_called(field.name, "Date");
    extras->added.has_server |= is_called(field.name, "Server");
    extras->added.has_type |= is_called(field.name, "Content-Type");
    return 0;
}

int weft_http_add_header(weft_request *request, const char *name, const char *value)
{
    return weft_http_add_field(request, (weft_http_field){span_of(name), span_of(value)});
}

weft_span exchange_added_value(const struct exchange *exchange, const char *name)
{
    weft_span lines = {exchange->added, exchange->has_extras ? exchange->extras.added.size : 0};

    for (weft_http_field field; take_line(&lines, &field);)
        if (is_called(field.name, name))
            return field.value;
    return (weft_span){0};
}

int weft_http_add_trailer(weft_request *request, const char *name, const char *value)
{
    struct exchange *exchange = exchange_of(request);
    const struct extras *extras = exchange_extras(exchange);
    const weft_http_field field = {span_of(name), span_of(value)};
    const bool has_length = extras->gzip ? extras->left_to_gzip != WEFT_HTTP_UNKNOWN_LENGTH
                                         : extras->writer.framing == HTTP_BY_LENGTH;

    if (!extras->streaming || has_length || !http_may_add(field))
        return -EINVAL;

    char *at = claim_room(exchange, field_size(field));

    if (!at)
        return -EMSGSIZE;
    put_field(at, field);
    return 0;
}
