/*
 * A message's body, in both directions and for server and client alike. HTTP/1.1 carries it on the
 * connection (RFC 9112, sections 6 and 7.1), and HTTP/2 on a stream. The records belong to one
 * fiber at a time.
 */
#pragma once

#include "http/http1/parser.h"
#include "http/http2/stream.h"

enum { HTTP_MAX_CHUNK_LINE = 4096, HTTP_MAX_CHUNK_PADDING = 16 * 1024 };

enum http_framing { HTTP_BY_LENGTH, HTTP_BY_CHUNKS, HTTP_BY_CLOSE };

/* What follows the `left` bytes of content. */
enum http_next {
    NEXT_NOTHING,
    NEXT_CHUNK_END,
    NEXT_CHUNK_SIZE,
    NEXT_TRAILERS,
    NEXT_CLOSE,
    NEXT_FRAME,
};

struct http_trailers {
    size_t count;
    weft_http_field fields[]; /* and then the text that they point into */
};

/* A body that is being read. Zeroed, it is an empty one. */
struct http_reader {
    uint64_t left; /* of the body, or of the current chunk */
    enum http_next next;
    uint32_t padding;               /* by how much extensions are ahead of content */
    uint64_t allowance;             /* how much more the chunks or frames may hold */
    struct http_trailers *trailers; /* NULL if none came. The reader's owner frees it */
    struct http2_stream *stream;    /* if not NULL, the calls below ignore their `conn` */
};

/* `size` is the length, or for chunks the most that is allowed. */
static inline struct http_reader http_reader_for(enum http_framing framing, uint64_t size)
{
    if (framing == HTTP_BY_CHUNKS)
        return (struct http_reader){.next = NEXT_CHUNK_SIZE, .allowance = size};
    if (framing == HTTP_BY_CLOSE)
        return (struct http_reader){.left = UINT64_MAX, .next = NEXT_CLOSE};
    return (struct http_reader){.left = size};
}

static inline struct http_reader http_reader_for_stream(struct http2_stream *stream, uint64_t most)
{
    return (struct http_reader){.next = NEXT_FRAME, .allowance = most, .stream = stream};
}

/* RFC 9112, section 6.3. */
static inline struct http_reader http_reader_for_reply(const struct http_reply_head *head,
                                                       bool to_head)
{
    if (to_head || head->status < 200 || head->status == 204 || head->status == 304)
        return http_reader_for(HTTP_BY_LENGTH, 0);
    if (head->has_length)
        return http_reader_for(HTTP_BY_LENGTH, head->content_length);
    return http_reader_for(head->chunked ? HTTP_BY_CHUNKS : HTTP_BY_CLOSE, UINT64_MAX);
}

static inline bool http_reader_pending(const struct http_reader *reader)
{
    return reader->left > 0 || reader->next != NEXT_NOTHING;
}

/*
 * Decodes the one piece of chunk framing that `text` begins with, and does no I/O. Returns its
 * size, 0 if it is not all there, -EBADMSG, -EMSGSIZE past the allowance, or -ENOMEM.
 * Precondition: the reader is pending, with no content `left`.
 */
ssize_t http_reader_decode(struct http_reader *reader, weft_span text);

/*
 * Waits for content, and lends it as weft_peek does. Returns its size, 0 at the body's end,
 * -ENODATA if the stream ends sooner, or an error of http_reader_decode or the connection. After a
 * timeout or a cancel it can be called again.
 */
ssize_t http_reader_peek(struct http_reader *reader, weft_conn *conn, const void **data,
                         weft_time deadline);

static inline void http_reader_consume(struct http_reader *reader, weft_conn *conn, size_t size)
{
    if (IS_HTTP2(reader->stream)) {
        reader->allowance -= size;
        http2_consume(reader->stream, size);
    } else {
        reader->left -= size;
        weft_consume(conn, size);
    }
}

/* The same, but copies up to `size` bytes, which is not 0. */
ssize_t http_reader_read(struct http_reader *reader, weft_conn *conn, void *buf, size_t size,
                         weft_time deadline);

/* A body that is gathered in memory. Zeroed, it is empty. */
struct http_collection {
    char *data;
    size_t size;
    size_t capacity;
};

void http_collection_free(struct http_collection *collection);

/*
 * Waits for more content and appends it, with a NUL after it. Returns as http_reader_peek does, or
 * -EMSGSIZE if that would make more than `limit`.
 */
ssize_t http_reader_collect(struct http_reader *reader, weft_conn *conn,
                            struct http_collection *collection, uint64_t limit, weft_time deadline);

/* The value of the first trailer with that name. Its `data` is NULL if none. */
weft_span http_reader_trailer(const struct http_reader *reader, const char *name);

/*
 * Waits until `input`, which starts out empty, has grown enough to be worth parsing as a head
 * again: by a line's end, so that a head sent byte by byte costs little more. Returns its size, or
 * as weft_peek does.
 */
static inline ssize_t http_peek_more(weft_conn *conn, weft_span *input, weft_time deadline)
{
    for (;;) {
        const size_t seen = input->size;
        const void *data = NULL;
        const ssize_t size = weft_peek(conn, &data, seen + 1, deadline);

        if (unlikely(size <= 0))
            return size;
        *input = (weft_span){data, (size_t)size};
        if (likely(seen == 0) || input->size >= HTTP_MAX_HEAD ||
            memchr(input->data + seen, '\n', input->size - seen))
            return size;
    }
}

/* A body that is being written. */
struct http_writer {
    enum http_framing framing;
    uint64_t left;               /* of a length */
    struct http2_stream *stream; /* as a reader's. HTTP_BY_CHUNKS then means an unknown length */
};

/*
 * Frames the content, and waits as weft_write does: up to 128 KiB is queued whole or not at all.
 * Returns 0, -EMSGSIZE with nothing written for more than the length, or the connection's error.
 */
int http_writer_write(struct http_writer *writer, weft_conn *conn, const void *data, size_t size,
                      weft_time deadline);

/*
 * Ends the body. `trailers`, made by put_field, go only with an unknown length. Returns 0, -ENODATA
 * for less than the length, or the connection's error. After HTTP_BY_CLOSE, the caller closes.
 */
int http_writer_end(struct http_writer *writer, weft_conn *conn, weft_span trailers,
                    weft_time deadline);
