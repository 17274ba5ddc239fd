/* One request and its reply. It lives on the stack of the connection's handler. */
#pragma once

#include "http/parser.h"
#include "net/conn.h"

enum { HTTP_ADDED_FIELDS_SIZE = 8 * 1024 };

struct exchange {
    weft_http_config config; /* with the defaults filled in */

    /* The body: first `at_hand`, which is already in memory, and then what is still to be read. */
    weft_span at_hand;
    uint64_t left;        /* of the body, or of the current chunk */
    uint64_t chunked_sum; /* of the chunk sizes so far, for the limit */
    bool more_chunks;
    int body_error;
    char *collected; /* by weft_http_body */

    bool replied;
    int reply_error;
    size_t added_size;
    struct http_head head;
    char added[HTTP_ADDED_FIELDS_SIZE];
};

static inline struct exchange *exchange_of(weft_request *request)
{
    return container_of(request, struct exchange, head.request);
}

static inline bool exchange_body_pending(const struct exchange *exchange)
{
    return exchange->left > 0 || exchange->more_chunks;
}

/* The deadline for a wait on the client that begins now. */
static inline weft_time exchange_deadline(const struct exchange *exchange)
{
    return time_add(exchange->head.request.conn->net->scheduler->now,
                    exchange->config.idle_timeout);
}

/* Reads and drops what the handler left of the body. Returns 0 or an error. */
int exchange_skip_body(struct exchange *exchange);

/* Replies with the status and its reason. */
int exchange_reply_status(struct exchange *exchange, int status);
