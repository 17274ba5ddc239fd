/* WebSocket frames (RFC 6455, section 5). The parser does no I/O and allocates nothing. */
#pragma once

#include <string.h>

#include "base/compiler.h"

enum ws_opcode { WS_CONTINUATION, WS_TEXT, WS_BINARY, WS_CLOSE = 8, WS_PING, WS_PONG };

/* Of a frame's first byte, and of its second. */
enum { WS_FIN = 0x80, WS_COMPRESSED = 0x40, WS_RESERVED = 0x30, WS_OPCODE = 0x0f };
enum { WS_MASKED = 0x80, WS_LENGTH = 0x7f, WS_LENGTH_16 = 126, WS_LENGTH_64 = 127 };

enum { WS_MAX_HEADER = 14, WS_MAX_CONTROL = 125, WS_MAX_REASON = WS_MAX_CONTROL - 2 };

enum ws_close_code {
    WS_NORMAL = 1000,
    WS_GOING_AWAY = 1001,
    WS_PROTOCOL_ERROR = 1002,
    WS_NO_CODE = 1005,
    WS_NO_CLOSE_FRAME = 1006,
    WS_BAD_DATA = 1007,
    WS_TOO_BIG = 1009,
    WS_INTERNAL_ERROR = 1011,
    WS_TRY_AGAIN_LATER = 1013,
};

/* Zeroed, with its first two fields set, it is at the start of a stream. */
struct ws_parser {
    bool expects_mask;
    bool allows_compression;

    /* Of the latest data frame, and of its message. Control frames change none of these. */
    uint8_t opcode;
    bool compressed;
    bool unfinished; /* another frame of the message is to come */
    uint32_t mask;   /* as in memory, and turned so that it starts at the next byte */
    uint64_t left;   /* of the payload. At 0, a header comes next */
};

enum ws_parsed { WS_INCOMPLETE, WS_DATA_FRAME, WS_CONTROL_FRAME, WS_BAD_FRAME };

struct ws_frame {
    size_t size; /* the bytes that were parsed, or after WS_INCOMPLETE those that are needed */
    const char *fault; /* after WS_BAD_FRAME */
    uint8_t opcode;
    uint8_t payload_size; /* of a control frame */
    uint8_t payload[WS_MAX_CONTROL];
};

/* Parses a data frame's header, or a whole control frame. Precondition: parser->left is 0. */
enum ws_parsed ws_parse(struct ws_parser *parser, const uint8_t *data, size_t size,
                        struct ws_frame *frame);

/* Passes over payload. Precondition: size <= parser->left. */
static inline void ws_parser_advance(struct ws_parser *parser, size_t size)
{
    const unsigned bits = size % 4 * 8;

    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the mask turns the other way");
    parser->mask = parser->mask >> bits | parser->mask << (-bits % 32);
    parser->left -= size;
}

/* Whether a close frame may carry the code (section 7.4). */
static inline bool ws_is_close_code(int code)
{
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}

/* Copies, and masks or unmasks. `to` may be `from`, or before it. */
static inline void ws_mask(uint8_t *to, const uint8_t *from, size_t size, uint32_t mask)
{
    uint32_t block __attribute__((vector_size(16)));
    size_t done = 0;

    for (; size - done >= sizeof block; done += sizeof block) {
        memcpy(&block, from + done, sizeof block);
        block ^= mask;
        memcpy(to + done, &block, sizeof block);
    }
    for (; done < size; done++)
        to[done] = from[done] ^ (uint8_t)(mask >> done % 4 * 8);
}

/* Writes a header, with a mask unless that is NULL. Returns where it ended. */
static inline uint8_t *ws_put_header(uint8_t *at, unsigned first_byte, uint64_t size,
                                     const uint32_t *mask)
{
    const unsigned length_bytes = size < WS_LENGTH_16 ? 0 : size <= UINT16_MAX ? 2 : 8;
    const uint64_t length = !length_bytes ? size : length_bytes == 2 ? WS_LENGTH_16 : WS_LENGTH_64;

    *at++ = (uint8_t)first_byte;
    *at++ = (uint8_t)(length | (mask ? WS_MASKED : 0));
    for (unsigned i = length_bytes; i > 0; i--)
        *at++ = (uint8_t)(size >> (i - 1) * 8);
    return mask ? mempcpy(at, mask, sizeof *mask) : at;
}
