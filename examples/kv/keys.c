/*
 * The commands on keys as such. Those with several keys visit each key's shard in turn, which is
 * atomic if they all have the same one.
 */
#include <stdlib.h>

#include "command.h"

enum outcome { DONE, ABSENT, PRESENT, NO_ROOM, UNREACHED };

/* A value on its way to a key. */
struct transfer {
    struct key key;
    struct text value;
    int64_t expiry;
    bool replaces;
    struct bytes copy; /* where `value` is, if it came from another key */
    enum outcome outcome;
};

static void delete_key(struct call *call)
{
    reply_integer(call->out, store_delete(&call->shard->store, &call->key));
}

static void count_key(struct call *call)
{
    reply_integer(call->out, look_up(call) != NULL);
}

static void get_type(struct call *call)
{
    reply_status(call->out, look_up(call) ? "string" : "none");
}

static void check_absent(struct shard *shard, void *argument)
{
    struct transfer *transfer = argument;

    transfer->outcome = store_find(&shard->store, &transfer->key) ? PRESENT : DONE;
}

static void fetch(struct shard *shard, void *argument)
{
    struct transfer *transfer = argument;
    const struct entry *entry = store_find(&shard->store, &transfer->key);

    if (entry)
        bytes_append(&transfer->copy, entry_value(entry).data, entry_value(entry).size);
    transfer->value = bytes_text(&transfer->copy);
    transfer->expiry = entry_expiry(entry);
    transfer->outcome = !entry ? ABSENT : transfer->copy.failed ? NO_ROOM : DONE;
}

static void deposit(struct shard *shard, void *argument)
{
    struct transfer *transfer = argument;

    check_absent(shard, transfer);
    if (transfer->outcome == PRESENT && !transfer->replaces)
        return;

    char *value =
        store_put(&shard->store, &transfer->key, transfer->value.size, transfer->expiry, false);

    if (value)
        memcpy(value, transfer->value.data, transfer->value.size);
    transfer->outcome = value ? DONE : NO_ROOM;
}

/* If the key has been written since the fetch, that write counts as the later one, and stays. */
static void remove_if_unchanged(struct shard *shard, void *argument)
{
    struct transfer *transfer = argument;
    const struct entry *entry = store_find(&shard->store, &transfer->key);

    if (entry && text_equal(entry_value(entry), transfer->value) &&
        entry_expiry(entry) == transfer->expiry)
        store_delete(&shard->store, &transfer->key);
}

/* Returns whether the step is DONE. */
static bool at_key(struct call *call, struct text key, void (*step)(struct shard *shard, void *arg),
                   struct transfer *transfer)
{
    transfer->key = key_make(&cache.secret, key);
    if (!visit_shard(call, shard_owner(&transfer->key), step, transfer))
        transfer->outcome = UNREACHED;
    return transfer->outcome == DONE;
}

static void conclude(struct call *call, struct transfer *transfer)
{
    if (transfer->outcome == NO_ROOM)
        reply_not_stored(call->out, transfer->key.text);
    else
        reply_integer(call->out, transfer->outcome == DONE);
}

/* The variant says whether it replaces. */
static void rename_key(struct call *call)
{
    struct transfer transfer = {.replaces = call->command->variant};

    if (at_key(call, call->args[0], fetch, &transfer) &&
        at_key(call, call->args[1], deposit, &transfer) &&
        !text_equal(call->args[0], call->args[1]))
        at_key(call, call->args[0], remove_if_unchanged, &transfer);
    if (transfer.outcome == ABSENT)
        reply_error(call->out, "ERR no such key");
    else if (transfer.outcome == DONE && transfer.replaces)
        reply_ok(call->out);
    else
        conclude(call, &transfer);
    bytes_free(&transfer.copy);
}

static void copy_key(struct call *call)
{
    struct transfer transfer = {0};

    for (size_t i = 2; i < call->count; i++) {
        if (text_is(call->args[i], "replace")) {
            transfer.replaces = true;
        } else if (!text_is(call->args[i], "db") || ++i == call->count) {
            reply_error(call->out, SYNTAX_ERROR);
            return;
        } else if (!parse_database(call, call->args[i])) {
            return;
        }
    }
    if (text_equal(call->args[0], call->args[1])) {
        reply_error(call->out, "ERR source and destination objects are the same");
        return;
    }
    if (at_key(call, call->args[0], fetch, &transfer))
        at_key(call, call->args[1], deposit, &transfer);
    conclude(call, &transfer);
    bytes_free(&transfer.copy);
}

struct pair {
    struct text key;
    struct text value;
};

/* By key, and then as they stood in the request. */
static int compare_pairs(const void *first, const void *second)
{
    const struct pair *a = *(const struct pair *const *)first;
    const struct pair *b = *(const struct pair *const *)second;

    if (a->key.size != b->key.size)
        return a->key.size < b->key.size ? -1 : 1;

    const int order = memcmp(a->key.data, b->key.data, a->key.size);

    return order ? order : (a > b) - (a < b);
}

/*
 * Another client may set a key after it was checked. That key is left alone, and those before it
 * are taken back. All take their keys in one order, so of two that collide, one succeeds.
 */
static void claim_all(struct call *call, const struct pair **pairs, size_t count,
                      struct transfer *transfer)
{
    size_t claimed = 0;

    qsort(pairs, count, sizeof(const struct pair *), compare_pairs);
    for (size_t i = 0; i < count && transfer->outcome == DONE; i++) {
        if (i + 1 < count && text_equal(pairs[i]->key, pairs[i + 1]->key))
            continue;
        transfer->value = pairs[i]->value;
        if (at_key(call, pairs[i]->key, deposit, transfer))
            pairs[claimed++] = pairs[i];
    }
    while (transfer->outcome != DONE && claimed-- > 0)
        at_key(call, pairs[claimed]->key, remove_if_unchanged,
               &(struct transfer){.value = pairs[claimed]->value});
}

static void set_all_if_absent(struct call *call)
{
    const size_t count = call->count / 2;
    const struct pair **pairs = calloc(count, sizeof(const struct pair *));
    struct transfer transfer = {.outcome = pairs ? DONE : NO_ROOM};

    for (size_t i = 0; i < count && transfer.outcome == DONE; i++) {
        pairs[i] = (const struct pair *)(const void *)&call->args[2 * i];
        at_key(call, pairs[i]->key, check_absent, &transfer);
    }
    if (transfer.outcome == DONE)
        claim_all(call, pairs, count, &transfer);
    conclude(call, &transfer);
    free(pairs);
}

const struct command key_commands[] = {
    {"del", -2, EACH_KEY, delete_key, .writes = true, .key_stride = 1, .join = JOIN_SUM},
    {"unlink", -2, EACH_KEY, delete_key, .writes = true, .key_stride = 1, .join = JOIN_SUM},
    {"exists", -2, EACH_KEY, count_key, .key_stride = 1, .join = JOIN_SUM},
    {"touch", -2, EACH_KEY, count_key, .key_stride = 1, .join = JOIN_SUM},
    {"type", 2, ONE_KEY, get_type},
    {"rename", 3, TOGETHER, rename_key, .writes = true, .variant = true},
    {"renamenx", 3, TOGETHER, rename_key, .writes = true},
    {"copy", -3, TOGETHER, copy_key, .writes = true},
    {"msetnx", -3, TOGETHER, set_all_if_absent, .writes = true, .key_stride = 2},
    {NULL},
};
