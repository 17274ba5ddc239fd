/* AES-GCM and ChaCha20-Poly1305, through ipsec-mb or EVP. */
#include "tls/aead.h"

#include <pthread.h>
#include <string.h>

static bool evp_set_key(struct aead *aead, enum aead_cipher cipher, const uint8_t *key)
{
    const EVP_CIPHER *const ciphers[] = {
        [AEAD_AES_128_GCM] = EVP_aes_128_gcm(),
        [AEAD_AES_256_GCM] = EVP_aes_256_gcm(),
        [AEAD_CHACHA20_POLY1305] = EVP_chacha20_poly1305(),
    };

    aead->evp = EVP_CIPHER_CTX_new();
    return aead->evp && EVP_EncryptInit_ex2(aead->evp, ciphers[cipher], key, NULL, NULL);
}

/* With `out` NULL, the bytes are only authenticated. */
static bool evp_add(EVP_CIPHER_CTX *evp, uint8_t *out, const uint8_t *in, size_t size)
{
    return size == 0 || EVP_CipherUpdate(evp, out, &(int){0}, in, (int)size);
}

static bool evp_begin(EVP_CIPHER_CTX *evp, const struct aead_message *message, bool sealing)
{
    return EVP_CipherInit_ex2(evp, NULL, NULL, message->nonce, sealing, NULL) &&
           evp_add(evp, NULL, message->aad, AEAD_AAD_SIZE) &&
           evp_add(evp, message->out, message->in, message->size);
}

static bool evp_seal(EVP_CIPHER_CTX *evp, const struct aead_message *message, uint8_t last)
{
    uint8_t *tag = message->out + message->size + 1;

    return evp_begin(evp, message, true) && evp_add(evp, tag - 1, &last, 1) &&
           EVP_CipherFinal_ex(evp, tag, &(int){0}) &&
           EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_SIZE, tag) > 0;
}

static bool evp_open(EVP_CIPHER_CTX *evp, const struct aead_message *message)
{
    uint8_t tag[AEAD_TAG_SIZE];

    memcpy(tag, message->in + message->size, sizeof tag);
    return evp_begin(evp, message, false) &&
           EVP_CIPHER_CTX_ctrl(evp, EVP_CTRL_AEAD_SET_TAG, sizeof tag, tag) > 0 &&
           EVP_CipherFinal_ex(evp, tag, &(int){0}) > 0;
}

#if HAVE_IPSEC_MB

/* Up to this size, a copy and one call cost less than four calls. */
enum { SHORT_MESSAGE = 2048 };

/* The versions for this CPU. They keep no state outside their arguments. */
static struct gcm_functions {
    aes_gcm_pre_t set_key;
    aes_gcm_enc_dec_t seal;
    aes_gcm_enc_dec_t open;
    aes_gcm_init_t begin;
    aes_gcm_enc_dec_update_t seal_part;
    aes_gcm_enc_dec_finalize_t finish_seal;
} gcm_functions[AEAD_CHACHA20_POLY1305 + 1];

static void find_gcm_functions(void)
{
    const uint64_t needed = IMB_FEATURE_AESNI | IMB_FEATURE_PCLMULQDQ | IMB_FEATURE_SSE4_2;
    IMB_MGR *manager = alloc_mb_mgr(0);

    if (!manager)
        return;
    if ((manager->features & needed) == needed) {
        init_mb_mgr_auto(manager, NULL);
        if (imb_get_errno(manager) == 0) {
            gcm_functions[AEAD_AES_128_GCM] = (struct gcm_functions){
                manager->gcm128_pre,  manager->gcm128_enc,        manager->gcm128_dec,
                manager->gcm128_init, manager->gcm128_enc_update, manager->gcm128_enc_finalize};
            gcm_functions[AEAD_AES_256_GCM] = (struct gcm_functions){
                manager->gcm256_pre,  manager->gcm256_enc,        manager->gcm256_dec,
                manager->gcm256_init, manager->gcm256_enc_update, manager->gcm256_enc_finalize};
        }
    }
    free_mb_mgr(manager);
}

static void gcm_seal(const struct aead *aead, const struct aead_message *message, uint8_t last)
{
    const struct gcm_key_data *key = &aead->gcm_key;
    struct gcm_context_data context;
    uint8_t *end = message->out + message->size;

    *end = last;
    if (message->in == message->out || message->size <= SHORT_MESSAGE) {
        memmove(message->out, message->in, message->size);
        aead->gcm->seal(key, &context, message->out, message->out, message->size + 1,
                        message->nonce, message->aad, AEAD_AAD_SIZE, end + 1, AEAD_TAG_SIZE);
        return;
    }
    aead->gcm->begin(key, &context, message->nonce, message->aad, AEAD_AAD_SIZE);
    aead->gcm->seal_part(key, &context, message->out, message->in, message->size);
    aead->gcm->seal_part(key, &context, end, end, 1);
    aead->gcm->finish_seal(key, &context, end + 1, AEAD_TAG_SIZE);
}

static bool gcm_open(const struct aead *aead, const struct aead_message *message)
{
    struct gcm_context_data context;
    uint8_t tag[AEAD_TAG_SIZE];

    aead->gcm->open(&aead->gcm_key, &context, message->out, message->in, message->size,
                    message->nonce, message->aad, AEAD_AAD_SIZE, tag, sizeof tag);
    return CRYPTO_memcmp(tag, message->in + message->size, sizeof tag) == 0;
}

#endif

void aead_prepare(void)
{
#if HAVE_IPSEC_MB
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_gcm_functions);
#endif
}

bool aead_set_key(struct aead *aead, enum aead_cipher cipher, const uint8_t *key)
{
    aead_wipe(aead);
#if HAVE_IPSEC_MB
    /* A machine that is set up for FIPS has chosen its implementation. */
    if (gcm_functions[cipher].set_key && !EVP_default_properties_is_fips_enabled(NULL)) {
        aead->gcm = &gcm_functions[cipher];
        aead->gcm->set_key(key, &aead->gcm_key);
        return true;
    }
#endif
    return evp_set_key(aead, cipher, key);
}

void aead_wipe(struct aead *aead)
{
    EVP_CIPHER_CTX_free(aead->evp);
    explicit_bzero(aead, sizeof *aead);
}

bool aead_seal(struct aead *aead, const struct aead_message *message, uint8_t last)
{
#if HAVE_IPSEC_MB
    if (likely(aead->gcm)) {
        gcm_seal(aead, message, last);
        return true;
    }
#endif
    return evp_seal(aead->evp, message, last);
}

bool aead_open(struct aead *aead, const struct aead_message *message)
{
#if HAVE_IPSEC_MB
    if (likely(aead->gcm))
        return gcm_open(aead, message);
#endif
    return evp_open(aead->evp, message);
}
