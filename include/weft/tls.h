/*
 * TLS 1.2 and 1.3. A handshake secures a connection in place: the handle stays the same, and every
 * call on it then reads and writes plain text. docs/reference/limits.md has the limits.
 *
 * The peer's close_notify is the end of stream. A stream that is cut without one breaks the
 * connection with -ECONNRESET, and a bad record or a fatal alert with -EPROTO.
 */
#pragma once

#include <weft/server.h>

WEFT_BEGIN_API

/* The certificates and settings of a server or a client. Every reactor may use the same one. */
typedef struct weft_tls weft_tls;

/* PEM files. With no `key_file`, the key is in the certificate's file. */
typedef struct weft_tls_identity {
    const char *certificate_file; /* the certificate and its intermediates */
    const char *key_file;
} weft_tls_identity;

typedef enum weft_tls_verify {
    /* A client verifies the server. A server demands a client certificate if it has a `ca_file`. */
    WEFT_TLS_VERIFY_DEFAULT,
    /* For a server with a `ca_file`: a client may show no certificate, but not a bad one. */
    WEFT_TLS_VERIFY_IF_SHOWN,
    /* Verifies nothing, so anyone on the path can pose as the peer. */
    WEFT_TLS_VERIFY_NOTHING,
} weft_tls_verify;

/* A server needs an `identity`. Any other field that is 0 takes its default. */
typedef struct weft_tls_config {
    weft_tls_identity identity;
    /*
     * A server's further identities, at most 255. The name that a client asks for (SNI) picks among
     * these and `identity`.
     */
    const weft_tls_identity *more_identities;
    size_t more_identity_count;
    /* The CAs that may sign the peer's certificate. Default for a client: the system's CAs. */
    const char *ca_file;
    weft_tls_verify verify;
    /*
     * ALPN protocols, best first, with commas between them. Weft's HTTP server and client offer
     * HTTP/2 and HTTP/1 in place of any list, or only HTTP/1 if a list leaves h2 out.
     */
    const char *protocols;
    /* Ciphers, by OpenSSL's names. A TLS version with no cipher in the list is disabled. */
    const char *ciphers;
    /* The time allowed for a handshake. Default: 10 s. */
    weft_time handshake_timeout;
    /* How often to check the files for changes. Default: never. */
    weft_time reload_interval;
    /* For a client: resume no session, so that every handshake is a full one. */
    bool never_resume;
} weft_tls_config;

/*
 * Copy the config, which for a client may be NULL, and wait while the task pool reads its files.
 * Return 0, after which the caller must free *out. Otherwise they log the file and the cause, and
 * return the file's error (-ENOENT, -EACCES), -EINVAL, -ENOMEM or -ECANCELED.
 */
WEFT_INLINE int weft_tls_server_new(weft_tls **out, const weft_tls_config *config);
WEFT_INLINE int weft_tls_client_new(weft_tls **out, const weft_tls_config *config);

/*
 * Reads the files again, for later handshakes, and waits and returns as weft_tls_server_new does.
 * After a failure the old certificates stay in use.
 */
int weft_tls_reload(weft_tls *tls);

/*
 * Frees `tls`, which may be NULL. Connections that have begun their handshake are not affected. If
 * `tls` has a `reload_interval`, call this on the reactor that made it: the call waits for any
 * reload that is under way.
 */
void weft_tls_free(weft_tls *tls);

/* Serves as weft_serve does, and calls the handler only after the handshake. */
int weft_tls_serve(const char *address, weft_tls *tls, weft_handler *handler, void *arg);

typedef struct weft_tls_service {
    weft_tls *tls;
    weft_handler *handler;
    void *arg;
    WEFT_RESERVED(5);
} weft_tls_service;

/*
 * weft_tls_serve in the form of a handler, for weft_server_start or weft_attend. `service` is a
 * weft_tls_service, which must outlive the handler's calls.
 */
int weft_tls_connection(weft_conn *conn, void *service);

/*
 * Waits for the handshake, until the deadline or the config's timeout. `tls` decides whether this
 * end is the server or the client. No other fiber may read or write meanwhile. For a client, `host`
 * is the name or IP address that the server's certificate must have, with no port. A server passes
 * NULL.
 *
 * Returns 0, -EKEYREJECTED for a certificate that fails its checks, -EPROTO, -ETIMEDOUT, -EINVAL,
 * -EBUSY if the server sheds the handshake for --shed-after or --memory, or the connection's error.
 * After a failure, reads and writes give -EBADF, and the caller must still close or abort the
 * connection, unless the result is -EBADF because another fiber has done so. *why, if `why` is not
 * NULL, is set on failure to static text that gives the cause.
 */
int weft_tls_handshake(weft_conn *conn, weft_tls *tls, const char *host, const char **why,
                       weft_time deadline);

/*
 * Waits for weft_connect, and then for weft_tls_handshake with the host in `address`. Returns 0,
 * after which the caller must close or abort *out, or an error of either call.
 */
int weft_tls_connect(weft_conn **out, weft_tls *tls, const char *address, const char **why,
                     weft_time deadline);

/* The pointers are valid as long as the connection's handle. Each is NULL if there is none. */
typedef struct weft_tls_info {
    const char *version; /* "TLSv1.3" */
    const char *cipher;
    const char *protocol;    /* the protocol that ALPN chose */
    const char *server_name; /* the name that the client asked for (SNI) */
    /* The subject of the peer's certificate, if that was verified: "CN=billing,O=Shop". */
    const char *peer_subject;
    const struct x509_st *peer_certificate; /* that certificate, as OpenSSL's X509 */
    const char *failure;                    /* why TLS broke the connection */
    bool resumed;
} weft_tls_info;

/*
 * Describes the connection's TLS session in *out. Returns 0, -ENOPROTOOPT for a plain connection,
 * or -ENOMEM.
 */
WEFT_INLINE int weft_tls_describe(weft_conn *conn, weft_tls_info *out);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_tls_server_new_sized(weft_tls **out, const weft_tls_config *config, size_t config_size,
                              size_t identity_size);

WEFT_INLINE int weft_tls_server_new(weft_tls **out, const weft_tls_config *config)
{
    return weft_tls_server_new_sized(out, config, sizeof *config, sizeof config->identity);
}

int weft_tls_client_new_sized(weft_tls **out, const weft_tls_config *config, size_t config_size,
                              size_t identity_size);

WEFT_INLINE int weft_tls_client_new(weft_tls **out, const weft_tls_config *config)
{
    return weft_tls_client_new_sized(out, config, sizeof *config, sizeof config->identity);
}

int weft_tls_describe_sized(weft_conn *conn, weft_tls_info *out, size_t out_size);

WEFT_INLINE int weft_tls_describe(weft_conn *conn, weft_tls_info *out)
{
    return weft_tls_describe_sized(conn, out, sizeof *out);
}

WEFT_END_API
