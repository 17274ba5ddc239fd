/* A stream's life, and reading from it. */
#include "fiber/slice.h"
#include "fiber/wait.h"
#include "http/core/state.h"
#include "http/http2/session.h"
#include "net/memory.h"

/* With nghttp2's own record of it. */
#define STREAM_COST ((ssize_t)sizeof(struct http2_stream) + 512)

/* A stream begins with 64 KiB, and gets this once its user is seen to read. */
#define WIDE_WINDOW MIB

struct http2_stream *http2_stream_new(struct http2_session *session)
{
    struct net *net = session->conn->net;
    struct http2_stream *stream = http2_malloc(sizeof *stream, &http_state_of(net)->http2);

    if (unlikely(!stream))
        return NULL;
    *stream = (struct http2_stream){.session = session, .net = net, .released = true};
    list_init(&stream->readers);
    list_init(&stream->writers);
    list_append(&session->streams, &stream->link);
    session->stream_count++;
    session->active_at = net->scheduler->now;
    memory_charge_malloc(net, STREAM_COST);
    return stream;
}

static void drop_queued(struct http2_stream *stream, struct queue *queue, size_t size)
{
    if (stream->session)
        stream->session->held -= size;
    queue_drop(queue, size);
}

static inline void clear_queue(struct http2_stream *stream, struct queue *queue)
{
    if (queue->bytes > 0)
        drop_queued(stream, queue, queue->bytes);
}

static void clear_input(struct http2_stream *stream)
{
    clear_queue(stream, &stream->heads);
    clear_queue(stream, &stream->input);
    clear_queue(stream, &stream->trailers);
}

static void stream_free(struct http2_stream *stream)
{
    struct http2_session *session = stream->session;

    clear_input(stream);
    list_remove(&stream->link);
    memory_charge_malloc(stream->net, -STREAM_COST);
    http2_free(stream, NULL);
    if (session && --session->stream_count == 0)
        wake_all(&session->changes);
}

void http2_stream_closed(struct http2_stream *stream, int error)
{
    struct http2_session *session = stream->session;

    stream->closed = true;
    stream->error = stream->error ?: error;
    clear_queue(stream, &stream->output);
    clear_queue(stream, &stream->own_trailers);
    if (unlikely(session->block.stream == stream))
        http2_block_clear(session);
    if (stream->released) {
        stream_free(stream);
        return;
    }
    /* First, so that a handler that waits on the stream gets -ECANCELED as any other does. */
    if (stream->handler && error && (stream->was_reset || stream->cancels_on_leave))
        weft_cancel(stream->handler);
    wake_all(&stream->readers);
    wake_all(&stream->writers);
}

void http2_stream_orphan(struct http2_stream *stream)
{
    stream->session = NULL;
    list_remove(&stream->link);
}

void http2_stream_reset(struct http2_stream *stream, uint32_t code)
{
    if (nghttp2_submit_rst_stream(stream->session->nghttp2, 0, stream->id, code) < 0)
        conn_break(stream->session->conn, -ENOMEM);
    http2_flush_later(stream->session);
}

void http2_release(struct http2_stream *stream, bool failed)
{
    struct http2_session *session = stream->session;

    stream->released = true;
    if (session) {
        session->active_at = stream->net->scheduler->now;
        if (--session->user_count == 0 && unlikely(session->ended))
            wake_all(&session->changes);
    }
    if (stream->closed || !session || stream->id <= 0) {
        stream_free(stream);
        return;
    }
    clear_input(stream);
    if (unlikely(failed || !stream->output_ended))
        http2_stream_reset(stream, session->on_request ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    else if (unlikely(stream->output_sent && !stream->input_ended))
        http2_stream_reset(stream, NGHTTP2_NO_ERROR);
}

static int lend_whole(struct http2_stream *stream, struct queue *queue, weft_span *text)
{
    struct buffer *retired = NULL;

    *text = (weft_span){"", 0};
    if (queue->bytes == 0)
        return 0;
    if (unlikely(queue->head->size < queue->bytes) &&
        !queue_gather(queue, &stream->net->heap, queue->bytes, &retired))
        return -ENOMEM;
    buffer_release_all(retired);
    *text = (weft_span){(const char *)queue->head->data, queue->bytes};
    return 0;
}

static int await_frame(struct http2_stream *stream, weft_time deadline)
{
    if (stream->closed)
        return stream->error ?: -ECONNRESET;
    return wait_on(stream->net->scheduler, "an HTTP/2 stream", &stream->readers, deadline);
}

int http2_await_head(struct http2_stream *stream, weft_span *text, weft_time deadline)
{
    int error = fiber_status(stream->net->scheduler->running);

    while (stream->head_count == 0 && !error)
        error = await_frame(stream, deadline);
    return error ?: lend_whole(stream, &stream->heads, text);
}

void http2_drop_head(struct http2_stream *stream, size_t size)
{
    stream->head_count--;
    drop_queued(stream, &stream->heads, size);
}

ssize_t http2_peek(struct http2_stream *stream, const void **data, weft_time deadline)
{
    struct scheduler *scheduler = stream->net->scheduler;

    if (deadline != 0)
        slice_checkpoint(scheduler);

    int error = fiber_status(scheduler->running);

    while (stream->input.bytes == 0 && !stream->input_ended && !error)
        error = await_frame(stream, deadline);
    if (error || stream->input.bytes == 0)
        return error;
    *data = stream->input.head->data;
    return stream->input.head->size;
}

static void widen_window(struct http2_stream *stream, size_t consumed)
{
    stream->consumed = (uint32_t)MIN(stream->consumed + consumed, NGHTTP2_INITIAL_WINDOW_SIZE);
    if (stream->consumed < NGHTTP2_INITIAL_WINDOW_SIZE / 2 ||
        budget_is_half_used(&stream->net->memory))
        return;
    stream->widened = true;
    nghttp2_session_set_local_window_size(stream->session->nghttp2, 0, stream->id, WIDE_WINDOW);
}

void http2_consume(struct http2_stream *stream, size_t size)
{
    drop_queued(stream, &stream->input, size);
    if (stream->closed || stream->input_ended)
        return;
    if (!stream->widened)
        widen_window(stream, size);
    if (nghttp2_session_consume_stream(stream->session->nghttp2, stream->id, size) < 0)
        conn_break(stream->session->conn, -ENOMEM);
    http2_flush_later(stream->session);
}

int http2_lend_trailers(struct http2_stream *stream, weft_span *text)
{
    return lend_whole(stream, &stream->trailers, text);
}
