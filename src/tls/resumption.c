/*
 * Resuming sessions on any reactor. A server keeps nothing but the keys of its tickets, and a
 * client keeps each server's last session. Both end with their context, so nothing that old files
 * allowed is resumed after a reload.
 */
#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <string.h>

#include "tls/session.h"

/* A key makes tickets for one period, and opens them for one more. */
enum { TICKET_PERIOD_S = 2 * 60 * 60 };

static bool key_for_sealing(struct tls_context *context, int64_t period, struct ticket_key *out)
{
    struct ticket_key *key = &context->ticket_keys[period % 2];

    if (key->period < period) {
        if (RAND_priv_bytes((uint8_t *)out, sizeof *out) <= 0)
            return false;
        out->period = period;
        *key = *out;
    }
    *out = *key;
    return true;
}

static bool key_for_opening(const struct tls_context *context, int64_t period, const uint8_t *name,
                            struct ticket_key *out)
{
    for (size_t i = 0; i < COUNT_OF(context->ticket_keys); i++) {
        *out = context->ticket_keys[i];
        if (out->period >= period - 1 && memcmp(out->name, name, sizeof out->name) == 0)
            return true;
    }
    return false;
}

static bool use_key(struct ticket_key *key, const uint8_t *iv, EVP_CIPHER_CTX *cipher,
                    EVP_MAC_CTX *mac, int sealing)
{
    char digest[] = "SHA256";
    const OSSL_PARAM parameters[] = {
        OSSL_PARAM_octet_string(OSSL_MAC_PARAM_KEY, key->mac_key, sizeof key->mac_key),
        OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, digest, sizeof digest - 1),
        OSSL_PARAM_END,
    };

    return EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), NULL, key->cipher_key, iv, sealing) &&
           EVP_MAC_CTX_set_params(mac, parameters);
}

static int prepare_ticket(SSL *ssl, uint8_t *name, uint8_t *iv, EVP_CIPHER_CTX *cipher,
                          EVP_MAC_CTX *mac, int sealing)
{
    enum { FAILED = -1, UNKNOWN, USABLE };
    struct tls_context *context = session_of_ssl(ssl)->context;
    /* From 2, so that an unused key is too old. */
    const int64_t period = 2 + weft_now_coarse() / (TICKET_PERIOD_S * WEFT_SECOND);
    struct ticket_key key;
    int result = USABLE;

    pthread_mutex_lock(&context->lock);

    const bool found = sealing ? key_for_sealing(context, period, &key)
                               : key_for_opening(context, period, name, &key);

    pthread_mutex_unlock(&context->lock);
    if (!found)
        result = sealing ? FAILED : UNKNOWN;
    else if ((sealing && RAND_bytes(iv, EVP_MAX_IV_LENGTH) <= 0) ||
             !use_key(&key, iv, cipher, mac, sealing))
        result = FAILED;
    else if (sealing)
        memcpy(name, key.name, sizeof key.name);
    OPENSSL_cleanse(&key, sizeof key);
    return result;
}

/* Each resumption earns a new ticket, so a peer could otherwise outlast its certificate. */
static bool has_outlived_certificate(SSL_SESSION *session)
{
    const X509 *peer = SSL_SESSION_get0_peer(session);

    return peer && X509_cmp_current_time(X509_get0_notAfter(peer)) <= 0;
}

static SSL_TICKET_RETURN judge_ticket(SSL *ssl, SSL_SESSION *session, const uint8_t *key_name,
                                      size_t size, SSL_TICKET_STATUS status, void *argument)
{
    const bool opened = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;

    return opened && !has_outlived_certificate(session) ? SSL_TICKET_RETURN_USE_RENEW
                                                        : SSL_TICKET_RETURN_IGNORE_RENEW;
}

static struct remembered *place_of(struct tls_context *context, const char *server)
{
    return &context->remembered[OPENSSL_LH_strhash(server) % TLS_REMEMBERED_SERVERS];
}

/* Sessions are copied in and out, because OpenSSL marks one that a connection has used. */
static int remember_session(SSL *ssl, SSL_SESSION *given)
{
    const struct tls_session *session = session_of_ssl(ssl);
    struct remembered *place = place_of(session->context, session->server);
    struct remembered spare = {strdup(session->server), SSL_SESSION_dup(given)};

    if (spare.server && spare.session) {
        pthread_mutex_lock(&session->context->lock);

        const struct remembered old = *place;

        *place = spare;
        spare = old;
        pthread_mutex_unlock(&session->context->lock);
    }
    free(spare.server);
    SSL_SESSION_free(spare.session);
    return 0;
}

void tls_offer_session(struct tls_context *context, SSL *ssl, const char *server)
{
    const struct remembered *place = place_of(context, server);
    SSL_SESSION *copy = NULL;

    pthread_mutex_lock(&context->lock);
    if (place->server && strcmp(place->server, server) == 0)
        copy = SSL_SESSION_dup(place->session);
    pthread_mutex_unlock(&context->lock);
    if (copy && !(context->verifies && has_outlived_certificate(copy)))
        SSL_set_session(ssl, copy);
    SSL_SESSION_free(copy);
}

void tls_enable_resumption(struct tls_context *context, bool is_server)
{
    static const uint8_t scope[] = "weft"; /* without one, no verified client could resume */
    SSL_CTX *openssl = context->openssl;

    if (is_server) {
        SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_OFF);
        SSL_CTX_set_session_id_context(openssl, scope, sizeof scope);
        SSL_CTX_set_timeout(openssl, TICKET_PERIOD_S);
        SSL_CTX_set_num_tickets(openssl, 1);
        SSL_CTX_set_tlsext_ticket_key_evp_cb(openssl, prepare_ticket);
        SSL_CTX_set_session_ticket_cb(openssl, NULL, judge_ticket, NULL);
    } else {
        SSL_CTX_set_session_cache_mode(openssl, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL);
        SSL_CTX_sess_set_new_cb(openssl, remember_session);
    }
}
