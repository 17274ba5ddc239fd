/* Taking a connection's records over from OpenSSL, and keeping OpenSSL in step. */
#include "tls/direct.h"

#include "net/memory.h"

/* The handshake. */

static struct tls_direct *direct_new(struct tls_session *session)
{
    struct tls_direct *direct = aligned_alloc(_Alignof(struct tls_direct), sizeof *direct);

    if (direct) {
        *direct = (struct tls_direct){.session = session};
        memory_charge_malloc(session->conn->net, sizeof *direct);
    }
    return direct;
}

void tls_direct_free(struct tls_session *session)
{
    struct tls_direct *direct = session->direct;

    if (!direct)
        return;
    record_reader_destroy(&direct->reader);
    traffic_key_wipe(&direct->sending);
    memory_charge_malloc(session->conn->net, -(ssize_t)sizeof *direct);
    free(direct);
    session->direct = NULL;
}

/* OpenSSL gives secrets only as lines of a key log: a label, the client's random, the secret. */
static void note_secret(const SSL *ssl, const char *line)
{
    static const char client_label[] = "CLIENT_TRAFFIC_SECRET_0 ";
    static const char server_label[] = "SERVER_TRAFFIC_SECRET_0 ";
    struct tls_session *session = session_of_ssl(ssl);
    const bool is_servers = strncmp(line, server_label, strlen(server_label)) == 0;

    if (!is_servers && strncmp(line, client_label, strlen(client_label)) != 0)
        return;
    if (!session->direct && !(session->direct = direct_new(session)))
        return;

    struct tls_direct *direct = session->direct;
    const bool is_own = is_servers == (SSL_is_server(ssl) == 1);
    struct traffic_key *key = is_own ? &direct->sending : &direct->reader.key;
    size_t *size = is_own ? &direct->sending_secret_size : &direct->reading_secret_size;

    if (!OPENSSL_hexstr2buf_ex(key->secret, sizeof key->secret, size, strrchr(line, ' ') + 1, '\0'))
        *size = 0;
}

/*
 * Counts the records that OpenSSL seals with the traffic key, which are a server's tickets. Whether
 * openssl.cnf asks for padding shows only in the size of a record.
 */
static void note_message(int sent, int version, int type, const void *message, size_t size,
                         SSL *ssl, void *argument)
{
    struct tls_session *session = session_of_ssl(ssl);
    const uint8_t *bytes = message;

    if (sent && type == SSL3_RT_HEADER) {
        session->last_record_size = (uint32_t)record_size(bytes);
        if (session->direct && session->direct->sending_secret_size > 0)
            session->direct->sending.sequence++;
    } else if (sent && type == SSL3_RT_HANDSHAKE && *bytes == SSL3_MT_FINISHED) {
        session->pads = session->last_record_size != size + RECORD_OVERHEAD;
    }
}

void tls_direct_enable(SSL_CTX *openssl)
{
    aead_prepare();
    SSL_CTX_set_keylog_callback(openssl, note_secret);
    SSL_CTX_set_msg_callback(openssl, note_message);
}

/* Keeping OpenSSL in step. */

/*
 * Has OpenSSL replace its copy of each sending secret that has been retired, from which old records
 * could be decrypted. It cannot while it has part of a message.
 */
static void pay_updates(struct tls_direct *direct)
{
    SSL *ssl = direct->session->ssl;

    for (; direct->updates_owed > 0 && !record_reader_in_message(&direct->reader);
         direct->updates_owed--)
        if (SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
            SSL_do_handshake(ssl);
    empty_error_queue();
}

static bool relay_to_openssl(struct record_reader *reader, uint8_t type, const uint8_t *text,
                             size_t size)
{
    struct tls_direct *direct = container_of(reader, struct tls_direct, reader);
    struct tls_session *session = direct->session;
    struct queue wire = {0};
    uint8_t *record = queue_reserve(&wire, reader->heap, size + RECORD_OVERHEAD);

    if (!record) {
        tls_session_break(session, -ENOMEM, NULL);
        return false;
    }
    queue_commit(&wire, size + RECORD_OVERHEAD);
    empty_error_queue();
    if (traffic_key_seal(&reader->key, &direct->openssl_sequence, record, type, text, size)) {
        session->wire = &wire;
        tls_handle_no_text(session, SSL_read(session->ssl, &(char){0}, 1));
        session->wire = NULL;
    } else {
        tls_session_fail(session);
    }
    queue_clear(&wire);
    if (type == SSL3_RT_HANDSHAKE && !record_reader_in_message(reader) &&
        reader->message_type == SSL3_MT_KEY_UPDATE)
        direct->openssl_sequence = 0;
    if (!session->input_over)
        pay_updates(direct);
    return !session->input_over;
}

/* The suite, or NULL if the session needs something that only OpenSSL's records have. */
static const struct tls_suite *suite_for(const struct tls_session *session)
{
    const SSL *ssl = session->ssl;
    const uint8_t fragments = SSL_SESSION_get_max_fragment_length(SSL_get_session(ssl));

    if (session->pads || SSL_has_pending(ssl) ||
        (fragments >= TLSEXT_max_fragment_length_512 &&
         fragments <= TLSEXT_max_fragment_length_4096))
        return NULL;
    return tls_suite_find(SSL_CIPHER_get_protocol_id(SSL_get_current_cipher(ssl)));
}

static bool derive_keys(struct tls_direct *direct, const struct tls_suite *suite)
{
    direct->sending.suite = direct->reader.key.suite = suite;
    return suite && direct->sending_secret_size == suite->secret_size &&
           direct->reading_secret_size == suite->secret_size &&
           traffic_key_derive(&direct->sending) && traffic_key_derive(&direct->reader.key);
}

void tls_direct_start(struct tls_session *session)
{
    struct tls_direct *direct = session->direct;

    SSL_set_msg_callback(session->ssl, NULL);
    if (!direct || !derive_keys(direct, suite_for(session))) {
        tls_direct_free(session);
        return;
    }
    direct->reader.heap = &session->conn->net->heap;
    direct->reader.text = &session->conn->input;
    direct->reader.on_control = relay_to_openssl;
    session->is_direct = true;
    session->wire = NULL;
    SSL_free_buffers(session->ssl);
    tls_session_hold(session, 0);
}

/* Input. */

/* The heap has charged it to the budget, but it also counts in the connection's weight. */
static void weigh_partial_record(struct tls_session *session, bool had_one)
{
    const bool has_one = session->direct->reader.partial;

    if (unlikely(has_one != had_one))
        conn_add_held(session->conn, (has_one - had_one) * (ssize_t)TLS_PARTIAL_RECORD_COST);
}

void tls_direct_open(struct tls_session *session, struct queue *wire)
{
    struct record_reader *reader = &session->direct->reader;
    const bool had_partial = reader->partial;

    while (wire->head) {
        struct buffer *buffer = queue_shift(wire);
        const int error = likely(!session->input_over)
                              ? record_reader_feed(reader, buffer->data, buffer->size)
                              : 0;

        buffer_release(buffer);
        if (unlikely(error) && !session->input_over) {
            empty_error_queue();
            tls_session_break(session, error, reader->failure);
        }
    }
    weigh_partial_record(session, had_partial);
}

/* Output. */

/* Room for a record of `size` bytes of text, or NULL if none is to be sent. */
static inline uint8_t *reserve_record(struct tls_session *session, size_t size)
{
    weft_conn *conn = session->conn;

    if (unlikely(conn->output_ended || conn->error))
        return NULL;

    uint8_t *record = queue_reserve(&conn->output, &conn->net->heap, size + RECORD_OVERHEAD);

    if (unlikely(!record))
        tls_session_break(session, -ENOMEM, NULL);
    return record;
}

static inline void send_record(struct tls_session *session, uint8_t *record, uint8_t type,
                               const uint8_t *text, size_t size)
{
    struct traffic_key *key = &session->direct->sending;
    const bool sealed = traffic_key_seal(key, &key->sequence, record, type, text, size);

    /* A queue may keep no empty chunk, and a failure must not leave plain text in it. */
    if (unlikely(!sealed))
        memset(record, 0, size + RECORD_OVERHEAD);
    queue_commit(&session->conn->output, size + RECORD_OVERHEAD);
    if (likely(sealed))
        conn_send(session->conn);
    else
        tls_session_fail(session);
}

static void send_control(struct tls_session *session, uint8_t type, const uint8_t *text,
                         size_t size)
{
    uint8_t *record = reserve_record(session, size);

    if (record)
        send_record(session, record, type, text, size);
}

SLOW_PATH static void update_sending_key(struct tls_direct *direct)
{
    static const uint8_t message[] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, SSL_KEY_UPDATE_NOT_REQUESTED};

    send_control(direct->session, SSL3_RT_HANDSHAKE, message, sizeof message);
    if (!traffic_key_update(&direct->sending))
        tls_session_break(direct->session, -ENOMEM, NULL);
    direct->reader.update_requested = false;
    direct->updates_owed++;
    pay_updates(direct);
}

/* One answer, before the next data, serves all of the peer's requests (RFC 8446, section 4.6.3). */
static inline uint8_t *reserve_data_record(struct tls_session *session, size_t size)
{
    struct tls_direct *direct = session->direct;

    if (unlikely(direct->reader.update_requested || direct->sending.sequence >= RECORDS_A_KEY - 1))
        update_sending_key(direct);
    /* A peer that only listens may update its key for as long as it is sent data. */
    direct->reader.key_updates = 0;
    return reserve_record(session, size);
}

void tls_direct_seal(struct tls_session *session, const void *data, size_t size)
{
    uint8_t *record = reserve_data_record(session, size);

    if (likely(record))
        send_record(session, record, SSL3_RT_APPLICATION_DATA, data, size);
}

void tls_direct_seal_scattered(struct tls_session *session, const struct queue *from, size_t size)
{
    uint8_t *record = reserve_data_record(session, size);

    if (unlikely(!record))
        return;
    cursor_read(&(struct cursor){.buffer = from->head}, record + RECORD_HEADER_SIZE, size);
    send_record(session, record, SSL3_RT_APPLICATION_DATA, record + RECORD_HEADER_SIZE, size);
}

void tls_direct_close_notify(struct tls_session *session)
{
    static const uint8_t alert[] = {SSL3_AL_WARNING, SSL3_AD_CLOSE_NOTIFY};

    send_control(session, SSL3_RT_ALERT, alert, sizeof alert);
}
