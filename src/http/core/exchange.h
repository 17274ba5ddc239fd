/* One request and its reply. It lives on the stack of the fiber that handles it. */
#pragma once

#include <weft/buffer.h>

#include "http/core/body.h"
#include "http/core/state.h"
#include "net/conn.h"

enum { HTTP_ADDED_FIELDS_SIZE = 8 * 1024, HTTP_MAX_CONTENT_TYPE = 1024 };

/* What the handler has put in the exchange's `added`. */
struct added_fields {
    size_t size;
    /* Of the fields that the server writes itself, those that are among them. */
    bool has_date;
    bool has_server;
    bool has_type;
};

/* A handler's state, or a field for the access log. */
struct named_value {
    struct named_value *next;
    const char *name;
    void *value;
};

/* What only some requests need. It is set up on first use, so that the others pay nothing. */
struct extras {
    struct block *blocks; /* for exchange_alloc, once `room` is used up */
    size_t used;          /* of the first of those, or with none, of `room` */
    weft_fiber *watcher;  /* for weft_http_cancel_on_leave */
    weft_handler *upgraded;
    void *upgraded_arg;
    const struct route_match *match;

    bool streaming; /* a reply's body, by `writer`. From then on `added` holds its trailers */
    bool asked_to_close;
    struct http_writer writer;
    struct added_fields added;
    struct added_fields kept;

    bool may_compress;
    struct codec *gzip;    /* while the body is being compressed */
    uint64_t left_to_gzip; /* of the length that the handler declared */

    struct named_value *states;
    struct named_value *log_fields; /* the newest is first */
    bool deadline_passed;
};

struct exchange {
    const weft_http_config *config;
    weft_time idle_timeout;
    struct http2_stream *stream; /* NULL on HTTP/1.1 */

    /* Cleared for each request. */
    int body_error;
    int reply_error;
    bool has_extras;
    bool has_reader; /* some of the body had not arrived with the head */

    weft_span at_hand; /* what is in memory of the body, and not yet read */
    struct http_head head;

    struct http_reader reader;
    struct http_collection collection; /* by weft_http_body */
    weft_time patience;                /* how much longer the body may be waited for */

    struct extras extras;
    struct timer timer; /* only while the request has a deadline */
    _Alignas(void *) char room[1024];
    char added[HTTP_ADDED_FIELDS_SIZE];
};

static inline weft_time http_idle_timeout(const weft_http_config *config)
{
    return config->idle_timeout ? config->idle_timeout : 60 * WEFT_SECOND;
}

static inline weft_time http_head_timeout(const weft_http_config *config)
{
    return config->head_timeout ? config->head_timeout : 10 * WEFT_SECOND;
}

static inline void exchange_init(struct exchange *exchange, const weft_http_config *config,
                                 weft_conn *conn, struct http2_stream *stream)
{
    exchange->config = config;
    exchange->idle_timeout = http_idle_timeout(config);
    exchange->stream = stream;
    exchange->head.request.conn = conn;
    exchange->head.request.version = stream ? 2 : 1;
}

/* Before each request. */
static inline void exchange_reset(struct exchange *exchange)
{
    exchange->body_error = exchange->reply_error = 0;
    exchange->has_extras = exchange->has_reader = false;
    exchange->head.request.reply_status = 0;
    exchange->head.request.reply_size = 0;
    exchange->head.request.deadline = WEFT_FOREVER;
}

static inline bool exchange_has_replied(const struct exchange *exchange)
{
    return exchange->head.request.reply_status != 0;
}

static inline struct exchange *exchange_of(weft_request *request)
{
    return container_of(request, struct exchange, head.request);
}

static inline uint64_t exchange_max_body_size(const struct exchange *exchange)
{
    return exchange->config->max_body_size ? exchange->config->max_body_size : 16 * MIB;
}

static inline bool exchange_body_pending(const struct exchange *exchange)
{
    return exchange->has_reader && http_reader_pending(&exchange->reader);
}

/* The deadline for a wait on the client that begins now. */
static inline weft_time exchange_deadline(const struct exchange *exchange)
{
    return time_add(exchange->head.request.conn->net->scheduler->now, exchange->idle_timeout);
}

static inline struct extras *exchange_extras(struct exchange *exchange)
{
    if (!exchange->has_extras) {
        exchange->has_extras = true;
        exchange->extras = (struct extras){0};
    }
    return &exchange->extras;
}

static inline bool http_is_content_type(weft_span text)
{
    return text.size <= HTTP_MAX_CONTENT_TYPE && http_is_field_text(text);
}

/* Memory that lasts until the request has been logged, or NULL. It is aligned for a pointer. */
char *exchange_alloc(struct exchange *exchange, size_t size);

/* Frees that memory, and stops watching the client. Precondition: it has extras. */
void exchange_drop_extras(struct exchange *exchange);

/* For a body that has yet to be read. */
void exchange_begin_body(struct exchange *exchange, struct http_reader reader);
void exchange_end_body(struct exchange *exchange);

/* Sends `100 Continue` if the client still waits for it. Returns 0 or the connection's error. */
int exchange_invite_body(struct exchange *exchange);

/* Reads and drops what the handler left of the body. Returns 0 or an error. */
int exchange_skip_body(struct exchange *exchange);

/* These two are as weft_http_write, for a reply of known length that has room for the bytes. */
int exchange_write_file(struct exchange *exchange, const weft_file *file, uint64_t offset,
                        uint64_t size);
int exchange_write_buffer(struct exchange *exchange, weft_buffer *buffer, size_t offset,
                          size_t size);

/* Queues content as it is, and waits for as long as the client takes some. */
int exchange_write(struct exchange *exchange, struct http_writer *writer, const char *data,
                   size_t size);

/* Ends a streamed reply, whose handler returned `result`. */
void exchange_end_stream(struct exchange *exchange, int result);

/* Forgets the fields that the handler has added, but for those that are to be kept. */
static inline void exchange_drop_fields(struct exchange *exchange)
{
    struct extras *extras = exchange_extras(exchange);

    extras->added = extras->kept;
}

/* The value of the first added field with that name. Its `data` is NULL if there is none. */
weft_span exchange_added_value(const struct exchange *exchange, const char *name);

/* Adds fields of the server's own, each of which begins with CRLF. Returns 0 or -EMSGSIZE. */
int exchange_add_lines(struct exchange *exchange, weft_span lines);

/* Queues a 101, and returns as weft_http_reply does. */
int exchange_reply_switching(struct exchange *exchange);
