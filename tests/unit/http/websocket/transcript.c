/* Drives the parser as src/http/websocket/receive.c does, with no connection. */
#include "transcript.h"

#include <stdlib.h>

#include "http/websocket/utf8.h"

uint8_t *transcribe_header(uint8_t *at, unsigned first_byte, uint64_t size)
{
    *at = (uint8_t)first_byte;
    return mempcpy(at + 1, &size, sizeof size);
}

/* From a copy of just that size, so that a sanitizer sees a read past what has arrived. */
static enum ws_parsed parse_copy(struct ws_parser *parser, const uint8_t *data, size_t size,
                                 struct ws_frame *frame)
{
    const size_t given = MIN(size, WS_MAX_HEADER + WS_MAX_CONTROL);
    uint8_t *copy = malloc(MAX(given, 1));

    if (!copy)
        abort();

    const enum ws_parsed parsed = ws_parse(parser, memcpy(copy, data, given), given, frame);

    free(copy);
    if (parsed != WS_BAD_FRAME && (parsed == WS_INCOMPLETE) != (frame->size > given))
        abort();
    return parsed;
}

static uint8_t *note_frame(uint8_t *at, const struct ws_parser *parser,
                           const struct ws_frame *frame)
{
    const bool compressed = parser->compressed && frame->opcode != WS_CONTINUATION;

    if (frame->opcode >= WS_CLOSE)
        return mempcpy(transcribe_header(at, WS_FIN | frame->opcode, frame->payload_size),
                       frame->payload, frame->payload_size);
    return transcribe_header(
        at, frame->opcode | (parser->unfinished ? 0 : WS_FIN) | (compressed ? WS_COMPRESSED : 0),
        parser->left);
}

size_t transcribe(struct ws_parser parser, const uint8_t *stream, size_t size, size_t step,
                  uint8_t *out, const char **fault)
{
    uint8_t *at = out;
    size_t taken = 0;

    *fault = NULL;
    for (size_t arrived = 0; arrived < size && !*fault;) {
        arrived += MIN(step, size - arrived);
        while (taken < arrived) {
            const size_t payload = MIN(parser.left, arrived - taken);
            struct ws_frame frame;

            ws_mask(at, stream + taken, payload, parser.mask);
            ws_parser_advance(&parser, payload);
            at += payload;
            taken += payload;
            if (payload > 0)
                continue;

            const enum ws_parsed parsed =
                parse_copy(&parser, stream + taken, arrived - taken, &frame);

            *fault = parsed == WS_BAD_FRAME ? frame.fault : NULL;
            if (parsed == WS_BAD_FRAME || parsed == WS_INCOMPLETE)
                break;
            at = note_frame(at, &parser, &frame);
            taken += frame.size;
        }
    }
    return (size_t)(at - out);
}

bool decodes_as_utf8(const uint8_t *text, size_t size)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};

    for (size_t at = 0; at < size;) {
        const unsigned ones = (unsigned)__builtin_clz(~((uint32_t)text[at] << 24));

        if (ones == 1 || ones > 4 || ones > size - at)
            return false;

        uint32_t point = text[at++] & (0x7fU >> ones);

        for (unsigned i = 1; i < ones; i++, at++) {
            if (text[at] >> 6 != 2)
                return false;
            point = point << 6 | (text[at] & 0x3f);
        }
        if (point < least[ones] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
            return false;
    }
    return true;
}

bool passes_as_utf8(const uint8_t *text, size_t size, size_t step)
{
    struct utf8 state = {0};

    for (size_t at = 0; at < size; at += MIN(step, size - at))
        if (!utf8_check(&state, text + at, MIN(step, size - at), false))
            return false;
    return utf8_check(&state, NULL, 0, true);
}
