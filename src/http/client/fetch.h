/* One request and its reply, on one reactor. weft_fetch_free frees it and all that it holds. */
#pragma once

#include <weft/client.h>

#include "http/client/url.h"
#include "http/core/body.h"
#include "upstream/conn_pool.h"

enum { MAX_REQUEST_HEAD = 64 * 1024 };

struct fetch {
    weft_fetch shown;
    /* One of these two carries it, until the exchange is over. */
    weft_lease *lease;
    struct http2_stream *stream;
    struct conn_pool *pool; /* with a reference, while there is a stream */
    weft_time stream_began;
    bool stream_reuses; /* its connection had carried others */
    bool secure;
    uint8_t retries;

    int error;         /* that every later read returns */
    const char *cause; /* of that error */
    const char **why;
    bool backend_failed;
    bool stale;   /* the connection was reused, and ended with no word of a reply */
    bool refused; /* the server says that it has not acted on the request */

    /* The request. It is kept in case it must be sent again. */
    const char *body; /* NULL if it is streamed */
    uint64_t length;
    struct http_writer writer;
    weft_fiber *sender; /* of a long body, since the reply may have to be read meanwhile */
    bool is_head;
    bool expects_continue;
    bool may_repeat;
    bool sent;     /* all of it */
    bool withheld; /* the body, because the reply came first */

    /* The reply. */
    void (*interim)(const weft_fetch *reply, void *arg);
    void *arg;
    unsigned interim_count;
    bool invited; /* by a 100 */
    bool keep_alive;
    void *kept_head; /* the fields, and then their text */
    struct http_reader reader;
    size_t lent; /* of the body, and still to be consumed */
    struct http_collection gathered;
    uint64_t max_body_size;

    size_t head_size;
    char head[];
};

static inline struct fetch *fetch_of(const weft_fetch *shown)
{
    return container_of(shown, struct fetch, shown);
}

static inline bool fetch_is_open(const struct fetch *fetch)
{
    return fetch->lease || fetch->stream;
}

/* For the calls on a body, which need none with a stream. */
static inline weft_conn *fetch_conn(const struct fetch *fetch)
{
    return fetch->lease ? fetch->lease->conn : NULL;
}

static inline bool is_named(weft_http_field field, const char *name)
{
    return field.name.size == strlen(name) && http_equal_ignoring_case(field.name, span_of(name));
}

/* In client.c. */

/* Gives the fetch a lease or a stream. */
int client_acquire(weft_client *client, const struct url *url, struct fetch *fetch,
                   weft_time deadline);
uint64_t client_max_body_size(const weft_client *client);

/* In multiplex.c. */

/* As client_acquire, from a pool whose server may speak HTTP/2. */
int multiplex_acquire(struct conn_pool *pool, struct fetch *fetch, const char **why,
                      weft_time deadline);

/* If the fetch's new connection speaks HTTP/2, swaps its lease for a stream. A failure ends both.
 */
int multiplex_adopt(struct fetch *fetch, const char **why);

int multiplex_send_head(struct fetch *fetch);

/* Resets the stream, unless the exchange `is_whole`. */
void multiplex_release(struct fetch *fetch, bool is_whole);

/* In request.c. */

/* Checks the request, and makes a fetch with its head. Returns 0, -EINVAL, -EMSGSIZE or -ENOMEM. */
int fetch_new(struct fetch **out, struct url *url, const weft_fetch_request *request);

/* In forward.c. */

/* Returns how many are left. */
size_t remove_named(weft_http_field *fields, size_t count, weft_span name);

/* Copies the fields that a gateway passes on, of at most HTTP_MAX_FIELDS, and returns how many. */
size_t end_to_end_fields(weft_http_field *out, const weft_http_field *fields, size_t count);

/* In send.c. */

/* Sends the request again if `error` is that of a stale connection, and that is safe. */
int fetch_recover(struct fetch *fetch, int error, weft_time deadline);

int fetch_end_body(struct fetch *fetch, weft_span trailers, weft_time deadline);
void fetch_stop_sender(struct fetch *fetch);

/* In receive.c. */

/* Waits for one head, which may be a 1xx reply's. */
int fetch_read_head(struct fetch *fetch, weft_time deadline);
