/* The commands that set and read when a key expires. A variant is the unit of their time. */
#include <sys/param.h>

#include "command.h"

enum { IF_NONE = 1, IF_ANY = 2, IF_LATER = 4, IF_SOONER = 8 };

bool parse_expiry(struct call *call, struct text text, int unit, bool must_be_positive,
                  int64_t *out)
{
    int64_t amount;

    if (!parse_integer(call, text, &amount))
        return false;
    if ((must_be_positive && amount <= 0) ||
        __builtin_mul_overflow(amount, unit & IN_MILLISECONDS ? 1 : 1000, &amount) ||
        __builtin_add_overflow(amount, unit & SINCE_1970 ? 0 : call->shard->store.now, out)) {
        reply_error(call->out, "ERR invalid expire time in '%s' command", call->command->name);
        return false;
    }
    *out = MAX(*out, NO_EXPIRY + 1);
    return true;
}

bool set_expiry(struct call *call, const struct entry *entry, int64_t expiry)
{
    if (expiry != NO_EXPIRY && expiry <= call->shard->store.now)
        return store_delete(&call->shard->store, &call->key);
    return put_value(call, entry_value(entry).size, expiry, true);
}

static bool parse_conditions(struct call *call, unsigned *conditions)
{
    static const char *const names[] = {"nx", "xx", "gt", "lt", NULL};

    for (size_t i = 2; i < call->count; i++) {
        const int bit = text_choose(call->args[i], names);

        if (bit < 0) {
            reply_error(call->out, "ERR Unsupported option %.*s", TEXT_START(call->args[i], 256));
            return false;
        }
        *conditions |= 1U << bit;
    }

    const char *rivals = (*conditions & IF_NONE) && *conditions != IF_NONE ? "NX and XX, GT or LT"
                         : (*conditions & IF_LATER) && (*conditions & IF_SOONER) ? "GT and LT"
                                                                                 : NULL;

    if (rivals)
        reply_error(call->out, "ERR %s options at the same time are not compatible", rivals);
    return !rivals;
}

static unsigned conditions_met(int64_t old, int64_t new)
{
    if (old == NO_EXPIRY)
        return IF_NONE | IF_SOONER;
    return IF_ANY | (new > old ? IF_LATER : 0) | (new < old ? IF_SOONER : 0);
}

static void expire(struct call *call)
{
    unsigned conditions = 0;
    int64_t expiry;

    if (!parse_conditions(call, &conditions) ||
        !parse_expiry(call, call->args[1], call->command->variant, false, &expiry))
        return;

    const struct entry *entry = store_find(&call->shard->store, &call->key);

    if (!entry || (conditions & ~conditions_met(entry_expiry(entry), expiry)))
        reply_integer(call->out, 0);
    else if (set_expiry(call, entry, expiry))
        reply_integer(call->out, 1);
}

static void persist(struct call *call)
{
    const struct entry *entry = store_find(&call->shard->store, &call->key);

    if (!entry || !entry->expires)
        reply_integer(call->out, 0);
    else if (set_expiry(call, entry, NO_EXPIRY))
        reply_integer(call->out, 1);
}

static void get_expiry(struct call *call)
{
    const struct entry *entry = look_up(call);
    const int unit = call->command->variant;
    const int64_t time = entry_expiry(entry) - (unit & SINCE_1970 ? 0 : call->shard->store.now);

    if (!entry || !entry->expires)
        reply_integer(call->out, entry ? -1 : -2);
    else
        reply_integer(call->out,
                      unit & IN_MILLISECONDS ? time : time / 1000 + (time % 1000 >= 500));
}

const struct command expiry_commands[] = {
    {"expire", -3, ONE_KEY, expire, .writes = true},
    {"pexpire", -3, ONE_KEY, expire, .writes = true, .variant = IN_MILLISECONDS},
    {"expireat", -3, ONE_KEY, expire, .writes = true, .variant = SINCE_1970},
    {"pexpireat", -3, ONE_KEY, expire, .writes = true, .variant = IN_MILLISECONDS | SINCE_1970},
    {"persist", 2, ONE_KEY, persist, .writes = true},
    {"ttl", 2, ONE_KEY, get_expiry},
    {"pttl", 2, ONE_KEY, get_expiry, .variant = IN_MILLISECONDS},
    {"expiretime", 2, ONE_KEY, get_expiry, .variant = SINCE_1970},
    {"pexpiretime", 2, ONE_KEY, get_expiry, .variant = IN_MILLISECONDS | SINCE_1970},
    {NULL},
};
