/* Moving bytes between a connection and nghttp2. */
#include "http/http2/session.h"

#include "fiber/wait.h"
#include "http/core/state.h"
#include "http/http1/parser.h"
#include "net/conn_write.h"
#include "net/memory.h"

/* What nghttp2 allocates for a connection, with both HPACK tables in use. */
#define SESSION_COST (40 * KIB)

/* A peer that reads cannot have more than its streams' heads unsent, beside the data. */
#define MOST_UNSENT_FRAMES (2 * MIB)

static struct http2_session *session_of(struct attachment *attachment)
{
    return container_of(attachment, struct http2_session, attachment);
}

/* So that a peer that fills its streams and stalls is the first to give way. */
static void report_held(struct http2_session *session)
{
    const uint16_t held_kib = (uint16_t)(MIN(session->held, 24 * MIB) / KIB);

    session->conn->held_kib += (uint16_t)(held_kib - session->held_kib);
    session->held_kib = held_kib;
}

void http2_flush(struct http2_session *session)
{
    weft_conn *conn = session->conn;
    const uint8_t *data;
    ssize_t size = 0;

    list_remove(&session->flush.link);
    session->paused = false;
    while (likely(!conn_write_status(conn)) &&
           (size = nghttp2_session_mem_send(session->nghttp2, &data)) > 0) {
        session->written += (uint64_t)size;
        conn_queue_copy(conn, data, (size_t)size);
    }
    if (unlikely(size < 0)) {
        conn_break(conn, -ENOMEM);
    } else if (unlikely(conn_queued(conn) > conn_send_queue(conn) + MOST_UNSENT_FRAMES) &&
               !conn_status(conn)) {
        conn->net->scheduler->counters.http2_unread_floods++;
        conn_break(conn, -ENOBUFS);
    }
    report_held(session);
    if (unlikely(session->paused || http2_is_over(session)))
        wake_all(&session->changes);
}

static void flush_at_end_of_turn(struct job *job)
{
    http2_flush(container_of(job, struct http2_session, flush));
}

void http2_receive(struct http2_session *session)
{
    weft_conn *conn = session->conn;

    while (conn->input.bytes > 0) {
        const struct buffer *first = conn->input.head;
        const size_t size = first->size;
        const ssize_t result = nghttp2_session_mem_recv(session->nghttp2, first->data, size);

        if (unlikely(result < 0)) {
            conn->net->scheduler->counters.http2_protocol_errors += result != NGHTTP2_ERR_NOMEM;
            conn_break(conn, result == NGHTTP2_ERR_NOMEM ? -ENOMEM : -EBADMSG);
            return;
        }
        conn_drop_input(conn, size);
    }
}

bool http2_is_over(const struct http2_session *session)
{
    const weft_conn *conn = session->conn;

    return conn_status(conn) || (conn->input_ended && conn->input.bytes == 0) ||
           (!nghttp2_session_want_read(session->nghttp2) &&
            !nghttp2_session_want_write(session->nghttp2));
}

int http2_wait(struct http2_session *session, struct list *also, weft_time deadline)
{
    weft_conn *conn = session->conn;
    struct scheduler *scheduler = conn->net->scheduler;
    struct clause input, room, change, other;

    wait_add(scheduler, &input, &conn->readers, 0);
    wait_add(scheduler, &change, &session->changes, 0);
    wait_add(scheduler, &other, also, 0);
    if (session->paused)
        wait_add(scheduler, &room, &conn->writers, 0);
    if (unlikely(conn->throttled))
        conn_resume_input(conn);
    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): waking unlinks them */
    return wait_park(scheduler, "HTTP/2 frames", deadline);
}

void http2_session_fail(struct http2_session *session, int error)
{
    session->ended = true;
    list_for_each (node, &session->streams) {
        struct http2_stream *stream = container_of(node, struct http2_stream, link);

        if (stream->closed)
            continue;
        nghttp2_session_set_stream_user_data(session->nghttp2, stream->id, NULL);
        http2_stream_closed(stream, error);
    }
}

/* The GOAWAY tells the peer which of its requests it may safely send again. */
static void on_release(struct attachment *attachment, weft_conn *conn, bool reset)
{
    struct http2_session *session = session_of(attachment);

    http2_session_fail(session, -ECONNRESET);
    if (!reset && !conn->input_ended && !conn_write_status(conn)) {
        nghttp2_session_terminate_session(session->nghttp2, NGHTTP2_NO_ERROR);
        http2_flush(session);
    }
    list_remove(&session->flush.link);
    list_for_each (node, &session->streams)
        http2_stream_orphan(container_of(node, struct http2_stream, link));
    http2_block_clear(session);
    nghttp2_session_del(session->nghttp2);
    memory_charge_malloc(conn->net, -(ssize_t)SESSION_COST);
}

static void on_free(struct attachment *attachment, weft_conn *conn)
{
    free(session_of(attachment));
}

static int make_nghttp2(struct http2_session *session)
{
    nghttp2_session_callbacks *callbacks = http2_callbacks_new();
    nghttp2_mem memory = {&http_state_of(session->conn->net)->http2, http2_malloc, http2_free,
                          http2_calloc, http2_realloc};
    nghttp2_option *options = NULL;
    int error = callbacks ? nghttp2_option_new(&options) : -ENOMEM;

    if (!error) {
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_max_send_header_block_length(options, MIB);
        error = (session->on_request ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &session->nghttp2, callbacks, session, options, &memory);
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return error;
}

/* Streams' own windows bound what is held, so one that stalls never closes the connection's. */
static int send_settings(const struct http2_session *session)
{
    const nghttp2_settings_entry settings[] = {
        session->on_request
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, HTTP2_MAX_STREAMS}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };

    return nghttp2_submit_settings(session->nghttp2, 0, settings, COUNT_OF(settings))
               ?: nghttp2_session_set_local_window_size(session->nghttp2, 0, 0, 16 * MIB);
}

int http2_session_start(struct http2_session *session, weft_conn *conn,
                        void (*on_request)(struct http2_stream *stream))
{
    static const struct attachment_ops ops = {on_release, on_free};

    session->conn = conn;
    session->on_request = on_request;
    session->flush.run = flush_at_end_of_turn;
    session->allowance = HTTP2_CONTROL_BURST;
    session->active_at = session->allowance_at = conn->net->scheduler->now;
    list_init(&session->flush.link);
    list_init(&session->streams);
    list_init(&session->changes);
    if (make_nghttp2(session) || send_settings(session)) {
        nghttp2_session_del(session->nghttp2);
        free(session);
        net_note_shortage(conn->net, -ENOMEM);
        return -ENOMEM;
    }
    conn->net->scheduler->counters.http2_connections++;
    memory_charge_malloc(conn->net, SESSION_COST);
    conn_limit_read_ahead(conn, 0);
    conn_attach(conn, &session->attachment, &ops);
    return 0;
}
