/* Handshakes. They run in the caller's fiber, on the plain connection, before it has its layer. */
#include <arpa/inet.h>
#include <openssl/x509v3.h>

#include "fiber/slice.h"
#include "net/memory.h"
#include "tls/serve.h"
#include "tls/session.h"

/* What a host may be in an address, with a dot or brackets. */
#define HOST_ROOM (TLS_MAX_HOST + 3)

struct handshake {
    weft_conn *conn;
    weft_tls *tls;
    bool as_server;
    weft_time deadline;    /* the caller's */
    weft_time timeout_at;  /* the peer's, which is put off while this side keeps it waiting */
    enum alpn_offer offer; /* a client's */
    struct tls_session *session;
    bool begun; /* a step has been paid for */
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

/* What would be refused afterwards is refused here, before it is paid for. */
static int begin_as_server(struct handshake *handshake)
{
    weft_conn *conn = handshake->conn;

    if (weft_should_shed(conn) || memory_refuses(conn->net))
        return refuse(handshake, -EBUSY, "the server is overloaded");
    handshake->session = tls_session_new(conn, handshake->tls, "");
    if (!handshake->session)
        return -ENOMEM;
    SSL_set_accept_state(handshake->session->ssl);
    return 0;
}

static int peer_left(struct handshake *handshake)
{
    return refuse(handshake, -ECONNRESET, "the peer left during the handshake");
}

/* Returns 0 when the handshake is over, -EINPROGRESS if it needs more input, or an error. */
static int step(struct handshake *handshake)
{
    weft_conn *conn = handshake->conn;
    int error = conn->closed || conn->detached ? conn_status(conn) : 0;

    /* A client that has gone while it waited could never answer. */
    if (!error && !handshake->session)
        error = conn->input_ended ? peer_left(handshake) : begin_as_server(handshake);
    if (error)
        return error;
    handshake->begun = true;
    empty_error_queue();

    SSL *ssl = handshake->session->ssl;
    const int result = SSL_do_handshake(ssl);

    if (result == 1)
        return 0;
    return SSL_get_error(ssl, result) == SSL_ERROR_WANT_READ ? -EINPROGRESS
                                                             : explain_failure(handshake);
}

static int step_in_turn(struct handshake *handshake)
{
    struct net *net = handshake->conn->net;
    struct scheduler *scheduler = net->scheduler;
    struct weft_fiber *self = scheduler->running;
    const weft_time ready_since = self->since;
    const weft_time queued_at = scheduler->now;
    int error =
        handshake_await_turn(&tls_state_of(net)->handshakes, handshake->begun, handshake->deadline);

    if (error)
        return error;

    const weft_time began = scheduler_read_clock(scheduler);

    handshake->timeout_at = time_add(handshake->timeout_at, began - queued_at);
    self->since = ready_since; /* for weft_should_shed */
    error = step(handshake);
    self->since = scheduler_read_clock(scheduler);
    handshake_end_turn(&tls_state_of(net)->handshakes, self->since - began);
    /* A step can outlast a slice, and its answer should not wait for other work. */
    slice_check_soon(&scheduler->slice);
    return error;
}

/* Returns the size of what it lends, or an error. */
static ssize_t await_input(struct handshake *handshake, const void **data, size_t size)
{
    const ssize_t result =
        weft_peek(handshake->conn, data, size, MIN(handshake->deadline, handshake->timeout_at));

    if (result == 0 || result == -ENODATA)
        return peer_left(handshake);
    return result > 0 && handshake->conn->closed ? -EBADF : result;
}

/* A client that was given an http:// URL would otherwise show its user only a broken connection. */
static int turn_away_plain_http(struct handshake *handshake)
{
    static const char *const starts[] = {"GET /", "HEAD ", "POST ", "PUT /", "DELET",
                                         "OPTIO", "PATCH", "TRACE", "CONNE", "GET h"};
    static const char reply[] = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\n"
                                "Content-Length: 42\r\nConnection: close\r\n\r\n"
                                "This port speaks HTTPS. Use https:// URLs\n";
    const void *data;
    const ssize_t size = await_input(handshake, &data, SSL3_RT_HEADER_LENGTH);

    if (size < 0)
        return (int)size;
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (memcmp(data, starts[i], SSL3_RT_HEADER_LENGTH) == 0) {
            weft_try_write(handshake->conn, reply, sizeof reply - 1);
            return refuse(handshake, -EPROTO, "a plain http request, on a port that speaks TLS");
        }
    }
    return 0;
}

static int exchange_messages(struct handshake *handshake)
{
    int error = handshake->as_server ? turn_away_plain_http(handshake) : 0;

    while (!error && (error = step_in_turn(handshake)) == -EINPROGRESS) {
        const void *data;

        conn_drop_input(handshake->conn, 0);

        const ssize_t size = await_input(handshake, &data, 1);

        error = (int)MIN(size, 0);
    }
    return error;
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
    if (handshake->offer != ALPN_AS_CONFIGURED &&
        !tls_offer_http(handshake->session->context, ssl, handshake->offer))
        return -ENOMEM;
    tls_offer_session(handshake->session->context, ssl, server);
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

    counters->tls_handshake_failures += error != -EBUSY;
    counters->tls_handshake_timeouts += error == -ETIMEDOUT;
    tls_session_free(handshake->session);
    conn_close_keeping_handle(conn, error != -EPROTO && error != -EKEYREJECTED);
}

static int run_handshake(struct handshake *handshake, const char *host, const char **why)
{
    const struct tls_settings *settings = tls_settings_of(handshake->tls);
    weft_conn *conn = handshake->conn;
    struct counters *counters = &conn->net->scheduler->counters;
    int error = conn_status(conn);

    handshake->timeout_at = MIN(handshake->timeout_at, weft_after(settings->handshake_timeout));
    if (!error && settings->is_server != handshake->as_server)
        error = refuse(handshake, -EINVAL, "the weft_tls was made for the other side");
    if (!error && conn->layer)
        error = refuse(handshake, -EINVAL, "the connection has TLS already");
    if (!error && !handshake->as_server)
        error = begin_as_client(handshake, host);
    conn->references++; /* another fiber may close it */
    conn_limit_read_ahead(conn, CONN_SHORT_INPUT);
    if (!error)
        error = exchange_messages(handshake);
    conn_limit_read_ahead(conn, 0);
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

int tls_accept(weft_conn *conn, weft_tls *tls, const char **why, weft_time timeout_at)
{
    return run_handshake(&(struct handshake){conn, tls, true, WEFT_FOREVER, timeout_at}, NULL, why);
}

int tls_start(weft_conn *conn, weft_tls *tls, const char *host, enum alpn_offer offer,
              const char **why, weft_time deadline)
{
    return run_handshake(&(struct handshake){conn, tls, false, deadline, WEFT_FOREVER, offer}, host,
                         why);
}

int weft_tls_handshake(weft_conn *conn, weft_tls *tls, const char *host, const char **why,
                       weft_time deadline)
{
    const bool as_server = !host && tls_settings_of(tls)->is_server;

    net_check_owner(conn->net, __func__);
    return run_handshake(&(struct handshake){conn, tls, as_server, deadline, WEFT_FOREVER}, host,
                         why);
}
