/* Flags, else the environment, else defaults; and --help from the same tables. */
#include "runtime/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "config.h"

enum { MAX_OPTIONS = 128, HELP_COLUMN = 26, FIRST_FLAG = 256 };

static const char *const help_fix = "see --help";

struct option_text {
    struct option_text *next;
    char text[];
};

struct reader {
    const weft_option *options[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    size_t count;
    struct option_texts *texts;
    struct problem *problem;
};

void option_texts_free(struct option_texts *texts)
{
    for (struct option_text *next; texts->first; texts->first = next) {
        next = texts->first->next;
        free(texts->first);
    }
}

static char fold(char c)
{
    return (char)(c == '-' ? '_' : toupper((unsigned char)c));
}

int option_choose(const char *text, const char *const *names)
{
    for (int choice = 0; names[choice]; choice++) {
        size_t i = 0;

        while (text[i] && fold(text[i]) == fold(names[choice][i]))
            i++;
        if (!text[i] && !names[choice][i])
            return choice;
    }
    return -1;
}

/* `source` is the option's name as the user gave it. */
static int apply(struct reader *reader, const weft_option *option, const char *source,
                 const char *value)
{
    size_t size;

    value += strspn(value, " \t\r\n");
    for (size = strlen(value); size > 0 && isspace((unsigned char)value[size - 1]);)
        size--;

    struct option_text *copy = calloc(1, sizeof *copy + size + 1);

    if (!copy)
        return problem_no_memory(reader->problem);
    copy->next = reader->texts->first;
    reader->texts->first = copy;

    const char *expected = option->parse(memcpy(copy->text, value, size), option->target);

    if (expected)
        return problem_set(reader->problem, -EINVAL, help_fix, "%s: expected %s, not '%s'", source,
                           expected, copy->text);
    return 0;
}

static int apply_fallback(struct reader *reader, const weft_option *option)
{
    char variable[128];

    weft_format(variable, sizeof variable, "WEFT_%s", option->name);
    for (char *at = variable; *at; at++)
        *at = fold(*at);

    const char *value = getenv(variable);

    if (value && *value)
        return apply(reader, option, variable, value);
    return option->initial ? apply(reader, option, option->name, option->initial) : 0;
}

static void print_option(const weft_option *option)
{
    const char *value_name = option->value_name ? option->value_name : "";
    const int used = option->positional ? printf("  %s", value_name)
                                        : printf("  --%s %s", option->name, value_name);

    printf("%*s", MAX(HELP_COLUMN - used, 1), "");
    for (const char *at = option->help ? option->help : ""; *at; at++) {
        putchar(*at);
        if (*at == '\n')
            printf("%*s", HELP_COLUMN, "");
    }
    if (option->initial && option->value_name)
        printf(" [%s]", option->initial);
    putchar('\n');
}

static void print_help(const struct reader *reader, const weft_program *program,
                       const weft_option *common)
{
    printf("Usage: %s [options]", program_invocation_short_name);
    for (size_t i = 0; i < reader->count; i++)
        if (reader->options[i]->positional)
            printf(" %s", reader->options[i]->value_name);
    putchar('\n');
    if (program->summary)
        printf("%s\n", program->summary);
    for (size_t i = 0; i < reader->count; i++) {
        if (reader->options[i] == common)
            puts("\nOptions of every Weft program:");
        else if (i == 0)
            putchar('\n');
        print_option(reader->options[i]);
    }
    puts("\nEach option is also an environment variable: --driver is WEFT_DRIVER. A flag wins.");
}

static int read_positionals(struct reader *reader, char **words, int count)
{
    for (size_t i = 0; i < reader->count; i++) {
        const weft_option *option = reader->options[i];

        if (!option->positional)
            continue;
        if (count-- == 0)
            return problem_set(reader->problem, -EINVAL, help_fix, "%s is missing",
                               option->value_name);

        const int error = apply(reader, option, option->value_name, *words++);

        if (error)
            return error;
        reader->given[i] = true;
    }
    return count > 0
               ? problem_set(reader->problem, -EINVAL, help_fix, "unexpected argument '%s'", *words)
               : 0;
}

/* Returns 0, an error, or 'h' or 'V' for the flags that replace the program. */
static int read_flags(struct reader *reader, int argc, char **argv)
{
    struct option flags[MAX_OPTIONS + 3] = {{"help", no_argument, NULL, 'h'},
                                            {"version", no_argument, NULL, 'V'}};
    struct option *next = flags + 2;
    int found;

    for (size_t i = 0; i < reader->count; i++) {
        const weft_option *option = reader->options[i];

        if (!option->positional)
            *next++ = (struct option){option->name,
                                      option->value_name ? required_argument : optional_argument,
                                      NULL, FIRST_FLAG + (int)i};
    }
    optind = 0; /* starts afresh */
    while ((found = getopt_long(argc, argv, ":h", flags, NULL)) >= FIRST_FLAG) {
        const weft_option *option = reader->options[found - FIRST_FLAG];
        const int error =
            apply(reader, option, WEFT_TEXT("--%s", option->name), optarg ? optarg : "on");

        if (error)
            return error;
        reader->given[found - FIRST_FLAG] = true;
    }
    if (found == ':')
        return problem_set(reader->problem, -EINVAL, help_fix, "%s needs a value",
                           argv[optind - 1]);
    if (found == '?')
        return problem_set(reader->problem, -EINVAL, help_fix, "unknown option %s",
                           optopt && isgraph(optopt) ? WEFT_TEXT("-%c", optopt) : argv[optind - 1]);
    return found == -1 ? read_positionals(reader, argv + optind, MAX(argc - optind, 0)) : found;
}

static bool add_table(struct reader *reader, const weft_option *table)
{
    for (; table && table->name; table++) {
        if (reader->count == MAX_OPTIONS)
            return false;
        reader->options[reader->count++] = table;
    }
    return true;
}

int options_read(int argc, char **argv, const weft_program *program, const weft_option *common,
                 struct option_texts *texts, struct problem *problem)
{
    struct reader reader = {.texts = texts, .problem = problem};

    if (!add_table(&reader, program->options) || !add_table(&reader, common))
        return problem_set(problem, -EINVAL, NULL, "the program has more than %d options",
                           MAX_OPTIONS);

    int result = read_flags(&reader, argc, argv);

    if (result == 'h')
        print_help(&reader, program, common);
    if (result == 'V')
        printf("%s (Weft %s)\n", program_invocation_short_name, WEFT_VERSION);
    if (result > 0)
        return OPTIONS_ANSWERED;
    for (size_t i = 0; i < reader.count && result == 0; i++)
        if (!reader.given[i])
            result = apply_fallback(&reader, reader.options[i]);
    return result;
}
