/* Request bodies, by length or in chunks (RFC 9112, sections 6 and 7.1). */
#include "http/exchange.h"

enum { MAX_CHUNK_LINE = 4096 };

/* Unlike the head's, these lines must end in CRLF: parsers disagree on anything else. */
static int read_line(struct exchange *exchange, char text[MAX_CHUNK_LINE], weft_span *line)
{
    const ssize_t size = weft_read_until(exchange->head.request.conn, text, MAX_CHUNK_LINE, "\n",
                                         exchange_deadline(exchange));

    if (size < 0 && size != -EMSGSIZE)
        return (int)size;
    if (size < 2 || text[size - 2] != '\r')
        return -EBADMSG;
    *line = (weft_span){text, (size_t)size - 2};
    return 0;
}

static int skip_trailers(struct exchange *exchange, char text[MAX_CHUNK_LINE])
{
    weft_span line = {0};

    for (unsigned count = 0; count <= HTTP_MAX_FIELDS; count++) {
        const int error = read_line(exchange, text, &line);

        if (error || line.size == 0)
            return error;

        const char *colon = memchr(line.data, ':', line.size);

        if (!colon || !http_is_token((weft_span){line.data, (size_t)(colon - line.data)}) ||
            !http_is_field_text(line))
            break;
    }
    return -EBADMSG;
}

static int begin_chunk(struct exchange *exchange)
{
    char text[MAX_CHUNK_LINE];
    weft_span line = {0};
    int error = exchange->chunked_sum > 0 ? read_line(exchange, text, &line) : 0;

    if (!error && line.size > 0) /* the last chunk was longer than it said */
        error = -EBADMSG;
    if (!error)
        error = read_line(exchange, text, &line);
    if (error)
        return error;
    if (!http_parse_chunk_size(line, &exchange->left))
        return -EBADMSG;
    if (exchange->left > exchange->config.max_body_size - exchange->chunked_sum)
        return -EMSGSIZE;
    exchange->chunked_sum += exchange->left;
    exchange->more_chunks = exchange->left > 0;
    return exchange->more_chunks ? 0 : skip_trailers(exchange, text);
}

/* RFC 9110, section 10.1.1: the client holds its body back until it is asked for. */
static int invite_body(struct exchange *exchange)
{
    static const char invitation[] = "HTTP/1.1 100 Continue\r\n\r\n";

    if (!exchange->head.expects_continue || exchange->replied)
        return 0;
    exchange->head.expects_continue = false;

    const ssize_t written = weft_write(exchange->head.request.conn, invitation,
                                       sizeof invitation - 1, exchange_deadline(exchange));

    return (int)MIN(written, 0);
}

static ssize_t read_from_client(struct exchange *exchange, void *buf, size_t size)
{
    int error = invite_body(exchange);

    if (!error && exchange->left == 0)
        error = begin_chunk(exchange);
    if (error || exchange->left == 0)
        return error;

    const ssize_t count = weft_read(exchange->head.request.conn, buf, MIN(size, exchange->left),
                                    exchange_deadline(exchange));

    if (count <= 0)
        return count < 0 ? count : -ENODATA;
    exchange->left -= (uint64_t)count;
    return count;
}

ssize_t weft_http_read(weft_request *request, void *buf, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    weft_span *at_hand = &exchange->at_hand;

    if (at_hand->size > 0) {
        size = MIN(size, at_hand->size);
        memcpy(buf, at_hand->data, size);
        *at_hand = (weft_span){at_hand->data + size, at_hand->size - size};
        return (ssize_t)size;
    }
    if (exchange->body_error || !exchange_body_pending(exchange) || size == 0)
        return exchange->body_error;

    const ssize_t count = read_from_client(exchange, buf, size);

    if (count < 0)
        exchange->body_error = (int)count;
    return count;
}

/* Memory follows what has arrived, not what the client has promised. */
static int collect(struct exchange *exchange)
{
    size_t size = 0;
    size_t capacity = 0;

    while (exchange_body_pending(exchange)) {
        if (size == capacity) {
            capacity = MAX(2 * capacity, 16 * KIB);

            char *larger = realloc(exchange->collected, capacity);

            if (!larger)
                return exchange->body_error = -ENOMEM;
            exchange->collected = larger;
        }

        const ssize_t count =
            weft_http_read(&exchange->head.request, exchange->collected + size, capacity - size);

        if (count < 0)
            return (int)count;
        size += (size_t)count;
    }
    exchange->at_hand = (weft_span){exchange->collected, size};
    return 0;
}

int weft_http_body(weft_request *request, weft_span *body)
{
    struct exchange *exchange = exchange_of(request);
    const int error = exchange_body_pending(exchange) ? collect(exchange) : exchange->body_error;

    *body = exchange->at_hand;
    return error;
}

int exchange_skip_body(struct exchange *exchange)
{
    char scrap[4096];
    ssize_t count;

    while ((count = weft_http_read(&exchange->head.request, scrap, sizeof scrap)) > 0) {
    }
    return (int)count;
}
