/* Handshakes. They run in the caller's fiber, on the plain connection, before it has its layer. */
#include <arpa/inet.h>
#include <openssl/x509v3.h>

#include "fiber/slice.h"
#include "tls/session.h"

/* What a host may be in an address, with a dot or brackets. */
#define HOST_ROOM (TLS_MAX_HOST + 3)

struct handshake {
    weft_conn *conn;
    weft_tls *tls;
    struct tls_session *session;
    const char *why;
};

static int refuse(struct handshake *handshake, int error, const char *why)
{
    handshake->why = why;
    return error;
}

static int explain_failure(struct handshake *handshake)
{
    const struct tls_session *session = handshake->session;
    const long verdict = SSL_get_verify_result(session->ssl);
    const char *reason = tls_take_reason();

    if (session->out_of_memory)
        return -ENOMEM;
    if (session->context->verifies && verdict != X509_V_OK)
        return refuse(handshake, -EKEYREJECTED, X509_verify_cert_error_string(verdict));
    return refuse(handshake, -EPROTO, reason);
}

static int exchange_messages(struct handshake *handshake, weft_time deadline)
{
    SSL *ssl = handshake->session->ssl;

    for (;;) {
        empty_error_queue();

        const int result = SSL_do_handshake(ssl);
        const void *data;

        /* A step can outlast a slice, and its answer should not wait for a burst of others. */
        slice_check_soon(&handshake->conn->net->scheduler->slice);
        if (result == 1)
            return 0;
        if (SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ)
            return explain_failure(handshake);
        conn_drop_input(handshake->conn, 0);

        const ssize_t size = weft_peek(handshake->conn, &data, 1, deadline);

        if (size == 0)
            return refuse(handshake, -ECONNRESET, "the peer left during the handshake");
        if (size < 0 || handshake->conn->closed)
            return size < 0 ? (int)size : -EBADF;
    }
}

/* Without brackets, a zone or a last dot. Returns whether it could be a name or an address. */
static bool normalize_host(char out[HOST_ROOM], const char *host)
{
    const bool bracketed = *host == '[';
    size_t size = strcspn(host + bracketed, strchr(host, ':') ? "]%" : "");

    if (size > 0 && host[bracketed + size - 1] == '.')
        size--;
    if (size == 0 || size > TLS_MAX_HOST)
        return false;
    *(char *)mempcpy(out, host + bracketed, size) = '\0';
    if (strchr(out, ':'))
        return inet_pton(AF_INET6, out, &(struct in6_addr){0}) == 1;
    return *out != '.'; /* to OpenSSL, that means any name under the rest */
}

static int begin_as_client(struct handshake *handshake, const char *given_host)
{
    char host[HOST_ROOM];
    char server[HOST_ROOM + sizeof " 65535"];
    weft_address peer = {0};

    if (!given_host || !normalize_host(host, given_host))
        return refuse(handshake, -EINVAL, "the host is not a name or an IP address");
    weft_peer_address(handshake->conn, &peer);
    weft_format(server, sizeof server, "%s %u", host, weft_address_port(&peer));
    handshake->session = tls_session_new(handshake->conn, handshake->tls, server);
    if (!handshake->session)
        return -ENOMEM;

    SSL *ssl = handshake->session->ssl;
    X509_VERIFY_PARAM *checks = SSL_get0_param(ssl);

    SSL_set_connect_state(ssl);
    /* A common name is free text, and names no host (RFC 9525, section 2). */
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS |
                                                X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    /* An address is not sent as a name (RFC 6066, section 3). */
    if (!X509_VERIFY_PARAM_set1_ip_asc(checks, host) &&
        !(X509_VERIFY_PARAM_set1_host(checks, host, 0) && SSL_set_tlsext_host_name(ssl, host)))
        return -ENOMEM;
    tls_offer_session(handshake->session->context, ssl, server);
    return 0;
}

static int begin_as_server(struct handshake *handshake)
{
    handshake->session = tls_session_new(handshake->conn, handshake->tls, "");
    if (!handshake->session)
        return -ENOMEM;
    SSL_set_accept_state(handshake->session->ssl);
    return 0;
}

static const char *describe_error(int error)
{
    return error == -ETIMEDOUT ? "the handshake ran out of time" : strerrordesc_np(-error);
}

/* After a refusal the alert is still delivered, so that the peer can tell its user why. */
static void give_up(struct handshake *handshake, int error)
{
    weft_conn *conn = handshake->conn;
    struct counters *counters = &conn->net->scheduler->counters;

    counters->tls_handshake_failures++;
    counters->tls_handshake_timeouts += error == -ETIMEDOUT;
    tls_session_free(handshake->session);
    if (conn->closed)
        return;
    if (error == -EPROTO || error == -EKEYREJECTED)
        conn_close_in_background(conn);
    else
        weft_abort(conn);
}

static int shake_hands(struct handshake *handshake, bool as_server, const char *host,
                       const char **why, weft_time deadline)
{
    const struct tls_settings *settings = tls_settings_of(handshake->tls);
    weft_conn *conn = handshake->conn;
    struct counters *counters = &conn->net->scheduler->counters;
    const weft_time timeout_at = weft_after(settings->handshake_timeout);
    int error = conn_status(conn);

    if (!error && settings->is_server != as_server)
        error = refuse(handshake, -EINVAL, "the weft_tls was made for the other side");
    if (!error && conn->layer)
        error = refuse(handshake, -EINVAL, "the connection has TLS already");
    if (!error)
        error = as_server ? begin_as_server(handshake) : begin_as_client(handshake, host);
    conn->references++; /* another fiber may close it */
    if (!error)
        error = exchange_messages(handshake, MIN(deadline, timeout_at));
    if (error) {
        give_up(handshake, error);
        if (why)
            *why = handshake->why ? handshake->why : describe_error(error);
    } else {
        counters->tls_handshakes++;
        counters->tls_resumptions += SSL_session_reused(handshake->session->ssl) == 1;
        tls_session_install(handshake->session);
    }
    conn_unref(conn);
    return error;
}

int weft_tls_accept(weft_conn *conn, weft_tls *tls, const char **why, weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    return shake_hands(&(struct handshake){conn, tls}, true, NULL, why, deadline);
}

int weft_tls_start(weft_conn *conn, weft_tls *tls, const char *host, const char **why,
                   weft_time deadline)
{
    net_check_owner(conn->net, __func__);
    return shake_hands(&(struct handshake){conn, tls}, false, host, why, deadline);
}
