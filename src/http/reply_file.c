/* Replying with a file, or with the parts of it that the request selects. */
#include "base/hash.h"
#include "http/compose.h"
#include "http/exchange.h"
#include "http/selection.h"

enum {
    COPIED_WHOLE = 16 * 1024, /* up to this is read first, and leaves with its head in one send */
    RANGE_TEXT_SIZE = sizeof "bytes -/" + 3 * sizeof "18446744073709551615",
    BOUNDARY_SIZE = 16,
};

static char *put_hex(char *at, uint64_t number)
{
    for (int shift = (63 - __builtin_clzll(number | 1)) & ~3; shift >= 0; shift -= 4)
        *at++ = "0123456789abcdef"[number >> shift & 15];
    return at;
}

static weft_span span_between(const char *start, const char *end)
{
    return (weft_span){start, (size_t)(end - start)};
}

/* With no range, the form for a 416. */
static weft_http_field content_range(char text[RANGE_TEXT_SIZE], const struct range *range,
                                     uint64_t file_size)
{
    char *at = put_text(text, "bytes ");

    if (range)
        at =
            put_number(put_text(put_number(at, range->start), "-"), range->start + range->size - 1);
    else
        at = put_text(at, "*");
    at = put_number(put_text(at, "/"), file_size);
    return (weft_http_field){span_of("Content-Range"), span_between(text, at)};
}

static int reply_range(struct exchange *exchange, const weft_file *file, const char *type,
                       int status, struct range range)
{
    weft_request *request = &exchange->head.request;
    char bytes[COPIED_WHOLE];

    if (exchange->head.is_head)
        return weft_http_begin(request, status, type, range.size);
    if (range.size > sizeof bytes) {
        const int error = weft_http_begin(request, status, type, range.size);

        return error ? error : exchange_write_file(exchange, file, range.start, range.size);
    }

    const ssize_t count =
        weft_file_read(file, bytes, range.size, (int64_t)range.start, exchange_deadline(exchange));

    if (count < (ssize_t)range.size)
        return count < 0 ? (int)count : -ENODATA;
    return weft_http_reply(request, status, type, bytes, range.size);
}

/* A multipart/byteranges body (RFC 9110, section 14.6). */
struct parts {
    weft_span boundary;
    weft_span type;
    uint64_t file_size;
    char text[BOUNDARY_SIZE + HTTP_MAX_CONTENT_TYPE + RANGE_TEXT_SIZE + 64];
};

/* What goes before a range, or with none, after the last. */
static weft_span delimiter(struct parts *parts, const struct range *range)
{
    char *at = put(put_text(parts->text, "\r\n--"), parts->boundary);
    char text[RANGE_TEXT_SIZE];

    if (!range)
        return span_between(parts->text, put_text(at, "--\r\n"));
    at = put_field(at, (weft_http_field){span_of("Content-Type"), parts->type});
    at = put_field(at, content_range(text, range, parts->file_size));
    return span_between(parts->text, put_text(at, "\r\n\r\n"));
}

static int reply_parts(struct exchange *exchange, const weft_file *file, const char *type,
                       const struct selection *selection, const weft_file_info *info)
{
    weft_request *request = &exchange->head.request;
    char whole_type[64];
    char *boundary = put_text(whole_type, "multipart/byteranges; boundary=");
    /* The file was written before this moment, so it cannot hold the boundary but by chance. */
    char *end = put_hex(boundary, hash_fold((uint64_t)weft_now(), UINT64_C(0x9e3779b97f4a7c15)));
    struct parts parts = {span_between(boundary, end), span_of(type), info->size};
    uint64_t length = delimiter(&parts, NULL).size;

    *end = '\0';
    for (size_t i = 0; i < selection->count; i++)
        length += delimiter(&parts, &selection->ranges[i]).size + selection->ranges[i].size;

    int error = weft_http_begin(request, 206, whole_type, length);

    for (size_t i = 0; i <= selection->count && !error; i++) {
        const struct range *range = i < selection->count ? &selection->ranges[i] : NULL;
        const weft_span text = delimiter(&parts, range);

        error = weft_http_write(request, text.data, text.size);
        if (!error && range)
            error = exchange_write_file(exchange, file, range->start, range->size);
    }
    return error;
}

static int add_fields(struct exchange *exchange, const struct version *version,
                      const struct selection *selection)
{
    char text[RANGE_TEXT_SIZE];
    weft_http_field fields[4] = {{span_of("ETag"), version->etag},
                                 {span_of("Last-Modified"), version->modified},
                                 {span_of("Accept-Ranges"), span_of("bytes")}};
    size_t count = 3;
    int error = 0;

    if (selection->status == 416 || (selection->status == 206 && selection->count == 1))
        fields[count++] =
            content_range(text, selection->count ? selection->ranges : NULL, version->size);
    for (size_t i = 0; i < count && !error; i++)
        error = exchange_add_field(exchange, fields[i]);
    return error;
}

int exchange_reply_file(struct exchange *exchange, const weft_file *file,
                        const weft_file_info *info, const char *type)
{
    weft_request *request = &exchange->head.request;
    struct net *net = request->conn->net;
    char etag[sizeof "\"-\"" + 4 * sizeof(uint64_t)];
    char modified[DATE_SIZE + 1];
    const char *etag_end =
        put_text(put_hex(put_text(put_hex(put_text(etag, "\""), (uint64_t)info->modified_ns), "-"),
                         info->size),
                 "\"");
    const struct version version = {info->size,
                                    span_between(etag, etag_end),
                                    {modified, DATE_SIZE},
                                    {date_text(&net->date, net->scheduler->now), DATE_SIZE}};
    struct selection selection;

    /* Section 8.8.2.1: never later than the reply's own date. */
    date_format(modified,
                MIN((uint64_t)MAX(info->modified_ns, 0) / WEFT_SECOND, net->date.seconds));
    http_select(&selection, request, &version);

    const int error = add_fields(exchange, &version, &selection);

    if (error)
        return error;
    if (selection.status >= 300)
        return weft_http_reply_status(request, selection.status);
    if (selection.count > 1)
        return reply_parts(exchange, file, type, &selection, info);
    return reply_range(exchange, file, type, selection.status, selection.ranges[0]);
}

int weft_http_reply_file(weft_request *request, const weft_file *file, const char *content_type)
{
    struct exchange *exchange = exchange_of(request);
    const char *type = content_type ? content_type : "application/octet-stream";
    weft_file_info info;

    if (exchange->status)
        return -EALREADY;

    const int error = weft_file_stat(file, &info);

    if (error)
        return error;
    if (!S_ISREG(info.mode) || !http_is_content_type(span_of(type)))
        return -EINVAL;
    return exchange_reply_file(exchange, file, &info, type);
}
