/* What a request may hold until its handler returns: memory, and a watch on its client. */
#include "http/core/exchange.h"

#include "fiber/wait.h"

enum { SMALLEST_BLOCK = 4096 };

struct block {
    struct block *next;
    size_t size;
    char bytes[];
};

static bool add_block(struct extras *extras, size_t size)
{
    struct block *block = malloc(sizeof *block + size);

    if (!block)
        return false;
    *block = (struct block){extras->blocks, size};
    extras->blocks = block;
    extras->used = 0;
    return true;
}

char *exchange_alloc(struct exchange *exchange, size_t size)
{
    size = roundup(size, sizeof(void *));

    struct extras *extras = exchange_extras(exchange);
    const size_t capacity = extras->blocks ? extras->blocks->size : sizeof exchange->room;

    if (size > capacity - extras->used && !add_block(extras, MAX(size, SMALLEST_BLOCK)))
        return NULL;

    char *bytes = (extras->blocks ? extras->blocks->bytes : exchange->room) + extras->used;

    extras->used += size;
    return bytes;
}

static bool has_left(const weft_conn *conn)
{
    return conn->input_ended || conn_status(conn);
}

bool weft_http_client_left(const weft_request *request)
{
    const struct http2_stream *stream = exchange_of((weft_request *)request)->stream;

    net_check_owner(request->conn->net, __func__);
    return has_left(request->conn) || (stream && stream->error);
}

/* Once it is cancelled, the handler has returned and the connection may be gone. */
static int watch_client(void *argument)
{
    weft_conn *conn = argument;
    const weft_fiber *self = weft_self();

    while (!self->cancelled && !has_left(conn))
        wait_on(self->scheduler, "a client to leave", &conn->readers, WEFT_FOREVER);
    if (!self->cancelled)
        weft_cancel(conn->handler);
    return 0;
}

int weft_http_cancel_on_leave(weft_request *request)
{
    struct http2_stream *stream = exchange_of(request)->stream;
    struct extras *extras = exchange_extras(exchange_of(request));

    net_check_owner(request->conn->net, __func__);
    if (stream) {
        stream->cancels_on_leave = true;
        if (stream->error)
            weft_cancel(stream->handler);
        return 0;
    }
    if (extras->watcher)
        return 0;
    return fiber_spawn_own(&extras->watcher, "client watcher", watch_client, request->conn);
}

void exchange_drop_extras(struct exchange *exchange)
{
    struct extras *extras = &exchange->extras;

    if (extras->watcher) {
        weft_cancel(extras->watcher);
        weft_detach(extras->watcher);
    }
    for (struct block *block = extras->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
}
