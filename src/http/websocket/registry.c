/*
 * A reactor's open sockets, and the fiber that closes them at shutdown whatever their handlers are
 * doing. The registry is freed when it has neither sockets nor that fiber.
 */
#include <stdlib.h>
#include <weft/fiber.h>

#include "fiber/wait.h"
#include "http/core/state.h"
#include "http/websocket/socket.h"

/* For the peer's close frame. Without a limit, one silent peer would use up all of --drain. */
#define PATIENCE (2 * WEFT_SECOND)

struct ws_registry {
    struct net *net;
    struct list sockets;
    weft_fiber *closer;
    struct list emptied; /* where the closer waits */
};

static void free_if_unused(struct ws_registry *registry)
{
    if (registry->closer || !list_empty(&registry->sockets))
        return;
    http_state_of(registry->net)->websockets = NULL;
    free(registry);
}

static int await_shutdown(struct ws_registry *registry)
{
    struct net *net = registry->net;
    int error = 0;

    while (!error && !net->reactor->stopping && !list_empty(&registry->sockets)) {
        struct clause stopping;

        wait_add(net->scheduler, &stopping, &net->stop_waiters, 0);
        error = wait_on(net->scheduler, "shutdown", &registry->emptied, WEFT_FOREVER);
    }
    return error;
}

/* A handler that is busy with something else may have messages left to read, so it is left. */
static void give_up_on(struct ws *ws)
{
    weft_conn *conn = ws->shown.conn;

    if (conn->closed || !ws->close_sent || (!conn->idle && !ws->receiving))
        return;
    conn->net->scheduler->counters.ws_close_timeouts++;
    if (!ws->shown.close_code) {
        ws->shown.close_code = WS_NO_CLOSE_FRAME;
        ws->error = -ESHUTDOWN;
    }
    if (conn->idle)
        conn_release(conn, false);
    else
        conn_close_keeping_handle(conn, false);
}

static void say_going_away(struct ws *ws)
{
    ws_send_close(ws, WS_GOING_AWAY, "");
}

/* A destructor may close other sockets, so no pointer into the list is kept across a visit. */
static void visit_all(struct ws_registry *registry, void (*visit)(struct ws *ws))
{
    struct list unvisited;

    list_init(&unvisited);
    list_splice(&unvisited, &registry->sockets);
    while (!list_empty(&unvisited)) {
        struct ws *ws = list_pop(&unvisited, struct ws, link);

        list_append(&registry->sockets, &ws->link);
        visit(ws);
    }
}

static int close_at_shutdown(void *argument)
{
    struct ws_registry *registry = argument;
    struct scheduler *scheduler = registry->net->scheduler;
    int error = 0;

    while (!error && !list_empty(&registry->sockets)) {
        error = await_shutdown(registry);
        if (!error && !registry->net->reactor->stopping)
            continue;
        /* The idle handlers, which shutdown has just scheduled, may first send a last message. */
        weft_yield();
        visit_all(registry, say_going_away);
        if (!error && !list_empty(&registry->sockets))
            error = wait_on(scheduler, "close frames", &registry->emptied, weft_after(PATIENCE));
        if (error == -ETIMEDOUT) {
            visit_all(registry, give_up_on);
            error = 0;
        }
    }
    registry->closer = NULL;
    free_if_unused(registry);
    return 0;
}

static struct ws_registry *registry_for(struct net *net)
{
    struct ws_registry **registry = &http_state_of(net)->websockets;

    if (!*registry && (*registry = calloc(1, sizeof **registry))) {
        (*registry)->net = net;
        list_init(&(*registry)->sockets);
        list_init(&(*registry)->emptied);
    }
    return *registry;
}

int ws_register(struct ws *ws)
{
    struct ws_registry *registry = registry_for(ws->shown.conn->net);
    weft_fiber *closer;

    if (!registry)
        return -ENOMEM;
    list_append(&registry->sockets, &ws->link);
    if (registry->closer)
        return 0;
    if (fiber_spawn_own(&closer, "websocket closer", close_at_shutdown, registry) < 0)
        return -ENOMEM;
    closer->spared = false; /* it works for every socket, so shutdown need not wait for it */
    weft_detach(closer);
    registry->closer = closer;
    return 0;
}

void ws_unregister(struct ws *ws)
{
    struct ws_registry *registry = http_state_of(ws->shown.conn->net)->websockets;

    if (!list_linked(&ws->link))
        return;
    list_remove(&ws->link);
    if (list_empty(&registry->sockets))
        wake_all(&registry->emptied);
    free_if_unused(registry);
}
