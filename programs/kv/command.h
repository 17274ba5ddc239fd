/* What a command is, and the tables of them. Each file of commands ends with its own table. */
#pragma once

#include "reply.h"
#include "visit.h"

/* Whose behaviour the commands follow. Libraries choose what to send by it. */
#define REDIS_VERSION "7.0.0"

/* One run of a command's function. All that it points to is valid until the function returns. */
struct call {
    const struct command *command;
    const struct text *args; /* those after the name; for EACH_KEY, one key's share of them */
    size_t count;
    struct key key; /* the first argument, if the command has keys */
    struct shard *shard;
    struct replies *out;
    struct batch *batch; /* if it runs at home; otherwise NULL, since it may be another reactor's */
};

typedef void command_function(struct call *call);

enum routing {
    AT_HOME,  /* on the client's reactor, after all that came before it */
    ALL_KEYS, /* the same, while it holds every shard */
    FAMILY,   /* the first argument names one of its `members` */
    ONE_KEY,  /* on the owner of its first argument */
    EACH_KEY, /* once for each key, on its owner, and all as one atomic step */
    TOGETHER, /* on the owner of all its keys, or else at home while it holds their shards */
};

/* How the replies for EACH_KEY become one. */
enum join { JOIN_ARRAY, JOIN_SUM, JOIN_OK };

struct command {
    const char *name; /* in lower case. A member's is "family|member" */
    int arity;        /* words, with the name; if negative, the least */
    enum routing routing;
    command_function *run;
    bool writes;
    bool is_never_queued; /* by MULTI */
    uint8_t key_stride;   /* if every so many arguments, to the last, is a key */
    enum join join;
    int variant; /* tells apart the commands that share a function */
    const struct command *members;
};

/* Each ends with a zeroed entry. */
extern const struct command string_commands[], expiry_commands[], key_commands[],
    keyspace_commands[], session_commands[], transaction_commands[], server_commands[];

/* command.c */

/* Must be called once, before any look-up. */
void commands_index(void);

/* In any letter case, or NULL. */
const struct command *command_named(struct text name);

/* The one at *position, which starts at 0 and which it moves on. NULL after the last. */
const struct command *command_next(size_t *position);

static inline bool command_has_keys(const struct command *command)
{
    return command->routing >= ONE_KEY;
}

static inline bool command_takes(const struct command *command, size_t words)
{
    return command->arity < 0 ? (int)words >= -command->arity : (int)words == command->arity;
}

/* The command, or a family's member, that a request is for. If NULL, it has written the error. */
const struct command *command_for(const struct text *words, size_t count, struct replies *error);

void reply_wrong_arity(struct replies *out, const struct command *command);
command_function command_help;

/* The rest is what commands have in common. Those that return false or NULL have replied. */

bool parse_integer(struct call *call, struct text text, int64_t *out);

/* Whether it names database 0, which is the only one. */
bool parse_database(struct call *call, struct text text);

/* store_put, for the call's key. */
char *put_value(struct call *call, size_t size, int64_t expiry, bool keep);
void reply_not_stored(struct replies *out, struct text key);

/* For a command at home: runs fn on a shard. A failure costs the client its connection. */
bool visit_shard(struct call *call, unsigned id, shard_function *fn, void *arg);

/* The same on one reactor after another, for a function that leaves the store alone. */
void call_each_reactor(struct call *call, int (*fn)(void *arg), void *arg);

/* store_find, for a read that counts as a hit or a miss. */
static inline const struct entry *look_up(struct call *call)
{
    const struct entry *entry = store_find(&call->shard->store, &call->key);

    ++*(entry ? &call->shard->store.hits : &call->shard->store.misses);
    return entry;
}

/* expiry.c */

/* A set of these is a time's unit. With neither, it is seconds from now. */
enum { IN_MILLISECONDS = 1, SINCE_1970 = 2 };

/* Gives the time that `text` means. */
bool parse_expiry(struct call *call, struct text text, int unit, bool must_be_positive,
                  int64_t *out);

/* Changes the expiry of the call's key, whose entry this is. */
bool set_expiry(struct call *call, const struct entry *entry, int64_t expiry);
