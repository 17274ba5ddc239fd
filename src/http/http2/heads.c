/*
 * Rewriting a header block as HTTP/1.1 text. nghttp2 has refused any name or value that could split
 * a line. Text is cut off at the parser's limit, so the parser is what refuses a long head.
 */
#include "http/core/span.h"
#include "http/core/status.h"
#include "http/http2/session.h"

static weft_span span_in(nghttp2_rcbuf *buffer)
{
    const nghttp2_vec bytes = buffer ? nghttp2_rcbuf_get_buf(buffer) : (nghttp2_vec){0};

    return (weft_span){bytes.base ? (const char *)bytes.base : "", bytes.len};
}

/* Each of the parts, in order. */
static void append(struct http2_stream *stream, struct queue *text, const weft_span *parts,
                   size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += parts[i].size;

    size_t room = MIN(size, HTTP_MAX_HEAD - text->bytes);
    char *at = stream->text_overflowed || room == 0
                   ? NULL
                   : (char *)queue_reserve(text, &stream->net->heap, room);

    stream->text_overflowed |= size > 0 && (!at || room < size);
    if (unlikely(!at))
        return;
    queue_commit(text, room);
    stream->session->held += room;
    for (size_t i = 0; i < count; i++) {
        const size_t part = MIN(parts[i].size, room);

        at = mempcpy(at, parts[i].data, part);
        room -= part;
    }
}

#define APPEND(block, text, ...)                                                                   \
    append((block)->stream, text, (const weft_span[]){__VA_ARGS__},                                \
           sizeof((const weft_span[]){__VA_ARGS__}) / sizeof(weft_span))

static void write_first_line(struct incoming_block *block)
{
    char status[MAX_STATUS_SIZE];

    block->has_first_line = true;
    if (block->status) {
        APPEND(block, block->text, span_of("HTTP/1.1 "),
               {status, (size_t)(put_status(status, block->status) - status)}, span_of("\r\n"));
        return;
    }
    /* A CONNECT has an authority in place of a path. */
    APPEND(block, block->text, span_in(block->method), span_of(" "),
           span_in(block->path ?: block->authority), span_of(" HTTP/1.1\r\n"));
    if (block->authority)
        APPEND(block, block->text, span_of("host: "), span_in(block->authority), span_of("\r\n"));
}

void http2_block_clear(struct http2_session *session)
{
    struct incoming_block *block = &session->block;

    nghttp2_rcbuf_decref(block->method);
    nghttp2_rcbuf_decref(block->path);
    nghttp2_rcbuf_decref(block->authority);
    session->held -= block->cookies.bytes;
    queue_clear(&block->cookies);
    *block = (struct incoming_block){.continuations = block->continuations};
}

void http2_block_begin(struct http2_session *session, struct http2_stream *stream)
{
    struct incoming_block *block = &session->block;

    if (unlikely(block->stream)) /* nghttp2 has given up on it */
        http2_block_clear(session);
    if (unlikely(!stream))
        return;
    block->stream = stream;
    block->began = stream->net->scheduler->now;
    block->has_first_line = stream->has_final_head;
    block->text = stream->has_final_head ? &stream->trailers : &stream->heads;
}

static void keep_pseudo_field(struct incoming_block *block, weft_span name, nghttp2_rcbuf *value)
{
    nghttp2_rcbuf **kept = weft_span_is(name, ":method")      ? &block->method
                           : weft_span_is(name, ":path")      ? &block->path
                           : weft_span_is(name, ":authority") ? &block->authority
                                                              : NULL;
    uint64_t status;

    if (kept)
        nghttp2_rcbuf_incref(*kept = value);
    else if (weft_span_is(name, ":status") && http_parse_decimal(span_in(value), &status))
        block->status = (int)status;
}

void http2_block_add(struct http2_session *session, nghttp2_rcbuf *name_buffer,
                     nghttp2_rcbuf *value_buffer)
{
    struct incoming_block *block = &session->block;
    const weft_span name = span_in(name_buffer);

    if (unlikely(!block->stream))
        return;
    if (*name.data == ':') {
        keep_pseudo_field(block, name, value_buffer);
        return;
    }

    const weft_span value = span_in(value_buffer);

    if (!block->has_first_line)
        write_first_line(block);
    block->has_length |= weft_span_is(name, "content-length");
    /* Section 8.2.3 lets a client split its cookies. */
    if (weft_span_is(name, "cookie"))
        APPEND(block, &block->cookies, span_of(block->cookies.bytes ? "; " : "cookie: "), value);
    /* A Host that differs from the authority is kept, and the parser refuses the two. */
    else if (!block->authority || !weft_span_is(name, "host") ||
             !http_equal_ignoring_case(value, span_in(block->authority)))
        APPEND(block, block->text, name, span_of(": "), value, span_of("\r\n"));
}

static void write_cookies(struct incoming_block *block)
{
    struct http2_stream *stream = block->stream;
    const bool overflowed = stream->text_overflowed;

    /* Cookies that were cut short must fill the text, so that it is refused as too long. */
    stream->text_overflowed &= block->cookies.bytes < HTTP_MAX_HEAD;
    for (const struct buffer *part = block->cookies.head; part; part = part->next)
        APPEND(block, block->text, {(const char *)part->data, part->size});
    stream->text_overflowed |= overflowed;
    APPEND(block, block->text, span_of("\r\n"));
}

bool http2_block_end(struct http2_session *session, bool ends_stream)
{
    struct incoming_block *block = &session->block;
    struct http2_stream *stream = block->stream;
    const bool is_head = !stream->has_final_head;

    if (!block->has_first_line)
        write_first_line(block);
    if (block->cookies.bytes > 0)
        write_cookies(block);
    /* It is how a handler tells that a body of unknown length follows. */
    if (block->method && !ends_stream && !block->has_length)
        APPEND(block, block->text, span_of("transfer-encoding: chunked\r\n"));
    APPEND(block, block->text, span_of("\r\n"));
    stream->head_count += is_head;
    stream->has_final_head |= block->method || block->status >= 200;
    http2_block_clear(session);
    return is_head;
}
