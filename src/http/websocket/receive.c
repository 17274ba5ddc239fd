/* From frames to messages. All progress is kept in the socket, so any wait may time out. */
#include <stdlib.h>

#include "fiber/slice.h"
#include "http/websocket/socket.h"

/* What one step inflates at most, which bounds the pause and a streamed piece. */
enum { INFLATE_INPUT = 4 * 1024, INFLATE_ROOM = 15 * 1024 };

/* The results of a step, beside an error. After ENDED the socket has a close code. */
enum { PROGRESSED, MESSAGE_DONE, ENDED };

/* How much of a message the caller wants. */
enum extent { WHOLE, PIECE, NOTHING };

static void end_message(struct ws *ws)
{
    if (unlikely(ws->inflater)) {
        codec_give(ws->shown.conn->net, ws->inflater);
        ws->inflater = NULL;
    }
    ws->in_tail = false;
    ws->message_size = 0;
}

void ws_drop_input(struct ws *ws)
{
    end_message(ws);
    ws_message_free(ws);
}

static int end_with(struct ws *ws, int code, const char *reason, int error)
{
    ws->shown.close_code = code;
    ws->shown.close_reason = reason;
    ws->error = error;
    ws_drop_input(ws);
    return ENDED;
}

/* "Fail the WebSocket Connection" (RFC 6455, section 7.1.7). */
SLOW_PATH static int refuse(struct ws *ws, int code, const char *reason)
{
    struct counters *counters = &ws->shown.conn->net->scheduler->counters;

    ws_send_close(ws, code, reason);
    if (code == WS_TRY_AGAIN_LATER)
        return end_with(ws, code, reason, -ENOBUFS);
    if (code == WS_TOO_BIG) {
        counters->ws_message_overflows++;
        return end_with(ws, code, reason, -EMSGSIZE);
    }
    counters->ws_protocol_errors++;
    return end_with(ws, code, reason, code == WS_BAD_DATA ? -EILSEQ : -EPROTO);
}

static int refuse_size(struct ws *ws)
{
    return refuse(ws, WS_TOO_BIG, "message is too big");
}

static int refuse_memory(struct ws *ws)
{
    return refuse(ws, WS_TRY_AGAIN_LATER, "out of memory");
}

static int take_close(struct ws *ws, const uint8_t *payload, size_t size)
{
    const int code = size >= 2 ? payload[0] << 8 | payload[1] : WS_NO_CODE;

    if (size > 0 && !ws_is_close_code(code))
        return refuse(ws, WS_PROTOCOL_ERROR, "bad close code");
    if (size > 2 && !utf8_is_valid(payload + 2, size - 2))
        return refuse(ws, WS_BAD_DATA, "close reason is not UTF-8");
    if (size > 2)
        ws->peer_reason = strndup((const char *)payload + 2, size - 2);
    ws_send_close(ws, code, "");
    return end_with(ws, code, ws->peer_reason ?: "", 0);
}

SLOW_PATH static int take_control(struct ws *ws, const struct ws_frame *frame)
{
    weft_consume(ws->shown.conn, frame->size);
    if (frame->opcode == WS_CLOSE)
        return take_close(ws, frame->payload, frame->payload_size);
    if (frame->opcode == WS_PING)
        ws_send_pong(ws, frame->payload, frame->payload_size);
    else
        ws->shown.pongs++;
    return PROGRESSED;
}

static inline uint8_t *room_for(struct ws *ws, size_t size)
{
    const struct ws_message *message = &ws->message;

    if (message->capacity - message->size <= size && !ws_message_grow(ws, size))
        return NULL;
    return message->data + message->size;
}

/* Makes `size` bytes of that room part of the message. */
static inline int commit(struct ws *ws, size_t size, bool last)
{
    struct ws_message *message = &ws->message;

    if (ws->parser.opcode == WS_TEXT &&
        unlikely(!utf8_check(&ws->text_in, message->data + message->size, size, last)))
        return refuse(ws, WS_BAD_DATA, "text is not UTF-8");
    message->size += size;
    ws->message_size += size;
    if (unlikely(!last))
        return PROGRESSED;
    end_message(ws);
    return MESSAGE_DONE;
}

static int inflate_some(struct ws *ws, weft_span *input)
{
    struct net *net = ws->shown.conn->net;
    uint8_t *room = room_for(ws, INFLATE_ROOM);

    if (!room || (!ws->inflater && !(ws->inflater = codec_take(net, CODEC_INFLATE))))
        return refuse_memory(ws);

    const ssize_t size = codec_run(ws->inflater, input, room, INFLATE_ROOM, CODEC_SYNC);

    slice_check_soon(&net->scheduler->slice);
    if (size < 0)
        return refuse(ws, WS_BAD_DATA, "bad compressed data");
    if ((size_t)size > ws->max_message_size - ws->message_size)
        return refuse_size(ws);
    /* A block with BFINAL ends zlib's stream, and not the message (RFC 7692, section 7.2.3.4). */
    if (size < INFLATE_ROOM && input->size > 0) {
        codec_give(net, ws->inflater);
        ws->inflater = NULL;
    }
    return commit(ws, (size_t)size, ws->in_tail && size < INFLATE_ROOM);
}

SLOW_PATH static int inflate_tail(struct ws *ws)
{
    static const char tail[WS_DEFLATE_TAIL] = "\0\0\xff\xff";
    weft_span input = {tail + WS_DEFLATE_TAIL - ws->tail_left, ws->tail_left};
    const int result = inflate_some(ws, &input);

    ws->tail_left = (uint8_t)input.size;
    return result;
}

/* In these three, `data` is the front of the input, of which `header` bytes have been parsed. */

SLOW_PATH static int take_compressed(struct ws *ws, const uint8_t *data, size_t header, size_t size)
{
    uint8_t unmasked[INFLATE_INPUT];
    const size_t given = MIN(size, sizeof unmasked);
    weft_span input = {(const char *)unmasked, given};

    ws_mask(unmasked, data + header, given, ws->parser.mask);

    const int result = inflate_some(ws, &input);

    ws_parser_advance(&ws->parser, given - input.size);
    weft_consume(ws->shown.conn, header + given - input.size);
    ws->in_tail = ws->parser.left == 0 && !ws->parser.unfinished;
    ws->tail_left = WS_DEFLATE_TAIL;
    return result;
}

static inline int take_plain(struct ws *ws, const uint8_t *data, size_t header, size_t size)
{
    struct ws_parser *parser = &ws->parser;

    if (unlikely(parser->left > ws->max_message_size - ws->message_size))
        return refuse_size(ws);

    uint8_t *room = room_for(ws, size);

    if (unlikely(!room))
        return refuse_memory(ws);
    ws_mask(room, data + header, size, parser->mask);
    ws_parser_advance(parser, size);
    weft_consume(ws->shown.conn, header + size);
    return commit(ws, size, parser->left == 0 && !parser->unfinished);
}

static inline int take_payload(struct ws *ws, const uint8_t *data, size_t header, size_t size,
                               enum extent extent)
{
    if (unlikely(extent == NOTHING)) {
        ws_parser_advance(&ws->parser, size);
        weft_consume(ws->shown.conn, header + size);
        return PROGRESSED;
    }
    return unlikely(ws->parser.compressed) ? take_compressed(ws, data, header, size)
                                           : take_plain(ws, data, header, size);
}

SLOW_PATH static int note_failed_read(struct ws *ws, ssize_t result)
{
    if (ws->shown.close_code) /* shutdown has given up on the peer */
        return ENDED;
    if (result == -ECANCELED || result == -EBADF)
        return (int)result;
    ws->close_sent = true;
    return end_with(ws, WS_NO_CLOSE_FRAME, "",
                    result == 0 || result == -ENODATA ? -ECONNRESET : (int)result);
}

/* Takes a control frame, or what is at hand of a data frame. */
static inline int step(struct ws *ws, enum extent extent, weft_time deadline)
{
    struct ws_frame frame;
    enum ws_parsed parsed;
    const void *data;
    ssize_t size;

    frame.size = 0;
    do {
        size = weft_peek(ws->shown.conn, &data, frame.size, deadline);
        if (size <= 0)
            return size == -ETIMEDOUT && !ws->shown.conn->error ? -ETIMEDOUT
                                                                : note_failed_read(ws, size);
        parsed =
            ws->parser.left > 0 ? WS_DATA_FRAME : ws_parse(&ws->parser, data, (size_t)size, &frame);
    } while (unlikely(parsed == WS_INCOMPLETE));

    if (likely(parsed == WS_DATA_FRAME))
        return take_payload(ws, data, frame.size, MIN((size_t)size - frame.size, ws->parser.left),
                            extent);
    return parsed == WS_CONTROL_FRAME ? take_control(ws, &frame)
                                      : refuse(ws, WS_PROTOCOL_ERROR, frame.fault);
}

static inline int lend(struct ws *ws, weft_span *out, bool last)
{
    const int kind = unlikely(ws->continuing) ? WEFT_WS_CONTINUATION : ws->parser.opcode;

    _Static_assert((int)WS_TEXT == WEFT_WS_TEXT && (int)WS_BINARY == WEFT_WS_BINARY, "opcodes");
    ws->message.data[ws->message.size] = '\0';
    *out = (weft_span){(const char *)ws->message.data, ws->message.size};
    ws->lent = true;
    ws->continuing = !last;
    return kind | (last ? 0 : WEFT_WS_MORE);
}

static inline int take_steps(struct ws *ws, weft_span *out, enum extent extent, weft_time deadline)
{
    const struct scheduler *scheduler = ws->shown.conn->net->scheduler;
    const weft_time began = scheduler->now;

    while (likely(extent != PIECE) || ws->message.size == 0) {
        const int result = unlikely(ws->in_tail) ? inflate_tail(ws) : step(ws, extent, deadline);

        if (result == MESSAGE_DONE)
            return lend(ws, out, true);
        if (result != PROGRESSED)
            return result == ENDED ? ws->error : result;
        ws_note_held(ws);
        /* A peer that never stops sending would otherwise keep the call from its deadline. */
        if (deadline > began && scheduler->now > deadline && !ws->in_tail)
            return -ETIMEDOUT;
    }
    return lend(ws, out, false);
}

static int receive(struct ws *ws, weft_span *out, enum extent extent, weft_time deadline)
{
    weft_conn *conn = ws->shown.conn;

    if (unlikely(ws->receiving))
        return -EBUSY;
    if (ws->lent)
        ws_message_free(ws);
    if (unlikely(ws->shown.close_code))
        return ws->error;
    conn->references++;
    ws->receiving = true;

    const int result = take_steps(ws, out, extent, deadline);

    ws->receiving = false;
    conn_unref(conn);
    return result;
}

int weft_ws_receive(weft_ws *ws, weft_span *message, weft_time deadline)
{
    return receive(ws_of(ws, __func__), message, WHOLE, deadline);
}

int weft_ws_read(weft_ws *ws, weft_span *piece, weft_time deadline)
{
    return receive(ws_of(ws, __func__), piece, PIECE, deadline);
}

int ws_await_close(struct ws *ws, weft_time deadline)
{
    ws_drop_input(ws);
    return receive(ws, &(weft_span){0}, NOTHING, deadline);
}
