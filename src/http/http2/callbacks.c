/* What nghttp2 reports of frames, and the limits on those that cost work. None of these waits. */
#include "fiber/wait.h"
#include "http/http2/session.h"
#include "net/memory.h"

enum { MAX_CONTINUATIONS = 7, ALLOWANCE_PER_SECOND = 25, ALLOWANCE_PER_FRAME = 2 };

static struct counters *counters_of(const struct http2_session *session)
{
    return &session->conn->net->scheduler->counters;
}

static struct http2_stream *stream_by_id(nghttp2_session *nghttp2, int32_t id)
{
    return nghttp2_session_get_stream_user_data(nghttp2, id);
}

static void end_flood(const struct http2_session *session, uint64_t *counter)
{
    ++*counter;
    nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_ENHANCE_YOUR_CALM);
}

static inline void earn_allowance(struct http2_session *session, int64_t count)
{
    session->allowance = (int)MIN(session->allowance + count, HTTP2_CONTROL_BURST);
}

void http2_spend_allowance(struct http2_session *session, uint64_t *counter)
{
    const weft_time period = WEFT_SECOND / ALLOWANCE_PER_SECOND;
    const int64_t periods = (session->conn->net->scheduler->now - session->allowance_at) / period;

    earn_allowance(session, periods);
    session->allowance_at += periods * period;
    if (session->allowance-- == 0)
        end_flood(session, counter);
}

static int on_begin_frame(nghttp2_session *nghttp2, const nghttp2_frame_hd *header, void *argument)
{
    struct http2_session *session = argument;
    struct counters *counters = counters_of(session);

    if (likely(header->type == NGHTTP2_HEADERS))
        session->block.continuations = 0;
    else if (header->type == NGHTTP2_RST_STREAM)
        http2_spend_allowance(session, &counters->http2_reset_floods);
    else if (header->type == NGHTTP2_PING)
        http2_spend_allowance(session, &counters->http2_ping_floods);
    else if (header->type == NGHTTP2_SETTINGS)
        http2_spend_allowance(session, &counters->http2_settings_floods);
    else if (header->type == NGHTTP2_CONTINUATION &&
             session->block.continuations++ == MAX_CONTINUATIONS)
        end_flood(session, &counters->http2_continuation_floods);
    return 0;
}

static int on_invalid_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, int error,
                            void *argument)
{
    struct counters *counters = counters_of(argument);

    if (error == NGHTTP2_ERR_REFUSED_STREAM)
        counters->http2_streams_refused++;
    else
        counters->http2_protocol_errors++;
    http2_spend_allowance(argument, &counters->http2_reset_floods);
    return 0;
}

/* A handler may outlast its stream, so resetting streams must not make room for ever more. */
static struct http2_stream *admit(struct http2_session *session, int32_t id)
{
    struct http2_stream *stream =
        session->stream_count >= 2 * HTTP2_MAX_STREAMS || memory_refuses(session->conn->net)
            ? NULL
            : http2_stream_new(session);

    if (unlikely(!stream)) {
        counters_of(session)->http2_streams_refused++;
        nghttp2_submit_rst_stream(session->nghttp2, 0, id, NGHTTP2_REFUSED_STREAM);
        return NULL;
    }
    stream->id = id;
    nghttp2_session_set_stream_user_data(session->nghttp2, id, stream);
    return stream;
}

static int on_begin_headers(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *argument)
{
    const int32_t id = frame->hd.stream_id;

    if (frame->hd.type != NGHTTP2_HEADERS) /* a promise that crossed this side's SETTINGS */
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    http2_block_begin(argument, frame->headers.cat == NGHTTP2_HCAT_REQUEST
                                    ? admit(argument, id)
                                    : stream_by_id(nghttp2, id));
    return 0;
}

static int on_header(nghttp2_session *nghttp2, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                     nghttp2_rcbuf *value, uint8_t flags, void *argument)
{
    http2_block_add(argument, name, value);
    return 0;
}

static int on_data(nghttp2_session *nghttp2, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *argument)
{
    struct http2_session *session = argument;
    struct http2_stream *stream = stream_by_id(nghttp2, id);

    nghttp2_session_consume_connection(nghttp2, size);
    earn_allowance(session, 1); /* a sender may measure its window by PINGs */
    if (!stream || stream->released)
        return 0;

    const size_t before = stream->input.bytes;
    const bool kept = queue_append(&stream->input, &stream->net->heap, data, size);

    session->held += stream->input.bytes - before;
    wake_all(&stream->readers);
    return kept ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE;
}

static void take_stream_frame(struct http2_session *session, const nghttp2_frame *frame)
{
    const bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    const bool is_block = frame->hd.type == NGHTTP2_HEADERS;
    struct http2_stream *stream =
        is_block ? session->block.stream : stream_by_id(session->nghttp2, frame->hd.stream_id);

    if (!stream)
        return;
    stream->input_ended = ends;
    if (is_block && http2_block_end(session, ends) && session->on_request)
        session->on_request(stream);
    wake_all(&stream->readers);
}

static int on_frame(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *argument)
{
    struct http2_session *session = argument;

    if (likely(frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        take_stream_frame(session, frame);
    else if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK)
        session->ping_answered = true;
    return 0;
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *argument)
{
    struct http2_session *session = argument;

    if (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA)
        return 0;
    earn_allowance(session, ALLOWANCE_PER_FRAME);

    struct http2_stream *stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM
                                      ? stream_by_id(nghttp2, frame->hd.stream_id)
                                      : NULL;

    if (!stream)
        return 0;
    stream->output_sent = true;
    /* Section 8.1: the rest of the request is not wanted. */
    if (unlikely(stream->released && !stream->input_ended))
        http2_stream_reset(stream, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_stream_close(nghttp2_session *nghttp2, int32_t id, uint32_t code, void *argument)
{
    struct http2_stream *stream = stream_by_id(nghttp2, id);

    if (!stream)
        return 0;

    const bool is_server = stream->session->on_request != NULL;
    const bool in_order =
        code == NGHTTP2_NO_ERROR && (is_server ? stream->output_sent : stream->input_ended);

    stream->was_reset = !in_order;
    stream->refused = code == NGHTTP2_REFUSED_STREAM;
    http2_stream_closed(stream, in_order                         ? 0
                                : code == NGHTTP2_PROTOCOL_ERROR ? -EBADMSG
                                                                 : -ECONNRESET);
    return 0;
}

nghttp2_session_callbacks *http2_callbacks_new(void)
{
    nghttp2_session_callbacks *callbacks;

    if (nghttp2_session_callbacks_new(&callbacks) < 0)
        return NULL;
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, http2_write_data_frame);
    return callbacks;
}
