/* What a server and a client both need of the handshake. It does no I/O. */
#include "http/websocket/handshake.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "config.h"

bool ws_items_next(struct ws_items *items, weft_span *item)
{
    while (items->rest.size == 0 || !http_list_next(&items->rest, item)) {
        if (items->count == 0)
            return false;

        const weft_http_field *field = items->fields++;

        items->count--;
        items->rest = is_called(field->name, items->name) ? field->value : (weft_span){0};
    }
    return true;
}

bool ws_items_have(struct ws_items items, const char *wanted)
{
    for (weft_span item; ws_items_next(&items, &item);)
        if (is_called(item, wanted))
            return true;
    return false;
}

bool ws_is_protocol_list(const char *protocols)
{
    weft_span rest = span_of(protocols ?: "");

    for (weft_span item; http_list_next(&rest, &item);)
        if (!http_is_token(item))
            return false;
    return true;
}

bool ws_may_compress(const weft_ws_config *config)
{
    return HAVE_ZLIB && config->compress;
}

void ws_make_key(char key[WS_KEY_SIZE + 1], const void *nonce)
{
    EVP_EncodeBlock((uint8_t *)key, nonce, WS_NONCE_SIZE);
}

static bool is_base64(char c)
{
    return (http_lower(c) >= 'a' && http_lower(c) <= 'z') || (c >= '/' && c <= '9') || c == '+';
}

bool ws_is_key(weft_span key)
{
    if (key.size != WS_KEY_SIZE || memcmp(key.data + WS_KEY_SIZE - 2, "==", 2) != 0)
        return false;
    for (size_t i = 0; i < WS_KEY_SIZE - 2; i++)
        if (!is_base64(key.data[i]))
            return false;
    return true;
}

bool ws_make_accept(char accept[WS_ACCEPT_SIZE + 1], const char *key)
{
    static const char guid[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
    uint8_t text[WS_KEY_SIZE + sizeof guid];
    uint8_t digest[SHA_DIGEST_LENGTH];

    memcpy(mempcpy(text, key, WS_KEY_SIZE), guid, sizeof guid);
    if (!SHA1(text, sizeof text - 1, digest))
        return false;
    EVP_EncodeBlock((uint8_t *)accept, digest, sizeof digest);
    return true;
}

static weft_span trimmed(const char *start, const char *end)
{
    while (start < end && (*start == ' ' || *start == '\t'))
        start++;
    while (end > start && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    return (weft_span){start, (size_t)(end - start)};
}

/* Takes what is before the separator. If there is none, it takes all, and rest->data is NULL. */
static weft_span cut(weft_span *rest, char separator)
{
    const char *start = rest->data;
    const char *end = start + rest->size;
    const char *found = memchr(start, separator, rest->size);

    *rest = found ? trimmed(found + 1, end) : (weft_span){0};
    return trimmed(start, found ?: end);
}

static bool set_flag(bool *flag, weft_span value)
{
    if (*flag || value.data)
        return false;
    *flag = true;
    return true;
}

static bool set_window(unsigned *bits, weft_span value)
{
    uint64_t number;

    if (value.size > 2 && value.data[0] == '"' && value.data[value.size - 1] == '"')
        value = (weft_span){value.data + 1, value.size - 2};
    if (*bits || value.size == 0 || *value.data == '0' || !http_parse_decimal(value, &number) ||
        number < 8 || number > 15)
        return false;
    *bits = (unsigned)number;
    return true;
}

static bool take_parameter(struct ws_deflate_terms *terms, weft_span value)
{
    const weft_span name = cut(&value, '=');

    if (is_called(name, "server_no_context_takeover"))
        return set_flag(&terms->server_no_context_takeover, value);
    if (is_called(name, "client_no_context_takeover"))
        return set_flag(&terms->client_no_context_takeover, value);
    if (is_called(name, "server_max_window_bits"))
        return set_window(&terms->server_window_bits, value);
    return is_called(name, "client_max_window_bits") &&
           set_window(&terms->client_window_bits, value.data ? value : span_of("15"));
}

bool ws_parse_deflate(weft_span extension, struct ws_deflate_terms *terms)
{
    *terms = (struct ws_deflate_terms){0};
    if (!is_called(cut(&extension, ';'), "permessage-deflate"))
        return false;
    while (extension.data)
        if (!take_parameter(terms, cut(&extension, ';')))
            return false;
    return true;
}
