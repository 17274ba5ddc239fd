/*
 * Clients that send one command at a time would each wait alone, for memory or for another core.
 * So the lone commands of a turn share a batch, which a fiber runs once the handlers have returned.
 * A handler needs no stack meanwhile.
 */
#include <stdlib.h>

#include "client.h"

enum { MAX_SEATS = 256, MAX_GATHERED_REQUEST = 2 << 10, GATHERED_BYTES = 32 << 10 };

struct seat {
    struct client *client; /* NULL if it has left */
    struct text request;
};

/*
 * It never waits for one client. What cannot be written at once is left to that one's handler, and
 * so is a request whose reply must wait for room.
 */
static void deliver(struct batch *batch, size_t index, struct text reply)
{
    const struct seat *seat = (struct seat *)(void *)batch->seats.data + index;
    struct client *const client = seat->client;

    if (!client)
        return;
    client->seat = NULL;
    weft_cond_signal(&client->answered);
    client->must_retry = !reply.data;
    if (client->must_retry)
        bytes_append(&client->unfinished, seat->request.data, seat->request.size);
    if (batch->out.bytes.failed || client->unfinished.failed || !output_offer(client, reply) ||
        (batch->out.shared.buffer && !output_offer_shared(client, batch->out.shared)))
        weft_abort(client->conn);
    else if (client->unsent.size > 0 || client->must_retry)
        weft_wake(client->conn);
    checkpoint_after(reply.size);
}

static int run_gathered(void *argument)
{
    struct batch *batch = argument;

    if (batch->home->gathering == batch)
        batch->home->gathering = NULL;
    batch_run_apart(batch, batch->seats.size / sizeof(struct seat), deliver);
    batch_give_back(batch);
    return 0;
}

/* Its seats and its requests never move, since their room is reserved. */
static struct batch *begin_gathering(struct shard *home)
{
    struct batch *batch = batch_take(home, NULL);

    if (!batch)
        return NULL;
    batch->seats.size = batch->requests.size = 0;
    if (bytes_reserve(&batch->seats, MAX_SEATS * sizeof(struct seat)) &&
        bytes_reserve(&batch->requests, GATHERED_BYTES) &&
        weft_spawn_with(NULL, run_gathered, batch, &(weft_spawn_options){.name = "batch"}) == 0)
        return home->gathering = batch;
    batch_give_back(batch);
    return NULL;
}

static inline bool has_room(const struct batch *batch, struct text request)
{
    return batch && batch->seats.size < MAX_SEATS * sizeof(struct seat) &&
           batch->requests.size + request.size <= GATHERED_BYTES;
}

bool gather(struct client *client, struct text input)
{
    struct shard *home = client->home;

    if (input.size > MAX_GATHERED_REQUEST || request_is_inline(input) || client->queuing ||
        client->unfinished.size > 0 || client->unsent.size > 0 || weft_stopping())
        return false;

    struct batch *batch =
        has_room(home->gathering, input) ? home->gathering : begin_gathering(home);

    if (!batch)
        return false;

    struct parser *parser = &batch->parser;
    const size_t first_word = parser_word_count(parser);
    const struct text copy = {
        memcpy(batch->requests.data + batch->requests.size, input.data, input.size), input.size};
    const bool is_lone = request_parse(parser, copy, &(struct progress){0}) == (ssize_t)copy.size;
    const size_t count = parser_word_count(parser) - first_word;
    const struct command *command =
        is_lone && count > 0 ? command_named(parser_words(parser)[first_word]) : NULL;
    const bool is_fit = command && command->routing == ONE_KEY && command_takes(command, count);

    batch->out.resp3 = client->resp3;
    if (is_fit)
        batch_plan(batch, &(struct request){command, first_word + 1, count - 1});
    if (!is_fit || batch->out.bytes.failed) {
        parser->words.size = first_word * sizeof(struct text);
        return false;
    }

    struct seat *seat = bytes_extend(&batch->seats, sizeof *seat);

    *seat = (struct seat){client, copy};
    client->seat = &seat->client;
    client->last_command = command;
    home->counts.commands++;
    batch->requests.size += copy.size;
    return true;
}
