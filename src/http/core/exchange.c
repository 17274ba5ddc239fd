/* What a request may hold until its handler returns: memory, and a watch on its client. */
#include "http/core/exchange.h"

#include "fiber/wait.h"

enum { SMALLEST_SCRAP = 4096 };

struct scrap {
    struct scrap *next;
    size_t size;
    char bytes[];
};

static bool add_scrap(struct extras *extras, size_t size)
{
    struct scrap *scrap = malloc(sizeof *scrap + size);

    if (!scrap)
        return false;
    *scrap = (struct scrap){extras->scraps, size};
    extras->scraps = scrap;
    extras->used = 0;
    return true;
}

char *exchange_alloc(struct exchange *exchange, size_t size)
{
    struct extras *extras = exchange_extras(exchange);
    const size_t capacity = extras->scraps ? extras->scraps->size : sizeof exchange->room;

    if (size > capacity - extras->used && !add_scrap(extras, MAX(size, SMALLEST_SCRAP)))
        return NULL;

    char *bytes = (extras->scraps ? extras->scraps->bytes : exchange->room) + extras->used;

    extras->used += size;
    return bytes;
}

static bool has_left(const weft_conn *conn)
{
    return conn->input_ended || conn_status(conn);
}

bool weft_http_client_left(const weft_request *request)
{
    net_check_owner(request->conn->net, __func__);
    return has_left(request->conn);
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
    struct extras *extras = exchange_extras(exchange_of(request));

    net_check_owner(request->conn->net, __func__);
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
    for (struct scrap *scrap = extras->scraps, *next; scrap; scrap = next) {
        next = scrap->next;
        free(scrap);
    }
}
