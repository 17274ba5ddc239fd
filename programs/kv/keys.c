/* The commands on keys as such. One that is routed TOGETHER has the stores of all its keys. */
#include "command.h"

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

/* A key, and the store that it belongs in. */
struct location {
    struct key key;
    struct store *store;
};

static struct location locate(struct text text)
{
    const struct key key = key_make(&cache.secret, text);

    return (struct location){key, &cache.shards[shard_owner(&key)]->store};
}

static const struct entry *find_key(struct text text)
{
    const struct location location = locate(text);

    return store_find(location.store, &location.key);
}

static void remove_key(struct text text)
{
    const struct location location = locate(text);

    store_delete(location.store, &location.key);
}

/* If it returns false, it has replied. */
static bool put_key(struct call *call, struct text key, struct text value, int64_t expiry)
{
    const struct location location = locate(key);
    char *stored = store_put(location.store, &location.key, value.size, expiry, false);

    if (stored)
        memcpy(stored, value.data, value.size);
    else
        reply_not_stored(call->out, key);
    return stored;
}

/* Copies the first key to the second. If it returns false, it has replied. */
static bool copy_value(struct call *call)
{
    const struct entry *source = find_key(call->args[0]);
    const int64_t expiry = entry_expiry(source);
    struct bytes value = {0}; /* since entries move when the target is written */
    bool is_copied = false;

    bytes_append(&value, entry_value(source).data, entry_value(source).size);
    if (value.data)
        is_copied = put_key(call, call->args[1], bytes_text(&value), expiry);
    else
        reply_not_stored(call->out, call->args[1]);
    bytes_free(&value);
    return is_copied;
}

/* The variant says whether it replaces. */
static void rename_key(struct call *call)
{
    const bool replaces = call->command->variant;

    if (!find_key(call->args[0])) {
        reply_error(call->out, "ERR no such key");
    } else if (!replaces && find_key(call->args[1])) {
        reply_integer(call->out, 0);
    } else if (copy_value(call)) {
        if (!text_equal(call->args[0], call->args[1]))
            remove_key(call->args[0]);
        if (replaces)
            reply_ok(call->out);
        else
            reply_integer(call->out, 1);
    }
}

static void copy_key(struct call *call)
{
    bool replaces = false;

    for (size_t i = 2; i < call->count; i++) {
        if (text_is(call->args[i], "replace")) {
            replaces = true;
        } else if (!text_is(call->args[i], "db") || ++i == call->count) {
            reply_error(call->out, SYNTAX_ERROR);
            return;
        } else if (!parse_database(call, call->args[i])) {
            return;
        }
    }
    if (text_equal(call->args[0], call->args[1]))
        reply_error(call->out, "ERR source and destination objects are the same");
    else if (!find_key(call->args[0]) || (!replaces && find_key(call->args[1])))
        reply_integer(call->out, 0);
    else if (copy_value(call))
        reply_integer(call->out, 1);
}

static void set_all_if_absent(struct call *call)
{
    for (size_t i = 0; i < call->count; i += 2) {
        if (find_key(call->args[i])) {
            reply_integer(call->out, 0);
            return;
        }
    }
    for (size_t i = 0; i < call->count; i += 2) {
        if (!put_key(call, call->args[i], call->args[i + 1], NO_EXPIRY)) {
            for (size_t undone = 0; undone < i; undone += 2)
                remove_key(call->args[undone]);
            return;
        }
    }
    reply_integer(call->out, 1);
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
