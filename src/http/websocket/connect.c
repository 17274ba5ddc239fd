/* The client's side of the handshake (RFC 6455, section 4.1). */
#include <stdlib.h>
#include <strings.h>
#include <weft/program.h>
#include <weft/resolve.h>

#include "http/client/url.h"
#include "http/core/compose.h"
#include "http/websocket/handshake.h"
#include "http/websocket/socket.h"
#include "os/abi.h"
#include "tls/serve.h"

/* For the request line and the fields that are always there, without their values. */
enum { FIXED_REQUEST_ROOM = 512 };

struct dial {
    const weft_ws_config *config;
    weft_time deadline;
    struct url url;
    weft_conn *conn;
    struct hash_key secret; /* for the nonce, and then the masks */
    char key[WS_KEY_SIZE + 1];
    const char *why;
};

static int fail(struct dial *dial, int error, const char *why)
{
    dial->why = why;
    return error;
}

/* After its scheme, a ws URL is an http one. */
static const char *parse_url(struct url *url, const char *text)
{
    const bool secure = strncasecmp(text, "wss://", 6) == 0;

    if (!secure && strncasecmp(text, "ws://", 5) != 0)
        return "the URL is not ws or wss";
    text += secure ? 6 : 5;

    const char *fault = url_parse(url, text);

    if (fault || url->host.data != text)
        return fault ?: "the URL's host is not an ASCII name or an IP address";
    url->secure = secure;
    if (secure && url->authority.size == url->host.size)
        url->port = 443;
    return NULL;
}

static bool may_add(weft_http_field field)
{
    static const char prefix[] = "Sec-WebSocket-";

    return http_may_add(field) && !is_called(field.name, "Upgrade") &&
           !is_called((weft_span){field.name.data, MIN(field.name.size, strlen(prefix))}, prefix);
}

static int check_config(struct dial *dial, const char *url)
{
    const weft_ws_config *config = dial->config;

    dial->why = parse_url(&dial->url, url ?: "");
    if (dial->why)
        return -EINVAL;
    if (!ws_is_protocol_list(config->protocols))
        return fail(dial, -EINVAL, "a subprotocol's name is not a token");
    for (size_t i = 0; i < config->field_count; i++)
        if (!may_add(config->fields[i]))
            return fail(dial, -EINVAL, "a field is malformed, or is one that the handshake sets");
    return weft_stopping() ? -ESHUTDOWN : 0;
}

static int start_tls(struct dial *dial)
{
    const weft_span host = dial->url.host;
    const size_t bracket = *host.data == '[';
    char name[MAX_HOST_SIZE + 1];
    weft_tls *own = NULL;
    int error = dial->config->tls ? 0 : weft_tls_client_new(&own, NULL);

    if (error)
        return fail(dial, error, "the system's certificates were not read");
    *put(name, (weft_span){host.data + bracket, host.size - 2 * bracket}) = '\0';
    error = tls_start(dial->conn, dial->config->tls ?: own, name, true, &dial->why, dial->deadline);
    weft_tls_free(own);
    return error;
}

static int open_connection(struct dial *dial)
{
    char address[MAX_HOST_SIZE + sizeof ":65535"];

    /* In an address these are prefixes, and the first would lead to a Unix socket. */
    if (http_list_has(span_of("unix, kernel, bypass"), dial->url.host))
        return fail(dial, -EINVAL, "the URL's host may not be called unix, kernel or bypass");
    *put_number(put_text(put(address, dial->url.host), ":"), dial->url.port) = '\0';
    return weft_connect(&dial->conn, address, dial->deadline)
               ?: dial->url.secure ? start_tls(dial)
                                   : 0;
}

static void make_secrets(struct dial *dial)
{
    struct net *net = dial->conn->net;

    /* Only a simulated host has no kernel driver, and its run must repeat. */
    if (net->drivers[KERNEL])
        arc4random_buf(&dial->secret, sizeof dial->secret);
    else
        dial->secret.words[0] = scheduler_random_below(net->scheduler, UINT32_MAX);

    const struct hash_key nonce = hash_derive(&dial->secret, 0);

    ws_make_key(dial->key, &nonce);
}

static char *put_request(char *at, const struct dial *dial)
{
    const weft_ws_config *config = dial->config;
    weft_span protocols = span_of(config->protocols ?: "");
    const char *before = "\r\nSec-WebSocket-Protocol: ";

    at = put_text(url_put_target(put_text(at, "GET "), dial->url.target), " HTTP/1.1");
    if (!http_find_field(config->fields, config->field_count, "Host").data)
        at = put(put_text(at, "\r\nHost: "), dial->url.authority);
    at = put_text(at, "\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13");
    at = put_text(put_text(at, "\r\nSec-WebSocket-Key: "), dial->key);
    for (weft_span protocol; http_list_next(&protocols, &protocol); before = ",")
        at = put(put_text(at, before), protocol);
    if (ws_may_compress(config))
        at = put_text(at, "\r\nSec-WebSocket-Extensions: " WS_DEFLATE_TERMS);
    for (size_t i = 0; i < config->field_count; i++)
        at = put_field(at, config->fields[i]);
    return put_text(at, "\r\n\r\n");
}

static int send_request(struct dial *dial)
{
    const weft_ws_config *config = dial->config;
    size_t room = FIXED_REQUEST_ROOM + url_target_room(dial->url.target) +
                  dial->url.authority.size + strlen(config->protocols ?: "");

    for (size_t i = 0; i < config->field_count; i++)
        room += field_size(config->fields[i]);

    char *text = malloc(room);

    if (!text)
        return -ENOMEM;
    make_secrets(dial);

    const size_t size = (size_t)(put_request(text, dial) - text);
    const ssize_t result =
        size > HTTP_MAX_HEAD ? -EMSGSIZE : weft_write(dial->conn, text, size, dial->deadline);

    free(text);
    return (int)MIN(result, 0);
}

/* The head stays in the input. Interim replies are dropped. */
static int await_reply(struct dial *dial, struct http_reply_head *head)
{
    for (size_t seen = 0;;) {
        const void *text;
        const ssize_t size = weft_peek(dial->conn, &text, seen + 1, dial->deadline);

        if (size == 0 || size == -ENODATA)
            return fail(dial, -ECONNRESET, "the server closed the connection before its reply");
        if (size < 0)
            return (int)size;
        seen = MIN((size_t)size, HTTP_MAX_HEAD);

        const int result = http_parse_reply_head(head, text, seen);

        if (result == -EMSGSIZE || (result == HTTP_INCOMPLETE && seen == HTTP_MAX_HEAD))
            return fail(dial, -EMSGSIZE, "the reply's head is too large");
        if (result == HTTP_INCOMPLETE)
            continue;
        if (result != HTTP_COMPLETE)
            return fail(dial, -EBADMSG, "the reply is not HTTP");
        if (head->status == 101 || head->status >= 200)
            return 0;
        weft_consume(dial->conn, head->size);
        seen = 0;
        if (dial->conn->net->scheduler->now > dial->deadline)
            return -ETIMEDOUT;
    }
}

static struct ws_items items_of(const struct http_reply_head *head, const char *name)
{
    return (struct ws_items){head->fields, head->field_count, name};
}

static int check_switch(struct dial *dial, const struct http_reply_head *head)
{
    char accept[WS_ACCEPT_SIZE + 1];

    if (dial->config->status)
        *dial->config->status = head->status;
    if (head->status != 101)
        return fail(dial, -EPROTONOSUPPORT, "the server's status is not 101");
    if (!ws_items_have(items_of(head, "Upgrade"), "websocket") ||
        !ws_items_have(items_of(head, "Connection"), "upgrade"))
        return fail(dial, -EBADMSG, "the server did not switch to WebSocket");
    if (!ws_make_accept(accept, dial->key))
        return -ENOMEM;
    if (!weft_span_is(http_find_field(head->fields, head->field_count, "Sec-WebSocket-Accept"),
                      accept))
        return fail(dial, -EBADMSG, "the server's Sec-WebSocket-Accept is wrong");
    return 0;
}

/* Whether the server chose no subprotocol, or one that was offered. */
static bool take_protocol(const struct dial *dial, struct ws_items items, weft_span *chosen)
{
    weft_span offers = span_of(dial->config->protocols ?: "");
    weft_span item;

    if (!ws_items_next(&items, &item))
        return true;
    *chosen = item;
    if (ws_items_next(&items, &item))
        return false;
    while (http_list_next(&offers, &item))
        if (spans_equal(item, *chosen))
            return true;
    return false;
}

/* Whether the server chose no extension, or compression on the terms that were offered. */
static bool take_extension(const struct dial *dial, struct ws_items items, bool *compressed)
{
    struct ws_deflate_terms terms;
    weft_span item;

    *compressed = ws_items_next(&items, &item);
    return !*compressed || (ws_may_compress(dial->config) && ws_parse_deflate(item, &terms) &&
                            terms.server_no_context_takeover && !terms.client_window_bits &&
                            !ws_items_next(&items, &item));
}

static int take_reply(struct dial *dial, weft_ws **out)
{
    struct http_reply_head head;
    weft_span protocol = {0};
    bool compressed;
    int error = await_reply(dial, &head) ?: check_switch(dial, &head);

    if (error)
        return error;
    if (!take_protocol(dial, items_of(&head, "Sec-WebSocket-Protocol"), &protocol))
        return fail(dial, -EBADMSG, "the server chose a subprotocol that was not offered");
    if (!take_extension(dial, items_of(&head, "Sec-WebSocket-Extensions"), &compressed))
        return fail(dial, -EBADMSG, "the server chose an extension that was not offered");

    struct ws *ws = ws_new(dial->config, protocol, compressed);

    if (!ws)
        return -ENOMEM;
    weft_consume(dial->conn, head.size);
    ws->is_client = true;
    ws->mask_key = dial->secret;
    error = ws_open(ws, dial->conn);
    if (!error)
        *out = &ws->shown;
    return error;
}

int weft_ws_connect_sized(weft_ws **out, const char *url, const weft_ws_config *config,
                          weft_time deadline, size_t config_size)
{
    const weft_ws_config *whole =
        IMPORT(weft_ws_config, config, config_size) ?: &(const weft_ws_config){0};
    struct dial dial = {whole, deadline};

    if (whole->status)
        *whole->status = 0;

    int error = check_config(&dial, url) ?: open_connection(&dial);

    error = error ?: send_request(&dial) ?: take_reply(&dial, out);
    if (error && dial.conn)
        weft_abort(dial.conn);
    if (error && whole->why)
        *whole->why = dial.why ?: weft_strerror(error);
    return error;
}
