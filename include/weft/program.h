/* Starting and stopping the runtime, and a program's options. */
#pragma once

#include <weft/time.h>

WEFT_BEGIN_API

/*
 * Reads the options, starts the reactors and runs start(arg) as a fiber on reactor 0. Shuts down
 * when start returns, or on SIGINT or SIGTERM; SIGHUP reloads TLS files. Returns the exit status: 2
 * for wrong usage, 1 if start-up failed or start returned a negative errno, and otherwise what
 * start returned.
 */
int weft_main(int argc, char **argv, int (*start)(void *), void *arg);

/*
 * Parses `text` into *target and returns NULL. For bad text, returns a description of what was
 * expected.
 */
typedef const char *weft_option_parser(const char *text, void *target);

/*
 * One option: --some-name on the command line, and WEFT_SOME_NAME in the environment.
 *
 * An option with a `separator` may be repeated. If any other option is repeated, a second text or
 * address is a usage error, a second switch or number replaces the first with a warning, and a
 * parser of the program's own is called for each value.
 */
typedef struct weft_option {
    const char *name;
    const char *value_name; /* for --help; NULL makes it a switch, which takes no value */
    const char *initial;    /* the default; NULL leaves the target as it is */
    const char *help;
    weft_option_parser *parse;
    void *target;
    bool positional; /* a required argument, given by position alone */
    char separator;  /* joins repeated values into one list, which `parse` is then given */
    bool positive;   /* a size or a duration of 0 is a usage error */
} weft_option;

weft_option_parser weft_parse_text;      /* const char *, valid until weft_run returns */
weft_option_parser weft_parse_address;   /* const char *, checked to be an address */
weft_option_parser weft_parse_addresses; /* const char *, one or more addresses with commas */
weft_option_parser weft_parse_switch;    /* bool: on, off, yes, no, true, false, 1, 0 */
weft_option_parser weft_parse_count;     /* uint64_t, from 1: 128, 10k, 1M */
weft_option_parser weft_parse_size;      /* uint64_t bytes: 512, 64k, 4MiB (powers of 1024) */
weft_option_parser weft_parse_duration;  /* weft_time: 200us, 1.5s, 2m; a bare number is seconds */

typedef struct weft_program {
    const char *summary;        /* for --help */
    const weft_option *options; /* ends with a zeroed entry; may be NULL */
    int (*start)(void *arg);
    void *arg;
} weft_program;

/* weft_main, for a program with options of its own. One runtime runs in a process at a time. */
WEFT_INLINE int weft_run(int argc, char **argv, const weft_program *program);

/*
 * Starts the runtime on new threads, for a program that owns its main, arguments and signals. Weft
 * then sets no signal handler, changes no limit of the process, reads no option from the
 * environment, tells systemd nothing, and never exits the process.
 *
 * `settings` holds alternating option names and values, and ends with NULL, as in {"driver",
 * "epoll", "cpus", "2-3", NULL}. It may be NULL. With no `start`, the runtime runs until weft_stop,
 * and the program reaches it with weft_call_in and weft_post.
 *
 * Blocks until the ready line is printed (see weft_ready), or `start` has returned. Returns 0,
 * after which the caller must call weft_wait. On failure it logs the cause and returns a negative
 * errno: -EINVAL for a wrong setting, -EBUSY if a runtime is running, or the error that ended
 * start-up.
 */
WEFT_INLINE int weft_launch(const weft_program *program, const char *const *settings);

/*
 * Blocks until a launched runtime has shut down, and returns what `start` returned, or the error
 * that stopped it. If a fiber or a task will not end, it returns -ETIMEDOUT. The runtime's threads
 * then remain, and no other runtime can start. Call it on a thread that is not Weft's.
 */
int weft_wait(void);

/*
 * Prints the ready line, the log line that announces that start-up is complete, once. Serving
 * prints it automatically. A program that is only a client, or that uses weft_listen, calls this
 * itself.
 */
void weft_ready(void);

/* Begins shutdown, as SIGTERM does. Any thread may call it. */
void weft_stop(void);

/* Whether shutdown has reached this reactor. */
bool weft_stopping(void);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_run_sized(int argc, char **argv, const weft_program *program, size_t program_size,
                   size_t option_size);

WEFT_INLINE int weft_run(int argc, char **argv, const weft_program *program)
{
    return weft_run_sized(argc, argv, program, sizeof *program, sizeof *program->options);
}

int weft_launch_sized(const weft_program *program, const char *const *settings, size_t program_size,
                      size_t option_size);

WEFT_INLINE int weft_launch(const weft_program *program, const char *const *settings)
{
    return weft_launch_sized(program, settings, sizeof *program, sizeof *program->options);
}

WEFT_END_API
