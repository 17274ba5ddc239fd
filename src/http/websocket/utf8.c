/* The table of byte ranges in RFC 3629, section 4. */
#include "http/websocket/utf8.h"

#include <string.h>

static const uint8_t *skip_ascii(const uint8_t *at, const uint8_t *end)
{
    for (uint64_t words[2]; (size_t)(end - at) >= sizeof words; at += sizeof words) {
        memcpy(words, at, sizeof words);
        if ((words[0] | words[1]) & UINT64_C(0x8080808080808080))
            break;
    }
    while (at < end && *at < 0x80)
        at++;
    return at;
}

/* The narrower ranges rule out overlong forms, surrogates, and what is past U+10FFFF. */
static struct utf8 after_first_byte(uint8_t byte)
{
    if (byte < 0xe0)
        return (struct utf8){1, 0x80, 0xbf};
    if (byte < 0xf0)
        return (struct utf8){2, byte == 0xe0 ? 0xa0 : 0x80, byte == 0xed ? 0x9f : 0xbf};
    return (struct utf8){3, byte == 0xf0 ? 0x90 : 0x80, byte == 0xf4 ? 0x8f : 0xbf};
}

bool utf8_check(struct utf8 *state, const void *text, size_t size, bool last)
{
    const uint8_t *at = text;
    const uint8_t *end = size > 0 ? at + size : at;
    struct utf8 now = *state;

    while (at < end) {
        if (now.missing > 0) {
            if (*at < now.lowest || *at > now.highest)
                return false;
            now = (struct utf8){now.missing - 1, 0x80, 0xbf};
            at++;
        } else if (*at < 0x80) {
            at = skip_ascii(at, end);
        } else if (*at >= 0xc2 && *at <= 0xf4) {
            now = after_first_byte(*at++);
        } else {
            return false;
        }
    }
    *state = now;
    return !last || now.missing == 0;
}
