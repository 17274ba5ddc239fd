/* Making a socket, and the end of its life. */
#include "http/websocket/socket.h"

#include <stdlib.h>

#include "net/memory.h"

static void on_release(struct attachment *attachment, weft_conn *conn, bool reset)
{
    struct ws *ws = container_of(attachment, struct ws, attachment);

    if (!reset)
        ws_send_close(ws, WS_GOING_AWAY, "");
    ws_drop_input(ws);
    ws_unregister(ws);
}

static void on_free(struct attachment *attachment, weft_conn *conn)
{
    struct ws *ws = container_of(attachment, struct ws, attachment);

    memory_charge_malloc(conn->net, -(ssize_t)sizeof *ws);
    free(ws->peer_reason);
    free(ws);
}

struct ws *ws_new(const weft_ws_config *config, weft_span protocol, bool compressed)
{
    struct ws *ws = calloc(1, sizeof *ws + protocol.size + 1);

    if (!ws)
        return NULL;
    if (protocol.data)
        ws->shown.protocol = memcpy(ws->protocol, protocol.data, protocol.size);
    ws->shown.compressed = ws->parser.allows_compression = compressed;
    ws->shown.close_reason = "";
    ws->max_message_size = config->max_message_size ?: 16 * MIB;
    list_init(&ws->link);
    return ws;
}

int ws_open(struct ws *ws, weft_conn *conn)
{
    static const struct attachment_ops ops = {on_release, on_free};

    ws->shown.conn = conn;
    ws->parser.expects_mask = !ws->is_client;
    memory_charge_malloc(conn->net, sizeof *ws);
    conn_attach(conn, &ws->attachment, &ops);
    conn->net->scheduler->counters.ws_opened++;
    return ws_register(ws);
}

/* Whoever sends the first FIN keeps a TIME-WAIT, and that should be the server (section 7.1.1). */
static void await_servers_end(weft_conn *conn, weft_time deadline)
{
    const weft_time soon = conn->net->scheduler->now + 2 * WEFT_SECOND;

    weft_peek(conn, &(const void *){NULL}, 1, MIN(deadline, soon));
}

/* `may_read`: no other fiber is reading, or is about to. */
static int finish_closing(struct ws *ws, bool may_read, weft_time deadline)
{
    weft_conn *conn = ws->shown.conn;
    const int error = may_read ? ws_await_close(ws, deadline) : 0;
    const bool is_complete = may_read && !error;

    if (is_complete && ws->is_client)
        await_servers_end(conn, deadline);
    if (conn->released)
        return -EBADF;

    const int ended = weft_close(conn, deadline);

    /* Once both have sent their frames, many peers skip TLS's close_notify, or reset. */
    return is_complete && (ended == -ECONNRESET || ended == -EPIPE) ? 0 : error ?: ended;
}

int weft_ws_close(weft_ws *shown, int code, const char *reason, weft_time deadline)
{
    struct ws *ws = ws_of(shown, __func__);
    weft_conn *conn = shown->conn;
    const char *text = reason ?: "";
    const bool is_valid = (code == 0 || ws_is_close_code(code)) && strlen(text) <= WS_MAX_REASON &&
                          utf8_is_valid(text, strlen(text));
    const bool may_read =
        !ws->receiving && (!conn->serve || conn->handler == conn->net->scheduler->running);

    conn->references++;
    ws_send_close(ws, is_valid ? code ?: WS_NORMAL : WS_INTERNAL_ERROR, is_valid ? text : "");

    const int error = finish_closing(ws, may_read, deadline);

    conn_unref(conn);
    return is_valid ? error : -EINVAL;
}
