/* Replying with a file, or with the parts of it that the request selects. */
#include "http/files/reply_file.h"

#include "base/hash.h"
#include "http/core/compose.h"
#include "http/files/selection.h"

#define ETAG_LABEL "\r\nETag: "
#define DATE_LABEL "\r\nLast-Modified: "
#define RANGES_FIELD "\r\nAccept-Ranges: bytes"

enum {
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

static int write_range(struct exchange *exchange, const struct file_source *source,
                       struct range range)
{
    if (source->bytes)
        return weft_http_write(&exchange->head.request, source->bytes + range.start, range.size);
    if (source->shared)
        return exchange_write_buffer(exchange, source->shared, range.start, range.size);
    return exchange_write_file(exchange, source->file, range.start, range.size);
}

SLOW_PATH static int read_and_reply(struct exchange *exchange, const struct file_source *source,
                                    int status, struct range range)
{
    char bytes[HTTP_SMALL_FILE];
    const ssize_t count = weft_file_read(source->file, bytes, range.size, (int64_t)range.start,
                                         exchange_deadline(exchange));

    if (count < (ssize_t)range.size)
        return count < 0 ? (int)count : -ENODATA;
    return weft_http_reply(&exchange->head.request, status, source->type, bytes, range.size);
}

static int reply_range(struct exchange *exchange, const struct file_source *source, int status,
                       struct range range)
{
    weft_request *request = &exchange->head.request;

    if (source->bytes)
        return weft_http_reply(request, status, source->type, source->bytes + range.start,
                               range.size);
    if (!source->shared && range.size <= HTTP_SMALL_FILE && !exchange->head.is_head)
        return read_and_reply(exchange, source, status, range);

    const int error = weft_http_begin(request, status, source->type, range.size);

    return error || exchange->head.is_head ? error : write_range(exchange, source, range);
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

SLOW_PATH static int reply_parts(struct exchange *exchange, const struct file_source *source,
                                 const struct selection *selection)
{
    weft_request *request = &exchange->head.request;
    char whole_type[64];
    char *boundary = put_text(whole_type, "multipart/byteranges; boundary=");
    /* The file was written before this moment, so it cannot hold the boundary but by chance. */
    char *end = put_hex(boundary, hash_fold((uint64_t)weft_now(), UINT64_C(0x9e3779b97f4a7c15)));
    struct parts parts = {span_between(boundary, end), span_of(source->type), source->size};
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
            error = write_range(exchange, source, *range);
    }
    return error;
}

/* A build can give new bytes an old size and time, but it cannot set the time of the last change.
 */
static uint64_t tag_of(const weft_file_info *info, weft_time now)
{
    /* Where files are stamped in whole seconds, a recent one may change again with no sign. */
    const bool unreliable =
        info->changed_ns % WEFT_SECOND == 0 && info->changed_ns >= file_settled_before(info, now);
    const uint64_t words[] = {(uint64_t)info->modified_ns, (uint64_t)info->changed_ns, info->inode,
                              info->size, unreliable ? (uint64_t)now : 0};

    return hash_secure_words(&(struct hash_key){0}, words, COUNT_OF(words));
}

static uint64_t whole_seconds(weft_time time)
{
    return (uint64_t)MAX(time, 0) / WEFT_SECOND;
}

void file_source_init(struct file_source *source, struct net *net, const weft_file *file,
                      const weft_file_info *info, const char *type)
{
    const weft_time now = clock_read(CLOCK_REALTIME);
    const uint64_t changed = whole_seconds(MAX(info->modified_ns, info->changed_ns));
    /* The file may change again within a second that is not over, so that is never given out. */
    const uint64_t last_safe = whole_seconds(file_settled_before(info, now) - WEFT_SECOND);
    char *at =
        put_text(put_hex(put_text(source->fields, ETAG_LABEL "\""), tag_of(info, now)), "\"");

    source->etag = span_between(source->fields + strlen(ETAG_LABEL), at);
    at = put_text(at, DATE_LABEL);
    /* Section 8.8.2.1: never later than the reply's own date. */
    http_date(net);
    date_format(at, MIN(MIN(changed, last_safe), http_state_of(net)->date.seconds));
    date_format(source->modified, MIN(changed, whole_seconds(now)));
    source->fields_size = (size_t)(put_text(at + DATE_SIZE, RANGES_FIELD) - source->fields);
    source->file = file;
    source->bytes = NULL;
    source->shared = NULL;
    source->size = info->size;
    source->type = type;
}

int exchange_reply_file(struct exchange *exchange, const struct file_source *source)
{
    weft_request *request = &exchange->head.request;
    struct net *net = request->conn->net;
    const struct version version = {
        source->size, source->etag, {source->modified, DATE_SIZE}, {http_date(net), DATE_SIZE}};
    struct selection selection;
    char text[RANGE_TEXT_SIZE];
    int error = exchange_add_lines(exchange, (weft_span){source->fields, source->fields_size});

    exchange->extras.may_compress = false; /* its tag and its ranges are those of these bytes */
    http_select(&selection, request, &version);
    if (!error && (selection.status == 416 || (selection.status == 206 && selection.count == 1)))
        error = weft_http_add_field(
            request, content_range(text, selection.count ? selection.ranges : NULL, source->size));
    if (error)
        return error;
    /* An error's text is not compressed, whatever the file is. */
    if (selection.status >= 400 && exchange_added_value(exchange, "Content-Encoding").data)
        return weft_http_reply(request, selection.status, NULL, NULL, 0);
    if (selection.status >= 300)
        return weft_http_reply_status(request, selection.status);
    if (selection.count > 1)
        return reply_parts(exchange, source, &selection);
    return reply_range(exchange, source, selection.status, selection.ranges[0]);
}

int weft_http_reply_file(weft_request *request, const weft_file *file, const char *content_type)
{
    struct exchange *exchange = exchange_of(request);
    const char *type = content_type ? content_type : "application/octet-stream";
    struct file_source source;
    weft_file_info info;

    if (exchange_has_replied(exchange))
        return -EALREADY;

    const int error = weft_file_stat(file, &info);

    if (error)
        return error;
    if (!S_ISREG(info.mode) || !http_is_content_type(span_of(type)))
        return -EINVAL;
    file_source_init(&source, request->conn->net, file, &info, type);
    return exchange_reply_file(exchange, &source);
}
