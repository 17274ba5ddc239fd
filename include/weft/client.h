/*
 * An HTTP/1.1 and HTTP/2 client, with a pool of connections for each origin. docs/guide/client.md
 * has its limits.
 *
 * Every reactor may use a client. A fetch (one request and its reply) stays on its reactor, where
 * one fiber may write the request while another reads the reply. Calls on a fetch return -ETIMEDOUT
 * or -ECANCELED with nothing lost, -EBADMSG for a reply that is not HTTP, -EMSGSIZE for a reply
 * over a limit, -ENODATA for a reply cut short, or the connection's error. Any HTTP status, even
 * 500, is a success.
 */
#pragma once

#include <weft/http.h>
#include <weft/program.h>
#include <weft/upstream.h>

WEFT_BEGIN_API

typedef struct weft_client weft_client;

/* A field that is 0 takes its default. */
typedef struct weft_client_config {
    /*
     * The settings of each origin's pool. `pool.tls` is used for https URLs. Default: trust the
     * system's CAs. If `pool.address` is set, every request goes there, whatever the host in its
     * URL. The client makes its own connections, so `pool.open` gives -EINVAL.
     */
    weft_upstream_config pool;
    /*
     * The most origins on each reactor. Beyond that, the least recently used pool is closed.
     * Default: 1,024.
     */
    size_t max_origins;
    /* The largest reply body that is gathered in memory. Default: 16 MiB. */
    uint64_t max_body_size;
    /* Speak no HTTP/2. Default: offer it by ALPN, for https URLs. */
    bool only_http1;
    /* Speak HTTP/2 for http URLs, to servers that are known to. Default: HTTP/1.1. */
    bool prior_knowledge;
} weft_client_config;

/*
 * Makes a client from a copy of the config, which may be NULL. Returns as weft_upstream_new does.
 * The caller must free *out.
 */
WEFT_INLINE int weft_client_new(weft_client **out, const weft_client_config *config);

/*
 * Frees the client, which may be NULL, and waits as weft_upstream_free does. Precondition: all its
 * fetches are freed.
 */
void weft_client_free(weft_client *client);

weft_option_parser weft_parse_url;    /* const char *, checked to be a URL that a client takes */
weft_option_parser weft_parse_origin; /* const char *, such a URL with no path or query */

/* A request and its reply. Everything that it points to is valid until weft_fetch_free. */
typedef struct weft_fetch {
    /* True while the request's body is to be streamed, and has been neither refused nor ended. */
    bool wants_body;
    int status; /* 0 until the reply's head has come */
    weft_span reason;
    const weft_http_field *fields;
    size_t field_count;
    uint64_t length;  /* the body length in the reply's head, or WEFT_HTTP_UNKNOWN_LENGTH */
    weft_span body;   /* the reply's body, once gathered. A NUL follows it */
    unsigned version; /* of HTTP, 1 or 2, once the reply's head has come */
} weft_fetch;

/* `url` is required. `body`, `why` and `arg` must outlive the fetch, and the rest is copied. */
typedef struct weft_fetch_request {
    const char *url;
    const char *method; /* Default: GET, or POST if there is a body. */
    /* Header fields. Those that frame the request, such as Content-Length, are not allowed. */
    const weft_http_field *fields;
    size_t field_count;
    /*
     * To stream the body with weft_fetch_write, leave `body` NULL and set `length`, which may then
     * be WEFT_HTTP_UNKNOWN_LENGTH.
     */
    const void *body;
    uint64_t length;
    /* The request is safe to send twice, as a GET or a PUT is, whatever its method. */
    bool idempotent;
    /*
     * For a gateway: the incoming request to pass on. It supplies the method, the target if `url`
     * has no path, its end-to-end fields except those named in `fields`, and the length if there is
     * no `body`.
     */
    const weft_request *forwarded;
    /* Called for each 1xx reply. The reply's text is valid until the callback returns. */
    void (*interim)(const weft_fetch *reply, void *arg);
    void *arg;
    const char **why; /* if not NULL, each call that fails stores static text for a log here */
} weft_fetch_request;

/*
 * Sends the request, and waits for the whole reply. Returns 0, after which the caller must free
 * *out, or an error of weft_client_start or weft_fetch_gather.
 */
WEFT_INLINE int weft_client_fetch(weft_client *client, weft_fetch **out,
                                  const weft_fetch_request *request, weft_time deadline);

/*
 * Waits for a connection, and queues the request. With `Expect: 100-continue` among its fields, it
 * also waits up to 1 s for the server to ask for the body or refuse it. Returns 0, after
 * which the caller must free *out, -EINVAL for a bad URL, method or field, -EMSGSIZE for a head
 * over 64 KiB, or an error of weft_upstream_acquire.
 */
WEFT_INLINE int weft_client_start(weft_client *client, weft_fetch **out,
                                  const weft_fetch_request *request, weft_time deadline);

/*
 * Queues more of a streamed body, and waits as weft_write does: up to 128 KiB is queued whole or
 * not at all. Returns 0, -EMSGSIZE if the body would exceed its declared length, or -EPIPE if the
 * server wants no more. After an error there may still be a reply that says why.
 */
int weft_fetch_write(weft_fetch *fetch, const void *data, size_t size, weft_time deadline);

/*
 * Ends a streamed body, and waits as weft_fetch_write does. Only a body of unknown length can have
 * trailers. Returns 0, -EINVAL for a bad trailer, or -ENODATA if the body is short of its length.
 */
int weft_fetch_end(weft_fetch *fetch, const weft_http_field *trailers, size_t count,
                   weft_time deadline);

/*
 * Waits for the reply's head, skipping any 1xx replies, and returns 0. weft_fetch_read,
 * weft_fetch_next and weft_fetch_gather also wait for the head.
 */
int weft_fetch_wait(weft_fetch *fetch, weft_time deadline);

/* Waits for more of the body, and copies up to `size` bytes. Returns the count, 0 at its end. */
ssize_t weft_fetch_read(weft_fetch *fetch, void *buf, size_t size, weft_time deadline);

/*
 * As weft_fetch_read, but points *data at the next piece instead of copying it. The piece is valid
 * until the fetch is read again or freed.
 */
ssize_t weft_fetch_next(weft_fetch *fetch, const void **data, weft_time deadline);

/* Waits for the rest of the body, sets `fetch->body` to it, and returns 0. */
int weft_fetch_gather(weft_fetch *fetch, weft_time deadline);

/*
 * Return the value of the reply's first header field, or first trailer, with that name in any
 * letter case. The span's `data` is NULL if there is none. Trailers are available once the body has
 * been read.
 */
weft_span weft_fetch_header(const weft_fetch *fetch, const char *name);
weft_span weft_fetch_trailer(const weft_fetch *fetch, const char *name);

/*
 * For a gateway, after weft_fetch_wait: begins the reply to `request` with the fetched reply's
 * status, length and end-to-end fields. Waits and returns as weft_http_add_field and
 * weft_http_begin do. After an error the reply to `request` has no added fields.
 */
int weft_fetch_relay_head(const weft_fetch *fetch, weft_request *request);

/*
 * Frees the fetch, which may be NULL, without waiting for the server. If the exchange is unfinished
 * its connection or stream is reset, which tells the server to stop. Precondition: no call on it is
 * under way.
 */
void weft_fetch_free(weft_fetch *fetch);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_client_new_sized(weft_client **out, const weft_client_config *config, size_t config_size,
                          size_t pool_size);

WEFT_INLINE int weft_client_new(weft_client **out, const weft_client_config *config)
{
    return weft_client_new_sized(out, config, sizeof *config, sizeof config->pool);
}

int weft_client_fetch_sized(weft_client *client, weft_fetch **out,
                            const weft_fetch_request *request, weft_time deadline,
                            size_t request_size);

WEFT_INLINE int weft_client_fetch(weft_client *client, weft_fetch **out,
                                  const weft_fetch_request *request, weft_time deadline)
{
    return weft_client_fetch_sized(client, out, request, deadline, sizeof *request);
}

int weft_client_start_sized(weft_client *client, weft_fetch **out,
                            const weft_fetch_request *request, weft_time deadline,
                            size_t request_size);

WEFT_INLINE int weft_client_start(weft_client *client, weft_fetch **out,
                                  const weft_fetch_request *request, weft_time deadline)
{
    return weft_client_start_sized(client, out, request, deadline, sizeof *request);
}

WEFT_END_API
