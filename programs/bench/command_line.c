/* weft-bench's options, and the rules that they must keep in every mode. */
#include <stdlib.h>
#include <string.h>

#include "load.h"

enum { MAX_OPTIONS = 96, MAX_PIPELINE = 1024 };
enum { MAX_CONNECTIONS = 100000000, MAX_RATE = 1000000000 };

#define MAX_TIME (WEFT_SECOND * 3600 * 1000)

static const struct mode *const modes[] = {&http_mode, &echo_mode,    &kv_mode, &udp_mode,
                                           &hold_mode, &packets_mode, NULL};
static const char mode_names[] = "http, echo, kv, udp, hold or packets";

static struct load load;
static const char *misplaced; /* an option that was given, and does not apply to the mode */
static int (*start_load)(struct load *load);

static const struct mode *mode_named(const char *text)
{
    const struct mode *const *mode = modes;

    while (*mode && strcasecmp(text, (*mode)->name) != 0)
        mode++;
    return *mode;
}

static const char *parse_mode(const char *text, void *target)
{
    if (!mode_named(text))
        return mode_names;
    return mode_named(text) == load.mode ? NULL : "the mode to come before the options";
}

static const char *parse_target(const char *text, void *target)
{
    return load.mode->parse_target(text, &load);
}

const char *parse_target_address(const char *text, void *target)
{
    struct load *into = target;
    const char *expected = weft_parse_address(text, &(const char *){NULL});

    if (!expected && !strcasestr(text, "unix:") && strtoul(strrchr(text, ':') + 1, NULL, 10) == 0)
        return "a port from 1 to 65535";
    weft_format(into->address, sizeof into->address, "%s", text);
    return expected;
}

const char *parse_target_host(const char *text, void *target)
{
    return strcasestr(text, "unix:") ? "host:port or [v6]:port"
                                     : parse_target_address(text, target);
}

static const char *note_misplaced(const char *text, void *name)
{
    misplaced = name;
    return NULL;
}

static const weft_option mode_option = {"mode", "MODE", NULL, mode_names, parse_mode, NULL, true};

static const weft_option target_option = {
    "target",
    "TARGET",
    NULL,
    "http: a URL, such as http://127.0.0.1:8080/plaintext\n"
    "echo, kv, udp: an address. hold: either. packets takes none",
    parse_target,
    NULL,
    true};

static const weft_option for_every_mode[] = {
    {"duration", "TIME", "3s", "How long to run", weft_parse_duration, &load.duration},
    {"timeout", "TIME", "2s", "How long a connect or a reply may take", weft_parse_duration,
     &load.timeout},
    {"wait", "TIME", "5s", "How long to wait for the link, before the run", weft_parse_duration,
     &load.wait},
    {"json", NULL, NULL, "Print the result as one JSON object", weft_parse_switch, &load.json},
    {NULL},
};

static const weft_option for_some_modes[] = {
    {"connections", "COUNT", "128", "Over all reactors. udp: sockets", weft_parse_count,
     &load.connections},
    {"pipeline", "COUNT", "1", "http, echo, kv, udp: requests that a connection sends at a time",
     weft_parse_count, &load.pipeline},
    {"rate", "COUNT", NULL,
     "http, echo, kv, udp: requests a second in all, with latency counted\n"
     "from when each was due. By default, a request follows each reply.\n"
     "packets: frames a second, by default as many as go",
     weft_parse_count, &load.rate},
    {"size", "SIZE", NULL,
     "http: POST a body of this size. echo, udp: of a message, by default 64.\n"
     "kv: of a value, by default 64. packets: of a frame with its FCS, by default 64",
     weft_parse_size, &load.size},
    {"close", NULL, NULL, "http, echo, kv: use a new connection each time", weft_parse_switch,
     &load.close},
    {NULL},
};

static bool mode_takes(const char *name)
{
    for (const char *const *taken = load.mode->takes; *taken; taken++)
        if (strcmp(*taken, name) == 0)
            return true;
    return false;
}

/* Returns the table's new end. An option that does not apply stays, so that it can be named. */
static weft_option *add_options(weft_option *end, const weft_option *from, bool always_apply)
{
    for (; from && from->name; from++, end++) {
        *end = *from;
        if (always_apply || !load.mode || mode_takes(from->name))
            continue;
        if (from->initial)
            from->parse(from->initial, from->target);
        end->initial = NULL;
        end->parse = note_misplaced;
        end->target = (void *)from->name;
    }
    return end;
}

static const char *broken_rule(void)
{
    if (load.duration == 0 || load.timeout == 0)
        return "--duration and --timeout must be more than 0";
    if (load.duration > MAX_TIME || load.timeout > MAX_TIME || load.wait > MAX_TIME)
        return "--duration, --timeout and --wait may be at most 1000h";
    if (load.connections > MAX_CONNECTIONS)
        return "--connections may be at most 100M";
    if (load.pipeline > MAX_PIPELINE)
        return "--pipeline may be at most 1024";
    if (load.rate > MAX_RATE)
        return "--rate may be at most 1000M";
    return load.mode->check ? load.mode->check(&load) : NULL;
}

static int check_and_start(void *arg)
{
    const char *rule = misplaced
                           ? WEFT_TEXT("--%s does not apply to %s", misplaced, load.mode->name)
                           : broken_rule();

    if (!rule)
        return start_load(&load);
    weft_log(WEFT_ERROR, rule, "fix", "see --help");
    return EXIT_USAGE;
}

int command_line_run(int argc, char **argv, int (*start)(struct load *load))
{
    weft_option options[MAX_OPTIONS] = {mode_option};
    weft_option *end = options + 1;

    /* The table depends on the mode, so that is found first. */
    for (int i = 1; i < argc && !load.mode; i++)
        load.mode = mode_named(argv[i]);
    if (load.mode)
        load.size = load.mode->default_size;
    if (!load.mode || load.mode->parse_target)
        *end++ = target_option;
    end = add_options(end, for_every_mode, true);
    end = add_options(end, for_some_modes, false);
    for (const struct mode *const *mode = modes; *mode; mode++)
        end = add_options(end, (*mode)->options, false);
    start_load = start;
    return weft_run(
        argc, argv,
        &(weft_program){"Measures a server's request rate and latency.", options, check_and_start});
}
