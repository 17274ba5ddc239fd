/* What the commands that talk to a running instance share: their options, and one request. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <weft/time.h>

#include "http/http1/parser.h"

struct arguments {
    const char *process; /* an id or a program's name, or NULL for the only one */
    const char *file;
    uint64_t count; /* this and the next two are 0 if not given */
    uint64_t snapshot;
    uint64_t port;
    weft_time interval;
    bool one_line;
    char **words; /* those that are not options, and then NULL */
};

/* arguments.c */

/*
 * `letters` are the options that the command takes, beside -p and -h. With a `*` among them it
 * takes words, and otherwise one word stands for -p. It exits after --help, and on wrong usage.
 */
struct arguments arguments_read(int argc, char **argv, const char *letters, const char *help);

/* Prints one line on standard error, and returns `status`. */
__attribute__((format(printf, 2, 3))) int complain(int status, const char *format, ...);

/* instance.c */

struct instance {
    char socket_name[NAME_MAX + 1];
    pid_t id;
    char command[256];
    char program[256];
};

/*
 * Returns whether exactly one matches. If not, it has said so, and listed those that there are.
 * With no `process`, a server that is ready goes before other programs.
 */
bool instance_find(struct instance *out, const char *process);

/* request.c */

struct reply {
    FILE *in;
    int status; /* or 0 if none came */
    bool chunked;
    uint64_t length;
    char message[512]; /* why a call failed, or else the summary of a reply in parts */
};

/* Waits up to `patience` for a reply of 200. Unless it returns false, reply_copy must follow. */
bool instance_ask(const struct instance *instance, const char *target, weft_time patience,
                  struct reply *reply);

/* Copies the body as it comes, and closes the connection. 0, -EPIPE if `out` is closed, or -EIO. */
int reply_copy(struct reply *reply, FILE *out);

#define USUAL_PATIENCE (5 * WEFT_SECOND)
