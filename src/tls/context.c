/* Making OpenSSL's context from the settings, and agreeing on a protocol with it. */
#include "tls/context.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <string.h>

#include <weft/http.h>

#include "config.h"
#include "tls/direct.h"

/* Forward secret and authenticated. AES-128 is the quickest wherever the CPU has AES. */
#define DEFAULT_CIPHERS                                                                            \
    "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:"                  \
    "ECDHE-ECDSA-AES128-GCM-SHA256:ECDHE-RSA-AES128-GCM-SHA256:"                                   \
    "ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:"                                   \
    "ECDHE-ECDSA-CHACHA20-POLY1305:ECDHE-RSA-CHACHA20-POLY1305"

#define CIPHER_SEPARATORS ":, \t\r\n"

/* A request for a client's certificate has room for 64 KiB of names, and some clients take less. */
#define MOST_CA_NAME_BYTES (15 * KIB)

enum { SECURITY_LEVEL = 2 }; /* 112 bits: RSA of 2,048, and no SHA-1 */

const char *tls_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    return reason ? reason : "OpenSSL gave no reason";
}

/* Moves *at to the list's next word, and returns its size, or 0 at the end. */
static size_t next_word(const char **at, const char *separators)
{
    *at += strspn(*at, separators);
    return strcspn(*at, separators);
}

static bool has_cipher(const SSL_CTX *openssl, const char *name, size_t size)
{
    const STACK_OF(SSL_CIPHER) *ciphers = SSL_CTX_get_ciphers(openssl);

    for (int i = 0; i < sk_SSL_CIPHER_num(ciphers); i++) {
        const char *known = SSL_CIPHER_get_name(sk_SSL_CIPHER_value(ciphers, i));

        if (strlen(known) == size && strncasecmp(known, name, size) == 0)
            return true;
    }
    return false;
}

/* OpenSSL takes a list for each version, in capitals. */
static void set_ciphers(SSL_CTX *openssl, const char *names)
{
    char for_1_2[TLS_MAX_LIST + 2] = "";
    char for_1_3[TLS_MAX_LIST + 2] = "";
    size_t size;

    for (const char *at = names; (size = next_word(&at, CIPHER_SEPARATORS)) > 0; at += size) {
        char *end = strchr(strncasecmp(at, "TLS_", 4) == 0 ? for_1_3 : for_1_2, '\0');

        for (size_t i = 0; i < size; i++)
            end[i] = (char)(at[i] >= 'a' && at[i] <= 'z' ? at[i] - 'a' + 'A' : at[i]);
        end[size] = ':';
    }
    SSL_CTX_set_ciphersuites(openssl, for_1_3);
    if (*for_1_2)
        SSL_CTX_set_cipher_list(openssl, for_1_2);
    /* The machine's openssl.cnf may allow fewer versions, and that stands. */
    SSL_CTX_set_min_proto_version(openssl, MAX(SSL_CTX_get_min_proto_version(openssl),
                                               *for_1_2 ? TLS1_2_VERSION : TLS1_3_VERSION));
    if (!*for_1_3)
        SSL_CTX_set_max_proto_version(openssl, TLS1_2_VERSION);
}

/* OpenSSL passes over a name that it does not know. */
static int check_ciphers(const SSL_CTX *openssl, const char *names, struct problem *problem)
{
    size_t size;

    if (next_word(&names, CIPHER_SEPARATORS) == 0)
        return problem_set(problem, -EINVAL, "name one, or give no list",
                           "the list of ciphers is empty");
    for (const char *at = names; (size = next_word(&at, CIPHER_SEPARATORS)) > 0; at += size)
        if (!has_cipher(openssl, at, size))
            return problem_set(problem, -EINVAL, "use names that `openssl ciphers` prints",
                               "there is no cipher named %.*s", (int)size, at);
    return 0;
}

/* Weft's HTTP server and client speak no other protocol, whatever the config lists. */
static const uint8_t http_protocols[] = "\x02h2\x08http/1.1\x08http/1.0";

enum { H2_SIZE = sizeof "\x02h2" - 1, HTTP_1_0_SIZE = sizeof "\x08http/1.0" - 1 };

/* A list that leaves h2 out turns it off. */
static bool allows_h2(const struct tls_context *context)
{
    for (unsigned at = 0; at < context->protocols_size; at += 1U + context->protocols[at])
        if (context->protocols[at] == 2 && memcmp(context->protocols + at + 1, "h2", 2) == 0)
            return HAVE_NGHTTP2;
    return HAVE_NGHTTP2 && context->protocols_size == 0;
}

static enum alpn_offer offer_of_server(const weft_conn *conn)
{
    const weft_tls_service *service = conn->serve_arg;

    if (conn->serve != weft_tls_connection ||
        service->handler != tls_state_of(conn->net)->http_handler)
        return ALPN_AS_CONFIGURED;
    return ((const weft_http_config *)service->arg)->only_http1 ? ALPN_HTTP1 : ALPN_HTTP;
}

static const uint8_t *list_for(const struct tls_context *context, enum alpn_offer offer,
                               unsigned *size)
{
    const unsigned skipped = offer == ALPN_HTTP && allows_h2(context) ? 0 : H2_SIZE;

    *size = offer == ALPN_AS_CONFIGURED ? context->protocols_size
                                        : (unsigned)sizeof http_protocols - 1 - skipped;
    return offer == ALPN_AS_CONFIGURED ? context->protocols : http_protocols + skipped;
}

bool tls_offer_http(const struct tls_context *context, SSL *ssl, enum alpn_offer offer)
{
    unsigned size;
    const uint8_t *list = list_for(context, offer, &size);

    return SSL_set_alpn_protos(ssl, list, size - HTTP_1_0_SIZE) == 0;
}

/* If the config has a list, nothing in common fails the handshake (RFC 7301, section 3.2). */
static int choose_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *size, const uint8_t *offered,
                           unsigned offered_size, void *argument)
{
    const struct tls_context *context = argument;
    unsigned own_size;
    const uint8_t *own = list_for(context, offer_of_server(session_of_ssl(ssl)->conn), &own_size);

    if (own_size > 0 && SSL_select_next_proto((uint8_t **)chosen, size, own, own_size, offered,
                                              offered_size) == OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_OK;
    return context->protocols_size > 0 ? SSL_TLSEXT_ERR_ALERT_FATAL : SSL_TLSEXT_ERR_NOACK;
}

static int set_protocols(struct tls_context *context, const struct tls_settings *settings,
                         struct problem *problem)
{
    size_t size;

    for (const char *at = settings->protocols ?: ""; (size = next_word(&at, ", \t\r\n")) > 0;
         at += size) {
        if (size > UINT8_MAX)
            return problem_set(problem, -EINVAL, "put commas between the names",
                               "a protocol's name is longer than 255 bytes");
        context->protocols[context->protocols_size] = (uint8_t)size;
        memcpy(&context->protocols[context->protocols_size + 1], at, size);
        context->protocols_size += 1 + (unsigned)size;
    }
    if (settings->is_server)
        SSL_CTX_set_alpn_select_cb(context->openssl, choose_protocol, context);
    else if (SSL_CTX_set_alpn_protos(context->openssl, context->protocols, context->protocols_size))
        return problem_no_memory(problem);
    return 0;
}

/* Only a name that is accepted is kept in the session. */
/* NOLINTNEXTLINE(readability-non-const-parameter): OpenSSL's signature */
static int accept_name(SSL *ssl, int *alert, void *argument)
{
    return SSL_TLSEXT_ERR_OK;
}

/* Each is tried, so that a weak one is refused now and not in a handshake. The first stays. */
static int set_identities(struct tls_context *context, const struct tls_settings *settings,
                          struct problem *problem)
{
    SSL *trial = SSL_new(context->openssl);
    int error = trial ? 0 : problem_no_memory(problem);

    context->identity_count = settings->identity_count;
    for (size_t i = 0; i < settings->identity_count && !error; i++) {
        struct identity *one = &context->identities[i];

        error = tls_read_identity(one, &settings->identities[i], problem);
        if (!error &&
            !(i == 0 ? SSL_CTX_use_cert_and_key(context->openssl, one->certificate, one->key,
                                                one->chain, 1)
                     : SSL_use_cert_and_key(trial, one->certificate, one->key, one->chain, 1)))
            error = problem_set(problem, -EINVAL,
                                "use ECDSA, Ed25519 or RSA of 2,048 bits, signed with SHA-256",
                                "cannot use the certificate in %s: %s",
                                settings->identities[i].certificate, tls_take_reason());
    }
    SSL_free(trial);
    if (!error && context->identity_count > 1)
        error = tls_enable_choice(context, settings, problem);
    return error;
}

/* The names only help a client to pick a certificate. Given none, it may send any. */
static bool names_fit_in_request(const STACK_OF(X509) * authorities)
{
    size_t size = 0;

    for (int i = 0; i < sk_X509_num(authorities); i++)
        size += sizeof(uint16_t) +
                (size_t)i2d_X509_NAME(X509_get_subject_name(sk_X509_value(authorities, i)), NULL);
    return size <= MOST_CA_NAME_BYTES;
}

/* All are read now. OpenSSL's own look-up in a directory would read files on a reactor. */
static int set_trust(struct tls_context *context, const struct tls_settings *settings,
                     struct problem *problem)
{
    const bool demands = settings->verify == WEFT_TLS_VERIFY_DEFAULT;
    X509_STORE *store = SSL_CTX_get_cert_store(context->openssl);
    STACK_OF(X509) *trusted = NULL;
    int error = tls_read_certificates(&trusted, "CA", settings->ca_file, problem);
    const bool sends_names = settings->is_server && names_fit_in_request(trusted);

    for (int i = 0; i < sk_X509_num(trusted) && !error; i++) {
        X509 *one = sk_X509_value(trusted, i);

        if (!X509_STORE_add_cert(store, one) ||
            (sends_names && !SSL_CTX_add_client_CA(context->openssl, one)))
            error = problem_no_memory(problem);
    }
    sk_X509_pop_free(trusted, X509_free);
    X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN); /* it need not list a root */
    SSL_CTX_set_verify(context->openssl,
                       SSL_VERIFY_PEER | (demands ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0), NULL);
    context->verifies = true;
    return error;
}

static int configure(struct tls_context *context, const struct tls_settings *settings,
                     struct problem *problem)
{
    SSL_CTX *openssl = SSL_CTX_new(settings->is_server ? TLS_server_method() : TLS_client_method());

    context->openssl = openssl;
    context->transport = tls_transport_new();
    if (!openssl || !context->transport)
        return problem_set(problem, -ENOMEM, "check the memory limit and openssl.cnf",
                           "cannot start OpenSSL: %s", tls_take_reason());
    SSL_CTX_set_security_level(openssl, MAX(SSL_CTX_get_security_level(openssl), SECURITY_LEVEL));
    SSL_CTX_set_options(openssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(openssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    if (settings->is_server)
        SSL_CTX_set_tlsext_servername_callback(openssl, accept_name);
    if (!settings->never_resume)
        tls_enable_resumption(context, settings->is_server);
    tls_direct_enable(openssl);
    set_ciphers(openssl, settings->ciphers ? settings->ciphers : DEFAULT_CIPHERS);

    int error = settings->ciphers ? check_ciphers(openssl, settings->ciphers, problem) : 0;

    if (!error)
        error = set_protocols(context, settings, problem);
    if (!error)
        error = set_identities(context, settings, problem);
    if (!error && settings->ca_file)
        error = set_trust(context, settings, problem);
    return error;
}

int tls_context_new(struct tls_context **out, const struct tls_settings *settings,
                    struct problem *problem)
{
    struct tls_context *context = calloc(1, sizeof *context);

    if (!context)
        return problem_no_memory(problem);
    context->references = 1;
    pthread_mutex_init(&context->lock, NULL);
    ERR_clear_error();

    const int error = configure(context, settings, problem);

    ERR_clear_error();
    if (error)
        tls_context_unref(context);
    else
        *out = context;
    return error;
}

void tls_context_unref(struct tls_context *context)
{
    if (!context || --context->references > 0)
        return;
    for (size_t i = 0; i < context->identity_count; i++) {
        X509_free(context->identities[i].certificate);
        sk_X509_pop_free(context->identities[i].chain, X509_free);
        EVP_PKEY_free(context->identities[i].key);
        GENERAL_NAMES_free(context->identities[i].names);
    }
    free(context->names);
    for (size_t i = 0; i < COUNT_OF(context->remembered); i++) {
        free(context->remembered[i].server);
        SSL_SESSION_free(context->remembered[i].session);
    }
    SSL_CTX_free(context->openssl);
    BIO_meth_free(context->transport);
    OPENSSL_cleanse(context->ticket_keys, sizeof context->ticket_keys);
    pthread_mutex_destroy(&context->lock);
    free(context);
}
