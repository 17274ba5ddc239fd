/* Choosing the replies to compress, and doing so a piece at a time. */
#include "http/core/gzip.h"

#include "fiber/slice.h"
#include "http/core/span.h"

enum { SHORTEST_BODY = 256, PIECE = 16 * 1024 };

/* What comes before the first `;`, without the spaces after it. */
static weft_span without_parameters(weft_span text)
{
    const char *end = memchr(text.data, ';', text.size) ?: text.data + text.size;

    while (end > text.data && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    return (weft_span){text.data, (size_t)(end - text.data)};
}

/* A weight is a decimal, so it is zero unless it has another digit. */
static bool has_zero_weight(weft_span item)
{
    const char *end = item.data + item.size;
    const char *at = memchr(item.data, '=', item.size);

    if (!at)
        return false;
    while (++at < end)
        if (*at >= '1' && *at <= '9')
            return false;
    return true;
}

bool http_accepts_gzip(const weft_request *request)
{
    bool accepts_any = false;

    for (size_t i = 0; i < request->field_count; i++) {
        if (!is_called(request->fields[i].name, "Accept-Encoding"))
            continue;
        for (weft_span rest = request->fields[i].value, item; http_list_next(&rest, &item);) {
            const weft_span coding = without_parameters(item);

            if (is_called(coding, "gzip") || is_called(coding, "x-gzip"))
                return !has_zero_weight(item);
            accepts_any |= weft_span_is(coding, "*") && !has_zero_weight(item);
        }
    }
    return accepts_any;
}

static bool ends_with(weft_span text, const char *end)
{
    const size_t size = strlen(end);

    return text.size >= size && is_called((weft_span){text.data + text.size - size, size}, end);
}

bool http_is_text_type(weft_span type)
{
    static const char *const ends[] = {"json", "/xml", "+xml", "/javascript", "/yaml", "/wasm"};
    bool is_text = is_called((weft_span){type.data, MIN(type.size, strlen("text/"))}, "text/");

    type = without_parameters(type);
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        is_text |= ends_with(type, ends[i]);
    return is_text;
}

void weft_http_compress(weft_request *request)
{
    exchange_extras(exchange_of(request))->may_compress = true;
}

/* A strong tag promises the same bytes (RFC 9110, section 8.8.1). Precondition: there is room. */
static void weaken_tag(struct exchange *exchange)
{
    const weft_span tag = exchange_added_value(exchange, "ETag");

    if (tag.size == 0 || *tag.data != '"')
        return;

    char *at = exchange->added + (tag.data - exchange->added);

    memmove(at + 2, at, (size_t)(exchange->added + exchange->extras.added.size - at));
    at[0] = 'W';
    at[1] = '/';
    exchange->extras.added.size += 2;
}

bool gzip_begin(struct exchange *exchange, int status, weft_span type, uint64_t length)
{
    struct extras *extras = &exchange->extras;
    struct net *net = exchange->head.request.conn->net;

    if (!extras->may_compress || length < SHORTEST_BODY || status == 204 || status == 206 ||
        status == 304 || net->memory.pressure || !http_accepts_gzip(&exchange->head.request) ||
        !http_is_text_type(extras->added.has_type ? exchange_added_value(exchange, "Content-Type")
                                                  : type) ||
        exchange_added_value(exchange, "Content-Encoding").data ||
        extras->added.size + strlen(GZIP_FIELDS "W/") > sizeof exchange->added)
        return false;
    extras->gzip = codec_take(net, CODEC_GZIP);
    if (!extras->gzip)
        return false;
    extras->left_to_gzip = length;
    net->scheduler->counters.http_replies_compressed++;
    weaken_tag(exchange);
    exchange_add_lines(exchange, span_of(GZIP_FIELDS));
    return true;
}

/* As codec_run, but it lets others run between pieces of the input. */
static size_t compress(const struct exchange *exchange, weft_span *content, char *out, size_t room,
                       enum codec_flush flush)
{
    struct scheduler *scheduler = exchange->head.request.conn->net->scheduler;
    size_t size = 0;

    for (bool is_last = false; size < room && !is_last;) {
        weft_span piece = {content->data, MIN(content->size, PIECE)};

        is_last = piece.size == content->size;

        const ssize_t made = codec_run(exchange->extras.gzip, &piece, out + size, room - size,
                                       is_last ? flush : CODEC_MORE);

        size += (size_t)MAX(made, 0);
        *content = (weft_span){piece.data, content->size - (size_t)(piece.data - content->data)};
        if (!is_last)
            slice_yield_if_over(scheduler);
    }
    slice_check_soon(&scheduler->slice);
    return size;
}

size_t gzip_start_of(struct exchange *exchange, weft_span *body, char *out, size_t room)
{
    return compress(exchange, body, out, room, CODEC_FINISH);
}

int gzip_write(struct exchange *exchange, weft_span content, enum codec_flush flush)
{
    char out[PIECE];

    for (size_t size = sizeof out; size == sizeof out && !exchange->reply_error;) {
        size = compress(exchange, &content, out, sizeof out, flush);
        exchange_write(exchange, &exchange->extras.writer, out, size);
    }
    return exchange->reply_error;
}

void gzip_end(struct exchange *exchange)
{
    codec_give(exchange->head.request.conn->net, exchange->extras.gzip);
    exchange->extras.gzip = NULL;
}
