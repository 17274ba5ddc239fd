/* Finding a request's command, and the small steps that commands share. */
#include <stdio.h>
#include <stdlib.h>

#include "batch.h"

enum { INDEX_BITS = 8, INDEX_SIZE = 1 << INDEX_BITS, MAX_NAME = 16, MAX_QUOTED = 128 };

static const struct command *const tables[] = {
    string_commands,  expiry_commands,      key_commands,    keyspace_commands,
    session_commands, transaction_commands, server_commands, NULL,
};

/* With linear probing. */
static struct named {
    unsigned __int128 letters;
    const struct command *command;
} by_name[INDEX_SIZE];

/* Only a letter's two cases give that letter, and every command's name is of letters alone. */
static inline unsigned __int128 pack(struct text name)
{
    unsigned __int128 letters = 0;

    for (size_t i = 0; i < name.size; i++)
        letters = letters << 8 | (uint8_t)(name.data[i] | ' ');
    return letters;
}

/* Where the name is, or would go. */
static inline struct named *place_of(unsigned __int128 letters)
{
    size_t index = (uint64_t)letters * UINT64_C(0x9e3779b97f4a7c15) >> (64 - INDEX_BITS);

    while (by_name[index].letters != letters && by_name[index].command)
        index = (index + 1) % INDEX_SIZE;
    return &by_name[index];
}

void commands_index(void)
{
    for (const struct command *const *table = tables; *table; table++) {
        for (const struct command *command = *table; command->name; command++) {
            const unsigned __int128 letters = pack(text_of(command->name));

            *place_of(letters) = (struct named){letters, command};
        }
    }
}

const struct command *command_named(struct text name)
{
    return name.size <= MAX_NAME ? place_of(pack(name))->command : NULL;
}

const struct command *command_next(size_t *position)
{
    while (*position < INDEX_SIZE)
        if (by_name[(*position)++].command)
            return by_name[*position - 1].command;
    return NULL;
}

__attribute__((cold)) static void reply_unknown(struct replies *out, const struct text *words,
                                                size_t count)
{
    char quoted[MAX_QUOTED + sizeof "'' "] = "";
    size_t size = 0;

    for (size_t i = 1; i < count && size < MAX_QUOTED; i++)
        size += (size_t)sprintf(quoted + size, "'%.*s' ", TEXT_START(words[i], MAX_QUOTED - size));
    reply_error(out, "ERR unknown command '%.*s', with args beginning with: %s",
                TEXT_START(words[0], MAX_QUOTED), quoted);
}

static const char *member_name(const struct command *member)
{
    return strchr(member->name, '|') + 1;
}

__attribute__((noinline)) static const struct command *
member_for(const struct command *family, struct text name, struct replies *error)
{
    char capitals[MAX_NAME + 1] = "";

    for (const struct command *member = family->members; member->name; member++)
        if (text_is(name, member_name(member)))
            return member;
    for (size_t i = 0; family->name[i]; i++)
        capitals[i] = (char)(family->name[i] - 'a' + 'A');
    reply_error(error, "ERR unknown subcommand '%.*s'. Try %s HELP.", TEXT_START(name, MAX_QUOTED),
                capitals);
    return NULL;
}

const struct command *command_for(const struct text *words, size_t count, struct replies *error)
{
    const struct command *command = command_named(words[0]);

    if (!command)
        reply_unknown(error, words, count);
    else if (command->routing == FAMILY && count > 1)
        command = member_for(command, words[1], error);
    if (!command || command_takes(command, count))
        return command;
    reply_wrong_arity(error, command);
    return NULL;
}

void reply_wrong_arity(struct replies *out, const struct command *command)
{
    reply_error(out, "ERR wrong number of arguments for '%s' command", command->name);
}

void command_help(struct call *call)
{
    const char *const name = call->command->name;
    const struct command *members = command_named((struct text){name, strcspn(name, "|")})->members;
    size_t count = 0;

    while (members[count].name)
        count++;
    reply_array(call->out, count + 1);
    reply_status(call->out, "The subcommands are:");
    for (size_t i = 0; i < count; i++)
        reply_status(call->out, member_name(&members[i]));
}

bool parse_integer(struct call *call, struct text text, int64_t *out)
{
    if (text_to_integer(text, out))
        return true;
    reply_error(call->out, NOT_AN_INTEGER);
    return false;
}

bool parse_database(struct call *call, struct text text)
{
    int64_t index;

    if (!parse_integer(call, text, &index))
        return false;
    if (index != 0)
        reply_error(call->out, "ERR DB index is out of range");
    return index == 0;
}

void reply_not_stored(struct replies *out, struct text key)
{
    if (key.size > MAX_KEY)
        reply_error(out, "ERR a key must be shorter than 1 MiB");
    else
        reply_error(out, "OOM the value does not fit in a shard's share of --max-memory, or the "
                         "system has no memory");
}

char *put_value(struct call *call, size_t size, int64_t expiry, bool keep)
{
    char *value = store_put(&call->shard->store, &call->key, size, expiry, keep);

    if (!value)
        reply_not_stored(call->out, call->key.text);
    return value;
}

bool visit_shard(struct call *call, unsigned id, shard_function *fn, void *arg)
{
    if (call->batch->held.count > 0)
        fn(cache.shards[id], arg);
    else if (shards_visit((struct shard_list){&id, 1}, fn, arg) < 0)
        call->out->bytes.failed = true;
    return !call->out->bytes.failed;
}

void call_each_reactor(struct call *call, int (*fn)(void *arg), void *arg)
{
    for (unsigned id = 0; id < cache.shard_count; id++)
        if (weft_call_on(id, fn, arg, NULL, WEFT_FOREVER) < 0)
            call->out->bytes.failed = true;
}
