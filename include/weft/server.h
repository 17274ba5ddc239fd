/* Accepting connections: on every reactor with a handler, or on one reactor by hand. */
#pragma once

#include <weft/conn.h>
#include <weft/udp.h>

WEFT_BEGIN_API

/*
 * Runs as a fiber on the connection's reactor. When it returns, the runtime flushes and closes the
 * connection; a negative result, or having been cancelled, resets the connection instead.
 *
 * Shutdown waits up to --drain for a handler, even one that is in a read. So between requests
 * return weft_idle, or wait in a weft_select that has a `stopping` case.
 */
typedef int weft_handler(weft_conn *conn, void *arg);

/*
 * Runs as one fiber on each reactor, and should return when a receive fails. It must not close the
 * socket.
 */
typedef int weft_udp_handler(weft_udp *udp, void *arg);

/*
 * Serve on every reactor, and wait until shutdown has drained the connections. A failure to start
 * is logged. `address` may be a list with commas, and then a UDP handler runs once for each
 * address.
 */
int weft_serve(const char *address, weft_handler *handler, void *arg);
int weft_serve_udp(const char *address, weft_udp_handler *handler, void *arg);

/*
 * For a handler to return: `return weft_idle(conn, deadline);`. The connection stays open with no
 * fiber and no buffer, and the handler is called again when there is input that it has not seen, or
 * the stream ends. At the deadline, or at shutdown, the connection is closed instead. Shutdown
 * first allows 2 s for a first request, or the rest of a partial request, to arrive. A takeover by
 * a new process allows 10 s.
 *
 * Read with a deadline of 0, and return weft_idle on -ETIMEDOUT: a partial request stays in the
 * stream. Other fibers of the reactor may still write to the connection, or close it.
 */
int weft_idle(weft_conn *conn, weft_time deadline);

/*
 * Schedules a call of an idle connection's handler, even with no new input. It does nothing to a
 * connection that is not idle, so a handler should check for pending work after its last wait and
 * before it returns weft_idle.
 */
void weft_wake(weft_conn *conn);

/*
 * Serves a connection that the caller made or accepted: the handler is called soon, and may return
 * weft_idle. Returns 0, after which the handle is the runtime's, or -ENOMEM.
 */
int weft_attend(weft_conn *conn, weft_handler *handler, void *arg);

/*
 * A running server. The calls below are the steps of weft_serve, for running several servers at
 * once. The handle stays on the reactor that started the server.
 */
typedef struct weft_server weft_server;

/*
 * Start a server, and wait until every reactor listens. Return 0, after which the caller must pass
 * *out to weft_server_wait.
 */
int weft_server_start(weft_server **out, const char *address, weft_handler *handler, void *arg);
int weft_server_start_udp(weft_server **out, const char *address, weft_udp_handler *handler,
                          void *arg);

/* The first address that was bound, with the port filled in if 0 was asked for. */
const weft_address *weft_server_address(const weft_server *server);

/* Makes weft_server_wait stop accepting and drain. */
void weft_server_stop(weft_server *server);

/*
 * Prints the ready line, waits for weft_server_stop or shutdown, then for the last handler, and
 * frees the server. If the caller is cancelled before the stop, so are the handlers, and the result
 * is -ECANCELED. A UDP handler that returns stops its server, and its error is the result.
 */
int weft_server_wait(weft_server *server);

/* A listener whose connections all belong to the reactor that opened it. */
typedef struct weft_listener weft_listener;

/* Listens on `address`. Returns 0, after which the caller must close *out. */
int weft_listen(weft_listener **out, const char *address);

/*
 * Waits for a connection, which the caller must close or abort. Returns -ESHUTDOWN once shutdown
 * has begun, and -EBADF if another fiber closes the listener.
 */
int weft_accept(weft_listener *listener, weft_conn **out, weft_time deadline);

/* Returns the address that was bound. The listener owns it. */
const weft_address *weft_listener_address(const weft_listener *listener);

/* Frees the listener and its port, and resets the connections that nobody accepted. */
void weft_listener_close(weft_listener *listener);

WEFT_END_API
