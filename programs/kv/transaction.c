/*
 * MULTI and EXEC. A transaction is planned whole, and its lanes run as one atomic step. If it has a
 * command that runs at home, it holds every shard instead.
 */
#include "client.h"

void transaction_queue(struct batch *batch, const struct text *words, size_t count)
{
    struct client *client = batch->client;
    struct replies queue = {client->queue};

    if (!client->queue_is_bad) {
        reply_array(&queue, count);
        for (size_t i = 0; i < count; i++)
            reply_string_always(&queue, words[i]);
        client->queue = queue.bytes;
        client->queued_commands++;
        client->queued_words += count;
    }
    if (queue.bytes.failed || queue.bytes.size > cache.client_buffer ||
        client->queued_words > MAX_WORDS) {
        transaction_discard(client);
        client->queuing = client->queue_is_bad = true;
        reply_error(&batch->out,
                    "ERR the transaction is larger than --client-buffer, or has more "
                    "than %d words",
                    MAX_WORDS);
    } else {
        reply_status(&batch->out, "QUEUED");
    }
}

void transaction_discard(struct client *client)
{
    bytes_free(&client->queue);
    client->queued_commands = client->queued_words = 0;
    client->queuing = client->queue_is_bad = false;
}

static void begin(struct call *call)
{
    if (call->batch->client->queuing)
        reply_error(call->out, "ERR MULTI calls can not be nested");
    else
        reply_ok(call->out);
    call->batch->client->queuing = true;
}

static void discard(struct call *call)
{
    if (call->batch->client->queuing)
        reply_ok(call->out);
    else
        reply_error(call->out, "ERR DISCARD without MULTI");
    transaction_discard(call->batch->client);
}

static void run_queue(struct batch *batch, struct text queue)
{
    struct parser *parser = &batch->parser;

    batch->group++;
    batch->in_transaction = true;
    while (queue.size > 0 && !batch->out.bytes.failed) {
        const size_t first_word = parser_word_count(parser);
        const ssize_t size = request_parse(parser, queue, &(struct progress){0});

        /* It was checked when it was queued, so only memory can be lacking. */
        if (size <= 0) {
            batch->out.bytes.failed = true;
            break;
        }
        client_execute(batch,
                       command_for(parser_words(parser) + first_word,
                                   parser_word_count(parser) - first_word, &batch->out),
                       first_word);
        queue = (struct text){queue.data + size, queue.size - (size_t)size};
    }
    client_catch_up(batch);
    batch_release(batch);
    batch->in_transaction = false;
}

static void execute(struct call *call)
{
    struct client *client = call->batch->client;

    if (call->count > 0) {
        reply_error(call->out, "EXECABORT Transaction discarded because of: wrong number of "
                               "arguments for 'exec' command");
    } else if (!client->queuing) {
        reply_error(call->out, "ERR EXEC without MULTI");
    } else if (client->queue_is_bad) {
        reply_error(call->out, "EXECABORT Transaction discarded because of previous errors.");
    } else {
        reply_array(call->out, client->queued_commands);
        run_queue(call->batch, bytes_text(&client->queue));
    }
    transaction_discard(client);
}

const struct command transaction_commands[] = {
    {"multi", 1, AT_HOME, begin, .is_never_queued = true},
    {"discard", 1, AT_HOME, discard, .is_never_queued = true},
    {"exec", -1, AT_HOME, execute, .is_never_queued = true},
    {NULL},
};
