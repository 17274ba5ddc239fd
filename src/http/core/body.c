/* Reading and writing a body, on a connection or on a stream. */
#include "http/core/body.h"

#include "fiber/slice.h"
#include "http/core/state.h"
#include "net/conn.h"
#include "net/memory.h"

/* Returns 0 once content is next, or the body has ended. */
static int pass_framing(struct http_reader *reader, weft_conn *conn, weft_time deadline)
{
    weft_span input = {0};

    while (reader->left == 0 && reader->next != NEXT_NOTHING) {
        ssize_t size = http_peek_more(conn, &input, deadline);

        if (size <= 0)
            return size == 0 ? -ENODATA : (int)size;
        size = http_reader_decode(reader, input);
        if (size < 0)
            return (int)size;
        if (size > 0) {
            weft_consume(conn, (size_t)size);
            input.size = 0;
        }
    }
    return 0;
}

static int note_end_of_stream(struct http_reader *reader)
{
    if (reader->next != NEXT_CLOSE)
        return -ENODATA;
    *reader = (struct http_reader){0};
    return 0;
}

static int take_stream_trailers(struct http_reader *reader)
{
    weft_span text;
    ssize_t result = HAVE_NGHTTP2 ? http2_lend_trailers(reader->stream, &text) : -ENOTSUP;

    if (result == 0 && text.size > 0)
        result = http_reader_decode(reader, text) ?: -EBADMSG;
    if (result >= 0)
        reader->next = NEXT_NOTHING;
    return (int)MIN(result, 0);
}

static ssize_t peek_stream(struct http_reader *reader, const void **data, weft_time deadline)
{
    if (!HAVE_NGHTTP2 || reader->next == NEXT_NOTHING)
        return 0;

    const ssize_t size = http2_peek(reader->stream, data, deadline);

    if (size == 0)
        return take_stream_trailers(reader);
    return size > 0 && (uint64_t)size > reader->allowance ? -EMSGSIZE : size;
}

ssize_t http_reader_peek(struct http_reader *reader, weft_conn *conn, const void **data,
                         weft_time deadline)
{
    if (IS_HTTP2(reader->stream))
        return peek_stream(reader, data, deadline);

    const int error = pass_framing(reader, conn, deadline);

    if (error || reader->left == 0)
        return error;

    const ssize_t size = weft_peek(conn, data, 1, deadline);

    if (size <= 0)
        return size == 0 ? note_end_of_stream(reader) : size;
    return (ssize_t)MIN((uint64_t)size, reader->left);
}

static ssize_t read_stream(struct http_reader *reader, void *buf, size_t size, weft_time deadline)
{
    const void *data = "";
    const ssize_t lent = peek_stream(reader, &data, deadline);

    if (lent <= 0)
        return lent;
    size = MIN(size, (size_t)lent);
    memcpy(buf, data, size);
    http_reader_consume(reader, NULL, size);
    return (ssize_t)size;
}

ssize_t http_reader_read(struct http_reader *reader, weft_conn *conn, void *buf, size_t size,
                         weft_time deadline)
{
    if (IS_HTTP2(reader->stream))
        return read_stream(reader, buf, size, deadline);

    const int error = pass_framing(reader, conn, deadline);

    if (error || reader->left == 0)
        return error;

    const ssize_t count = weft_read(conn, buf, MIN(size, reader->left), deadline);

    if (count <= 0)
        return count == 0 ? note_end_of_stream(reader) : count;
    reader->left -= (uint64_t)count;
    return count;
}

/* Memory follows what has arrived, not what the peer has promised. It never passes `most`. */
static bool make_room(struct http_collection *collection, struct net *net, size_t needed,
                      uint64_t most)
{
    struct spares *spares = &http_state_of(net)->spares;
    const size_t capacity = MIN(MAX(2 * collection->capacity, needed), most) + 1;

    if (capacity >= SMALLEST_SPARE && collection->capacity < SMALLEST_SPARE && spares->count > 0) {
        const struct spare spare = spares_take(spares);

        memory_charge_malloc(net, -(ssize_t)spare.size);
        memcpy(spare.data, collection->data ?: "", collection->size);
        free(collection->data);
        *collection = (struct http_collection){spare.data, collection->size, spare.size};
        if (needed < spare.size)
            return true;
    }

    char *larger = spare_grow((struct spare){collection->data, collection->capacity}, capacity);

    if (larger)
        *collection = (struct http_collection){larger, collection->size, capacity};
    return larger;
}

void http_collection_free(struct http_collection *collection)
{
    struct net *net = reactor_for(__func__)->net;
    struct spares *spares = &http_state_of(net)->spares;
    const size_t before = spares->bytes + collection->size;
    const struct spare block = {collection->data, collection->capacity};

    if (unlikely(budget_is_half_used(&net->memory)))
        spare_free(block);
    else
        spares_give(spares, block);
    memory_charge_malloc(net, (ssize_t)(spares->bytes - before));
}

ssize_t http_reader_collect(struct http_reader *reader, weft_conn *conn,
                            struct http_collection *collection, uint64_t limit, weft_time deadline)
{
    const void *data = "";
    const ssize_t size = http_reader_peek(reader, conn, &data, deadline);

    if (size <= 0)
        return size;

    struct net *net = reactor_for(__func__)->net;
    const size_t total = collection->size + (size_t)size;

    if (total > limit)
        return -EMSGSIZE;
    if (total >= collection->capacity &&
        !make_room(collection, net, total,
                   reader->next == NEXT_NOTHING ? collection->size + reader->left : limit)) {
        net_note_shortage(net, -ENOMEM);
        return -ENOMEM;
    }
    *(char *)mempcpy(collection->data + collection->size, data, (size_t)size) = '\0';
    collection->size = total;
    memory_charge_malloc(net, size);
    http_reader_consume(reader, conn, (size_t)size);
    return size;
}

weft_span http_reader_trailer(const struct http_reader *reader, const char *name)
{
    const struct http_trailers *trailers = reader->trailers;

    return trailers ? http_find_field(trailers->fields, trailers->count, name) : (weft_span){0};
}

static int write_around(weft_conn *conn, weft_span before, weft_span middle, weft_span after,
                        weft_time deadline)
{
    const struct iovec parts[] = {{(void *)before.data, before.size},
                                  {(void *)middle.data, middle.size},
                                  {(void *)after.data, after.size}};
    const ssize_t written = weft_writev(conn, parts, COUNT_OF(parts), deadline);

    return (int)MIN(written, 0);
}

static int write_chunk(weft_conn *conn, weft_span content, weft_time deadline)
{
    char line[2 * sizeof content.size + 2];
    char *start = memcpy(line + sizeof line - 2, (char[]){'\r', '\n'}, 2);

    for (size_t rest = content.size; rest > 0; rest /= 16)
        *--start = "0123456789abcdef"[rest % 16];
    return write_around(conn, (weft_span){start, (size_t)(line + sizeof line - start)}, content,
                        span_of("\r\n"), deadline);
}

/* As on a connection, a long write that fails part-way cannot be taken up again. */
static int write_stream(struct http_writer *writer, const char *data, size_t size,
                        weft_time deadline)
{
    enum { PIECE = 128 * 1024 };

    struct http2_stream *stream = writer->stream;
    int error = 0;

    if (!HAVE_NGHTTP2)
        return -ENOTSUP;
    for (size_t done = 0; done < size && !error; done += PIECE) {
        error = http2_await_room(stream, deadline)
                    ?: http2_queue(stream, data + done, MIN(size - done, PIECE));
        if (error && done > 0)
            http2_cut_output(stream);
    }
    if (!error && writer->framing == HTTP_BY_LENGTH && (writer->left -= size) == 0)
        error = http2_end_output(stream, span_of(""));
    slice_checkpoint(stream->net->scheduler);
    return error;
}

int http_writer_write(struct http_writer *writer, weft_conn *conn, const void *data, size_t size,
                      weft_time deadline)
{
    if (size == 0) /* as a chunk, it would end the body */
        return 0;
    if (writer->framing == HTTP_BY_LENGTH && size > writer->left)
        return -EMSGSIZE;
    if (IS_HTTP2(writer->stream))
        return write_stream(writer, data, size, deadline);
    if (writer->framing == HTTP_BY_CHUNKS)
        return write_chunk(conn, (weft_span){data, size}, deadline);

    const ssize_t written = weft_write(conn, data, size, deadline);

    if (written > 0 && writer->framing == HTTP_BY_LENGTH)
        writer->left -= size;
    return (int)MIN(written, 0);
}

int http_writer_end(struct http_writer *writer, weft_conn *conn, weft_span trailers,
                    weft_time deadline)
{
    if (writer->framing == HTTP_BY_CHUNKS && IS_HTTP2(writer->stream))
        return http2_end_output(writer->stream, trailers);
    if (writer->framing == HTTP_BY_CHUNKS)
        return write_around(conn, span_of("0"), trailers, span_of("\r\n\r\n"), deadline);
    return writer->framing == HTTP_BY_LENGTH && writer->left > 0 ? -ENODATA : 0;
}
