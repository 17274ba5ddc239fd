/* The commands' options. Their letters are tcpdump's and ss's, where those have one. */
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <weft/log.h>
#include <weft/program.h>

#include "commands.h"
#include "request.h"

static const struct option flags[] = {
    {"help", no_argument, NULL, 'h'},
    {"process", required_argument, NULL, 'p'},
    {"write", required_argument, NULL, 'w'},
    {"count", required_argument, NULL, 'c'},
    {"snapshot", required_argument, NULL, 's'},
    {"port", required_argument, NULL, 'P'},
    {"interval", required_argument, NULL, 'i'},
    {"oneline", no_argument, NULL, 'O'},
    {"all", no_argument, NULL, 'a'},
    {NULL},
};

int complain(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    fputs("weft: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    return status;
}

/* Returns NULL, or what was expected instead. */
static const char *apply(struct arguments *arguments, int letter, const char *value)
{
    switch (letter) {
    case 'p':
        arguments->process = value;
        return NULL;
    case 'w':
        arguments->file = value;
        return NULL;
    case 'c':
        return weft_parse_count(value, &arguments->count);
    case 's':
        return weft_parse_size(value, &arguments->snapshot);
    case 'P':
        return weft_parse_count(value, &arguments->port) || arguments->port > UINT16_MAX
                   ? "a port from 1 to 65535"
                   : NULL;
    case 'i':
        return weft_parse_duration(value, &arguments->interval) ||
                       arguments->interval < 10 * WEFT_MILLISECOND ||
                       arguments->interval > 3600 * WEFT_SECOND
                   ? "a time from 10ms to 60m"
                   : NULL;
    case 'a':
        arguments->count = UINT64_MAX;
        return NULL;
    default:
        arguments->one_line = true;
        return NULL;
    }
}

static const char *name_of(int letter)
{
    const struct option *flag = flags;

    while (flag->val != letter)
        flag++;
    return flag->name;
}

static _Noreturn void refuse(const char *command, const char *mistake)
{
    exit(complain(EXIT_USAGE, "%s; see weft %s --help", mistake, command));
}

struct arguments arguments_read(int argc, char **argv, const char *letters, const char *help)
{
    struct arguments arguments = {.interval = WEFT_SECOND};

    for (int letter; (letter = getopt_long(argc, argv, ":hp:w:c:s:P:i:Oa", flags, NULL)) != -1;) {
        if (letter == 'h') {
            printf("%s  -p, --process WHICH   A process id or a program's name, if several run\n",
                   help);
            exit(EXIT_SUCCESS);
        }
        if (letter == ':')
            refuse(argv[0], WEFT_TEXT("%s needs a value", argv[optind - 1]));
        if (letter == '?')
            refuse(argv[0], optopt ? WEFT_TEXT("unknown option -%c", optopt)
                                   : WEFT_TEXT("unknown option %s", argv[optind - 1]));
        if (letter != 'p' && !strchr(letters, letter))
            refuse(argv[0], WEFT_TEXT("--%s is not for this command", name_of(letter)));

        const char *expected = apply(&arguments, letter, optarg);

        if (expected)
            refuse(argv[0],
                   WEFT_TEXT("--%s: expected %s, not '%s'", name_of(letter), expected, optarg));
    }
    arguments.words = argv + optind;
    if (strchr(letters, '*'))
        return arguments;
    if (!arguments.process && *arguments.words)
        arguments.process = *arguments.words++;
    if (*arguments.words)
        refuse(argv[0], WEFT_TEXT("unexpected argument '%s'", *arguments.words));
    return arguments;
}
