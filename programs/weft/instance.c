/* Finding this user's running instances, by their sockets. */
#include <fcntl.h>
#include <unistd.h>

#include "admin/admin.h"
#include "commands.h"
#include "os/runtime_dir.h"
#include "request.h"

struct search {
    const char *process;
    FILE *list;
    unsigned total;
    unsigned matches;
    struct instance *match;
};

static void read_command(struct instance *instance)
{
    const int fd = open(WEFT_TEXT("/proc/%d/cmdline", instance->id), O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? 0 : read(fd, instance->command, sizeof instance->command - 1);

    if (fd >= 0)
        close(fd);
    weft_format(instance->program, sizeof instance->program, "%s", basename(instance->command));
    /* Spaces for the NULs between words, and for what a terminal might obey. */
    for (ssize_t i = 0; i < size; i++)
        if (instance->command[i] < ' ' || instance->command[i] > '~')
            instance->command[i] = i + 1 < size ? ' ' : '\0';
}

/* Returns false if it has ended. */
static bool identify(struct instance *instance, const char *socket_name)
{
    struct problem ignored;

    *instance = (struct instance){0};
    weft_format(instance->socket_name, sizeof instance->socket_name, "%s", socket_name);

    const int fd = runtime_dir_connect(socket_name, &instance->id, &ignored);

    if (fd >= 0)
        close(fd);
    /* One in a process namespace that cannot be seen from here goes by its own number. */
    if (instance->id > 0)
        read_command(instance);
    else
        instance->id = (pid_t)strtol(socket_name, NULL, 10);
    return fd != -ENOENT;
}

static void consider(const char *socket_name, void *argument)
{
    struct search *search = argument;
    struct instance instance;

    if (!identify(&instance, socket_name))
        return;
    fprintf(search->list, "%8d  %s\n", instance.id, instance.command);
    search->total++;
    if (!search->process || strcasecmp(search->process, instance.program) == 0 ||
        strcmp(search->process, WEFT_TEXT("%d", instance.id)) == 0) {
        search->matches++;
        *search->match = instance;
    }
}

static bool look(struct search *search)
{
    struct problem problem;
    char directory[PATH_MAX];

    if (runtime_dir_list(CONTROL_SUFFIX, consider, search, &problem) < 0)
        complain(0, "%s; %s", problem.cause, problem.fix);
    else if (search->total == 0)
        complain(0, "no instance is running in %s; run this as its user, with its WEFT_RUNTIME_DIR",
                 runtime_dir_path(directory));
    return search->total > 0;
}

static void consider_server(const char *socket_name, void *argument)
{
    struct search *servers = argument;
    struct instance instance;
    struct reply reply;

    if (!identify(&instance, socket_name))
        return;
    if (instance_ask(&instance, "/serving", WEFT_SECOND, &reply))
        fclose(reply.in);
    else if (reply.status != 0) /* one that is silent may be the one that is wanted */
        return;
    servers->matches++;
    *servers->match = instance;
}

static bool find_only_server(struct instance *out)
{
    struct search servers = {.match = out};
    struct problem ignored;

    runtime_dir_list(CONTROL_SUFFIX, consider_server, &servers, &ignored);
    if (servers.matches == 1)
        complain(0, "chose process %d, the only server that is ready", out->id);
    return servers.matches == 1;
}

bool instance_find(struct instance *out, const char *process)
{
    char *list = NULL;
    size_t size;
    struct search search = {process, open_memstream(&list, &size), .match = out};

    if (!search.list)
        return complain(false, "out of memory");

    const bool any = look(&search);

    fclose(search.list);
    if (!process && search.matches > 1 && find_only_server(out))
        search.matches = 1;
    if (any && search.matches == 0)
        complain(0, "no instance is '%s'. These are running:", process);
    if (search.matches > 1)
        complain(0, "several instances are running. Choose one with -p:");
    if (search.matches != 1 && list)
        fputs(list, stderr);
    free(list);
    return search.matches == 1;
}

int list_main(int argc, char **argv)
{
    const struct arguments arguments =
        arguments_read(argc, argv, "", "Usage: weft list\nThis user's running instances.\n\n");
    struct instance instance = {0};

    if (!arguments.process)
        return look(&(struct search){NULL, stdout, .match = &instance}) ? EXIT_SUCCESS
                                                                        : EXIT_FAILURE;
    if (!instance_find(&instance, arguments.process))
        return EXIT_FAILURE;
    printf("%8d  %s\n", instance.id, instance.command);
    return EXIT_SUCCESS;
}
