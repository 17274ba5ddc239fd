/* Serving and connecting with the handshake included. */
#include "tls/serve.h"

#include <arpa/inet.h>
#include <weft/resolve.h>

#include "net/listener.h"
#include "tls/session.h"

static void log_failure(weft_conn *conn, const weft_address *peer, const char *why)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];

    if (log_is_due(&tls_state_of(conn->net)->next_failure_log, conn->net->scheduler->now))
        weft_log(WEFT_WARNING, "a TLS handshake failed", "peer",
                 peer->any.sa_family ? weft_address_format(peer, text) : NULL, "cause", why);
}

SLOW_PATH static int accept_and_serve(weft_conn *conn, const weft_tls_service *service)
{
    /* The clock starts at the first call, and until the client speaks it holds no stack. */
    weft_time deadline = weft_after(tls_settings_of(service->tls)->handshake_timeout);
    weft_address peer = {0};
    const char *why;

    /* A stop shortens the wait for the client to speak, and not the handshake. */
    if (conn->input.bytes == 0 || !conn->listener || !conn->listener->stopped)
        deadline = MIN(deadline, conn->timer.deadline);
    if (conn->input.bytes == 0)
        return weft_idle(conn, deadline);
    timer_pause(&conn->timer);
    weft_peer_address(conn, &peer);

    const int error = tls_accept(conn, service->tls, &why, deadline);

    if (error) {
        if (error != -EBUSY) /* that has counters of its own */
            log_failure(conn, &peer, why);
        return error;
    }
    conn->input_moved = false; /* the handler has yet to see anything */
    listener_expect_input(conn);
    return service->handler(conn, service->arg);
}

int weft_tls_connection(weft_conn *conn, void *service)
{
    const weft_tls_service *given = service;

    return likely(conn->layer) ? given->handler(conn, given->arg) : accept_and_serve(conn, given);
}

int weft_tls_serve(const char *address, weft_tls *tls, weft_handler *handler, void *arg)
{
    if (!tls)
        log_misuse(__func__, "was given NULL: check what weft_tls_server_new returned");
    if (!tls_settings_of(tls)->is_server)
        log_misuse(__func__, "was given a client's weft_tls");
    return weft_serve(address, weft_tls_connection, &(weft_tls_service){tls, handler, arg});
}

const char *tls_host_of(const struct endpoint *to, char text[INET6_ADDRSTRLEN])
{
    const weft_address *ip = &to->ip;

    if (*to->name)
        return to->name;
    if (to->wildcard || ip->any.sa_family == AF_UNIX)
        return "localhost";
    return ip->any.sa_family == AF_INET
               ? inet_ntop(AF_INET, &ip->v4.sin_addr, text, INET6_ADDRSTRLEN)
               : inet_ntop(AF_INET6, &ip->v6.sin6_addr, text, INET6_ADDRSTRLEN);
}

int weft_tls_connect(weft_conn **out, weft_tls *tls, const char *address, const char **why,
                     weft_time deadline)
{
    char text[INET6_ADDRSTRLEN];
    struct endpoint to;
    weft_conn *conn;
    int error = endpoint_parse(&to, address) ? -EINVAL : weft_connect(&conn, address, deadline);

    if (error) {
        if (why)
            *why = weft_strerror(error);
        return error;
    }
    error = weft_tls_handshake(conn, tls, tls_host_of(&to, text), why, deadline);
    if (error)
        weft_abort(conn);
    else
        *out = conn;
    return error;
}
