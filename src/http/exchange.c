/* What a request may hold until its handler returns: memory, and a watch on its client. */
#include "http/exchange.h"

#include "fiber/wait.h"

struct scrap {
    struct scrap *next;
    char bytes[];
};

void *exchange_alloc(struct exchange *exchange, size_t size)
{
    struct extras *extras = exchange_extras(exchange);

    if (size <= sizeof exchange->room - extras->room_used) {
        char *bytes = exchange->room + extras->room_used;

        extras->room_used += roundup(size, sizeof(void *));
        return bytes;
    }

    struct scrap *scrap = malloc(sizeof *scrap + size);

    if (!scrap)
        return NULL;
    scrap->next = extras->scraps;
    extras->scraps = scrap;
    return scrap->bytes;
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
