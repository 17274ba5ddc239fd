/* `weft`, the operator's command: it picks a subcommand. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/version.h>

#include "commands.h"

static const struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"run", "Runs an unmodified program on a bypass driver", run_main},
    {"top", "A live view of each core", top_main},
    {"fibers", "What each fiber waits for, with backtraces", fibers_main},
    {"connections", "A bypass driver's TCP connections, as ss -ti would show them",
     connections_main},
    {"capture", "A bypass driver's frames, for tcpdump or Wireshark", capture_main},
    {"metrics", "Every figure, in Prometheus's format", metrics_main},
    {"list", "This user's running instances", list_main},
    {"doctor", "Which drivers can run here, and what would fix the others", doctor_main},
    {NULL},
};

static void print_help(FILE *out)
{
    fputs("Usage: weft COMMAND [options]\n\n", out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-13s%s\n", command->name, command->summary);
    fputs("\nweft COMMAND --help lists a command's options.\n", out);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    for (const struct command *command = commands; command->name; command++)
        if (strcasecmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);
    if (strcmp(argv[1], "--version") == 0) {
        puts("weft (Weft " WEFT_VERSION ")");
    } else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
    } else {
        fprintf(stderr, "weft: unknown command '%s'; see weft --help\n", argv[1]);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
