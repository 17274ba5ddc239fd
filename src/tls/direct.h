/*
 * The direct path: after a TLS 1.3 handshake, Weft protects records itself, with the secrets that
 * OpenSSL agreed. The session owns this state.
 *
 * OpenSSL still interprets alerts and handshake messages, since only it can use a session ticket.
 * Each such record is sealed again with the sequence number that OpenSSL expects, and given to it.
 * Those copies, and all that OpenSSL writes from then on, repeat nonces of the real stream, so
 * they must never leave the process: see write_wire in session.c.
 */
#pragma once

#include "tls/record_reader.h"
#include "tls/session.h"

struct tls_direct {
    struct tls_session *session;
    uint64_t openssl_sequence; /* of the next record that OpenSSL reads */
    uint32_t updates_owed;     /* of `sending`, which OpenSSL has yet to follow */

    /* Noted during the handshake. */
    size_t sending_secret_size;
    size_t reading_secret_size;

    struct record_reader reader;
    struct traffic_key sending;
};

/* Has the context's handshakes give up their secrets. */
void tls_direct_enable(SSL_CTX *openssl);

/* After the handshake: sets `session->is_direct` if it can, and otherwise wipes the secrets. */
void tls_direct_start(struct tls_session *session);
void tls_direct_free(struct tls_session *session);

/* These break the connection if they fail. */

/* Empties `wire`. */
void tls_direct_open(struct tls_session *session, struct queue *wire);

/* Adds a record to the output. */
void tls_direct_seal(struct tls_session *session, const void *data, size_t size);

/* Likewise, from the first `size` bytes of a queue. */
void tls_direct_seal_scattered(struct tls_session *session, const struct queue *from, size_t size);
void tls_direct_close_notify(struct tls_session *session);
