/*
 * An HTTP/1.1 server: routes, streamed bodies, upgrades and static files. docs/http.md has its
 * limits. A call here that waits for the client does so for at most the server's `idle_timeout`.
 */
#pragma once

#include <string.h>
#include <weft/server.h>

WEFT_BEGIN_API

/* Bytes that are not followed by a NUL. */
typedef struct weft_span {
    const char *data;
    size_t size;
} weft_span;

static inline bool weft_span_is(weft_span span, const char *text)
{
    return span.data && span.size == strlen(text) && memcmp(span.data, text, strlen(text)) == 0;
}

typedef struct weft_http_field {
    weft_span name;
    weft_span value; /* without the spaces round it */
} weft_http_field;

/* It and all that it points to are valid until the handler returns. */
typedef struct weft_request {
    weft_conn *conn; /* for its addresses and state: do not read, write or close it */
    weft_span method;
    weft_span path;  /* as sent: not percent-decoded */
    weft_span query; /* after the `?` */
    const weft_http_field *fields;
    size_t field_count;
} weft_request;

/*
 * Runs as a fiber, and can return the result of whichever call it ends on. If it has not replied,
 * the client gets 500, or the status that its unreadable body deserves. If it has begun a streamed
 * reply, a negative result resets the connection, so that a part never passes for the whole.
 */
typedef int weft_http_handler(weft_request *request, void *arg);

/* Serves on every reactor, with the default limits. Returns as weft_serve does. */
int weft_http_serve(const char *address, weft_http_handler *handler, void *arg);

/* A limit of 0 is the default. */
typedef struct weft_http_config {
    weft_http_handler *handler;
    void *arg;
    uint64_t max_body_size; /* 16 MiB */
    weft_time head_timeout; /* 10 s from a request's first byte to its blank line */
    weft_time idle_timeout; /* 60 s between requests, or without progress on a body or a reply */
} weft_http_config;

/* Speaks HTTP on a served connection: `weft_serve(address, weft_http_connection, &config)`. */
int weft_http_connection(weft_conn *conn, void *config);

/* The value of the first field with that name, in any letter case. Its `data` is NULL if none. */
weft_span weft_http_header(const weft_request *request, const char *name);

/*
 * Waits for more of the body, and copies up to `size` bytes. Returns their count, 0 at its end,
 * -EMSGSIZE past the limit, -EBADMSG for bad chunking, -ETIMEDOUT, or the connection's error.
 */
ssize_t weft_http_read(weft_request *request, void *buf, size_t size);

/* Waits for the rest of the body, and lends it in one piece. Returns 0, or as weft_http_read. */
int weft_http_body(weft_request *request, weft_span *body);

/*
 * Adds a field to the reply. Returns -EINVAL for a name or value that could split the reply, or for
 * a field that frames it, and -EMSGSIZE once the added fields take 8 KiB.
 */
int weft_http_add_header(weft_request *request, const char *name, const char *value);

/*
 * Queues the reply, and waits as weft_write does. `content_type` may be NULL. A reply to HEAD loses
 * its body. Returns 0, -EINVAL, -EALREADY for a second reply, or the connection's error.
 */
int weft_http_reply(weft_request *request, int status, const char *content_type, const void *body,
                    size_t size);

#define WEFT_HTTP_UNKNOWN_LENGTH UINT64_MAX

/*
 * Queues the head of a streamed reply, whose body follows by weft_http_write and ends when the
 * handler returns. One of unknown length is sent in chunks, or to HTTP/1.0 until a close. One that
 * falls short of its length resets the connection. Waits and returns as weft_http_reply does.
 */
int weft_http_begin(weft_request *request, int status, const char *content_type, uint64_t length);

/*
 * Copies more of the body to the queue that is sent by the end of the turn, and waits as weft_write
 * does. One fiber at a time may write, while another reads the request. Where a reply has no body,
 * as to HEAD, the bytes are dropped. Returns 0, -EINVAL before weft_http_begin, -EMSGSIZE past the
 * length, or the connection's error.
 */
int weft_http_write(weft_request *request, const void *data, size_t size);

/* Whether the client has closed or reset its side of the connection. Does not wait. */
bool weft_http_client_left(const weft_request *request);

/*
 * From now until it returns, the handler is cancelled if the client leaves: whatever it waits for
 * returns -ECANCELED, and the connection is reset. Returns 0 or -ENOMEM, and does not wait.
 */
int weft_http_cancel_on_leave(weft_request *request);

WEFT_END_API
