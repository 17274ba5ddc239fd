/* What protects one direction of a TLS 1.3 connection (RFC 8446, sections 5 and 7). */
#pragma once

#include <openssl/ssl3.h>

#include "tls/aead.h"

enum {
    RECORD_HEADER_SIZE = SSL3_RT_HEADER_LENGTH,
    RECORD_MAX_TEXT = SSL3_RT_MAX_PLAIN_LENGTH,
    RECORD_OVERHEAD = RECORD_HEADER_SIZE + 1 + AEAD_TAG_SIZE, /* with the inner type */
    TRAFFIC_SECRET_MAX_SIZE = 48,
};

/* With the header itself. */
static inline size_t record_size(const uint8_t *header)
{
    return RECORD_HEADER_SIZE + ((size_t)header[3] << 8 | header[4]);
}

struct tls_suite {
    uint16_t id;
    enum aead_cipher cipher;
    const char *digest;
    size_t secret_size;
};

/* The owner fills in `suite` and `secret`, and wipes it at the end. */
struct traffic_key {
    uint64_t sequence; /* of the next record */
    uint8_t iv[AEAD_NONCE_SIZE];
    const struct tls_suite *suite;
    struct aead aead;
    uint8_t secret[TRAFFIC_SECRET_MAX_SIZE];
};

/* By its number on the wire. NULL if its records are left to OpenSSL. */
const struct tls_suite *tls_suite_find(uint16_t id);

/* These two return false without memory, and the key must then not be used. */

/* Derives the key and the IV from the secret. */
bool traffic_key_derive(struct traffic_key *key);

/* Replaces the secret with the next, as after a KeyUpdate. */
bool traffic_key_update(struct traffic_key *key);

void traffic_key_wipe(struct traffic_key *key);

/*
 * Writes a record of size + RECORD_OVERHEAD bytes, and counts it in *sequence. The text may
 * already be in its place, after the header.
 */
bool traffic_key_seal(struct traffic_key *key, uint64_t *sequence, uint8_t *record, uint8_t type,
                      const uint8_t *text, size_t size);

/*
 * Opens the next record, of `size` bytes with its header, as far as its tag. `out` may be the place
 * after the header. Returns whether it is authentic.
 */
bool traffic_key_open(struct traffic_key *key, const uint8_t *record, size_t size, uint8_t *out);
