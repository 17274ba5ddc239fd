/* A connection that waits for its reply holds no fiber, so thousands stay in the cache. */
#include "clients.h"

#include <stdlib.h>

#include "team.h"

/* What weft_write takes without waiting, once the last batch has been answered. */
enum { MAX_PLAIN_WRITE = 256 << 10 };

/* No server closes a connection for being idle in less. */
#define LONG_PAUSE (100 * WEFT_MILLISECOND)

struct clients {
    struct shard *shard;
    struct protocol protocol;
    size_t batches;
    uint64_t active;
};

/* It outlives its connections. */
struct client {
    struct clients *clients;
    const char *batch; /* whose replies are awaited, or NULL */
    weft_time start;   /* of that batch, or of one that has yet to be sent; else 0 */
    weft_time deadline;
    char *composed; /* room for its own batch, if the protocol composes them */
};

struct large_write {
    weft_conn *conn;
    const char *data;
    size_t size;
};

const char *clients_check(const struct load *load)
{
    return load->size > MAX_BATCH / load->pipeline ? "--size times --pipeline may be at most 1GiB"
                                                   : NULL;
}

int clients_prepare(struct shard *shard)
{
    const int error = conns_reach_target(shard);

    return error ? error : clients_open(shard);
}

int clients_open(struct shard *shard)
{
    if (shard->load->close)
        return conns_close_all(shard);

    const int64_t result = conns_visit(shard, conns_open);

    /* With fewer connections it would be another measurement than the one asked for. */
    return tally_errors(&shard->tally) > 0 ? -ENOTCONN : (int)MIN(result, 0);
}

static inline int read_replies(const struct client *client, weft_conn *conn)
{
    struct shard *shard = client->clients->shard;
    const struct load *load = shard->load;
    const char *request = client->batch;
    int result = REPLY_KEEPS_OPEN;

    for (uint64_t i = 0; i < load->pipeline && result == REPLY_KEEPS_OPEN; i++) {
        result = client->clients->protocol.read_reply(shard, conn, &request, client->deadline);
        if (result != REPLY_FAILED)
            shard_count_reply(shard, client->start);
    }
    return result;
}

static int run_writer(void *argument)
{
    const struct large_write *job = argument;

    /* The reader meets the same error, and keeps the deadline. */
    weft_write(job->conn, job->data, job->size, WEFT_FOREVER);
    return 0;
}

/* Replies are read while another fiber writes, or both directions could fill and wait for ever. */
__attribute__((noinline)) static int exchange_large(const struct client *client, weft_conn *conn,
                                                    size_t size)
{
    struct shard *shard = client->clients->shard;
    struct tally *tally = &shard->tally;
    struct large_write job = {conn, client->batch, size};
    weft_fiber *writer;
    int error = weft_spawn(&writer, run_writer, &job);

    if (error)
        return conns_transfer_failed(tally, error);

    int result = read_replies(client, conn);

    if (result == REPLY_KEEPS_OPEN) {
        error = weft_join(writer, NULL, client->deadline);
        if (!error)
            return result;
        result = conns_transfer_failed(tally, error);
    }
    weft_cancel(writer);
    join_regardless(writer);
    return result;
}

/* Returns whether the connection is to be used again. */
static inline bool settle(struct client *client, weft_conn *conn, int result)
{
    const struct load *load = client->clients->shard->load;

    client->batch = NULL;
    client->start = 0;
    if (result == REPLY_KEEPS_OPEN && !load->close)
        return true;
    /* Whoever sends the first FIN keeps a TIME-WAIT, and a client would run out of ports. */
    if (result == REPLY_CLOSES)
        conns_close_after_peer(&conn, weft_now_coarse() + load->timeout);
    else
        conns_abort(&conn);
    return false;
}

/* Returns false if the run is over, or if the batch must go on a new connection. */
static inline bool await_send(struct client *client, weft_conn *conn)
{
    struct shard *shard = client->clients->shard;
    const weft_time pause_began = shard->load->rate ? weft_now_coarse() : WEFT_FOREVER;

    client->start = shard_await_send(shard);
    return client->start &&
           (client->start - pause_began < LONG_PAUSE ||
            weft_peek(conn, &(const void *){NULL}, 1, weft_now_coarse()) == -ETIMEDOUT);
}

/* Returns its size. */
static inline size_t choose_batch(struct client *client)
{
    struct clients *clients = client->clients;
    const struct load *load = clients->shard->load;

    if (client->composed) {
        client->batch = client->composed;
        return clients->protocol.compose(clients->shard, client->composed);
    }
    client->batch =
        load->batch + (clients->protocol.varied ? clients->batches++ % PATTERN_OFFSETS : 0);
    return load->batch_size;
}

static int take_turn(weft_conn *conn, void *argument)
{
    struct client *client = argument;
    struct shard *shard = client->clients->shard;
    const struct load *load = shard->load;
    bool open = !client->batch || settle(client, conn, read_replies(client, conn));

    while (open && (client->start || await_send(client, conn))) {
        const size_t size = choose_batch(client);

        client->deadline = weft_now_coarse() + load->timeout;
        if (size > MAX_PLAIN_WRITE) {
            open = settle(client, conn, exchange_large(client, conn, size));
            continue;
        }

        const ssize_t written = weft_write(conn, client->batch, size, client->deadline);

        if (written >= 0)
            return weft_idle(conn, client->deadline);
        open = settle(client, conn, conns_transfer_failed(&shard->tally, written));
    }
    return 0;
}

static void on_conn_gone(void *argument);

static bool attend(struct client *client, weft_conn *conn)
{
    if (weft_attend(conn, take_turn, client) < 0) {
        conns_transfer_failed(&client->clients->shard->tally, -ENOMEM);
        weft_abort(conn);
        return false;
    }
    weft_set_state(conn, client, on_conn_gone);
    return true;
}

/* A new connection's handshake counts in the latency of its first batch. */
static int reconnect(void *argument)
{
    struct client *client = argument;
    struct shard *shard = client->clients->shard;

    while (!weft_stopping() && (client->start || (client->start = shard_await_send(shard)))) {
        weft_conn *conn = NULL;

        if (conns_open(shard, &conn) && attend(client, conn))
            return 0;
        client->start = 0;
        if (weft_sleep(RECONNECT_PAUSE) < 0)
            break;
    }
    client->clients->active--;
    return 0;
}

static void start_over(struct client *client)
{
    struct shard *shard = client->clients->shard;
    const bool is_over = weft_now_coarse() >= shard->end;
    const int error = is_over ? 0 : weft_spawn(NULL, reconnect, client);

    if (error)
        conns_transfer_failed(&shard->tally, error);
    client->clients->active -= is_over || error;
}

/* With a batch still out, the runtime has closed it: at its deadline, or for shutdown. */
static void on_conn_gone(void *argument)
{
    struct client *client = argument;

    if (client->batch && !weft_stopping())
        conns_transfer_failed(&client->clients->shard->tally, -ETIMEDOUT);
    if (client->batch)
        client->start = 0;
    client->batch = NULL;
    start_over(client);
}

int clients_drive(struct shard *shard, const struct protocol *protocol)
{
    struct clients clients = {shard, *protocol, .active = shard->connections};
    const size_t room = protocol->compose ? shard->load->batch_size : 0;
    struct client *each = calloc(shard->connections, sizeof *each + room);

    if (!each)
        return -ENOMEM;
    shard->end = WEFT_FOREVER; /* none of them runs before shard_measure has set it */
    for (uint64_t i = 0; i < shard->connections; i++) {
        each[i].clients = &clients;
        each[i].composed = room ? (char *)(each + shard->connections) + i * room : NULL;
        if (!shard->conns[i] || !attend(&each[i], shard->conns[i]))
            start_over(&each[i]);
        shard->conns[i] = NULL;
    }
    shard_measure(shard);
    /* A request that is still out is waited for, or a server that hung near the end would pass. */
    while (clients.active > 0)
        if (weft_sleep(WEFT_MILLISECOND) < 0)
            weft_yield();
    free(each);
    return 0;
}
