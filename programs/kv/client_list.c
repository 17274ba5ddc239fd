/* CLIENT INFO and CLIENT LIST, with the fields of Redis 7.0. */
#include <inttypes.h>

#include "client.h"

struct listing {
    const struct text *ids; /* if there are any, only those clients are wanted */
    size_t id_count;
    struct bytes lines;
};

static void add_text(struct bytes *lines, const char *text)
{
    bytes_append(lines, text, strlen(text));
}

static void describe(struct bytes *lines, const struct client *client)
{
    const weft_time now = weft_now_coarse();
    const struct bytes *input = &client->unfinished;
    weft_address peer = {0};
    weft_address local = {0};
    char text[2][WEFT_ADDRESS_TEXT_SIZE];

    weft_peer_address(client->conn, &peer);
    weft_local_address(client->conn, &local);
    add_text(lines,
             WEFT_TEXT("id=%" PRIu64 " addr=%s laddr=%s fd=-1 name=", client->id,
                       weft_address_format(&peer, text[0]), weft_address_format(&local, text[1])));
    bytes_append(lines, client->name.data, client->name.size);
    add_text(lines, WEFT_TEXT(" age=%" PRId64 " idle=%" PRId64
                              " flags=%s db=0 sub=0 psub=0 ssub=0 multi=%zd",
                              (now - client->connected_at) / WEFT_SECOND,
                              (now - client->heard_at) / WEFT_SECOND, client->queuing ? "x" : "N",
                              client->queuing ? (ssize_t)client->queued_commands : -1));
    add_text(lines, WEFT_TEXT(" qbuf=%zu qbuf-free=%zu argv-mem=0 multi-mem=%zu rbs=0 rbp=0 obl=0 "
                              "oll=0 omem=%zu tot-mem=%zu",
                              input->size, input->capacity - input->size, client->queue.size,
                              client->unsent.size - client->unsent_start,
                              sizeof *client + input->capacity + client->queue.capacity +
                                  client->unsent.capacity));
    add_text(lines, WEFT_TEXT(" events=%s cmd=%s user=default redir=-1 resp=%d\n",
                              client->unsent.size > 0 ? "rw" : "r",
                              client->last_command ? client->last_command->name : "NULL",
                              client->resp3 ? 3 : 2));
}

static bool is_wanted(const struct listing *listing, const struct client *client)
{
    char digits[INTEGER_SIZE];
    const struct text id = {digits, integer_to_text((int64_t)client->id, digits)};

    for (size_t i = 0; i < listing->id_count; i++)
        if (text_equal(listing->ids[i], id))
            return true;
    return listing->id_count == 0;
}

static int list_own_clients(void *argument)
{
    struct listing *listing = argument;
    const struct shard *own = weft_local_get(cache.own_shard);
    const struct client *client;

    TAILQ_FOREACH(client, &own->clients, link)
    {
        if (is_wanted(listing, client))
            describe(&listing->lines, client);
    }
    return 0;
}

static void reply_lines(struct call *call, struct bytes *lines)
{
    reply_verbatim(call->out, bytes_text(lines));
    call->out->bytes.failed |= lines->failed;
    bytes_free(lines);
}

void client_info(struct call *call)
{
    struct bytes line = {0};

    describe(&line, call->batch->client);
    reply_lines(call, &line);
}

/* If it returns false, it has replied. */
static bool parse_filter(struct call *call, struct listing *listing)
{
    static const char *const types[] = {"normal", "master", "replica", "slave", "pubsub", NULL};
    int64_t id;

    if (call->count == 3 && text_is(call->args[1], "type")) {
        const int type = text_choose(call->args[2], types);

        if (type < 0)
            reply_error(call->out, "ERR Unknown client type '%.*s'",
                        TEXT_START(call->args[2], 256));
        else if (type > 0)
            reply_verbatim(call->out, text_of(""));
        return type == 0;
    }
    if (call->count < 3 || !text_is(call->args[1], "id")) {
        reply_error(call->out, SYNTAX_ERROR);
        return false;
    }
    *listing = (struct listing){call->args + 2, call->count - 2};
    for (size_t i = 0; i < listing->id_count; i++) {
        if (!text_to_integer(listing->ids[i], &id)) {
            reply_error(call->out, "ERR Invalid client ID");
            return false;
        }
    }
    return true;
}

void client_list(struct call *call)
{
    struct listing listing = {0};

    if (call->count > 1 && !parse_filter(call, &listing))
        return;
    call_each_reactor(call, list_own_clients, &listing);
    reply_lines(call, &listing.lines);
}
