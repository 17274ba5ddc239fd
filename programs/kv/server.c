/* The commands that describe the server. */
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "command.h"

#define EVICTION_POLICY "allkeys-lru"
#define NUMBER(value) WEFT_TEXT("%" PRIu64, (uint64_t)(value))

struct totals {
    struct counts counts;
    uint64_t keys;
    uint64_t expiring;
    uint64_t memory;
    uint64_t evicted;
    uint64_t expired;
    uint64_t hits;
    uint64_t misses;
};

struct field {
    const char *name;
    const char *value; /* for INFO, NULL makes the name a section's */
};

static int add_own_counts(void *argument)
{
    const struct shard *shard = weft_local_get(cache.own_shard);
    struct totals *sum = argument;

    sum->counts.clients += shard->counts.clients;
    sum->counts.evicted_clients += shard->counts.evicted_clients;
    sum->counts.connections += shard->counts.connections;
    sum->counts.commands += shard->counts.commands;
    sum->counts.batches += shard->counts.batches;
    return 0;
}

static void add_store(struct shard *shard, void *argument)
{
    struct totals *sum = argument;

    sum->hits += shard->store.hits;
    sum->misses += shard->store.misses;
    sum->keys += shard->store.table.count;
    sum->expiring += shard->store.expiring;
    sum->memory += store_memory(&shard->store);
    sum->evicted += shard->store.evicted;
    sum->expired += shard->store.expired;
}

static bool wants_section(const struct call *call, const char *section)
{
    static const char *const every[] = {"all", "default", "everything", NULL};

    for (size_t i = 0; i < call->count; i++)
        if (text_choose(call->args[i], every) >= 0 ||
            (call->args[i].size == strlen(section) &&
             strncasecmp(call->args[i].data, section, call->args[i].size) == 0))
            return true;
    return call->count == 0;
}

static void reply_sections(struct call *call, const struct field *fields)
{
    struct bytes text = {0};
    bool wanted = false;

    for (const struct field *field = fields; field->name; field++) {
        const char *line = field->value
                               ? WEFT_TEXT("%s:%s\r\n", field->name, field->value)
                               : WEFT_TEXT("%s# %s\r\n", text.size > 0 ? "\r\n" : "", field->name);

        if (!field->value)
            wanted = wants_section(call, field->name);
        if (wanted)
            bytes_append(&text, line, strlen(line));
    }
    reply_verbatim(call->out, bytes_text(&text));
    call->out->bytes.failed |= text.failed;
    bytes_free(&text);
}

static void get_info(struct call *call)
{
    struct totals sum = {0};

    call_each_reactor(call, add_own_counts, &sum);
    for (unsigned id = 0; id < cache.shard_count; id++)
        visit_shard(call, id, add_store, &sum);

    const struct field fields[] = {
        {"Server"},
        {"redis_version", REDIS_VERSION},
        {"server_name", "weft-kv"},
        {"redis_mode", "standalone"},
        {"process_id", NUMBER(getpid())},
        {"uptime_in_seconds", NUMBER((weft_now() - cache.started) / WEFT_SECOND)},
        {"shards", NUMBER(cache.shard_count)},
        {"Clients"},
        {"connected_clients", NUMBER(sum.counts.clients)},
        {"blocked_clients", "0"},
        {"Memory"},
        {"used_memory", NUMBER(sum.memory)},
        {"mem_clients_normal", NUMBER(bytes_in_use)},
        {"maxmemory", NUMBER(cache.max_memory)},
        {"maxmemory_policy", EVICTION_POLICY},
        {"Persistence"},
        {"loading", "0"},
        {"rdb_bgsave_in_progress", "0"},
        {"aof_enabled", "0"},
        {"aof_rewrite_in_progress", "0"},
        {"Stats"},
        {"total_connections_received", NUMBER(sum.counts.connections)},
        {"total_commands_processed", NUMBER(sum.counts.commands)},
        {"cross_shard_batches", NUMBER(sum.counts.batches)},
        {"expired_keys", NUMBER(sum.expired)},
        {"evicted_keys", NUMBER(sum.evicted)},
        {"evicted_clients", NUMBER(sum.counts.evicted_clients)},
        {"keyspace_hits", NUMBER(sum.hits)},
        {"keyspace_misses", NUMBER(sum.misses)},
        {"Replication"},
        {"role", "master"},
        {"connected_slaves", "0"},
        {"Cluster"},
        {"cluster_enabled", "0"},
        {"Keyspace"},
        {sum.keys > 0 ? "db0" : NULL,
         WEFT_TEXT("keys=%" PRIu64 ",expires=%" PRIu64 ",avg_ttl=0", sum.keys, sum.expiring)},
        {NULL},
    };

    reply_sections(call, fields);
}

/* The name to give it in the reply, which is the client's own spelling, or an empty one. */
static struct text name_as_asked(const struct call *call, const char *name)
{
    for (size_t i = 1; i < call->count; i++) {
        if (text_is(call->args[i], name))
            return call->args[i];
        if (text_matches(text_of(name), call->args[i]))
            return text_of(name);
    }
    return text_of("");
}

static void get_config(struct call *call)
{
    const struct field settings[] = {
        {"maxmemory", NUMBER(cache.max_memory)},
        {"maxmemory-policy", EVICTION_POLICY},
        {"proto-max-bulk-len", NUMBER(cache.client_buffer)},
        {"timeout", NUMBER(cache.idle_timeout / WEFT_SECOND)},
        {"databases", "1"},
        {"save", ""},
        {"appendonly", "no"},
        {NULL},
    };
    struct replies pairs = {0};
    size_t count = 0;

    for (const struct field *setting = settings; setting->name; setting++) {
        const struct text name = name_as_asked(call, setting->name);

        if (name.size > 0) {
            reply_string_always(&pairs, name);
            reply_string_always(&pairs, text_of(setting->value));
            count++;
        }
    }
    reply_map(call->out, count);
    reply_elements(call->out, &pairs);
}

static void get_time(struct call *call)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    reply_array(call->out, 2);
    reply_string_always(call->out, text_of(NUMBER(now.tv_sec)));
    reply_string_always(call->out, text_of(NUMBER(now.tv_nsec / 1000)));
}

/* Its name, arity and flags, and its first key, last key and the step between them. */
static void describe(struct replies *out, const struct command *command)
{
    const bool has_keys = command_has_keys(command);

    reply_array(out, 6);
    reply_string_always(out, text_of(command->name));
    reply_integer(out, command->arity);
    reply_array(out, command->writes || has_keys);
    if (command->writes || has_keys)
        reply_status(out, command->writes ? "write" : "readonly");
    reply_integer(out, has_keys);
    reply_integer(out, command->key_stride ? -1 : has_keys + (command->routing == TOGETHER));
    reply_integer(out, command->key_stride ? command->key_stride : has_keys);
}

static size_t command_count(void)
{
    size_t count = 0;

    for (size_t position = 0; command_next(&position);)
        count++;
    return count;
}

static void count_commands(struct call *call)
{
    reply_integer(call->out, (int64_t)command_count());
}

/* The variant says whether to give only the names. */
static void list_commands(struct call *call)
{
    const struct command *command;

    reply_array(call->out, command_count());
    for (size_t position = 0; (command = command_next(&position));) {
        if (call->command->variant)
            reply_string_always(call->out, text_of(command->name));
        else
            describe(call->out, command);
    }
}

static void describe_commands(struct call *call)
{
    if (call->count == 1) {
        list_commands(call);
        return;
    }
    reply_array(call->out, call->count - 1);
    for (size_t i = 1; i < call->count; i++) {
        const struct command *command = command_named(call->args[i]);

        if (command)
            describe(call->out, command);
        else
            reply_null(call->out);
    }
}

static const struct command command_members[] = {
    {"command|count", 2, AT_HOME, count_commands},
    {"command|list", 2, AT_HOME, list_commands, .variant = true},
    {"command|info", -2, AT_HOME, describe_commands},
    {"command|help", 2, AT_HOME, command_help},
    {NULL},
};

static const struct command config_members[] = {
    {"config|get", -3, AT_HOME, get_config},
    {"config|help", 2, AT_HOME, command_help},
    {NULL},
};

const struct command server_commands[] = {
    {"info", -1, AT_HOME, get_info},
    {"time", 1, AT_HOME, get_time},
    {"command", -1, FAMILY, list_commands, .members = command_members},
    {"config", -2, FAMILY, .members = config_members},
    {NULL},
};
