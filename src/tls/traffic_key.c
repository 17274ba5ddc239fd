/* Deriving a direction's keys from its secret, and sealing and opening one record with them. */
#include "tls/traffic_key.h"

#include <endian.h>
#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <string.h>

const struct tls_suite *tls_suite_find(uint16_t id)
{
    static const struct tls_suite suites[] = {
        {0x1301, AEAD_AES_128_GCM, "SHA256", 32},
        {0x1302, AEAD_AES_256_GCM, "SHA384", 48},
        {0x1303, AEAD_CHACHA20_POLY1305, "SHA256", 32},
    };

    for (size_t i = 0; i < COUNT_OF(suites); i++)
        if (suites[i].id == id)
            return &suites[i];
    return NULL;
}

/* HKDF-Expand-Label, with an empty context. */
static bool expand(struct traffic_key *key, const char *label, uint8_t *out, size_t size)
{
    char prefix[] = "tls13 ";
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)key->suite->digest, 0),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, key->secret, key->suite->secret_size),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_PREFIX, prefix, strlen(prefix)),
        OSSL_PARAM_octet_string(OSSL_KDF_PARAM_LABEL, (char *)label, strlen(label)),
        OSSL_PARAM_END,
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
    EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
    const bool derived = context && EVP_KDF_derive(context, out, size, parameters) > 0;

    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
    return derived;
}

bool traffic_key_derive(struct traffic_key *key)
{
    const enum aead_cipher cipher = key->suite->cipher;
    uint8_t bytes[AEAD_MAX_KEY_SIZE];
    const bool derived = expand(key, "key", bytes, aead_key_size(cipher)) &&
                         expand(key, "iv", key->iv, sizeof key->iv) &&
                         aead_set_key(&key->aead, cipher, bytes);

    explicit_bzero(bytes, sizeof bytes);
    return derived;
}

bool traffic_key_update(struct traffic_key *key)
{
    uint8_t next[TRAFFIC_SECRET_MAX_SIZE] = {0};
    const bool expanded = expand(key, "traffic upd", next, key->suite->secret_size);

    memcpy(key->secret, next, sizeof next);
    explicit_bzero(next, sizeof next);
    if (!expanded || !traffic_key_derive(key))
        return false;
    key->sequence = 0;
    return true;
}

void traffic_key_wipe(struct traffic_key *key)
{
    aead_wipe(&key->aead);
    explicit_bzero(key, sizeof *key);
}

static inline void make_nonce(uint8_t *nonce, const uint8_t *iv, uint64_t sequence)
{
    enum { FIXED = AEAD_NONCE_SIZE - sizeof sequence };
    uint64_t varying;

    memcpy(&varying, iv + FIXED, sizeof varying);
    varying ^= htobe64(sequence);
    memcpy(nonce, iv, FIXED);
    memcpy(nonce + FIXED, &varying, sizeof varying);
}

bool traffic_key_seal(struct traffic_key *key, uint64_t *sequence, uint8_t *record, uint8_t type,
                      const uint8_t *text, size_t size)
{
    const size_t length = size + RECORD_OVERHEAD - RECORD_HEADER_SIZE;
    const uint8_t header[] = {SSL3_RT_APPLICATION_DATA, 3, 3, (uint8_t)(length >> 8),
                              (uint8_t)length};
    uint8_t nonce[AEAD_NONCE_SIZE];

    memcpy(record, header, sizeof header);
    make_nonce(nonce, key->iv, (*sequence)++);
    return aead_seal(&key->aead,
                     &(struct aead_message){nonce, record, text, record + sizeof header, size},
                     type);
}

bool traffic_key_open(struct traffic_key *key, const uint8_t *record, size_t size, uint8_t *out)
{
    uint8_t nonce[AEAD_NONCE_SIZE];

    make_nonce(nonce, key->iv, key->sequence++);
    return aead_open(&key->aead,
                     &(struct aead_message){nonce, record, record + RECORD_HEADER_SIZE, out,
                                            size - RECORD_HEADER_SIZE - AEAD_TAG_SIZE});
}
