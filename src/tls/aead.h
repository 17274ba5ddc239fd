/*
 * The ciphers that protect TLS 1.3 records, for one thread. AES-GCM comes from Intel's ipsec-mb
 * where the build and the CPU allow, because each call through OpenSSL's EVP costs more than
 * encrypting a short record. Everything else comes from EVP.
 */
#pragma once

#include <openssl/evp.h>

#include "base/compiler.h"
#include "config.h"

#if HAVE_IPSEC_MB
#include <intel-ipsec-mb.h>
#endif

enum { AEAD_NONCE_SIZE = 12, AEAD_TAG_SIZE = 16, AEAD_MAX_KEY_SIZE = 32, AEAD_AAD_SIZE = 5 };

enum aead_cipher { AEAD_AES_128_GCM, AEAD_AES_256_GCM, AEAD_CHACHA20_POLY1305 };

/* Zeroed memory has no key. */
struct aead {
    EVP_CIPHER_CTX *evp; /* NULL if ipsec-mb has the key */
#if HAVE_IPSEC_MB
    const struct gcm_functions *gcm;
    _Alignas(CACHE_LINE) struct gcm_key_data gcm_key;
#endif
};

struct aead_message {
    const uint8_t *nonce;
    const uint8_t *aad; /* of AEAD_AAD_SIZE: a record's header */
    const uint8_t *in;
    uint8_t *out; /* the same as `in`, or apart from it */
    size_t size;
};

/* Looks at the CPU. Until the first call, keys go to EVP. Any thread may call it. */
void aead_prepare(void);

static inline size_t aead_key_size(enum aead_cipher cipher)
{
    return cipher == AEAD_AES_128_GCM ? 16 : 32;
}

/* Wipes the key that it had. Returns false without memory. */
bool aead_set_key(struct aead *aead, enum aead_cipher cipher, const uint8_t *key);
void aead_wipe(struct aead *aead);

/* Encrypts `in` and then the byte `last`, and adds the tag: size + 1 + AEAD_TAG_SIZE in all. */
bool aead_seal(struct aead *aead, const struct aead_message *message, uint8_t last);

/* Checks the tag that follows `in`. After a failure, what is in `out` must not be used. */
bool aead_open(struct aead *aead, const struct aead_message *message);
