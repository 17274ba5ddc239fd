/*
 * WebSocket (RFC 6455) with per-message compression (RFC 7692), for servers and clients.
 * docs/guide/websocket.md is the manual.
 *
 * A socket stays on its reactor. One fiber at a time may receive, while any number send. Calls that
 * wait return -ETIMEDOUT at the deadline, -ECANCELED in a cancelled fiber, -EBADF when another
 * fiber closes the socket, or the connection's error.
 *
 * At shutdown, and when a new process takes over, each socket is sent a close frame with code 1001.
 */
#pragma once

#include <weft/http.h>
#include <weft/tls.h>

WEFT_BEGIN_API

/* Only the library makes one. Do not change the fields. */
typedef struct weft_ws {
    /*
     * For its addresses, state and options, and for weft_idle, weft_wake, weft_attend, weft_flush
     * and weft_abort. Do not read or write it. The socket is freed with this handle.
     */
    weft_conn *conn;
    const char *protocol; /* the subprotocol that was agreed, or NULL */
    bool compressed;      /* whether permessage-deflate was agreed */
    /*
     * 0 until receiving has ended. Then it is the peer's code, 1005 if its close frame had none,
     * 1006 if there was no close frame, or the code with which this end refused the peer's input.
     */
    int close_code;
    const char *close_reason; /* the text that goes with `close_code`. Never NULL */
    uint64_t pongs;           /* how many pongs have been received */
} weft_ws;

/* The kind of a message or a piece is one of the first four, to which WEFT_WS_MORE may be added. */
enum {
    WEFT_WS_TEXT = 1,
    WEFT_WS_BINARY = 2,
    WEFT_WS_CONTINUATION = 4, /* a piece of a message, after its first */
    WEFT_WS_PING = 8,
    WEFT_WS_MORE = 16, /* another piece of this message follows */
};

/* A field that is 0 takes its default. Nothing in it has to outlive the call that takes it. */
typedef struct weft_ws_config {
    /* Subprotocols, best first, with commas between them. Default: none. */
    const char *protocols;
    /* The largest message to accept, after decompression. Default: 16 MiB. */
    uint64_t max_message_size;
    /* Offer or accept permessage-deflate, if Weft was built with zlib. Default: off. */
    bool compress;

    /*
     * For a server: the other origins whose pages may connect, with commas between them, such as
     * "https://app.example.com", or "*" for all. Default: only the origin that the Host field
     * names. A request with no Origin field is not from a browser, and is accepted.
     */
    const char *origins;

    /* For a client, with a wss URL. Default: the system's CAs, which each connect then reads. */
    weft_tls *tls;
    /* For a client: more header fields for the request, such as Authorization or Origin. */
    const weft_http_field *fields;
    size_t field_count;
    /* For a client: if not NULL, it is set to the reply's HTTP status, or to 0 if none came. */
    int *status;
    /* For a client: if not NULL, a connect that fails stores static text for a log here. */
    const char **why;
} weft_ws_config;

/*
 * Serves a socket, as a weft_handler serves a connection. To hold no fiber between messages,
 * receive with a deadline of 0, and on -ETIMEDOUT return weft_idle(ws->conn, deadline). Any other
 * return closes the socket, with code 1000, or 1011 if the result is negative. The idle deadline
 * closes it with 1001.
 */
typedef int weft_ws_handler(weft_ws *ws, void *arg);

/*
 * Answers a WebSocket handshake with 101 and the fields that were added, and waits as
 * weft_http_upgrade does. Once the request's handler has returned, `handler` serves the socket.
 * `config` may be NULL. Returns 0, -EINVAL for a bad config, or an error of weft_http_upgrade. Or
 * it refuses the request, and returns -EPROTONOSUPPORT after 426 (not WebSocket version 13),
 * -EBADMSG after 400 (a bad method or key), or -EACCES after 403 (another origin).
 */
WEFT_INLINE int weft_ws_upgrade(weft_request *request, const weft_ws_config *config,
                                weft_ws_handler *handler, void *arg);

/*
 * Connects to a ws or wss URL, and waits for the handshake. `config` may be NULL. Returns 0, after
 * which the caller must pass *out to weft_ws_close, or its `conn` to weft_abort or weft_attend.
 * Otherwise it returns -EINVAL for a bad URL or config, -EPROTONOSUPPORT for a status other than
 * 101, -EBADMSG for a bad reply, -EMSGSIZE for a head over 32 KiB, -ESHUTDOWN during shutdown, or
 * an error of weft_tls_connect.
 */
WEFT_INLINE int weft_ws_connect(weft_ws **out, const char *url, const weft_ws_config *config,
                                weft_time deadline);

/*
 * Waits for a whole message, and answers pings meanwhile. Points *message at it, with a NUL after
 * it, until the next receive, read or close, or until the socket's handler returns. A timeout or a
 * cancel loses nothing.
 *
 * Returns WEFT_WS_TEXT or WEFT_WS_BINARY, or 0 once the peer's close frame has come and has been
 * answered. Returns -ECONNRESET if the stream ends without one, -ESHUTDOWN if the peer does not
 * answer the close frame of a shutdown, and -EBUSY while another fiber is receiving. Or it refuses
 * the input with a close frame, and from then on returns -EPROTO (1002, a bad frame), -EILSEQ
 * (1007, bad UTF-8 or compressed data), -EMSGSIZE (1009) or -ENOBUFS (1013, out of memory).
 */
int weft_ws_receive(weft_ws *ws, weft_span *message, weft_time deadline);

/*
 * As weft_ws_receive, but waits only for the next piece of a message. The first piece is
 * WEFT_WS_TEXT or WEFT_WS_BINARY, and the others WEFT_WS_CONTINUATION. All but the last have
 * WEFT_WS_MORE, and only the last may be empty. A piece of text may end inside a character.
 * Part-way through a message, weft_ws_receive returns all the rest as WEFT_WS_CONTINUATION.
 */
int weft_ws_read(weft_ws *ws, weft_span *piece, weft_time deadline);

/*
 * Copies a message, a piece of one or a ping to the output queue, and waits as weft_write does. The
 * kinds are those of weft_ws_read. A new message also waits for the last piece of the one before.
 * Up to 60 KiB is queued whole or not at all. A larger send that fails part-way resets the
 * connection.
 *
 * Returns 0, -EPIPE once a close frame has been sent, -EILSEQ for text that is not UTF-8, -EMSGSIZE
 * for a ping over 125 bytes, -ENOMEM, or -EINVAL for a bad kind or a continuation of no message.
 */
int weft_ws_send(weft_ws *ws, int kind, const void *data, size_t size, weft_time deadline);

/*
 * Queues one WEFT_WS_TEXT or WEFT_WS_BINARY message on each of `count` sockets of this reactor, as
 * weft_broadcast does, and never waits. The message is copied and framed once, and compressed once.
 *
 * results[i] is set to 0, to -ENOBUFS if the socket is slow or part-way through sending a message,
 * to -EINVAL for a client's socket, whose frames cannot be shared, or to the error that a send
 * would return. `results` may be NULL. Returns how many sockets were skipped. Or it queues nothing
 * and sets no result, and returns -EINVAL, -EILSEQ, -ENOMEM, or -EMSGSIZE from 1 GiB.
 */
ssize_t weft_ws_broadcast(weft_ws *const *sockets, size_t count, int kind, const void *data,
                          size_t size, size_t max_unsent, int *results);

/*
 * Sends a close frame, unless one has been sent, and waits for the peer's, dropping any messages
 * before it. Then it ends the connection and frees the socket, as weft_close does. It does not wait
 * for the peer's frame if another fiber is receiving, or if the socket has a handler that is not
 * the caller. `code` is 1000 to 1003, 1007 to 1014, or 3000 to 4999, and 0 means 1000. `reason` is
 * NULL, or up to 123 bytes of UTF-8.
 *
 * Returns 0, or an error of weft_ws_receive or weft_close. For a bad code or reason it closes with
 * 1011, and returns -EINVAL.
 */
int weft_ws_close(weft_ws *ws, int code, const char *reason, weft_time deadline);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_ws_upgrade_sized(weft_request *request, const weft_ws_config *config,
                          weft_ws_handler *handler, void *arg, size_t config_size);

WEFT_INLINE int weft_ws_upgrade(weft_request *request, const weft_ws_config *config,
                                weft_ws_handler *handler, void *arg)
{
    return weft_ws_upgrade_sized(request, config, handler, arg, sizeof *config);
}

int weft_ws_connect_sized(weft_ws **out, const char *url, const weft_ws_config *config,
                          weft_time deadline, size_t config_size);

WEFT_INLINE int weft_ws_connect(weft_ws **out, const char *url, const weft_ws_config *config,
                                weft_time deadline)
{
    return weft_ws_connect_sized(out, url, config, deadline, sizeof *config);
}

WEFT_END_API
