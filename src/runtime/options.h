/* Reading a command line and the environment, or settings given in code, by tables of options. */
#pragma once

#include <weft/program.h>

#include "base/compiler.h"
#include "base/problem.h"

enum { OPTIONS_READ, OPTIONS_ANSWERED /* --help or --version */ };

/* Every value's trimmed copy. Options of the text kind point into them. */
struct option_texts {
    struct option_text *first;
};

/* A command line, with the environment behind it. Or, if `argv` is NULL, only `pairs`. */
struct option_source {
    int argc;
    char **argv;
    const char *const *pairs; /* names and values in turn, and then NULL; may be NULL */
    /* If not NULL, hears of each value that is accepted. The text lasts as long as `texts`. */
    void (*note)(const weft_option *option, const char *text);
};

/* `common` are the runtime's own. Returns one of the above, or -EINVAL. */
int options_read(struct option_source source, const weft_program *program,
                 const weft_option *common, struct option_texts *texts, struct problem *problem);

void option_texts_free(struct option_texts *texts);

/*
 * The position of `text` in `names`, in any case and with `-` for `_`, or -1. NULL ends the list.
 */
int option_choose(const char *text, const char *const *names);
