/* One request and its reply. It lives on the stack of the connection's handler. */
#pragma once

#include "http/core/state.h"
#include "http/http1/framing.h"
#include "net/conn.h"

enum { HTTP_ADDED_FIELDS_SIZE = 8 * 1024, HTTP_MAX_CONTENT_TYPE = 1024 };

/* What only some requests need. It is set up on first use, so that the others pay nothing. */
struct extras {
    struct scrap *scraps; /* for exchange_alloc, once `room` is used up */
    size_t used;          /* of the first of those, or with none, of `room` */
    weft_fiber *watcher;  /* for weft_http_cancel_on_leave */
    weft_handler *upgraded;
    void *upgraded_arg;
    const struct route_match *match;

    bool streaming; /* a reply's body, by `writer` */
    struct http_writer writer;

    /* Of the fields that the server writes itself, those that the handler has added. */
    bool added_date;
    bool added_server;
    bool added_type;
    size_t added_size;
};

struct exchange {
    const weft_http_config *config;
    weft_time idle_timeout;

    /* Cleared for each request. */
    int body_error;
    int reply_error;
    uint16_t status; /* 0 until the reply has begun */
    bool has_extras;
    bool has_reader; /* some of the body had not arrived with the head */

    weft_span at_hand; /* what is in memory of the body, and not yet read */
    uint64_t sent;     /* of the reply's body */
    struct http_head head;

    struct http_reader reader;
    struct http_collection collection; /* by weft_http_body */
    weft_time patience;                /* how much longer the body may be waited for */

    struct extras extras;
    char room[1024];
    char added[HTTP_ADDED_FIELDS_SIZE];
};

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

/* Room for text that lasts until the handler returns, or NULL. */
char *exchange_alloc(struct exchange *exchange, size_t size);

/* Frees that memory, and stops watching the client. Precondition: it has extras. */
void exchange_drop_extras(struct exchange *exchange);

/* Sends `100 Continue` if the client still waits for it. Returns 0 or the connection's error. */
int exchange_invite_body(struct exchange *exchange);

/* Reads and drops what the handler left of the body. Returns 0 or an error. */
int exchange_skip_body(struct exchange *exchange);

/* As weft_http_write does, for a reply of known length that has room for it. */
int exchange_write_file(struct exchange *exchange, const weft_file *file, uint64_t offset,
                        uint64_t size);

/* Ends a streamed reply, whose handler returned `result`. */
void exchange_end_stream(struct exchange *exchange, int result);

/* Forgets the fields that the handler has added. */
static inline void exchange_drop_fields(struct exchange *exchange)
{
    struct extras *extras = exchange_extras(exchange);

    extras->added_size = 0;
    extras->added_date = extras->added_server = extras->added_type = false;
}

/* Adds fields of the server's own, each of which begins with CRLF. Returns 0 or -EMSGSIZE. */
int exchange_add_lines(struct exchange *exchange, weft_span lines);

/* Queues a 101, and returns as weft_http_reply does. */
int exchange_reply_switching(struct exchange *exchange);
