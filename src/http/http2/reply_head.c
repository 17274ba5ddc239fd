/* A reply's head, as HTTP/2 carries it. */
#include "http/core/exchange.h"
#include "http/core/status.h"
#include "http/http2/server.h"

static weft_http_field number_field(const char *name, char *text, uint64_t number)
{
    return (weft_http_field){span_of(name), {text, (size_t)(put_number(text, number) - text)}};
}

int http2_queue_head(struct exchange *exchange, int status, weft_span type, uint64_t length,
                     weft_span body)
{
    struct http2_stream *stream = exchange->stream;
    const struct added_fields added =
        exchange->has_extras ? exchange->extras.added : (struct added_fields){0};
    const bool has_body = status_has_content(status) && !exchange->head.is_head && length > 0;
    char status_text[sizeof "599"];
    char length_text[sizeof "18446744073709551615"];
    weft_http_field fields[5] = {number_field(":status", status_text, (uint64_t)status)};
    size_t count = 1;

    if (!added.has_server)
        fields[count++] = (weft_http_field){span_of("server"), span_of("weft")};
    if (!added.has_date)
        fields[count++] = (weft_http_field){span_of("date"), {http_date(stream->net), DATE_SIZE}};
    if (!added.has_type && type.size > 0)
        fields[count++] = (weft_http_field){span_of("content-type"), type};
    if (status_has_content(status) && length != WEFT_HTTP_UNKNOWN_LENGTH)
        fields[count++] = number_field("content-length", length_text, length);

    const int error = http2_send_reply_head(stream, fields, count,
                                            (weft_span){exchange->added, added.size}, !has_body);

    if (error || body.size == 0)
        return error;
    return http2_queue(stream, body.data, body.size) ?: http2_end_output(stream, span_of(""));
}
