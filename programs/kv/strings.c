/* The commands that read and write values: strings, and counters. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "command.h"

/* Room for any long double, written in full. */
enum { MAX_FLOAT_TEXT = 5 << 10 };

enum option {
    IF_ABSENT = 1,
    IF_PRESENT = 2,
    GET_OLD = 4,
    KEEP_TTL = 8,
    PERSIST = 16,
    EX = 32,
    PX = 64,
    EXAT = 128,
    PXAT = 256,
    CONDITIONS = IF_ABSENT | IF_PRESENT,
    TIMES = EX | PX | EXAT | PXAT,
    LIFETIMES = KEEP_TTL | PERSIST | TIMES,
};

struct options {
    unsigned given;
    struct text time;
};

/* `entry` may be NULL. */
static struct text value_of(const struct entry *entry)
{
    return entry ? entry_value(entry) : text_of("");
}

static inline const struct entry *find(struct call *call)
{
    return store_find(&call->shard->store, &call->key);
}

static inline bool put_text(struct call *call, struct text text, int64_t expiry)
{
    char *value = put_value(call, text.size, expiry, false);

    if (value)
        memcpy(value, text.data, text.size);
    return value;
}

/* Returns false if it was refused. The command must then change nothing, and may be run again. */
static inline bool reply_value(struct call *call, const struct entry *entry)
{
    if (entry)
        return reply_string(call->out, entry_value(entry));
    reply_null(call->out);
    return true;
}

/* Leaves only the error that was written at `error_at`, of what was written from `start`. */
static void keep_only_error(struct replies *out, size_t start, size_t error_at)
{
    if (out->bytes.failed)
        return;
    memmove(out->bytes.data + start, out->bytes.data + error_at, out->bytes.size - error_at);
    out->bytes.size -= error_at - start;
}

static bool parse_options(struct call *call, size_t first, unsigned allowed, struct options *out)
{
    static const char *const names[] = {"nx", "xx", "get",  "keepttl", "persist",
                                        "ex", "px", "exat", "pxat",    NULL};

    for (size_t i = first; i < call->count; i++) {
        const int bit = text_choose(call->args[i], names);
        const unsigned option = bit < 0 ? 0 : 1U << bit & allowed;
        const unsigned rivals = option & CONDITIONS  ? CONDITIONS
                                : option & LIFETIMES ? LIFETIMES
                                                     : 0;

        if (!option || (out->given & rivals & ~option) ||
            ((option & TIMES) && ++i == call->count)) {
            reply_error(call->out, SYNTAX_ERROR);
            return false;
        }
        if (option & TIMES)
            out->time = call->args[i];
        out->given |= option;
    }
    return true;
}

static bool expiry_from(struct call *call, const struct options *options, int64_t *expiry)
{
    const int unit = (options->given & (PX | PXAT) ? IN_MILLISECONDS : 0) |
                     (options->given & (EXAT | PXAT) ? SINCE_1970 : 0);

    *expiry = NO_EXPIRY;
    return !(options->given & TIMES) || parse_expiry(call, options->time, unit, true, expiry);
}

static void get(struct call *call)
{
    const struct entry *entry = look_up(call);

    if (__builtin_expect(entry && entry->value_size > MAX_PILED, 0) && call->out->may_share &&
        call->command->routing == ONE_KEY)
        reply_shared_string(call->out, store_buffer_of(entry), entry_value(entry));
    else
        reply_value(call, entry);
}

static void get_and_delete(struct call *call)
{
    if (reply_value(call, look_up(call)))
        store_delete(&call->shard->store, &call->key);
}

static void get_and_expire(struct call *call)
{
    struct options options = {0};
    int64_t expiry = NO_EXPIRY;

    if (!parse_options(call, 1, PERSIST | TIMES, &options))
        return;

    const struct entry *entry = look_up(call);
    const size_t start = call->out->bytes.size;

    if ((entry && !expiry_from(call, &options, &expiry)) || !reply_value(call, entry) || !entry ||
        !options.given)
        return;

    const size_t end = call->out->bytes.size;

    if (!set_expiry(call, entry, expiry))
        keep_only_error(call->out, start, end);
}

static void set_with(struct call *call, struct text value, const struct options *options)
{
    const unsigned given = options->given;
    int64_t expiry;

    if (!expiry_from(call, options, &expiry))
        return;

    const size_t start = call->out->bytes.size;
    const struct entry *old = given & GET_OLD ? look_up(call) : find(call);

    if ((given & GET_OLD) && !reply_value(call, old))
        return;

    const size_t end = call->out->bytes.size;
    const bool is_refused = given & (old ? IF_ABSENT : IF_PRESENT);

    if (!is_refused && !put_text(call, value, given & KEEP_TTL ? entry_expiry(old) : expiry))
        keep_only_error(call->out, start, end);
    else if (!(given & GET_OLD))
        (is_refused ? reply_null : reply_ok)(call->out);
}

static void set(struct call *call)
{
    struct options options = {.given = (unsigned)call->command->variant};

    if (call->count == 2 && !options.given) {
        if (put_text(call, call->args[1], NO_EXPIRY))
            reply_ok(call->out);
    } else if (parse_options(call, 2, CONDITIONS | GET_OLD | KEEP_TTL | TIMES, &options)) {
        set_with(call, call->args[1], &options);
    }
}

static void set_expiring(struct call *call)
{
    set_with(call, call->args[2],
             &(struct options){(unsigned)call->command->variant, call->args[1]});
}

static void set_if_absent(struct call *call)
{
    if (find(call))
        reply_integer(call->out, 0);
    else if (put_text(call, call->args[1], NO_EXPIRY))
        reply_integer(call->out, 1);
}

static void get_length(struct call *call)
{
    reply_integer(call->out, (int64_t)value_of(look_up(call)).size);
}

static void get_range(struct call *call)
{
    int64_t first;
    int64_t last;

    if (!parse_integer(call, call->args[1], &first) || !parse_integer(call, call->args[2], &last))
        return;

    const struct text value = value_of(look_up(call));
    const int64_t size = (int64_t)value.size;
    const int64_t start = first < 0 ? MAX(size + first, 0) : first;
    const int64_t end = MIN(last < 0 ? MAX(size + last, 0) : last, size - 1);
    const bool is_empty = start > end || (first < 0 && first > last);

    reply_string(call->out, is_empty
                                ? text_of("")
                                : (struct text){value.data + start, (size_t)(end - start + 1)});
}

/* Writes over the value or past its end, with zeros in any gap. */
static void write_at(struct call *call, const struct entry *entry, size_t offset, struct text text)
{
    const size_t old_size = value_of(entry).size;
    const size_t size = MAX(old_size, offset + text.size);

    if (size > cache.client_buffer) {
        reply_error(call->out, "ERR string exceeds maximum allowed size (proto-max-bulk-len)");
        return;
    }

    char *value = put_value(call, size, entry_expiry(entry), true);

    if (!value)
        return;
    if (offset > old_size)
        memset(value + old_size, 0, offset - old_size);
    memcpy(value + offset, text.data, text.size);
    reply_integer(call->out, (int64_t)size);
}

static void append(struct call *call)
{
    const struct entry *entry = find(call);

    write_at(call, entry, value_of(entry).size, call->args[1]);
}

static void set_range(struct call *call)
{
    int64_t offset;

    if (!parse_integer(call, call->args[1], &offset))
        return;
    if (offset < 0)
        reply_error(call->out, "ERR offset is out of range");
    else if (call->args[2].size == 0)
        reply_integer(call->out, (int64_t)value_of(find(call)).size);
    else
        write_at(call, find(call), (size_t)offset, call->args[2]);
}

/* The variant is the sign. */
static void increment(struct call *call)
{
    int64_t amount = 1;
    int64_t value = 0;
    char text[INTEGER_SIZE];

    if (call->count > 1 && !parse_integer(call, call->args[1], &amount))
        return;
    if (__builtin_mul_overflow(amount, call->command->variant, &amount)) {
        reply_error(call->out, "ERR decrement would overflow");
        return;
    }

    const struct entry *entry = find(call);

    if (entry && !parse_integer(call, entry_value(entry), &value))
        return;
    if (__builtin_add_overflow(value, amount, &value))
        reply_error(call->out, "ERR increment or decrement would overflow");
    else if (put_text(call, (struct text){text, integer_to_text(value, text)}, entry_expiry(entry)))
        reply_integer(call->out, value);
}

static bool parse_float(struct call *call, struct text text, long double *out)
{
    char string[MAX_FLOAT_TEXT];
    char *end = NULL;

    if (text.size > 0 && text.size < sizeof string && !isspace((uint8_t)text.data[0])) {
        *(char *)mempcpy(string, text.data, text.size) = '\0';
        errno = 0;
        *out = strtold(string, &end);
        if (end == string + text.size && !isnan(*out) &&
            (errno != ERANGE || (*out != 0 && !isinf(*out))))
            return true;
    }
    reply_error(call->out, "ERR value is not a valid float");
    return false;
}

static void increment_by_float(struct call *call)
{
    const struct entry *entry = find(call);
    long double value = 0;
    long double amount = 0;
    char string[MAX_FLOAT_TEXT];

    if ((entry && !parse_float(call, entry_value(entry), &value)) ||
        !parse_float(call, call->args[1], &amount))
        return;
    if (!isfinite(value + amount)) {
        reply_error(call->out, "ERR increment would produce NaN or Infinity");
        return;
    }

    struct text text = {string, (size_t)snprintf(string, sizeof string, "%.17Lf", value + amount)};

    while (string[text.size - 1] == '0')
        text.size--;
    text.size -= string[text.size - 1] == '.';
    if (text_is(text, "-0"))
        text = text_of("0");
    if (put_text(call, text, entry_expiry(entry)))
        reply_string_always(call->out, text);
}

const struct command string_commands[] = {
    {"get", 2, ONE_KEY, get},
    {"mget", -2, EACH_KEY, get, .key_stride = 1, .join = JOIN_ARRAY},
    {"getdel", 2, ONE_KEY, get_and_delete, .writes = true},
    {"getex", -2, ONE_KEY, get_and_expire, .writes = true},
    {"set", -3, ONE_KEY, set, .writes = true},
    {"mset", -3, EACH_KEY, set, .writes = true, .key_stride = 2, .join = JOIN_OK},
    {"getset", 3, ONE_KEY, set, .writes = true, .variant = GET_OLD},
    {"setex", 4, ONE_KEY, set_expiring, .writes = true, .variant = EX},
    {"psetex", 4, ONE_KEY, set_expiring, .writes = true, .variant = PX},
    {"setnx", 3, ONE_KEY, set_if_absent, .writes = true},
    {"strlen", 2, ONE_KEY, get_length},
    {"getrange", 4, ONE_KEY, get_range},
    {"substr", 4, ONE_KEY, get_range},
    {"append", 3, ONE_KEY, append, .writes = true},
    {"setrange", 4, ONE_KEY, set_range, .writes = true},
    {"incr", 2, ONE_KEY, increment, .writes = true, .variant = 1},
    {"incrby", 3, ONE_KEY, increment, .writes = true, .variant = 1},
    {"decr", 2, ONE_KEY, increment, .writes = true, .variant = -1},
    {"decrby", 3, ONE_KEY, increment, .writes = true, .variant = -1},
    {"incrbyfloat", 3, ONE_KEY, increment_by_float, .writes = true},
    {NULL},
};
