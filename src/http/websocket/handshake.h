/* The header fields of the opening handshake (RFC 6455, section 4; RFC 7692, section 7.1). */
#pragma once

#include <weft/websocket.h>

#include "http/core/span.h"

enum { WS_NONCE_SIZE = 16, WS_KEY_SIZE = 24, WS_ACCEPT_SIZE = 28 };

/* With no context kept either way, a socket holds no zlib state between messages. */
#define WS_DEFLATE_TERMS                                                                           \
    "permessage-deflate; server_no_context_takeover; client_no_context_takeover"

/* The items of every field with one name, as one list. */
struct ws_items {
    const weft_http_field *fields;
    size_t count;
    const char *name;
    weft_span rest;
};

bool ws_items_next(struct ws_items *items, weft_span *item);

/* Whether the item is there, in any letter case. */
bool ws_items_have(struct ws_items items, const char *wanted);

/* Whether `protocols` is NULL, or a list of tokens. */
bool ws_is_protocol_list(const char *protocols);

/* Whether the config asks for compression, and the build has it. */
bool ws_may_compress(const weft_ws_config *config);

void ws_make_key(char key[WS_KEY_SIZE + 1], const void *nonce);
bool ws_is_key(weft_span key);

/* The answer to a valid key. Returns false if OpenSSL has no SHA-1 to offer, or no memory. */
bool ws_make_accept(char accept[WS_ACCEPT_SIZE + 1], const char *key);

/* The parameters of permessage-deflate. A window of 0 was not named. */
struct ws_deflate_terms {
    bool server_no_context_takeover;
    bool client_no_context_takeover;
    unsigned server_window_bits;
    unsigned client_window_bits;
};

/* Whether the extension is permessage-deflate, with parameters that are valid. */
bool ws_parse_deflate(weft_span extension, struct ws_deflate_terms *terms);
