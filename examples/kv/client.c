/* A connection: from its bytes to batches of commands, and their replies back. */
#include "client.h"

#include <stdlib.h>
#include <sys/param.h>

enum { WORDS_IN_BATCH = 1024 };

/* What weft_write takes whole or not at all. */
enum { MAX_WRITE = 256 << 10 };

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
    budget_settle(client);
    free(client);
}

static struct client *client_new(weft_conn *conn)
{
    struct shard *home = weft_local_get(cache.shards);
    struct client *client = malloc(sizeof *client);

    if (!client)
        return NULL;
    *client = (struct client){
        .home = home,
        .conn = conn,
        .id = home->counts.connections++ * cache.shard_count + home->id + 1,
    };
    home->counts.clients++;
    weft_set_state(conn, client, client_free);
    weft_keep_alive(conn, KEEP_ALIVE_IDLE, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_PROBES);
    return client;
}

static inline weft_time patience(void)
{
    return weft_now_coarse() + cache.timeout;
}

bool client_offer(struct client *client, struct text replies)
{
    while (replies.size > 0 && client->unsent.size == 0) {
        const ssize_t written =
            weft_try_write(client->conn, replies.data, MIN(replies.size, MAX_WRITE));

        if (written == -EAGAIN)
            break;
        if (written < 0)
            return false;
        replies = (struct text){replies.data + written, replies.size - (size_t)written};
    }
    if (replies.size == 0)
        return true;
    bytes_append(&client->unsent, replies.data, replies.size);
    return !client->unsent.failed && budget_settle(client);
}

/* Waits for room only while more than --client-buffer is left. */
static int write_unsent(struct client *client)
{
    struct bytes *unsent = &client->unsent;

    for (size_t left; (left = unsent->size - client->unsent_start) > 0;) {
        const bool must_wait = left > cache.client_buffer;
        const ssize_t written = weft_write(client->conn, unsent->data + client->unsent_start,
                                           MIN(left, MAX_WRITE), must_wait ? patience() : 0);

        if (written == -ETIMEDOUT && !must_wait)
            break;
        if (written < 0)
            return (int)written;
        client->unsent_start += (size_t)written;
    }
    if (client->unsent_start >= unsent->size - client->unsent_start) {
        bytes_shift(unsent, client->unsent_start);
        client->unsent_start = 0;
        budget_settle(client);
    }
    return 0;
}

/*
 * Many clients send a whole pipeline before they read. Waiting for room would then wait for ever,
 * so replies are kept while the reading goes on.
 */
static void send_replies(struct batch *batch)
{
    struct client *client = batch->client;
    struct bytes *replies = &batch->out.bytes;

    if (replies->failed)
        return;

    replies->failed = !client_offer(client, bytes_text(replies)) ||
                      (client->unsent.size > 0 && write_unsent(client) < 0);
    checkpoint_after(replies->size);
    replies->size = 0;
}

void client_catch_up(struct batch *batch)
{
    while (batch_has_steps(batch) && !batch->out.bytes.failed) {
        batch_run(batch);
        if (batch->out.bytes.size >= REPLIES_DUE && !batch->in_transaction)
            send_replies(batch);
    }
}

static void run_at_home(struct batch *batch, const struct command *command, size_t first_word)
{
    struct replies *out = &batch->out;
    const size_t start = out->bytes.size;

    command->run(&(struct call){.command = command,
                                .args = parser_words(&batch->parser) + first_word + 1,
                                .count = parser_word_count(&batch->parser) - first_word - 1,
                                .shard = batch->home,
                                .out = out,
                                .batch = batch});
    /* A transaction holds all its replies, and a short command such as INFO may have a long one. */
    if (batch->in_transaction && out->bytes.size > out->limit && !command->writes) {
        out->bytes.size = start;
        reply_error(out, REPLY_TOO_LARGE);
    }
}

void client_execute(struct batch *batch, const struct command *command, size_t first_word)
{
    const size_t count = parser_word_count(&batch->parser) - first_word - 1;
    const bool lacks_value = command->key_stride == 2 && count % 2 != 0;

    batch->home->counts.commands++;
    if (!lacks_value && batch_plan(batch, command, first_word))
        return;
    client_catch_up(batch);
    if (lacks_value)
        reply_wrong_arity(&batch->out, command);
    else if (!batch->out.bytes.failed)
        run_at_home(batch, command, first_word);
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
    }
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
            send_replies(batch);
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

__attribute__((cold)) static void turn_away(struct batch *batch)
{
    struct client *client = batch->client;

    reply_error(&batch->out, "OOM the clients' requests and replies have filled --all-buffers");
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
    take_piece(batch, piece);
    if (!batch->out.bytes.failed && !budget_settle(client))
        turn_away(batch);
    send_replies(batch);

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

    client->is_shed = weft_should_shed(client->conn);

    const int error = !client->is_shed && gather(client, piece) ? 0 : answer(client, piece);

    weft_consume(client->conn, piece.size);
    return error;
}

static int await_room_or_input(struct client *client)
{
    weft_case cases[] = {{.writable = client->conn},
                         {.readable = client->quitting ? NULL : client->conn}};
    const int chosen = weft_select(cases, 2, patience());

    if (chosen < 0)
        return chosen;
    client->quitting |= cases[chosen].readable && weft_available(client->conn) == 0;
    return write_unsent(client);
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
        else if (has_input(client))
            error = take_input(client);
        else if (client->unsent.size > 0)
            error = await_room_or_input(client);
    } while (!error && (has_input(client) || client->unsent.size > 0));
    if (error || client->quitting)
        return error;
    if (client->unfinished.size > 0)
        return weft_idle(conn, patience());
    return weft_idle(conn,
                     cache.idle_timeout ? weft_now_coarse() + cache.idle_timeout : WEFT_FOREVER);
}
