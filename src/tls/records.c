/*
 * The layer of a connection whose handshake is over. Input is opened as it arrives, with no fiber,
 * so all that looks at a connection's input sees plain text. Output is sealed when it fills a
 * record, and otherwise at the end of the turn, so that corked writes share one. Each connection
 * has its own keys, so shared bytes are sealed only as the peer takes them, and wait as one copy.
 * The records themselves are made and opened by direct.c, or else here by OpenSSL.
 */
#include "net/stream.h"
#include "tls/direct.h"

#define LARGEST_CHUNK (64 * KIB - sizeof(struct buffer))

/* Writers stop far below this. Only answers to a peer that asks and never reads can reach it. */
#define UNSENT_LIMIT (3 * CONN_OUTPUT_LIMIT) /* beyond the send queue */

/* Input. */

/* Adds to the input's last chunk if it has room. Returns as SSL_read does. */
static inline int open_some(struct tls_session *session, size_t likely_size)
{
    struct queue *input = &session->conn->input;
    const bool has_room = input->head && input->tail->room > 0;
    struct buffer *chunk =
        has_room ? input->tail
                 : heap_alloc(&session->conn->net->heap, MIN(likely_size, LARGEST_CHUNK));

    if (unlikely(!chunk)) {
        session->out_of_memory = true;
        return -1;
    }

    const int count = SSL_read(session->ssl, chunk->data + chunk->size, (int)chunk->room);

    if (likely(count > 0)) {
        if (!has_room)
            queue_push(input, chunk);
        queue_commit(input, (size_t)count);
    } else if (!has_room) {
        buffer_release(chunk);
    }
    return count;
}

SLOW_PATH void tls_handle_no_text(struct tls_session *session, int result)
{
    const int cause = session->out_of_memory ? SSL_ERROR_SSL : SSL_get_error(session->ssl, result);

    if (cause == SSL_ERROR_ZERO_RETURN) {
        session->input_over = true;
        conn_input_ended(session->conn);
    } else if (cause != SSL_ERROR_WANT_READ) {
        tls_session_fail(session);
    } else if (conn_unsent(session->conn) > UNSENT_LIMIT + conn_send_queue(session->conn)) {
        tls_session_break(session, -EPROTO, "the peer asks for answers that it does not read");
    }
}

/* OpenSSL keeps the start of a record that is not all there. */
static void open_with_openssl(struct tls_session *session, struct queue *wire)
{
    int result = 1;

    session->wire = wire;
    empty_error_queue();
    for (size_t left = wire->bytes; left > 0 && !session->input_over;
         left = wire->bytes + (size_t)SSL_pending(session->ssl)) {
        result = open_some(session, left);
        if (unlikely(result <= 0))
            tls_handle_no_text(session, result);
    }
    if (unlikely(result <= 0 || session->held))
        tls_session_hold(session, SSL_has_pending(session->ssl) ? TLS_PARTIAL_RECORD_COST : 0);
    session->wire = NULL;
    queue_clear(wire);
}

/* Empties `wire`. */
static inline void open_records(struct tls_session *session, struct queue *wire)
{
    if (likely(session->is_direct))
        tls_direct_open(session, wire);
    else
        open_with_openssl(session, wire);
}

static bool on_receive(weft_conn *conn, struct buffer *first)
{
    const size_t before = conn->input.bytes;
    struct queue wire = {0};

    for (struct buffer *buffer = first, *next; buffer; buffer = next) {
        next = buffer->next;
        buffer->pool->lendable--;
        queue_push(&wire, buffer);
    }
    open_records(session_of(conn), &wire);
    return conn->input.bytes > before;
}

static void on_cut(weft_conn *conn)
{
    struct tls_session *session = session_of(conn);

    if (session->input_over)
        return;
    session->input_over = true;
    session->failure = "the stream ended without close_notify";
    conn->net->scheduler->counters.tls_truncations++;
    conn_failed(conn, -ECONNRESET);
}

/* Output. */

static void seal_with_openssl(struct tls_session *session, const void *data, size_t size)
{
    empty_error_queue();
    if (unlikely(++session->records == RECORDS_A_KEY) &&
        SSL_version(session->ssl) == TLS1_3_VERSION) {
        session->records = 0;
        SSL_key_update(session->ssl, SSL_KEY_UPDATE_NOT_REQUESTED);
    }
    if (unlikely(SSL_write(session->ssl, data, (int)size) <= 0))
        tls_session_fail(session);
}

static inline void seal_record(struct tls_session *session, const void *data, size_t size)
{
    if (likely(session->is_direct))
        tls_direct_seal(session, data, size);
    else
        seal_with_openssl(session, data, size);
}

SLOW_PATH static void seal_scattered_with_openssl(struct tls_session *session, size_t size)
{
    uint8_t text[RECORD_MAX_TEXT];

    cursor_read(&(struct cursor){.buffer = session->layer.written.head}, text, size);
    seal_with_openssl(session, text, size);
}

/*
 * Seals what was written until fewer than `least` bytes remain, or the rest is to be deferred.
 * Returns the connection's error.
 */
static int seal_written(struct tls_session *session, size_t least)
{
    struct queue *written = &session->layer.written;
    const size_t ahead = session->layer.encode_ahead;

    while (written->bytes >= least && likely(!session->conn->error)) {
        const size_t size = MIN(written->bytes, RECORD_MAX_TEXT);

        if (unlikely(ahead) && conn_unsent(session->conn) >= ahead)
            break;
        if (likely(written->head->size >= size))
            seal_record(session, written->head->data, size);
        else if (session->is_direct)
            tls_direct_seal_scattered(session, written, size);
        else
            seal_scattered_with_openssl(session, size);
        queue_drop(written, size);
    }
    if (unlikely(ahead) && written->bytes == 0)
        session->layer.encode_ahead = 0;
    return session->conn->error;
}

static void seal_at_end_of_turn(struct job *job)
{
    seal_written(container_of(job, struct tls_session, seal), 1);
}

static void seal_later(weft_conn *conn)
{
    struct job *seal = &session_of(conn)->seal;

    if (!list_linked(&seal->link))
        list_append(&conn->net->reactor->before_flush, &seal->link);
}

static void on_commit(weft_conn *conn)
{
    struct tls_session *session = session_of(conn);

    if (unlikely(session->layer.written.bytes >= RECORD_MAX_TEXT))
        seal_written(session, RECORD_MAX_TEXT);
    seal_later(conn);
}

/* Whole records are sealed straight from the caller's bytes. */
static int on_write(weft_conn *conn, const void *data, size_t size)
{
    struct tls_session *session = session_of(conn);
    struct queue *written = &session->layer.written;

    for (size_t done = 0, part; done < size && likely(!conn->error); done += part) {
        const uint8_t *from = (const uint8_t *)data + done;
        const bool defers = session->layer.encode_ahead > 0;

        part = unlikely(defers) ? size - done : MIN(size - done, RECORD_MAX_TEXT - written->bytes);
        if (part == RECORD_MAX_TEXT && !defers)
            seal_record(session, from, part);
        else if (likely(queue_append(written, &conn->net->heap, from, part)))
            on_commit(conn);
        else
            conn_break(conn, -ENOMEM);
    }
    return conn->error;
}

static void on_flush(weft_conn *conn, bool last)
{
    struct tls_session *session = session_of(conn);

    session->layer.encode_ahead = 0;
    if (seal_written(session, 1) < 0 || !last || conn->output_ended)
        return;
    empty_error_queue();
    if (session->is_direct)
        tls_direct_close_notify(session);
    else if (SSL_shutdown(session->ssl) < 0)
        tls_session_fail(session);
}

static void on_destroy(weft_conn *conn)
{
    tls_session_free(session_of(conn));
    conn->layer = NULL;
}

void tls_session_install(struct tls_session *session)
{
    static const struct layer_ops ops = {on_receive, on_cut,   on_write,  on_commit,
                                         seal_later, on_flush, on_destroy};
    weft_conn *conn = session->conn;
    struct queue wire = conn->input;
    const bool wire_ended = conn->input_ended && !conn->error;

    session->layer.ops = &ops;
    session->seal.run = seal_at_end_of_turn;
    conn->layer = &session->layer;
    conn->input = (struct queue){0};
    tls_direct_start(session);
    open_records(session, &wire);
    conn_drop_input(conn, 0);
    if (wire_ended)
        on_cut(conn);
}
