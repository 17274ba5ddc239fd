/* What a gateway passes on, in both directions. */
#include "http/client/fetch.h"
#include "http/core/exchange.h"

/* RFC 9110, section 7.6.1, and those that describe the framing, which each hop does afresh. */
static bool is_hop_by_hop(weft_http_field field)
{
    return is_named(field, "Connection") || is_named(field, "Keep-Alive") ||
           is_named(field, "Proxy-Connection") || is_named(field, "Proxy-Authenticate") ||
           is_named(field, "Proxy-Authorization") || is_named(field, "TE") ||
           is_named(field, "Upgrade") || is_named(field, "Trailer") ||
           is_named(field, "Transfer-Encoding") || is_named(field, "Content-Length");
}

size_t remove_named(weft_http_field *fields, size_t count, weft_span name)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (fields[i].name.size != name.size || !http_equal_ignoring_case(fields[i].name, name))
            fields[kept++] = fields[i];
    return kept;
}

size_t end_to_end_fields(weft_http_field *out, const weft_http_field *fields, size_t count)
{
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (!is_hop_by_hop(fields[i]))
            out[kept++] = fields[i];
    for (size_t i = 0; i < count; i++)
        if (is_named(fields[i], "Connection"))
            for (weft_span rest = fields[i].value, name; http_list_next(&rest, &name);)
                kept = remove_named(out, kept, name);
    return kept;
}

int weft_fetch_relay_head(const weft_fetch *shown, weft_request *request)
{
    weft_http_field fields[HTTP_MAX_FIELDS];
    const size_t count = end_to_end_fields(fields, shown->fields, shown->field_count);
    int error = 0;

    for (size_t i = 0; i < count && !error; i++)
        error = weft_http_add_field(request, fields[i]);
    if (!error)
        error = weft_http_begin(request, shown->status, NULL, shown->length);
    if (!error)
        return 0;
    exchange_drop_fields(exchange_of(request));
    return explain(fetch_of(shown)->why, error,
                   error == -EMSGSIZE ? "the reply's fields are too long to pass on" : NULL);
}
