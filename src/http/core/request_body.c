/* A request's body, as its handler reads it. */
#include "http/core/exchange.h"
#include "net/memory.h"

void exchange_begin_body(struct exchange *exchange, struct http_reader reader)
{
    exchange->has_reader = true;
    exchange->reader = reader;
    exchange->collection = (struct http_collection){0};
    exchange->patience = exchange->idle_timeout;
}

void exchange_end_body(struct exchange *exchange)
{
    free(exchange->reader.trailers);
    http_state_of(exchange->head.request.conn->net)->gathered_bytes -= exchange->collection.size;
    http_collection_free(&exchange->collection);
}

/* RFC 9110, section 10.1.1: the client holds its body back until it is asked for. */
int exchange_invite_body(struct exchange *exchange)
{
    static const char invitation[] = "HTTP/1.1 100 Continue\r\n\r\n";

    if (!exchange->head.expects_continue || exchange_has_replied(exchange) ||
        !exchange_body_pending(exchange))
        return 0;
    exchange->head.expects_continue = false;
    if (IS_HTTP2(exchange->stream))
        return http2_send_continue(exchange->stream);

    const ssize_t written = weft_write(exchange->head.request.conn, invitation,
                                       sizeof invitation - 1, exchange_deadline(exchange));

    return (int)MIN(written, 0);
}

/*
 * Waiting uses patience up, and each byte earns some back, so a client that trickles its body runs
 * out of it as a silent one does. The time that the handler takes between reads does not count.
 */
static void charge_wait(struct exchange *exchange, weft_time waited, size_t count)
{
    const uint64_t rate = exchange->config->min_body_rate ? exchange->config->min_body_rate : 256;
    const weft_time earned = (weft_time)(MIN(count, UINT32_MAX) * WEFT_SECOND / rate);
    const weft_time left = MAX(exchange->patience - waited, 0);

    exchange->patience = MIN(time_add(left, earned), exchange->idle_timeout);
}

/* Short bodies are spared, so that long ones cannot shut everybody out. */
static ssize_t gather(struct exchange *exchange, weft_time deadline)
{
    enum { SHORT_BODY = 64 * 1024, LONGEST_BODIES_AT_ONCE = 16 };

    weft_conn *conn = exchange->head.request.conn;
    struct net *net = conn->net;

    if (exchange->collection.size > SHORT_BODY &&
        http_state_of(net)->gathered_bytes / LONGEST_BODIES_AT_ONCE >=
            exchange_max_body_size(exchange)) {
        net->scheduler->counters.http_body_overflows++;
        return -ENOBUFS;
    }

    const ssize_t held = (ssize_t)exchange->collection.size;

    /* A connection's weight has room for one body, and HTTP/2 has many. */
    const ssize_t weight = exchange->stream ? MIN(held, (ssize_t)(128 * KIB)) : held;

    conn_add_held(conn, weight);

    ssize_t size = held > SHORT_BODY ? memory_await_room(conn) : 0;

    if (size == 0)
        size = http_reader_collect(&exchange->reader, conn, &exchange->collection, UINT64_MAX,
                                   deadline);
    conn_add_held(conn, -weight);
    http_state_of(net)->gathered_bytes += (uint64_t)MAX(size, 0);
    return size;
}

/* Takes the next piece into `buf`, or if that is NULL, into the collection. */
static ssize_t receive(struct exchange *exchange, void *buf, size_t size)
{
    weft_conn *conn = exchange->head.request.conn;
    const struct scheduler *scheduler = conn->net->scheduler;
    ssize_t result = exchange_invite_body(exchange);
    const weft_time start = scheduler->now;
    const weft_time deadline =
        MIN(time_add(start, exchange->patience), exchange->head.request.deadline);

    if (result == 0)
        result = buf ? http_reader_read(&exchange->reader, conn, buf, size, deadline)
                     : gather(exchange, deadline);
    if (result < 0)
        exchange->body_error = (int)result;
    else
        charge_wait(exchange, scheduler->now - start, (size_t)result);
    return result;
}

ssize_t weft_http_read(weft_request *request, void *buf, size_t size)
{
    struct exchange *exchange = exchange_of(request);
    weft_span *at_hand = &exchange->at_hand;

    if (at_hand->size > 0 && size > 0) {
        size = MIN(size, at_hand->size);
        memcpy(buf, at_hand->data, size);
        *at_hand = (weft_span){at_hand->data + size, at_hand->size - size};
        return (ssize_t)size;
    }
    if (exchange->body_error || !exchange_body_pending(exchange) || size == 0)
        return exchange->body_error;
    return receive(exchange, buf, size);
}

int weft_http_body(weft_request *request, weft_span *body)
{
    struct exchange *exchange = exchange_of(request);

    if (exchange_body_pending(exchange)) {
        while (!exchange->body_error && exchange_body_pending(exchange))
            receive(exchange, NULL, 0);
        if (!exchange->body_error && exchange->collection.data)
            exchange->at_hand = (weft_span){exchange->collection.data, exchange->collection.size};
    }
    *body = exchange->at_hand;
    return exchange->body_error;
}

weft_span weft_http_trailer(weft_request *request, const char *name)
{
    const struct exchange *exchange = exchange_of(request);

    return exchange->has_reader ? http_reader_trailer(&exchange->reader, name) : (weft_span){0};
}

int exchange_skip_body(struct exchange *exchange)
{
    char unwanted[4096];

    while (!exchange->body_error && exchange_body_pending(exchange))
        receive(exchange, unwanted, sizeof unwanted);
    return exchange->body_error;
}
