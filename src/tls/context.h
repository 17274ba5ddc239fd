/*
 * One reading of a weft_tls's files. Every reactor uses it, and only for handshakes. Each
 * connection holds a reference, so a reload never disturbs one.
 */
#pragma once

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <weft/tls.h>

#include "base/problem.h"
#include "tls/serve.h"

enum {
    TLS_MAX_IDENTITIES = 256,
    TLS_MAX_HOST = 253,
    TLS_MAX_LIST = 1024, /* of protocols or ciphers, as text */
    TLS_REMEMBERED_SERVERS = 1024,
};

/* The config, with its defaults filled in and its own copy of each string. */
struct tls_settings {
    bool is_server;
    bool never_resume;
    weft_tls_verify verify;
    weft_time handshake_timeout;
    char *ca_file;
    char *protocols;
    char *ciphers;
    size_t identity_count;
    struct identity_files {
        char *certificate;
        char *key;
    } identities[TLS_MAX_IDENTITIES];
};

struct identity {
    X509 *certificate;
    STACK_OF(X509) * chain;
    EVP_PKEY *key;
    GENERAL_NAMES *names; /* where there is a choice of identities */
};

struct ticket_key {
    int64_t period; /* in which it makes tickets; 0 for none */
    uint8_t name[16];
    uint8_t cipher_key[32];
    uint8_t mac_key[32];
};

struct tls_context {
    _Atomic size_t references;
    SSL_CTX *openssl;
    BIO_METHOD *transport;
    bool verifies;
    size_t identity_count;
    struct identity identities[TLS_MAX_IDENTITIES];
    size_t name_count;
    struct served_name *names;
    unsigned protocols_size;
    uint8_t protocols[TLS_MAX_LIST + 1]; /* each after its length, as on the wire */

    pthread_mutex_t lock; /* for the rest */
    struct ticket_key ticket_keys[2];
    struct remembered {
        char *server;
        SSL_SESSION *session;
    } remembered[TLS_REMEMBERED_SERVERS];
};

/* context.c */

/* Reads files, so it is not for a reactor. The caller has one reference to *out. */
int tls_context_new(struct tls_context **out, const struct tls_settings *settings,
                    struct problem *problem);
void tls_context_unref(struct tls_context *context);

/* Has a client offer HTTP in place of the config's protocols. Returns false without memory. */
bool tls_offer_http(const struct tls_context *context, SSL *ssl, enum alpn_offer offer);

/* Static text for OpenSSL's last error. It empties the queue. */
const char *tls_take_reason(void);

/* config.c */

const struct tls_settings *tls_settings_of(const weft_tls *tls);

/* The newest, with a reference for the caller. */
struct tls_context *tls_context_of(weft_tls *tls);

/* files.c. What is stored is the caller's to free, after a failure too. */

int tls_read_certificates(STACK_OF(X509) * *out, const char *role, const char *path,
                          struct problem *problem);
int tls_read_identity(struct identity *out, const struct identity_files *files,
                      struct problem *problem);

/* names.c */

/* Has each handshake pick among the identities, which have been read. */
int tls_enable_choice(struct tls_context *context, const struct tls_settings *settings,
                      struct problem *problem);

/* resumption.c */

void tls_enable_resumption(struct tls_context *context, bool is_server);

/* Offers the session that this server last gave, if there is one. */
void tls_offer_session(struct tls_context *context, SSL *ssl, const char *server);
