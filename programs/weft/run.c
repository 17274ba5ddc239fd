/* `weft run`: checks the options and the program, and becomes the program with the library
 * preloaded. */
#include <libgen.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "config.h"
#include "preload/environment.h"
#include "request.h"
#include "run_check.h"
#include "runtime/settings.h"

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* as in a shell */

static struct {
    const char *name;
    const char *text;
} chosen[MAX_PRELOAD_SETTINGS];

static void note_option(const weft_option *option, const char *text)
{
    size_t i = 0;

    while (i + 1 < COUNT_OF(chosen) && chosen[i].name && strcmp(chosen[i].name, option->name) != 0)
        i++;
    chosen[i].name = option->name;
    chosen[i].text = text;
}

static bool export_options(void)
{
    char *all = NULL;
    size_t size;
    FILE *out = open_memstream(&all, &size);

    for (size_t i = 0; out && i < COUNT_OF(chosen) && chosen[i].name; i++) {
        fprintf(out, "%s\n", chosen[i].name);
        for (const char *at = chosen[i].text; *at; at++)
            fputc(*at == '\n' ? ' ' : *at, out);
        fputc('\n', out);
    }

    const bool done = out && fclose(out) == 0 && setenv(PRELOAD_VARIABLE, all, true) == 0;

    free(all);
    return done;
}

/* Beside this program in a build directory, or else where it was installed. */
static int export_library(void)
{
    char own[PATH_MAX] = "";
    char path[PATH_MAX];
    const char *others = getenv("LD_PRELOAD");
    char *list;

    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0 ||
        access(weft_format(path, sizeof path, "%s/" PRELOAD_NAME, dirname(own)), R_OK) < 0)
        weft_format(path, sizeof path, LIBRARY_DIRECTORY "/" PRELOAD_NAME);
    if (access(path, R_OK) < 0)
        return complain(EXIT_FAILURE, "cannot read %s: %s", path, strerror(errno));
    if (strpbrk(path, " :"))
        return complain(EXIT_FAILURE, "LD_PRELOAD cannot name %s, which has a space or a colon",
                        path);
    if (asprintf(&list, "%s%s%s", others ?: "", others ? ":" : "", path) < 0)
        return complain(EXIT_FAILURE, "out of memory");

    const bool done = setenv("LD_PRELOAD", list, true) == 0 && export_options();

    free(list);
    return done ? 0 : complain(EXIT_FAILURE, "out of memory");
}

static const char *find_program(const char *name, char path[PATH_MAX])
{
    struct stat about;

    if (strchr(name, '/'))
        return name;
    for (const char *at = getenv("PATH") ?: "/bin:/usr/bin";; at++) {
        const int size = (int)strcspn(at, ":");

        weft_format(path, PATH_MAX, "%.*s/%s", size ?: 1, size ? at : ".", name);
        if (access(path, X_OK) == 0 && stat(path, &about) == 0 && S_ISREG(about.st_mode))
            return path;
        at += size;
        if (!*at)
            return NULL;
    }
}

static int check_settings(const struct settings *settings)
{
    if (settings->driver != DRIVER_XDP && settings->driver != DRIVER_DPDK)
        return complain(EXIT_USAGE, "run needs --driver xdp or --driver dpdk; see weft run --help");
    if (settings->takeover)
        return complain(EXIT_USAGE, "--takeover does not work with weft run");
    if (settings->driver == DRIVER_XDP && !if_nametoindex(settings->device))
        return complain(EXIT_FAILURE, "there is no interface '%s'; ip link lists them",
                        settings->device);
    if (CPU_COUNT(&settings->cpus) > 0 &&
        sched_setaffinity(0, sizeof settings->cpus, &settings->cpus) < 0)
        return complain(EXIT_FAILURE, "cannot use the CPUs of --cpus: %s", strerror(errno));
    return 0;
}

static int become(char **command)
{
    char found[PATH_MAX];
    const char *path = find_program(command[0], found);

    if (!path)
        return complain(EXIT_NOT_FOUND, "cannot run %s: it is not in PATH", command[0]);

    const char *obstacle = run_obstacle(path);

    if (obstacle)
        return complain(EXIT_CANNOT_RUN, "cannot accelerate %s: it %s", path, obstacle);

    const int status = export_library();

    if (status)
        return status;
    execvp(path, command);
    return complain(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s: %s", path,
                    strerror(errno));
}

int run_main(int argc, char **argv)
{
    static const weft_program program = {
        .summary =
            "Put -- PROGRAM [ARGUMENTS] after the options. It runs unmodified, with its TCP\n"
            "and UDP on the device of --driver xdp or dpdk. --cpus confines the program."};
    static struct settings settings;
    static char name[] = "weft run";
    struct problem problem;
    int own = 1;

    while (own < argc && strcmp(argv[own], "--") != 0)
        own++;
    program_invocation_short_name = name;

    const int read = settings_read(
        &settings, (struct option_source){own, argv, .note = note_option}, &program, &problem);

    if (read == OPTIONS_ANSWERED)
        return EXIT_SUCCESS;
    if (own + 1 >= argc)
        return complain(EXIT_USAGE, "usage: weft run [options] -- PROGRAM [ARGUMENTS]");
    if (read < 0)
        return complain(EXIT_USAGE, "%s; %s", problem.cause, problem.fix ?: "see weft run --help");
    return check_settings(&settings) ?: become(argv + own + 1);
}
