/* Reading a command line and the environment by tables of options. */
#pragma once

#include <weft/program.h>

#include "base/compiler.h"
#include "base/problem.h"

enum { OPTIONS_READ, OPTIONS_ANSWERED /* --help or --version */ };

/* Every value's trimmed copy. Options of the text kind point into them. */
struct option_texts {
    struct option_text *first;
};

/* `common` are the runtime's own. Returns one of the above, or -EINVAL. */
int options_read(int argc, char **argv, const weft_program *program, const weft_option *common,
                 struct option_texts *texts, struct problem *problem);

void option_texts_free(struct option_texts *texts);

/*
 * The position of `text` in `names`, in any case and with `-` for `_`, or -1. NULL ends the list.
 */
int option_choose(const char *text, const char *const *names);
