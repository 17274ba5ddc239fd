/*
 * An HTTP/1.1 and HTTP/2 server: routes, streamed bodies, upgrades and static files. A handler is
 * the same for both versions. docs/guide/http.md has its limits. A call here that waits for the
 * client does so for at most the server's `idle_timeout`.
 */
#pragma once

#include <string.h>
#include <weft/file.h>
#include <weft/server.h>

WEFT_BEGIN_API

/* A run of bytes that need not be followed by a NUL. */
typedef struct weft_span {
    const char *data;
    size_t size;
} weft_span;

/* Returns whether the span equals `text` exactly. False if its `data` is NULL. */
static inline bool weft_span_is(weft_span span, const char *text)
{
    return span.data && span.size == strlen(text) && memcmp(span.data, text, strlen(text)) == 0;
}

typedef struct weft_http_field {
    weft_span name;
    weft_span value; /* without the spaces round it */
} weft_http_field;

/* A request. It and everything that it points to are valid until the handler returns. */
typedef struct weft_request {
    weft_conn *conn; /* for its addresses and state: do not read, write or close it */
    weft_span method;
    weft_span path;  /* as sent: not percent-decoded */
    weft_span query; /* after the `?` */
    const weft_http_field *fields;
    size_t field_count;
    unsigned version; /* of HTTP: 1 or 2 */
    /* For a handler that wraps another. The status is 0 until the reply has begun. */
    int reply_status;
    uint64_t reply_size; /* of the body that has been queued so far, after any compression */
    weft_time deadline;  /* see weft_http_set_deadline. Default: WEFT_FOREVER. */
} weft_request;

/*
 * Handles one request, as a fiber. It can simply return the result of its last call. If it returns
 * without replying, the client gets 500, or the matching error status if the request's body could
 * not be read. If it has begun a streamed reply, a negative result aborts that reply, so that the
 * client cannot mistake a part for the whole. On HTTP/2 it is cancelled if its stream is reset.
 */
typedef int weft_http_handler(weft_request *request, void *arg);

/* Serves on every reactor, with the default limits. Returns as weft_serve does. */
int weft_http_serve(const char *address, weft_http_handler *handler, void *arg);

/* A limit that is 0 takes its default. */
typedef struct weft_http_config {
    weft_http_handler *handler;
    void *arg;
    /* The largest request body. Default: 16 MiB. */
    uint64_t max_body_size;
    /* The time allowed from a request's first byte to the end of its head. Default: 10 s. */
    weft_time head_timeout;
    /*
     * The time allowed between requests, or without progress on a body or a reply. Default: 60 s.
     */
    weft_time idle_timeout;
    /*
     * The slowest rate for a request's body, in bytes a second. A body may fall `idle_timeout`
     * behind this rate. Default: 256.
     */
    uint64_t min_body_rate;
    bool access_log; /* log a line for each reply */
    /* Speak no HTTP/2. Default: speak it to a client that asks, by ALPN or by prior knowledge. */
    bool only_http1;
    WEFT_RESERVED(16);
} weft_http_config;

/* Speaks HTTP on a served connection: `weft_serve(address, weft_http_connection, &config)`. */
int weft_http_connection(weft_conn *conn, void *config);

/*
 * The value of the first field with that name, in any letter case. The span's `data` is NULL if
 * there is none.
 */
weft_span weft_http_header(const weft_request *request, const char *name);

/*
 * Returns the path, percent-decoded, with `.`, `..` and repeated slashes resolved. Returns NULL if
 * the path has a bad escape, %00 or %2F, if it climbs above the root, or if memory runs out. Like
 * all text that these calls decode, the result is valid until the handler returns.
 */
const char *weft_http_path(weft_request *request);

/*
 * Returns the query's first value for the name, decoded, or NULL if there is none or the value
 * contains a NUL.
 */
const char *weft_http_query(weft_request *request, const char *name);

/*
 * Takes the next `name=value` from *form, which starts as request->query or a posted form, and
 * decodes both into *pair. A NUL follows each. Returns 1, 0 at the end, or -ENOMEM.
 */
int weft_http_next_pair(weft_request *request, weft_span *form, weft_http_field *pair);

/*
 * Waits for more of the body, and copies up to `size` bytes. Returns their count, 0 at its end,
 * -EMSGSIZE past the limit, -EBADMSG for bad chunking, -ETIMEDOUT, or the connection's error.
 */
ssize_t weft_http_read(weft_request *request, void *buf, size_t size);

/*
 * Waits for the rest of the body, and points *body at it, in one piece, until the handler returns.
 * Returns 0, -ENOBUFS for a long body while this reactor already holds 16 times `max_body_size`,
 * -ENOMEM, or an error of weft_http_read.
 */
int weft_http_body(weft_request *request, weft_span *body);

/* As weft_http_header, for the fields that followed a body that has been read to its end. */
weft_span weft_http_trailer(weft_request *request, const char *name);

/*
 * Copy a field into the reply. A Date, Server or Content-Type replaces the server's own. Return 0;
 * -EINVAL for a name or value that could split the reply, or for a framing field other than
 * `Connection: close`; -EMSGSIZE once the added fields take 8 KiB; -EALREADY once the reply has
 * begun.
 */
int weft_http_add_header(weft_request *request, const char *name, const char *value);
int weft_http_add_field(weft_request *request, weft_http_field field);

/*
 * Queues the reply, and waits as weft_write does. `content_type` may be NULL. The body is left out
 * of a reply to HEAD. Returns 0, -EINVAL, -EALREADY for a second reply, or the connection's error.
 */
int weft_http_reply(weft_request *request, int status, const char *content_type, const void *body,
                    size_t size);

/* As weft_http_reply, with the status and its reason as the body: `404 Not Found`. */
int weft_http_reply_status(weft_request *request, int status);

#define WEFT_HTTP_UNKNOWN_LENGTH UINT64_MAX

/*
 * Queues the head of a streamed reply, whose body follows by weft_http_write and ends when the
 * handler returns. A body of WEFT_HTTP_UNKNOWN_LENGTH is sent in chunks, or for an HTTP/1.0 client
 * is ended by closing the connection. A body that falls short of `length` ends the connection.
 * Waits and returns as weft_http_reply does.
 */
int weft_http_begin(weft_request *request, int status, const char *content_type, uint64_t length);

/*
 * Copies more of the body to the queue that is sent by the end of the turn, and waits as weft_write
 * does. One fiber at a time may write, while another reads the request. Returns 0, -EINVAL before
 * weft_http_begin, -EMSGSIZE past the length, or the connection's error. If the reply can have no
 * body, as for HEAD, it returns -ENODATA so that a writing loop ends. The handler may safely return
 * that error.
 */
int weft_http_write(weft_request *request, const void *data, size_t size);

/*
 * Copies a field that is to follow the body. Returns 0; -EINVAL for a field that
 * weft_http_add_field refuses, or unless weft_http_begin has begun a body of unknown length; or
 * -EMSGSIZE once the trailers take 8 KiB. An HTTP/1.0 client does not get them.
 */
int weft_http_add_trailer(weft_request *request, const char *name, const char *value);

/*
 * Has the reply sent with gzip, if the client accepts that, the body is text of at least 256 bytes
 * or of unknown length, and memory is not short. Call it before the reply begins. Do not compress a
 * reply that holds both a secret and text from the request: its size gives the secret away.
 */
void weft_http_compress(weft_request *request);

/* The next five calls are for middleware: a handler that calls another. None of them waits. */

/*
 * Keeps the fields that have been added so far in any reply, even an error of the server's own,
 * which otherwise has none of them.
 */
void weft_http_keep_fields(weft_request *request);

/*
 * Attaches a value to the request under a name, for weft_http_state to return, or NULL if there is
 * none. The name is not copied, and the caller still owns the value. Returns 0 or -ENOMEM.
 */
int weft_http_set_state(weft_request *request, const char *name, void *value);
void *weft_http_state(weft_request *request, const char *name);

/*
 * Copies a field to the end of the request's line in the access log, also after the reply. Returns
 * 0, -ENOMEM, or -EMSGSIZE past 16 fields.
 */
int weft_http_log_field(weft_request *request, const char *name, const char *value);

/*
 * Sets one deadline for the whole request, with its body and its reply, unless it has an earlier
 * one. The handler is cancelled then. If it has not replied, the client gets 503, or 408 if the
 * handler was waiting for the body. An HTTP/1.1 connection is then closed.
 */
void weft_http_set_deadline(weft_request *request, weft_time deadline);

/* Whether the client has reset the request, or closed its side of the connection. Does not wait. */
bool weft_http_client_left(const weft_request *request);

/*
 * From now until it returns, the handler is cancelled if the client leaves: whatever it waits for
 * returns -ECANCELED, and the connection is reset. Returns 0 or -ENOMEM, and does not wait.
 */
int weft_http_cancel_on_leave(weft_request *request);

/*
 * Replies 101 with the fields that were added. Once the request's handler has returned, `handler`
 * serves the raw connection, as if by weft_serve, and may return weft_idle. Waits for the rest of
 * the body, and drops it. Returns as weft_http_reply does. If the client did not offer `protocol`
 * it gets 426 and the result is -EPROTONOSUPPORT, as always on HTTP/2; during shutdown, 503 and
 * -ESHUTDOWN.
 *
 * Shutdown does not close such a connection while it is idle. It calls the handler once more, with
 * weft_stopping() true, so that it can say goodbye. The connection then has --drain to end.
 */
int weft_http_upgrade(weft_request *request, const char *protocol, weft_handler *handler,
                      void *arg);

/*
 * A pattern is a path, optionally preceded by a method and by a host: `GET /users/{id}`,
 * `/files/{path...}`, `GET api.example.com/status`. `{name}` matches one segment, and `{name...}`
 * all the rest. GET also matches HEAD.
 */
typedef struct weft_route {
    const char *pattern;
    weft_http_handler *handler;
    void *arg;
} weft_route;

/* A table of routes. It never changes, so every reactor may use it. */
typedef struct weft_router weft_router;

/*
 * Makes a router from a copy of the routes, which end with a zeroed entry. Returns 0, -ENOMEM, or
 * -EINVAL for a pattern that is wrong or repeated, and logs which. The caller frees *out, once
 * nothing is served by it.
 */
WEFT_INLINE int weft_router_new(weft_router **out, const weft_route *routes);
void weft_router_free(weft_router *router);

/*
 * The handler whose `arg` is a router. It calls the most specific route that matches the request,
 * whatever the order of the routes. Otherwise it replies 400, 404, or 405 with Allow.
 */
weft_http_handler weft_http_route;

/* Makes a router, and serves it as weft_http_serve does. */
WEFT_INLINE int weft_http_serve_routes(const char *address, const weft_route *routes);

/*
 * Returns the decoded text that the route's `{name}` or `{name...}` matched, or NULL if the route
 * has no such name.
 */
const char *weft_http_param(weft_request *request, const char *name);

/* A directory of static files. Every reactor may use it. */
typedef struct weft_site weft_site;

/*
 * Opens the directory, and waits for the disk. Returns 0, or logs the failure and returns its
 * error. The caller closes *out, once nothing is served by it.
 */
int weft_site_open(weft_site **out, const char *directory);
void weft_site_close(weft_site *site);

/*
 * The handler whose `arg` is a site. Nothing outside its directory is served. The file's name is
 * what the route's `{name...}` matched, or else the whole path. A directory has its index.html
 * served. A client that accepts gzip gets NAME.gz in place of a text file NAME, unless it is older.
 */
weft_http_handler weft_http_files;

/*
 * Replies with a regular file, or as the request's conditions and ranges say: 206, 304, 412 or 416.
 * Waits for the disk and the client, and leaves the file open. Returns as weft_http_reply does, or
 * the file's error, which is -ENODATA if the file has shrunk.
 */
int weft_http_reply_file(weft_request *request, const weft_file *file, const char *content_type);

/* The type for a file name's extension, or else application/octet-stream. The text is static. */
const char *weft_http_media_type(const char *name);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_router_new_sized(weft_router **out, const weft_route *routes, size_t route_size);

WEFT_INLINE int weft_router_new(weft_router **out, const weft_route *routes)
{
    return weft_router_new_sized(out, routes, sizeof *routes);
}

int weft_http_serve_routes_sized(const char *address, const weft_route *routes, size_t route_size);

WEFT_INLINE int weft_http_serve_routes(const char *address, const weft_route *routes)
{
    return weft_http_serve_routes_sized(address, routes, sizeof *routes);
}

WEFT_END_API
