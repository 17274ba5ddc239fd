/*
 * An HTTP/1.1 client, with a pool of connections for each origin. docs/guide/client.md has its
 * limits.
 *
 * Every reactor may use a client. A fetch stays on its reactor, where one fiber may write it while
 * another reads. Calls on it return -ETIMEDOUT or -ECANCELED with nothing lost, -EBADMSG for a
 * reply that is not HTTP, -EMSGSIZE for one past a limit, -ENODATA for one cut short, or the
 * connection's error. Any status, 500 too, is a success.
 */
#pragma once

#include <weft/http.h>
#include <weft/program.h>
#include <weft/upstream.h>

WEFT_BEGIN_API

typedef struct weft_client weft_client;

/* Anything that is 0 is the default. */
typedef struct weft_client_config {
    /*
     * For each origin's pool. Its `tls` is for https URLs, and by default trusts the system's list.
     * Its `address`, if there is one, is where requests go whatever their URL's host.
     */
    weft_upstream_config pool;
    size_t max_origins;     /* 1,024 on each reactor; then the least recently used pool is closed */
    uint64_t max_body_size; /* 16 MiB, of a body that is gathered in memory */
} weft_client_config;

/* Copies the config, which may be NULL, and returns as weft_upstream_new does. */
WEFT_INLINE int weft_client_new(weft_client **out, const weft_client_config *config);

/* Waits as weft_upstream_free does. Precondition: its fetches are freed. It may be NULL. */
void weft_client_free(weft_client *client);

weft_option_parser weft_parse_url;    /* const char *, checked to be a URL that a client takes */
weft_option_parser weft_parse_origin; /* the same, with no path or query */

/* A request and its reply. All that it points to is valid until it is freed. */
typedef struct weft_fetch {
    bool wants_body; /* the request's is to be streamed, and has not been refused or ended */
    int status;      /* 0 until the reply's head has come */
    weft_span reason;
    const weft_http_field *fields;
    size_t field_count;
    uint64_t length; /* that the head gives the body, or WEFT_HTTP_UNKNOWN_LENGTH */
    weft_span body;  /* once it has been gathered. A NUL follows it */
} weft_fetch;

/* `url` is required. `body`, `why` and `arg` must outlive the fetch, and the rest is copied. */
typedef struct weft_fetch_request {
    const char *url;
    const char *method;            /* GET, or POST if there is a body */
    const weft_http_field *fields; /* but none that frames the request */
    size_t field_count;
    /* With a `length` and no `body`, that follows by weft_fetch_write. It may then be unknown. */
    const void *body;
    uint64_t length;
    bool idempotent; /* it may be sent twice, as a GET or a PUT may, whatever its method */
    /*
     * For a gateway: the request to pass on. It gives the method, the target if `url` has no path,
     * its end-to-end fields but those named in `fields`, and the length if there is no `body`.
     */
    const weft_request *forwarded;
    /* Sees each 1xx reply, whose text is valid until it returns. */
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
 * not at all. Returns 0, -EMSGSIZE past its length, or -EPIPE if no more is wanted. After an error
 * there may still be a reply that says why.
 */
int weft_fetch_write(weft_fetch *fetch, const void *data, size_t size, weft_time deadline);

/*
 * Ends a streamed body, and waits as weft_fetch_write does. Only one of unknown length can have
 * trailers. Returns 0, -EINVAL for a bad trailer, or -ENODATA if the body is short of its length.
 */
int weft_fetch_end(weft_fetch *fetch, const weft_http_field *trailers, size_t count,
                   weft_time deadline);

/* Waits for the reply's head, past any 1xx replies, and returns 0. The calls below do so too. */
int weft_fetch_wait(weft_fetch *fetch, weft_time deadline);

/* Waits for more of the body, and copies up to `size` bytes. Returns the count, 0 at its end. */
ssize_t weft_fetch_read(weft_fetch *fetch, void *buf, size_t size, weft_time deadline);

/* The same, but lends the next piece uncopied, until the fetch is read again or freed. */
ssize_t weft_fetch_next(weft_fetch *fetch, const void **data, weft_time deadline);

/* Waits for the rest of the body, sets `body` to it, and returns 0. */
int weft_fetch_gather(weft_fetch *fetch, weft_time deadline);

/*
 * The value of the first field, or once the body has been read the first trailer, with that name in
 * any letter case. Its `data` is NULL if none.
 */
weft_span weft_fetch_header(const weft_fetch *fetch, const char *name);
weft_span weft_fetch_trailer(const weft_fetch *fetch, const char *name);

/*
 * For a gateway, after weft_fetch_wait: begins the reply to `request` with this reply's status,
 * length and end-to-end fields. Waits and returns as weft_http_add_field and weft_http_begin do.
 * After an error that reply has no added field.
 */
int weft_fetch_relay_head(const weft_fetch *fetch, weft_request *request);

/*
 * Frees it, and waits for no peer. If the exchange is unfinished the connection is reset, which
 * tells the server to stop. Precondition: no call on it is under way. It may be NULL.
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
