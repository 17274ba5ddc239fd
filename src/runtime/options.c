/* Flags, else the environment, else defaults; and --help from the same tables. */
#include "runtime/options.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/log.h>

#include "runtime/spelling.h"

enum { MAX_OPTIONS = 128, HELP_COLUMN = 26, FIRST_FLAG = 256 };

#define VARIABLE_PREFIX "WEFT_"

static const char *const help_fix = "see --help";

struct option_text {
    struct option_text *next;
    char text[];
};

struct reader {
    const weft_option *options[MAX_OPTIONS];
    const char *given[MAX_OPTIONS]; /* the text from the command line, or NULL */
    bool from_code;                 /* so the environment is not read */
    size_t count;
    size_t first_common; /* the program's own options come before it */
    struct option_texts *texts;
    struct problem *problem;
    void (*note)(const weft_option *option, const char *text);
};

void option_texts_free(struct option_texts *texts)
{
    for (struct option_text *next; texts->first; texts->first = next) {
        next = texts->first->next;
        free(texts->first);
    }
}

int option_choose(const char *text, const char *const *names)
{
    for (int choice = 0; names[choice]; choice++) {
        size_t i = 0;

        while (text[i] && spelling_fold(text[i]) == spelling_fold(names[choice][i]))
            i++;
        if (!text[i] && !names[choice][i])
            return choice;
    }
    return -1;
}

/* Returns a trimmed copy of `value`, after `list` and a separator if there is a list. Or NULL. */
static const char *keep_text(struct reader *reader, const char *list, char separator,
                             const char *value)
{
    const size_t before = list ? strlen(list) + 1 : 0;
    size_t size;

    value += strspn(value, " \t\r\n");
    for (size = strlen(value); size > 0 && isspace((unsigned char)value[size - 1]);)
        size--;

    struct option_text *copy = calloc(1, sizeof *copy + before + size + 1);

    if (!copy)
        return NULL;
    copy->next = reader->texts->first;
    reader->texts->first = copy;
    if (list)
        *stpcpy(copy->text, list) = separator;
    memcpy(copy->text + before, value, size);
    return copy->text;
}

/* `source` is the option's name as the user gave it, and `text` is from keep_text. */
static int parse_text(struct reader *reader, const weft_option *option, const char *source,
                      const char *text)
{
    if (!text)
        return problem_no_memory(reader->problem);

    const char *expected = option->parse(text, option->target);

    if (!expected && option->positive && *(const uint64_t *)option->target == 0)
        expected = "more than 0";
    if (expected)
        return problem_set(reader->problem, -EINVAL, help_fix, "%s: expected %s, not '%s'", source,
                           expected, text);
    if (reader->note)
        reader->note(option, text);
    return 0;
}

static int apply(struct reader *reader, const weft_option *option, const char *source,
                 const char *value)
{
    return parse_text(reader, option, source, keep_text(reader, NULL, 0, value));
}

static const char *variable_of(const weft_option *option, char variable[MAX_SPELLING])
{
    weft_format(variable, MAX_SPELLING, VARIABLE_PREFIX "%s", option->name);
    for (char *at = variable; *at; at++)
        *at = spelling_fold(*at);
    return variable;
}

static int apply_fallback(struct reader *reader, const weft_option *option)
{
    char variable[MAX_SPELLING];
    const char *value = reader->from_code ? NULL : getenv(variable_of(option, variable));

    if (value && *value)
        return apply(reader, option, variable, value);
    return option->initial ? apply(reader, option, option->name, option->initial) : 0;
}

/* The option that `name` is or may be a misspelling of, or NULL. */
static const weft_option *nearest_option(const struct reader *reader, const char *name)
{
    const weft_option *nearest = NULL;
    size_t least = SIZE_MAX;

    for (size_t i = 0; i < reader->count; i++) {
        const size_t distance = spelling_distance(name, reader->options[i]->name);

        if (distance < least && !reader->options[i]->positional) {
            least = distance;
            nearest = reader->options[i];
        }
    }
    return nearest;
}

/* A name that is like no option's is left alone, since it may be for another program. */
static void warn_of_misspelt_variables(const struct reader *reader)
{
    const size_t prefix = strlen(VARIABLE_PREFIX);

    for (char **entry = environ; entry && *entry; entry++) {
        char name[MAX_SPELLING];
        char meant[MAX_SPELLING];

        if (strncasecmp(*entry, VARIABLE_PREFIX, prefix) != 0)
            continue;
        weft_format(name, sizeof name, "%.*s", (int)strcspn(*entry, "="), *entry);

        const weft_option *option = nearest_option(reader, name + prefix);

        if (option && strcmp(name, variable_of(option, meant)) != 0)
            weft_log(WEFT_WARNING, WEFT_TEXT("%s is not an option, and is ignored", name), "fix",
                     WEFT_TEXT("for --%s, set %s", option->name, meant));
    }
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
    if (option->separator)
        printf("%sMay be repeated", option->help ? ". " : "");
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

        const int error = apply(reader, option, option->value_name, *words);

        if (error)
            return error;
        reader->given[i] = *words++;
    }
    return count > 0
               ? problem_set(reader->problem, -EINVAL, help_fix, "unexpected argument '%s'", *words)
               : 0;
}

/* An earlier value is never dropped in silence. A parser of the program's own may keep them all. */
static int check_repeat(struct reader *reader, size_t index, const char *text)
{
    const weft_option *option = reader->options[index];
    weft_option_parser *const parse = option->parse;
    const char *earlier = reader->given[index];

    if (strcmp(earlier, text) == 0)
        return 0;
    if (parse == weft_parse_text || parse == weft_parse_address || parse == weft_parse_addresses)
        return problem_set(reader->problem, -EINVAL, "give it once",
                           "--%s takes one value, but was given '%s' and '%s'", option->name,
                           earlier, text);
    if (index >= reader->first_common || parse == weft_parse_switch || parse == weft_parse_count ||
        parse == weft_parse_size || parse == weft_parse_duration)
        weft_log(WEFT_WARNING,
                 WEFT_TEXT("--%s is repeated, and the last value counts", option->name), "ignored",
                 earlier, "value", text);
    return 0;
}

/* A list is parsed once it is complete. */
static int read_flag(struct reader *reader, size_t index, const char *value)
{
    const weft_option *option = reader->options[index];
    const char *list = option->separator ? reader->given[index] : NULL;
    const char *text = keep_text(reader, list, option->separator, value);
    int error = text ? 0 : problem_no_memory(reader->problem);

    if (text && !option->separator) {
        error = parse_text(reader, option, WEFT_TEXT("--%s", option->name), text);
        if (!error && reader->given[index])
            error = check_repeat(reader, index, text);
    }
    reader->given[index] = text;
    return error;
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
        const int error = read_flag(reader, (size_t)(found - FIRST_FLAG), optarg ? optarg : "on");

        if (error)
            return error;
    }
    if (found == ':')
        return problem_set(reader->problem, -EINVAL, help_fix, "%s needs a value",
                           argv[optind - 1]);
    if (found == '?')
        return problem_set(reader->problem, -EINVAL, help_fix, "unknown option %s",
                           optopt && isgraph(optopt) ? WEFT_TEXT("-%c", optopt) : argv[optind - 1]);
    return found == -1 ? read_positionals(reader, argv + optind, MAX(argc - optind, 0)) : found;
}

static int read_pair(struct reader *reader, const char *name, const char *value)
{
    name += strspn(name, "-");
    for (size_t i = 0; i < reader->count; i++) {
        if (option_choose(name, (const char *[]){reader->options[i]->name, NULL}) < 0)
            continue;
        return value ? read_flag(reader, i, value)
                     : problem_set(reader->problem, -EINVAL, "give a switch on or off",
                                   "the setting '%s' needs a value", name);
    }

    const weft_option *nearest = nearest_option(reader, name);

    return problem_set(reader->problem, -EINVAL,
                       "name an option of weft-httpd --help, or the program's own",
                       "unknown setting '%s'%s", name,
                       nearest ? WEFT_TEXT(": did you mean '%s'?", nearest->name) : "");
}

static int read_pairs(struct reader *reader, const char *const *pairs)
{
    for (; pairs && *pairs; pairs += 2) {
        const int error = read_pair(reader, pairs[0], pairs[1]);

        if (error)
            return error;
    }
    for (size_t i = 0; i < reader->count; i++)
        if (reader->options[i]->positional && !reader->given[i])
            return problem_set(reader->problem, -EINVAL, NULL, "the setting '%s' is missing",
                               reader->options[i]->name);
    return 0;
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

int options_read(struct option_source source, const weft_program *program,
                 const weft_option *common, struct option_texts *texts, struct problem *problem)
{
    struct reader reader = {
        .from_code = !source.argv, .texts = texts, .problem = problem, .note = source.note};
    const bool fits = add_table(&reader, program->options);

    reader.first_common = reader.count;
    if (!fits || !add_table(&reader, common))
        return problem_set(problem, -EINVAL, NULL, "the program has more than %d options",
                           MAX_OPTIONS);

    int result = source.argv ? read_flags(&reader, source.argc, source.argv)
                             : read_pairs(&reader, source.pairs);

    if (result == 'h')
        print_help(&reader, program, common);
    if (result == 'V')
        printf("%s (Weft %s)\n", program_invocation_short_name, WEFT_VERSION);
    if (result > 0)
        return OPTIONS_ANSWERED;
    if (source.argv)
        warn_of_misspelt_variables(&reader);
    for (size_t i = 0; i < reader.count && result == 0; i++) {
        const weft_option *option = reader.options[i];

        if (!reader.given[i])
            result = apply_fallback(&reader, option);
        else if (option->separator && !option->positional)
            result = parse_text(&reader, option, WEFT_TEXT("--%s", option->name), reader.given[i]);
    }
    return result;
}
