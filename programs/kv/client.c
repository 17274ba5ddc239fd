/* A connection: from its bytes to batches of commands, and their replies back. */
#include "client.h"

#include <stdlib.h>
#include <sys/param.h>

enum { WORDS_IN_BATCH = 1024 };

/* About what a word of a request takes in a batch. */
enum { PLAN_SIZE_OF_WORD = 64 };

/* A client that vanishes is dropped after ten minutes, as in Redis. */
#define KEEP_ALIVE_IDLE (300 * WEFT_SECOND)
#define KEEP_ALIVE_INTERVAL (100 * WEFT_SECOND)
enum { KEEP_ALIVE_PROBES = 3 };

static void client_free(void *state)
{
    struct client *client = state;

    client->home->counts.clients--;
    if (client->seat)
        *client->seat = NULL;
    bytes_free(&client->unfinished);
    bytes_free(&client->unsent);
    bytes_free(&client->queue);
    bytes_free(&client->name);
    TAILQ_REMOVE(&client->home->clients, client, link);
    free(client);
}

static struct client *client_new(weft_conn *conn)
{
    struct shard *home = weft_local_get(cache.own_shard);
    struct client *client = malloc(sizeof *client);

    if (!client)
        return NULL;
    *client = (struct client){
        .home = home,
        .conn = conn,
        .id = home->counts.connections++ * cache.shard_count + home->id + 1,
        .connected_at = weft_now_coarse(),
        .heard_at = weft_now_coarse(),
    };
    TAILQ_INSERT_TAIL(&home->clients, client, link);
    home->counts.clients++;
    weft_set_state(conn, client, client_free);
    weft_keep_alive(conn, KEEP_ALIVE_IDLE, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_PROBES);
    return client;
}

__attribute__((cold)) static void refuse(struct batch *batch, struct text name,
                                         struct replies *error)
{
    struct client *client = batch->client;

    client_catch_up(batch);
    client->queue_is_bad |= client->queuing;
    /* A web page can make a browser post to this port, and the body would pass for commands. */
    if (text_is(name, "post") || text_is(name, "host:")) {
        client->quitting = true;
        error->bytes.size = 0;
    }
    reply_elements(&batch->out, error);
}

static inline void take_request(struct batch *batch, size_t first_word)
{
    const struct text *words = parser_words(&batch->parser) + first_word;
    const size_t count = parser_word_count(&batch->parser) - first_word;
    struct replies error = {0};
    const struct command *command = command_for(words, count, &error);

    if (command && batch->client->is_shed && command_has_keys(command)) {
        reply_error(&error, "BUSY the server is overloaded, and has not run the command");
        command = NULL;
    } else if (command && count > SMALL_BUFFER / PLAN_SIZE_OF_WORD &&
               !buffers_have_room(count * PLAN_SIZE_OF_WORD)) {
        reply_error(&error, BUFFERS_FULL);
        command = NULL;
    }
    batch->client->last_command = command;
    if (!command)
        refuse(batch, words[0], &error);
    else if (batch->client->queuing && !command->is_never_queued)
        transaction_queue(batch, words, count);
    else
        client_execute(batch, command, first_word);
}

/* Answers each whole request, and returns how many bytes those were. */
static size_t take_requests(struct batch *batch, struct text input)
{
    struct client *client = batch->client;
    struct parser *parser = &batch->parser;
    size_t taken = 0;
    ssize_t size = 0;

    while (taken < input.size && !client->quitting && !batch->out.bytes.failed) {
        const struct text rest = {input.data + taken, input.size - taken};
        const size_t first_word = parser_word_count(parser);

        size = request_parse(parser, rest, &client->progress);
        if (size <= 0)
            break;
        taken += (size_t)size;
        if (parser_word_count(parser) > first_word)
            take_request(batch, first_word);
        if (parser_word_count(parser) >= WORDS_IN_BATCH || request_is_inline(rest)) {
            client_catch_up(batch);
            parser->words.size = 0;
        }
        if (batch->out.bytes.size >= REPLIES_DUE)
            output_send(batch);
    }
    client_catch_up(batch);
    if (size < 0) {
        reply_error(&batch->out, "ERR Protocol error: %s", parser->error);
        client->quitting = true;
    }
    return taken;
}

/* Requests are read where the driver put them, unless the first began in an earlier piece. */
static void take_piece(struct batch *batch, struct text piece)
{
    struct bytes *unfinished = &batch->client->unfinished;

    if (unfinished->size > 0) {
        bytes_append(unfinished, piece.data, piece.size);
        if (!unfinished->failed)
            bytes_shift(unfinished, take_requests(batch, bytes_text(unfinished)));
    } else {
        const size_t taken = take_requests(batch, piece);

        if (taken < piece.size)
            bytes_append(unfinished, piece.data + taken, piece.size - taken);
    }
    batch->out.bytes.failed |= unfinished->failed;
}

/* Whether its requests have grown, and taken all buffers past their limit. */
static inline bool is_over_budget(struct client *client)
{
    const size_t before = client->request_memory;

    client->request_memory = client->unfinished.capacity + client->queue.capacity;
    return client->request_memory > MAX(before, SMALL_BUFFER) && !buffers_have_room(0);
}

__attribute__((cold)) static void turn_away(struct batch *batch)
{
    struct client *client = batch->client;

    reply_error(&batch->out, BUFFERS_FULL);
    client->home->counts.evicted_clients++;
    client->quitting = true;
    bytes_free(&client->unfinished);
    transaction_discard(client);
}

static int answer(struct client *client, struct text piece)
{
    struct batch *batch = batch_take(client->home, client);

    if (!batch)
        return -ENOMEM;
    batch->out.resp3 = client->resp3;
    client->must_retry = false;
    take_piece(batch, piece);
    if (!batch->out.bytes.failed && is_over_budget(client))
        turn_away(batch);
    output_send(batch);

    const bool failed = batch->out.bytes.failed;

    batch_give_back(batch);
    return failed ? -EIO : 0;
}

static int take_input(struct client *client)
{
    const void *data;
    const ssize_t size = weft_peek(client->conn, &data, 1, 0);

    if (size <= 0)
        return size < 0 ? (int)size : -EIO;

    const struct text piece = {data, (size_t)size};

    client->heard_at = weft_now_coarse();
    client->is_shed = weft_should_shed(client->conn);

    const int error = !client->is_shed && gather(client, piece) ? 0 : answer(client, piece);

    weft_consume(client->conn, piece.size);
    return error;
}

static inline bool has_input(const struct client *client)
{
    return !client->quitting && weft_available(client->conn) > 0;
}

int client_serve(weft_conn *conn, void *arg)
{
    struct client *client = weft_state(conn);
    int error = 0;

    if (!client && !(client = client_new(conn)))
        return -ENOMEM;
    do {
        if (client->seat)
            error = weft_cond_wait(&client->answered, NULL, WEFT_FOREVER);
        else if (client->must_retry)
            error = answer(client, text_of(""));
        else if (has_input(client))
            error = take_input(client);
        else if (client->unsent.size > 0)
            error = output_await_reader(client, !client->quitting);
    } while (!error && (has_input(client) || client->unsent.size > 0 || client->must_retry));
    if (error || client->quitting)
        return error;
    if (client->unfinished.size > 0)
        return weft_idle(conn, weft_now_coarse() + cache.timeout);
    return weft_idle(conn,
                     cache.idle_timeout ? weft_now_coarse() + cache.idle_timeout : WEFT_FOREVER);
}
