/* A stream's output: its head, its body as the peer's windows allow, and its end. */
#include "fiber/wait.h"
#include "http/core/compose.h"
#include "http/core/span.h"
#include "http/http2/session.h"
#include "net/conn_write.h"

enum { FRAME_HEADER_SIZE = 9, USUAL_FIELDS = 32 };

/* Writes wait while this much is queued on the stream. */
#define STREAM_OUTPUT_LIMIT (64 * KIB)

struct field_list {
    nghttp2_nv *fields;
    size_t count;
    nghttp2_nv room[USUAL_FIELDS];
};

/* Section 8.2.2. */
static bool is_for_http1(weft_http_field field)
{
    return is_called(field.name, "Connection") || is_called(field.name, "Keep-Alive") ||
           is_called(field.name, "Proxy-Connection") || is_called(field.name, "Upgrade") ||
           is_called(field.name, "Transfer-Encoding") ||
           (is_called(field.name, "TE") && !is_called(field.value, "trailers"));
}

/* nghttp2 copies both, and makes the name lower case. */
static void add_field(struct field_list *list, weft_http_field field)
{
    list->fields[list->count++] = (nghttp2_nv){
        (uint8_t *)field.name.data, (uint8_t *)field.value.data, field.name.size, field.value.size};
}

static bool list_fields(struct field_list *list, const weft_http_field *fields, size_t count,
                        weft_span lines)
{
    const size_t most = count + lines.size / strlen("\r\na: ");
    weft_http_field field;

    list->count = 0;
    list->fields = most <= USUAL_FIELDS ? list->room : malloc(most * sizeof *list->fields);
    if (unlikely(!list->fields))
        return false;
    for (size_t i = 0; i < count; i++)
        add_field(list, fields[i]);
    while (take_line(&lines, &field))
        if (!is_for_http1(field) && !is_called(field.name, "Host"))
            add_field(list, field);
    return true;
}

static void list_free(struct field_list *list)
{
    if (list->fields != list->room)
        free(list->fields);
}

static bool submit_trailers(struct http2_stream *stream)
{
    struct queue *lines = &stream->own_trailers;
    struct field_list list;
    const bool submitted =
        list_fields(&list, NULL, 0, (weft_span){(const char *)lines->head->data, lines->bytes}) &&
        nghttp2_submit_trailer(stream->session->nghttp2, stream->id, list.fields, list.count) == 0;

    list_free(&list);
    return submitted;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): nghttp2's signature */
static ssize_t offer_data(nghttp2_session *nghttp2, int32_t id, uint8_t *unused, size_t most,
                          uint32_t *flags, nghttp2_data_source *source, void *argument)
{
    struct http2_session *session = argument;
    struct http2_stream *stream = source->ptr;

    /* The streams may be gone. */
    if (unlikely(session->ended))
        return NGHTTP2_ERR_DEFERRED;
    if (unlikely(conn_output_is_full(session->conn))) {
        session->paused = true;
        return NGHTTP2_ERR_PAUSE;
    }
    if (stream->output.bytes == 0 && unlikely(!stream->output_ended || stream->output_cut)) {
        stream->deferred = !stream->output_cut;
        return stream->deferred ? NGHTTP2_ERR_DEFERRED : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (stream->output.bytes > most || !stream->output_ended || unlikely(stream->output_cut))
        return (ssize_t)MIN(stream->output.bytes, most);
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (unlikely(stream->own_trailers.bytes > 0)) {
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        if (!submit_trailers(stream))
            return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    }
    return (ssize_t)stream->output.bytes;
}

static size_t output_limit(const struct http2_stream *stream)
{
    return unlikely(stream->net->memory.pressure) ? CONN_SHORT_OUTPUT : STREAM_OUTPUT_LIMIT;
}

int http2_write_data_frame(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
                           size_t size, nghttp2_data_source *source, void *argument)
{
    struct http2_session *session = argument;
    struct http2_stream *stream = source->ptr;
    uint8_t *at = conn_reserve(session->conn, FRAME_HEADER_SIZE + size);

    if (unlikely(!at))
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    cursor_read(&(struct cursor){stream->output.head}, mempcpy(at, header, FRAME_HEADER_SIZE),
                size);
    queue_drop(&stream->output, size);
    conn_commit(session->conn, FRAME_HEADER_SIZE + size);
    stream->sent += size;
    session->held -= size;
    session->written += FRAME_HEADER_SIZE + size;
    session->active_at = stream->net->scheduler->now;
    if (stream->output.bytes <= output_limit(stream) / 2)
        wake_all(&stream->writers);
    return likely(!conn_write_status(session->conn)) ? 0 : NGHTTP2_ERR_PAUSE;
}

static int send_head(struct http2_stream *stream, const weft_http_field *fields, size_t count,
                     weft_span lines, bool ends)
{
    const nghttp2_data_provider provider = {{.ptr = stream}, offer_data};
    const nghttp2_data_provider *body = ends ? NULL : &provider;
    nghttp2_session *nghttp2 = stream->session->nghttp2;
    struct field_list list;
    int result = -ENOMEM;

    if (likely(list_fields(&list, fields, count, lines)))
        result = stream->id
                     ? nghttp2_submit_response(nghttp2, stream->id, list.fields, list.count, body)
                     : (stream->id = nghttp2_submit_request(nghttp2, NULL, list.fields, list.count,
                                                            body, stream));
    list_free(&list);
    stream->output_ended = ends;
    http2_flush_later(stream->session);
    return result < 0 ? -ENOMEM : 0;
}

int http2_send_reply_head(struct http2_stream *stream, const weft_http_field *fields, size_t count,
                          weft_span lines, bool ends)
{
    return http2_write_status(stream) ?: send_head(stream, fields, count, lines, ends);
}

int http2_send_request_head(struct http2_stream *stream, const weft_http_field *fields,
                            size_t count, weft_span lines, bool ends)
{
    return send_head(stream, fields, count, lines, ends);
}

int http2_send_continue(struct http2_stream *stream)
{
    const nghttp2_nv status = {(uint8_t *)":status", (uint8_t *)"100", strlen(":status"), 3};
    const int error = http2_write_status(stream);

    if (error)
        return error;
    http2_flush_later(stream->session);
    return nghttp2_submit_headers(stream->session->nghttp2, 0, stream->id, NULL, &status, 1, NULL)
               ? -ENOMEM
               : 0;
}

int http2_await_room(struct http2_stream *stream, weft_time deadline)
{
    int error;

    while (!(error = http2_write_status(stream)) && stream->output.bytes >= output_limit(stream)) {
        stream->net->scheduler->counters.output_waits++;
        error = wait_on(stream->net->scheduler, "an HTTP/2 window", &stream->writers, deadline);
        if (error)
            break;
    }
    return error;
}

static inline void resume(struct http2_stream *stream)
{
    if (stream->deferred && nghttp2_session_resume_data(stream->session->nghttp2, stream->id) < 0)
        conn_break(stream->session->conn, -ENOMEM);
    stream->deferred = false;
    http2_flush_later(stream->session);
}

static int keep(struct http2_stream *stream, struct queue *queue, const void *data, size_t size)
{
    const size_t before = queue->bytes;
    const bool kept = queue_append(queue, &stream->net->heap, data, size);

    stream->session->held += queue->bytes - before;
    if (likely(kept))
        return 0;
    http2_stream_reset(stream, NGHTTP2_INTERNAL_ERROR);
    return stream->error = -ENOMEM;
}

int http2_queue(struct http2_stream *stream, const void *data, size_t size)
{
    const int error = http2_write_status(stream) ?: keep(stream, &stream->output, data, size);

    if (likely(!error))
        resume(stream);
    return error;
}

int http2_end_output(struct http2_stream *stream, weft_span trailers)
{
    int error = http2_write_status(stream);

    /* In one piece. */
    if (!error && unlikely(trailers.size > 0))
        error = queue_reserve(&stream->own_trailers, &stream->net->heap, trailers.size)
                    ? keep(stream, &stream->own_trailers, trailers.data, trailers.size)
                    : -ENOMEM;
    if (likely(!error)) {
        stream->output_ended = true;
        resume(stream);
    }
    return error;
}

void http2_cut_output(struct http2_stream *stream)
{
    stream->output_cut = http2_end_output(stream, span_of("")) == 0;
}

uint64_t http2_progress(const struct http2_stream *stream)
{
    const struct http2_session *session = stream->session;

    return stream->sent +
           (session && session->paused ? session->written - conn_backlog(session->conn) : 0);
}
