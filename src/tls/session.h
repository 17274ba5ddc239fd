/*
 * One connection's TLS, which only its reactor touches. The handshake owns it until that succeeds,
 * and then the connection does, as its layer.
 *
 * OpenSSL's error queue belongs to the thread, which all fibers share. So no call into OpenSSL ever
 * waits, each begins with an empty queue, and a failure's reason is taken before anything else
 * runs.
 */
#pragma once

#include <openssl/err.h>

#include "net/conn.h"
#include "tls/context.h"
#include "tls/state.h"

/* What OpenSSL allocates, as measured. The last two are beside the first, and only for a while. */
#define TLS_SESSION_COST (16 * KIB)
#define TLS_HANDSHAKE_COST (48 * KIB)
#define TLS_PARTIAL_RECORD_COST (17 * KIB)

enum { RECORDS_A_KEY = 1 << 24 }; /* AES-GCM is safe for 2^24.5 (RFC 8446, section 5.5) */

struct tls_session {
    struct layer layer;
    weft_conn *conn;
    struct tls_direct *direct; /* or NULL */
    SSL *ssl;
    struct queue *wire; /* what OpenSSL reads, during a call */
    struct job seal;    /* in the reactor's `before_flush` while `layer.written` waits */
    uint32_t records;   /* that OpenSSL has sealed with the present key */
    uint32_t held;      /* see tls_session_hold */
    bool is_direct;     /* the handshake is over, and `direct` protects the records */
    bool input_over;
    bool out_of_memory;
    bool pads;                 /* OpenSSL pads its records */
    uint32_t last_record_size; /* that it sent during the handshake */
    const char *failure;

    struct tls_context *context;
    char *protocol;     /* made for weft_tls_describe */
    char *peer_subject; /* likewise */
    char server[];      /* a client's: "host port", which its sessions are kept under */
};

static inline struct tls_session *session_of(const weft_conn *conn)
{
    return container_of(conn->layer, struct tls_session, layer);
}

static inline struct tls_session *session_of_ssl(const SSL *ssl)
{
    return BIO_get_data(SSL_get_rbio(ssl));
}

/* The program may have left errors there. Looking costs much less than clearing. */
static inline void empty_error_queue(void)
{
    if (unlikely(ERR_peek_error()))
        ERR_clear_error();
}

/* session.c */

/* How OpenSSL reaches a connection's queues. The caller frees it. NULL without memory. */
BIO_METHOD *tls_transport_new(void);

/* Ready for a handshake over the connection's own input. NULL without memory. */
struct tls_session *tls_session_new(weft_conn *conn, weft_tls *tls, const char *server);
void tls_session_free(struct tls_session *session);

/* Sets how much OpenSSL holds until the peer sends more, for the memory budget. */
void tls_session_hold(struct tls_session *session, size_t size);

/* Ends the input and resets the connection. -ENOMEM needs no `why`. */
void tls_session_break(struct tls_session *session, int error, const char *why);

/* Likewise, for OpenSSL's last error. */
void tls_session_fail(struct tls_session *session);

/* handshake.c */

/* A server's weft_tls_handshake. The time that it waits for its turn does not count towards
 * `timeout_at`. */
int tls_accept(weft_conn *conn, weft_tls *tls, const char **why, weft_time timeout_at);

/* records.c */

/* Acts on the result of an SSL_read that gave no text. */
void tls_handle_no_text(struct tls_session *session, int result);

/* After the handshake: makes it the connection's layer, and decodes the input that is left. */
void tls_session_install(struct tls_session *session);
