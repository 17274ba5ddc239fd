/* The commands on all keys. SCAN visits one shard after another, and the rest hold them all. */
#include <sys/param.h>

#include "client.h"

/* Entries that are looked at between two yields, and in one SCAN. */
enum { SCAN_SLICE = 1024, MAX_SCAN_COUNT = 1 << 20 };

/* A match may take as long as the key's size times the pattern's. */
enum { MAX_PATTERN = 1024 };

struct scan {
    uint64_t cursor; /* a position in a shard's table, times the shard count, plus the shard */
    size_t wanted;   /* entries that are still to be looked at */
    struct text pattern;
    bool wants_strings;
    int64_t now;
    size_t found;
    struct replies keys;
};

static void count_keys(struct call *call)
{
    size_t sum = 0;

    for (unsigned id = 0; id < cache.shard_count; id++)
        sum += cache.shards[id]->store.table.count;
    reply_integer(call->out, (int64_t)sum);
}

static void flush(struct call *call)
{
    if (call->count > 1 ||
        (call->count == 1 && !text_is(call->args[0], "sync") && !text_is(call->args[0], "async"))) {
        reply_error(call->out, SYNTAX_ERROR);
        return;
    }
    for (unsigned id = 0; id < cache.shard_count; id++)
        store_flush(&cache.shards[id]->store);
    reply_ok(call->out);
}

static void get_random_key(struct call *call)
{
    const uint64_t first = weft_hash(&cache.secret, &call->shard->counts, sizeof(struct counts));
    const struct entry *entry = NULL;

    for (unsigned i = 0; i < cache.shard_count && !entry; i++)
        entry = store_sample(&cache.shards[(first / 2 + i) % cache.shard_count]->store);
    if (entry)
        reply_string(call->out, entry_key(entry));
    else
        reply_null(call->out);
}

static void consider(const struct entry *entry, void *argument)
{
    struct scan *scan = argument;

    scan->wanted -= scan->wanted > 0;
    if (scan->wants_strings && !entry_has_expired(entry, scan->now) &&
        text_matches(entry_key(entry), scan->pattern)) {
        if (!scan->keys.shortfall)
            reply_string(&scan->keys, entry_key(entry));
        scan->found++;
    }
}

static void scan_slice(struct shard *shard, void *argument)
{
    struct scan *scan = argument;
    const uint64_t position = scan->cursor / cache.shard_count % ((uint64_t)1 << POSITION_BITS);

    scan->now = shard->store.now;

    const uint64_t next =
        table_scan(&shard->store.table, position, MIN(scan->wanted, SCAN_SLICE), consider, scan);

    scan->cursor =
        next ? next * cache.shard_count + shard->id : (shard->id + 1) % cache.shard_count;
}

static struct scan scan_for(const struct call *call, size_t wanted, struct text pattern)
{
    return (struct scan){.wanted = wanted,
                         .pattern = pattern,
                         .wants_strings = true,
                         .keys = {.limit = call->out->limit, .budget = cache.all_buffers}};
}

/* If it returns false, it has replied. */
static bool run_scan(struct call *call, struct scan *scan)
{
    if (scan->pattern.size > MAX_PATTERN) {
        reply_error(call->out, "ERR a pattern may have at most %d bytes", MAX_PATTERN);
        return false;
    }
    while (visit_shard(call, (unsigned)(scan->cursor % cache.shard_count), scan_slice, scan) &&
           scan->cursor != 0 && scan->wanted > 0 && !scan->keys.shortfall)
        call->out->bytes.failed |= weft_yield() < 0;
    if (scan->keys.shortfall) {
        bytes_free(&scan->keys.bytes);
        reply_shortfall(call->out, scan->keys.shortfall);
    }
    return !scan->keys.shortfall;
}

static void reply_found(struct call *call, struct scan *scan)
{
    reply_array(call->out, scan->found);
    reply_elements(call->out, &scan->keys);
}

static void list_keys(struct call *call)
{
    struct scan scan = scan_for(call, SIZE_MAX, call->args[0]);

    if (run_scan(call, &scan))
        reply_found(call, &scan);
}

static bool parse_scan_option(struct call *call, size_t at, struct scan *scan)
{
    enum { MATCH, COUNT, TYPE };
    static const char *const names[] = {"match", "count", "type", NULL};
    const int option = at + 1 < call->count ? text_choose(call->args[at], names) : -1;
    int64_t count = 1;

    if (option == COUNT && !parse_integer(call, call->args[at + 1], &count))
        return false;
    if (option < 0 || count < 1) {
        reply_error(call->out, SYNTAX_ERROR);
        return false;
    }
    if (option == MATCH)
        scan->pattern = call->args[at + 1];
    else if (option == COUNT)
        scan->wanted = (size_t)MIN(count, MAX_SCAN_COUNT);
    else
        scan->wants_strings = text_is(call->args[at + 1], "string");
    return true;
}

static void scan_keys(struct call *call)
{
    struct scan scan = scan_for(call, 10, text_of("*"));
    char digits[INTEGER_SIZE];
    int64_t cursor;

    if (!text_to_integer(call->args[0], &cursor)) {
        reply_error(call->out, "ERR invalid cursor");
        return;
    }
    for (size_t i = 1; i < call->count; i += 2)
        if (!parse_scan_option(call, i, &scan))
            return;
    scan.cursor = (uint64_t)cursor;
    if (!run_scan(call, &scan))
        return;
    reply_array(call->out, 2);
    reply_string_always(call->out,
                        (struct text){digits, integer_to_text((int64_t)scan.cursor, digits)});
    reply_found(call, &scan);
}

const struct command keyspace_commands[] = {
    {"dbsize", 1, ALL_KEYS, count_keys},
    {"flushall", -1, ALL_KEYS, flush, .writes = true},
    {"flushdb", -1, ALL_KEYS, flush, .writes = true},
    {"randomkey", 1, ALL_KEYS, get_random_key},
    {"keys", 2, ALL_KEYS, list_keys},
    {"scan", -2, AT_HOME, scan_keys},
    {NULL},
};
