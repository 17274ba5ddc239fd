/* Passing input both ways between two connections, in the caller's fiber. */
#include "fiber/wait.h"
#include "net/stream.h"

/*
 * How often a connection that is not being read is checked for a reset. One that is being read is
 * checked once, when it goes quiet, since io_uring can miss a reset that comes right behind data.
 */
#define CHECK_INTERVAL WEFT_SECOND

/* Once one side has broken, how long the other may take nothing. A reply is worth the longer wait.
 */
#define CLIENT_PATIENCE (5 * WEFT_SECOND)
#define SERVER_PATIENCE WEFT_SECOND

/* No driver reports acknowledgements, so delivery is polled for, at growing intervals. */
#define FIRST_DELIVERY_POLL (100 * WEFT_MICROSECOND)
#define LAST_DELIVERY_POLL (100 * WEFT_MILLISECOND)

/* Passes on what needs no wait, and then the end of the stream. Returns 0 or an error. */
static int pass_on(weft_conn *from, weft_conn *to)
{
    const ssize_t result =
        from->input.bytes > 0 && conn_has_room(to) ? weft_forward(from, to, 0) : 0;

    if (result < 0 && result != -ETIMEDOUT)
        return (int)result;
    if (from->input.bytes == 0 && from->input_ended && !conn_status(from) && !to->output_ended)
        return weft_shutdown(to);
    return 0;
}

static bool can_pass(const weft_conn *from, const weft_conn *to)
{
    return from->input.bytes > 0 ? conn_has_room(to) : from->input_ended && !to->output_ended;
}

/* Returns whether the wait would notice a reset of `from`. */
static bool add_clause(struct clause *clause, weft_conn *from, weft_conn *to)
{
    const bool awaits_input = from->input.bytes == 0 && !from->input_ended;

    wait_add(from->net->scheduler, clause, awaits_input ? &from->readers : &to->writers, 0);
    return awaits_input;
}

static void check(weft_conn *conn)
{
    if (!conn->detached && conn->driver->kernel_ops)
        conn->driver->kernel_ops->check(conn);
}

/* Returns 0 or -ECANCELED. */
static int await_either(weft_conn *client, weft_conn *server, weft_time *next_check)
{
    struct scheduler *scheduler = client->net->scheduler;
    struct clause clauses[2];

    if (can_pass(client, server) || can_pass(server, client))
        return fiber_status(scheduler->running);

    const bool hears_client = add_clause(&clauses[0], client, server);
    const bool hears_both = add_clause(&clauses[1], server, client) && hears_client;

    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): waking unlinks them */
    const int error = wait_park(scheduler, "a relay", *next_check);

    *next_check = error && hears_both ? WEFT_FOREVER : scheduler->now + CHECK_INTERVAL;
    if (error != -ETIMEDOUT)
        return error;
    check(client);
    check(server);
    return 0;
}

/*
 * Waits until `to` has acknowledged all that `broken` had sent, since a reset would destroy the
 * rest. Its own input is dropped meanwhile: a peer that is blocked in a write does not read.
 */
static void deliver_the_rest(weft_conn *broken, weft_conn *to, weft_time patience)
{
    struct scheduler *scheduler = to->net->scheduler;
    weft_time interval = FIRST_DELIVERY_POLL;
    weft_time deadline = 0;
    size_t last_owed = SIZE_MAX;

    while (!conn_status(to) && !broken->closed) {
        conn_drop_input(to, to->input.bytes);
        pass_on(broken, to);
        conn_flush_layer(to, false);

        const size_t owed = broken->input.bytes + conn_backlog(to);

        if (owed != last_owed) {
            last_owed = owed;
            deadline = scheduler->now + patience;
            interval = FIRST_DELIVERY_POLL;
        }
        if ((owed == 0 && broken->input_ended) || scheduler->now >= deadline ||
            weft_sleep(interval) < 0)
            return;
        interval = MIN(2 * interval, LAST_DELIVERY_POLL);
        check(to);
    }
}

static bool is_finished(const weft_conn *conn)
{
    return conn->output_ended && !conn->sending;
}

static int relay(weft_conn *client, weft_conn *server)
{
    weft_time next_check = client->net->scheduler->now + CHECK_INTERVAL;
    int error = 0;

    while (!error) {
        error = pass_on(client, server) ?: pass_on(server, client);
        if (conn_status(server)) {
            error = conn_status(server);
            deliver_the_rest(server, client, CLIENT_PATIENCE);
        } else if (conn_status(client)) {
            error = conn_status(client);
            deliver_the_rest(client, server, SERVER_PATIENCE);
        } else if (is_finished(client) && is_finished(server)) {
            return 0;
        } else if (!error) {
            error = await_either(client, server, &next_check);
        }
    }
    return error;
}

int weft_relay(weft_conn *client, weft_conn *server)
{
    net_check_owner(client->net, __func__);
    net_check_owner(server->net, __func__);
    /* Another fiber may close either. */
    client->references++;
    server->references++;

    const int error = relay(client, server);

    conn_unref(server);
    conn_unref(client);
    return error;
}
