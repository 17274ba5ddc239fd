/* Making and describing a connection's TLS, and joining OpenSSL to its queues. */
#include "tls/session.h"

#include "net/memory.h"
#include "os/abi.h"
#include "tls/direct.h"

static int read_wire(BIO *bio, char *out, size_t size, size_t *count)
{
    struct queue *wire = ((struct tls_session *)BIO_get_data(bio))->wire;

    BIO_clear_retry_flags(bio);
    *count = wire ? MIN(size, wire->bytes) : 0;
    if (*count == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    cursor_read(&(struct cursor){.buffer = wire->head}, out, *count);
    queue_drop(wire, *count);
    return 1;
}

/*
 * It never pushes back: writers have waited for room before they get here. On the direct path,
 * OpenSSL's sequence numbers have been used already, so nothing that it seals may be sent.
 */
static int write_wire(BIO *bio, const char *data, size_t size, size_t *count)
{
    struct tls_session *session = BIO_get_data(bio);
    weft_conn *conn = session->conn;

    *count = size;
    if (unlikely(session->is_direct || conn->output_ended || conn->error))
        return 1;
    if (unlikely(!queue_append(&conn->output, &conn->net->heap, data, size))) {
        session->out_of_memory = true;
        return 0;
    }
    conn_send(conn);
    return 1;
}

static long control_wire(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

BIO_METHOD *tls_transport_new(void)
{
    BIO_METHOD *method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weft");

    if (method) {
        BIO_meth_set_read_ex(method, read_wire);
        BIO_meth_set_write_ex(method, write_wire);
        BIO_meth_set_ctrl(method, control_wire);
    }
    return method;
}

void tls_session_hold(struct tls_session *session, size_t size)
{
    const ssize_t more = (ssize_t)size - session->held;

    session->held = (uint32_t)size;
    conn_add_held(session->conn, more);
    memory_charge_malloc(session->conn->net, more);
}

void tls_session_break(struct tls_session *session, int error, const char *why)
{
    session->failure = error == -ENOMEM ? "out of memory" : why;
    session->input_over = true;
    session->conn->net->scheduler->counters.tls_errors++;
    conn_break(session->conn, error);
}

void tls_session_fail(struct tls_session *session)
{
    tls_session_break(session, session->out_of_memory ? -ENOMEM : -EPROTO, tls_take_reason());
}

struct tls_session *tls_session_new(weft_conn *conn, weft_tls *tls, const char *server)
{
    const size_t server_size = strlen(server) + 1;
    struct tls_session *session = calloc(1, sizeof *session + server_size);

    if (!session)
        return NULL;
    memcpy(session->server, server, server_size);
    list_init(&session->seal.link);
    session->conn = conn;
    session->wire = &conn->input;
    memory_charge_malloc(conn->net, TLS_SESSION_COST);
    tls_session_hold(session, TLS_HANDSHAKE_COST);
    session->context = tls_context_of(tls);
    session->ssl = SSL_new(session->context->openssl);

    BIO *bio = session->ssl ? BIO_new(session->context->transport) : NULL;

    if (!bio) {
        tls_session_free(session);
        return NULL;
    }
    BIO_set_data(bio, session);
    SSL_set_bio(session->ssl, bio, bio);
    return session;
}

void tls_session_free(struct tls_session *session)
{
    if (!session)
        return;
    tls_session_hold(session, 0);
    memory_charge_malloc(session->conn->net, -(ssize_t)TLS_SESSION_COST);
    list_remove(&session->seal.link);
    queue_clear(&session->layer.written);
    tls_direct_free(session);
    SSL_free(session->ssl);
    tls_context_unref(session->context);
    empty_error_queue();
    free(session->protocol);
    free(session->peer_subject);
    free(session);
}

/* As RFC 2253 writes it, so control characters are escaped. NULL without memory. */
static char *subject_of(const X509 *certificate)
{
    BIO *text = BIO_new(BIO_s_mem());
    char *subject = NULL;

    if (text &&
        X509_NAME_print_ex(text, X509_get_subject_name(certificate), 0,
                           XN_FLAG_RFC2253 & ~ASN1_STRFLGS_ESC_MSB) >= 0 &&
        BIO_write(text, "", 1) == 1) {
        BIO_get_mem_data(text, &subject);
        subject = strdup(subject);
    }
    BIO_free(text);
    return subject;
}

int weft_tls_describe_sized(weft_conn *conn, weft_tls_info *out, size_t out_size)
{
    net_check_owner(conn->net, __func__);
    if (!conn->layer)
        return -ENOPROTOOPT;

    struct tls_session *session = session_of(conn);
    const SSL *ssl = session->ssl;
    const X509 *peer = session->context->verifies ? SSL_get0_peer_certificate(ssl) : NULL;
    const uint8_t *protocol;
    unsigned protocol_size;

    SSL_get0_alpn_selected(ssl, &protocol, &protocol_size);
    if (protocol && !session->protocol)
        session->protocol = strndup((const char *)protocol, protocol_size);
    if (peer && !session->peer_subject)
        session->peer_subject = subject_of(peer);

    const weft_tls_info info = {
        .version = SSL_get_version(ssl),
        .cipher = SSL_get_cipher_name(ssl),
        .protocol = session->protocol,
        .server_name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name),
        .peer_subject = session->peer_subject,
        .peer_certificate = peer,
        .failure = session->failure,
        .resumed = SSL_session_reused(ssl),
    };

    abi_export(out, out_size, &info, sizeof info);
    return (protocol && !session->protocol) || (peer && !session->peer_subject) ? -ENOMEM : 0;
}
