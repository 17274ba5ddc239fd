/* The server's side of the handshake (RFC 6455, section 4.2), and the calling of its handler. */
#include <stdlib.h>

#include "http/websocket/handshake.h"
#include "http/websocket/socket.h"
#include "os/abi.h"

/* A reset would drop the close frame, so a failure resets only a peer that is not reading. */
SLOW_PATH static int finish(struct ws *ws, int result)
{
    weft_conn *conn = ws->shown.conn;

    conn->wants_idle = false;
    if (result < 0 && !ws->close_sent && conn_output_is_full(conn))
        return result;
    ws_send_close(ws,
                  conn->net->reactor->stopping ? WS_GOING_AWAY
                  : result < 0                 ? WS_INTERNAL_ERROR
                                               : WS_NORMAL,
                  "");
    return 0;
}

static int serve(weft_conn *conn, void *argument)
{
    struct ws *ws = argument;
    const int result = ws->handler(&ws->shown, ws->arg);

    if (unlikely(ws->lent))
        ws_message_free(ws);
    if (likely(conn->wants_idle && result >= 0 && !ws->shown.close_code))
        return result;
    return finish(ws, result);
}

static struct ws_items items_of(const weft_request *request, const char *name)
{
    return (struct ws_items){request->fields, request->field_count, name};
}

static bool take_prefix(weft_span *text, const char *prefix)
{
    const size_t size = strlen(prefix);

    if (text->size < size || !is_called((weft_span){text->data, size}, prefix))
        return false;
    *text = (weft_span){text->data + size, text->size - size};
    return true;
}

static weft_span without_suffix(weft_span text, const char *suffix)
{
    const size_t size = strlen(suffix);

    if (text.size >= size && memcmp(text.data + text.size - size, suffix, size) == 0)
        text.size -= size;
    return text;
}

/* A plain connection may come from a proxy that has ended TLS, so it takes either scheme. */
static bool is_same_origin(const weft_request *request, weft_span origin)
{
    const weft_span host = weft_http_header(request, "Host");
    const bool secure = take_prefix(&origin, "https://");
    const char *port = secure ? ":443" : ":80";

    if (!host.data || (!secure && (request->conn->layer || !take_prefix(&origin, "http://"))))
        return false;
    return http_equal_ignoring_case(without_suffix(origin, port), without_suffix(host, port));
}

static bool allows_origin(const weft_request *request, const weft_ws_config *config)
{
    const weft_span origin = weft_http_header(request, "Origin");
    const weft_span allowed = span_of(config->origins ?: "");

    return !origin.data || is_same_origin(request, origin) || http_list_has(allowed, origin) ||
           http_list_has(allowed, span_of("*"));
}

static int refuse(weft_request *request, int status, int error)
{
    request->conn->net->scheduler->counters.ws_refusals++;
    if (status == 426) {
        weft_http_add_header(request, "Upgrade", "websocket");
        weft_http_add_header(request, "Sec-WebSocket-Version", "13");
    }
    return weft_http_reply_status(request, status) ?: error;
}

static int check_request(weft_request *request, const weft_ws_config *config)
{
    if (!ws_items_have(items_of(request, "Upgrade"), "websocket") ||
        !ws_items_have(items_of(request, "Connection"), "upgrade") ||
        !weft_span_is(weft_http_header(request, "Sec-WebSocket-Version"), "13"))
        return refuse(request, 426, -EPROTONOSUPPORT);
    if (!weft_span_is(request->method, "GET") ||
        !ws_is_key(weft_http_header(request, "Sec-WebSocket-Key")))
        return refuse(request, 400, -EBADMSG);
    return allows_origin(request, config) ? 0 : refuse(request, 403, -EACCES);
}

/* The server's best that the client offers. Its `data` is NULL if there is none. */
static weft_span choose_protocol(const weft_request *request, const weft_ws_config *config)
{
    weft_span rest = span_of(config->protocols ?: "");

    for (weft_span own; http_list_next(&rest, &own);) {
        struct ws_items offers = items_of(request, "Sec-WebSocket-Protocol");

        for (weft_span offer; ws_items_next(&offers, &offer);)
            if (spans_equal(own, offer))
                return own;
    }
    return (weft_span){0};
}

/* The answer to the first offer that allows the full window, which the codecs have. Or NULL. */
static const char *choose_extension(const weft_request *request, const weft_ws_config *config)
{
    struct ws_items offers = items_of(request, "Sec-WebSocket-Extensions");
    struct ws_deflate_terms terms;

    for (weft_span offer; ws_may_compress(config) && ws_items_next(&offers, &offer);) {
        if (!ws_parse_deflate(offer, &terms))
            continue;
        if (terms.server_window_bits == 0)
            return WS_DEFLATE_TERMS;
        if (terms.server_window_bits == 15)
            return WS_DEFLATE_TERMS "; server_max_window_bits=15";
    }
    return NULL;
}

static int add_fields(weft_request *request, const char *protocol, const char *extension)
{
    char accept[WS_ACCEPT_SIZE + 1];
    int error = ws_make_accept(accept, weft_http_header(request, "Sec-WebSocket-Key").data)
                    ? weft_http_add_header(request, "Sec-WebSocket-Accept", accept)
                    : -ENOMEM;

    if (!error && protocol)
        error = weft_http_add_header(request, "Sec-WebSocket-Protocol", protocol);
    if (!error && extension)
        error = weft_http_add_header(request, "Sec-WebSocket-Extensions", extension);
    return error;
}

static int accept_request(weft_request *request, const weft_ws_config *config,
                          weft_ws_handler *handler, void *arg)
{
    const char *extension = choose_extension(request, config);
    struct ws *ws = ws_new(config, choose_protocol(request, config), extension);

    if (!ws)
        return -ENOMEM;
    ws->handler = handler;
    ws->arg = arg;

    int error = add_fields(request, ws->shown.protocol, extension)
                    ?: weft_http_upgrade(request, "websocket", serve, ws);

    if (error) {
        free(ws);
        return error;
    }
    error = ws_open(ws, request->conn);
    if (error)
        conn_break(request->conn, error);
    return error;
}

int weft_ws_upgrade_sized(weft_request *request, const weft_ws_config *config,
                          weft_ws_handler *handler, void *arg, size_t config_size)
{
    const weft_ws_config *whole =
        IMPORT(weft_ws_config, config, config_size) ?: &(const weft_ws_config){0};

    if (!handler || !ws_is_protocol_list(whole->protocols))
        return -EINVAL;
    return check_request(request, whole) ?: accept_request(request, whole, handler, arg);
}
