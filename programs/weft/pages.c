/* The commands that print one page as it is. */
#include <inttypes.h>
#include <stdlib.h>
#include <weft/log.h>

#include "commands.h"
#include "request.h"

static int print_page(const char *process, const char *target, weft_time patience)
{
    struct instance instance;
    struct reply reply;

    if (!instance_find(&instance, process))
        return EXIT_FAILURE;
    if (!instance_ask(&instance, target, patience, &reply) || reply_copy(&reply, stdout) < 0)
        return complain(EXIT_FAILURE, "process %d: %s", instance.id, reply.message);
    return EXIT_SUCCESS;
}

int metrics_main(int argc, char **argv)
{
    const struct arguments arguments = arguments_read(
        argc, argv, "", "Usage: weft metrics [options]\nWhat /metrics has, without --admin.\n\n");

    return print_page(arguments.process, "/metrics", USUAL_PATIENCE);
}

int fibers_main(int argc, char **argv)
{
    const struct arguments arguments = arguments_read(
        argc, argv, "ca",
        "Usage: weft fibers [options]\n"
        "Each reactor's run queues and fibers, with backtraces.\n\n"
        "  -c, --count COUNT     Show each reactor's oldest so many [1000]\n"
        "  -a, --all             Show all. A reactor pauses while its fibers are copied\n");

    /* The answer begins only when every backtrace has been made. */
    return print_page(arguments.process,
                      arguments.count ? WEFT_TEXT("/fibers?count=%" PRIu64, arguments.count)
                                      : "/fibers",
                      (arguments.count ? 600 : 60) * WEFT_SECOND);
}

int connections_main(int argc, char **argv)
{
    const struct arguments arguments =
        arguments_read(argc, argv, "PO",
                       "Usage: weft connections [options]\n"
                       "The TCP connections of a bypass driver, as ss -ti shows the kernel's.\n\n"
                       "  -P, --port PORT       Only those with this port at either end\n"
                       "  -O, --oneline         One line for each\n");

    return print_page(
        arguments.process,
        WEFT_TEXT("/connections?port=%" PRIu64 "&oneline=%d", arguments.port, arguments.one_line),
        USUAL_PATIENCE);
}
