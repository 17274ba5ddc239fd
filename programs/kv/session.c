/* The commands on a connection itself, which are most of what client libraries send first. */
#include "client.h"

enum { MAX_CLIENT_NAME = 1024 };

static void ping(struct call *call)
{
    if (call->count > 1)
        reply_wrong_arity(call->out, call->command);
    else if (call->count == 1)
        reply_string(call->out, call->args[0]);
    else
        reply_status(call->out, "PONG");
}

static void select_database(struct call *call)
{
    if (parse_database(call, call->args[0]))
        reply_ok(call->out);
}

static void quit(struct call *call)
{
    call->batch->client->quitting = true;
    reply_ok(call->out);
}

static void set_protocol(struct call *call, bool resp3)
{
    call->batch->client->resp3 = call->out->resp3 = resp3;
}

static void reset(struct call *call)
{
    transaction_discard(call->batch->client);
    bytes_free(&call->batch->client->name);
    set_protocol(call, false);
    reply_status(call->out, "RESET");
}

/* As in a Redis with no password: there is one user, who needs none. */
static bool check_user(struct call *call, struct text user)
{
    const bool is_known = text_equal(user, text_of("default"));

    if (!is_known)
        reply_error(call->out, "WRONGPASS invalid username-password pair or user is disabled.");
    return is_known;
}

static void authenticate(struct call *call)
{
    if (call->count > 2)
        reply_error(call->out, SYNTAX_ERROR);
    else if (call->count == 1)
        reply_error(call->out,
                    "ERR AUTH <password> called without any password configured for the default "
                    "user. Are you sure your configuration is correct?");
    else if (check_user(call, call->args[0]))
        reply_ok(call->out);
}

static bool take_name(struct call *call, struct text name)
{
    struct bytes *own = &call->batch->client->name;

    if (name.size > MAX_CLIENT_NAME) {
        reply_error(call->out, "ERR Client names may have at most %d bytes.", MAX_CLIENT_NAME);
        return false;
    }
    for (size_t i = 0; i < name.size; i++) {
        if (name.data[i] < '!' || name.data[i] > '~') {
            reply_error(call->out,
                        "ERR Client names cannot contain spaces, newlines or special characters.");
            return false;
        }
    }
    own->size = 0;
    bytes_append(own, name.data, name.size);
    call->out->bytes.failed |= own->failed;
    return true;
}

static bool take_hello_options(struct call *call)
{
    const struct text *user = NULL;
    const struct text *name = NULL;

    for (size_t i = 1; i < call->count; i++) {
        if (text_is(call->args[i], "auth") && i + 2 < call->count) {
            user = &call->args[i + 1];
            i += 2;
        } else if (text_is(call->args[i], "setname") && i + 1 < call->count) {
            name = &call->args[++i];
        } else {
            reply_error(call->out, "ERR Syntax error in HELLO option '%.*s'",
                        TEXT_START(call->args[i], 256));
            return false;
        }
    }
    return (!user || check_user(call, *user)) && (!name || take_name(call, *name));
}

static void reply_strings(struct replies *out, const char *const *strings)
{
    while (*strings)
        reply_string_always(out, text_of(*strings++));
}

static void hello(struct call *call)
{
    struct replies *out = call->out;
    int64_t version = out->resp3 ? 3 : 2;

    if (call->count > 0 && !text_to_integer(call->args[0], &version)) {
        reply_error(out, "ERR Protocol version is not an integer or out of range");
    } else if (version != 2 && version != 3) {
        reply_error(out, "NOPROTO unsupported protocol version");
    } else if (take_hello_options(call)) {
        set_protocol(call, version == 3);
        reply_map(out, 7);
        reply_strings(out, (const char *const[]){"server", "weft-kv", "version", REDIS_VERSION,
                                                 "proto", NULL});
        reply_integer(out, version);
        reply_string_always(out, text_of("id"));
        reply_integer(out, (int64_t)call->batch->client->id);
        reply_strings(
            out, (const char *const[]){"mode", "standalone", "role", "master", "modules", NULL});
        reply_array(out, 0);
    }
}

static void get_id(struct call *call)
{
    reply_integer(call->out, (int64_t)call->batch->client->id);
}

static void get_name(struct call *call)
{
    const struct text name = bytes_text(&call->batch->client->name);

    if (name.size > 0)
        reply_string_always(call->out, name);
    else
        reply_null(call->out);
}

static void set_name(struct call *call)
{
    if (take_name(call, call->args[1]))
        reply_ok(call->out);
}

/* Libraries announce themselves with it. No command shows what they said, so it is not kept. */
static void set_info(struct call *call)
{
    if (text_is(call->args[1], "lib-name") || text_is(call->args[1], "lib-ver"))
        reply_ok(call->out);
    else
        reply_error(call->out, "ERR Unrecognized option '%.*s'", TEXT_START(call->args[1], 256));
}

static const struct command client_members[] = {
    {"client|id", 2, AT_HOME, get_id},         {"client|getname", 2, AT_HOME, get_name},
    {"client|setname", 3, AT_HOME, set_name},  {"client|setinfo", 4, AT_HOME, set_info},
    {"client|info", 2, AT_HOME, client_info},  {"client|list", -2, AT_HOME, client_list},
    {"client|help", 2, AT_HOME, command_help}, {NULL},
};

const struct command session_commands[] = {
    {"ping", -1, AT_HOME, ping},
    {"echo", 2, AT_HOME, ping},
    {"select", 2, AT_HOME, select_database},
    {"quit", -1, AT_HOME, quit, .is_never_queued = true},
    {"reset", 1, AT_HOME, reset, .is_never_queued = true},
    {"auth", -2, AT_HOME, authenticate},
    {"hello", -1, AT_HOME, hello},
    {"client", -2, FAMILY, .members = client_members},
    {NULL},
};
