/* The rules of RFC 6455, section 5, and RFC 7692, section 6, for a frame that arrives. */
#include "http/websocket/frame.h"

static const char *control_fault(unsigned first, unsigned length)
{
    if ((first & WS_OPCODE) > WS_PONG)
        return "unknown opcode";
    if (!(first & WS_FIN))
        return "fragmented control frame";
    if (first & WS_COMPRESSED)
        return "compressed control frame";
    return length > WS_MAX_CONTROL ? "control frame over 125 bytes" : NULL;
}

static const char *data_fault(const struct ws_parser *parser, unsigned first)
{
    if ((first & WS_OPCODE) > WS_BINARY)
        return "unknown opcode";
    if ((first & WS_OPCODE) != WS_CONTINUATION)
        return parser->unfinished ? "new message inside a fragmented one" : NULL;
    if (!parser->unfinished)
        return "continuation of no message";
    return first & WS_COMPRESSED ? "compression bit on a continuation" : NULL;
}

static const char *fault_in(const struct ws_parser *parser, unsigned first, unsigned second)
{
    if (first & (WS_RESERVED | (parser->allows_compression ? 0 : WS_COMPRESSED)))
        return "reserved bit is set";
    if (!(second & WS_MASKED) == parser->expects_mask)
        return parser->expects_mask ? "unmasked frame from a client" : "masked frame from a server";
    return first & WS_CLOSE ? control_fault(first, second & WS_LENGTH) : data_fault(parser, first);
}

static size_t length_bytes_for(unsigned length)
{
    return likely(length < WS_LENGTH_16) ? 0 : length == WS_LENGTH_16 ? 2 : 8;
}

static enum ws_parsed begin_data(struct ws_parser *parser, const uint8_t *data, uint32_t mask,
                                 struct ws_frame *frame)
{
    const size_t length_bytes = length_bytes_for(data[1] & WS_LENGTH);
    uint64_t length = length_bytes ? 0 : data[1] & WS_LENGTH;

    for (size_t i = 0; i < length_bytes; i++)
        length = length << 8 | data[2 + i];
    if (length_bytes &&
        (length > INT64_MAX || length < (length_bytes == 2 ? WS_LENGTH_16 : UINT16_MAX + 1))) {
        frame->fault = "badly encoded length";
        return WS_BAD_FRAME;
    }
    if (frame->opcode != WS_CONTINUATION) {
        parser->opcode = frame->opcode;
        parser->compressed = data[0] & WS_COMPRESSED;
    }
    parser->unfinished = !(data[0] & WS_FIN);
    parser->mask = mask;
    parser->left = length;
    return WS_DATA_FRAME;
}

enum ws_parsed ws_parse(struct ws_parser *parser, const uint8_t *data, size_t size,
                        struct ws_frame *frame)
{
    uint32_t mask = 0;

    frame->size = 2;
    if (size < frame->size)
        return WS_INCOMPLETE;
    frame->fault = fault_in(parser, data[0], data[1]);
    if (unlikely(frame->fault))
        return WS_BAD_FRAME;

    const unsigned length = data[1] & WS_LENGTH;
    const size_t header = 2 + length_bytes_for(length) + (parser->expects_mask ? sizeof mask : 0);

    frame->opcode = data[0] & WS_OPCODE;
    frame->size = header + (frame->opcode >= WS_CLOSE ? length : 0);
    if (size < frame->size)
        return WS_INCOMPLETE;
    if (parser->expects_mask)
        memcpy(&mask, data + header - sizeof mask, sizeof mask);
    if (likely(frame->opcode < WS_CLOSE))
        return begin_data(parser, data, mask, frame);
    frame->payload_size = (uint8_t)length;
    ws_mask(frame->payload, data + header, length, mask);
    return WS_CONTROL_FRAME;
}
