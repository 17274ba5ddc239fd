/* Sending. Each frame is queued whole, so a control frame can follow at any time. */
#include "http/websocket/socket.h"
#include "net/checkpoint.h"

/* With its header, and the little that deflate may add, it fits what conn_reserve gives. */
enum { MAX_FRAGMENT = 60 * 1024 };

/* How many pongs may be queued past the output's limit, for a peer that does not read. */
enum { MAX_EXTRA_PONGS = 16 };

static inline uint8_t *reserve(weft_conn *conn, size_t payload_size)
{
    uint8_t *room = conn_reserve(conn, WS_MAX_HEADER + payload_size);

    if (unlikely(!room))
        conn_break(conn, -ENOMEM);
    return room;
}

/* The payload may be in `room` already, after WS_MAX_HEADER bytes. */
static inline int commit(struct ws *ws, uint8_t *room, unsigned first_byte, const uint8_t *payload,
                         size_t size)
{
    weft_conn *conn = ws->shown.conn;
    uint8_t *at;

    if (ws->is_client) {
        const uint32_t mask =
            (uint32_t)hash_secure_words(&ws->mask_key, (const uint64_t[]){ws->masks_made++}, 1);

        at = ws_put_header(room, first_byte, size, &mask);
        ws_mask(at, payload, size, mask);
    } else {
        at = ws_put_header(room, first_byte, size, NULL);
        memmove(at, payload, size);
    }
    conn_commit(conn, (size_t)(at - room) + size);
    return conn->error;
}

static inline int queue_frame(struct ws *ws, unsigned first_byte, const uint8_t *payload,
                              size_t size)
{
    uint8_t *room = reserve(ws->shown.conn, size);

    return likely(room) ? commit(ws, room, first_byte, payload, size) : -ENOMEM;
}

SLOW_PATH static int queue_compressed(struct ws *ws, unsigned first_byte, const uint8_t *payload,
                                      size_t size)
{
    struct net *net = ws->shown.conn->net;
    struct codec *codec = codec_take(net, CODEC_DEFLATE);
    uint8_t *room = codec ? reserve(ws->shown.conn, ws_deflate_room(size)) : NULL;
    const bool last = first_byte & WS_FIN;
    const bool first = (first_byte & WS_OPCODE) != WS_CONTINUATION;
    const size_t packed = room ? ws_deflate(codec, room + WS_MAX_HEADER, payload, size, last) : 0;

    codec_give(net, codec);
    slice_check_soon(&net->scheduler->slice);
    if (!room)
        return -ENOMEM;
    if (first && last && packed >= size)
        return commit(ws, room, first_byte, payload, size);
    return commit(ws, room, first_byte | (first ? WS_COMPRESSED : 0), room + WS_MAX_HEADER, packed);
}

void ws_send_pong(struct ws *ws, const uint8_t *payload, size_t size)
{
    weft_conn *conn = ws->shown.conn;

    if (ws_send_status(ws))
        return;
    if (!conn_output_is_full(conn)) {
        ws->extra_pongs = 0;
    } else if (ws->extra_pongs < MAX_EXTRA_PONGS) {
        ws->extra_pongs++;
    } else {
        conn->net->scheduler->counters.ws_pong_drops++;
        return;
    }
    queue_frame(ws, WS_FIN | WS_PONG, payload, size);
}

void ws_send_close(struct ws *ws, int code, const char *reason)
{
    uint8_t payload[WS_MAX_CONTROL] = {(uint8_t)(code >> 8), (uint8_t)code};
    const uint8_t *end = mempcpy(payload + 2, reason, strlen(reason));

    if (ws_send_status(ws))
        return;
    ws->close_sent = true;
    wake_all(&ws->shown.conn->writers);
    queue_frame(ws, WS_FIN | WS_CLOSE, payload, code == WS_NO_CODE ? 0 : (size_t)(end - payload));
}

/* Waits for room, and with `new_message` for the end of the one before. */
static inline int await_turn(struct ws *ws, bool new_message, weft_time deadline)
{
    weft_conn *conn = ws->shown.conn;

    for (;;) {
        int error = ws_send_status(ws);

        if (likely(error || (conn_has_room(conn) && !(new_message && ws->sending))))
            return error;
        conn->net->scheduler->counters.output_waits++;
        error = conn_wait(conn, "room for a message", &conn->writers, deadline);
        if (error)
            return error;
    }
}

/* `opcode` is the message's. */
static inline int queue_fragment(struct ws *ws, unsigned opcode, const uint8_t *data, size_t size,
                                 bool last)
{
    const unsigned first_byte = (ws->sending ? WS_CONTINUATION : opcode) | (last ? WS_FIN : 0);

    if (likely(!ws->sending))
        ws->compressing = ws->shown.compressed && (size >= WS_WORTH_COMPRESSING || !last);

    const int error = unlikely(ws->compressing) ? queue_compressed(ws, first_byte, data, size)
                                                : queue_frame(ws, first_byte, data, size);

    if (unlikely(error))
        return error;
    if (unlikely(ws->sending) && last)
        wake_all(&ws->shown.conn->writers);
    ws->sending = last ? 0 : (uint8_t)opcode;
    ws->extra_pongs = 0;
    return 0;
}

SLOW_PATH static int send_fragments(struct ws *ws, unsigned opcode, const uint8_t *data,
                                    size_t size, bool last, weft_time deadline)
{
    weft_conn *conn = ws->shown.conn;
    int error = 0;

    ws->fragmenting = true;
    for (; size > MAX_FRAGMENT && !error; data += MAX_FRAGMENT, size -= MAX_FRAGMENT) {
        slice_check_soon(&conn->net->scheduler->slice);
        error = queue_fragment(ws, opcode, data, MAX_FRAGMENT, false)
                    ?: conn_checkpoint(conn) ?: await_turn(ws, false, deadline);
    }
    error = error ?: queue_fragment(ws, opcode, data, size, last);
    ws->fragmenting = false;
    /* Nothing but a close frame could follow half a message. */
    if (error && !ws->close_sent && !conn->closed)
        conn_break(conn, -ECONNABORTED);
    return error;
}

static inline int send_data(struct ws *ws, int kind, const uint8_t *data, size_t size,
                            weft_time deadline)
{
    const bool last = !(kind & WEFT_WS_MORE);
    const bool continues = kind & WEFT_WS_CONTINUATION;
    int error = await_turn(ws, !continues, deadline);

    if (unlikely(error))
        return error;
    if (unlikely(continues) && (!ws->sending || ws->fragmenting))
        return -EINVAL;

    const unsigned opcode = continues ? ws->sending : (unsigned)kind & ~WEFT_WS_MORE;
    struct utf8 text = continues ? ws->text_out : (struct utf8){0};

    if (opcode == WS_TEXT && unlikely(!utf8_check(&text, data, size, last)))
        return -EILSEQ;
    error = likely(size <= MAX_FRAGMENT) ? queue_fragment(ws, opcode, data, size, last)
                                         : send_fragments(ws, opcode, data, size, last, deadline);
    if (likely(!error))
        ws->text_out = text;
    return error;
}

SLOW_PATH static int send_ping(struct ws *ws, const uint8_t *data, size_t size, weft_time deadline)
{
    if (size > WS_MAX_CONTROL)
        return -EMSGSIZE;
    return await_turn(ws, false, deadline) ?: queue_frame(ws, WS_FIN | WS_PING, data, size);
}

int weft_ws_send(weft_ws *shown, int kind, const void *data, size_t size, weft_time deadline)
{
    struct ws *ws = ws_of(shown, __func__);
    weft_conn *conn = shown->conn;
    const uint8_t *bytes = size > 0 ? data : (const uint8_t *)"";
    const int base = kind & ~WEFT_WS_MORE;
    int error = -EINVAL;

    conn->references++;
    if (likely(base == WEFT_WS_TEXT || base == WEFT_WS_BINARY || base == WEFT_WS_CONTINUATION))
        error = send_data(ws, kind, bytes, size, deadline);
    else if (kind == WEFT_WS_PING)
        error = send_ping(ws, bytes, size, deadline);
    /* Afterwards, so that messages are queued in the order that they were sent. */
    if (likely(!error))
        error = conn_checkpoint(conn);
    conn_unref(conn);
    return error;
}
