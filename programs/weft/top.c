/* `weft top`: a reading at each interval, shown on the terminal or printed. */
#include "top.h"

#include <stdlib.h>
#include <unistd.h>
#include <weft/log.h>

#include "commands.h"
#include "os/clock.h"

/* So that the first figures come at once. */
#define FIRST_INTERVAL (200 * WEFT_MILLISECOND)

static const char help[] =
    "Usage: weft top [options]\n"
    "A live view of each core. With --count, or without a terminal, it prints plain tables.\n\n"
    "  -i, --interval TIME   Between updates [1s]\n"
    "  -c, --count COUNT     Print so many tables [1]\n";

static struct top top;

/* Returns false, having set top.trouble, and with the last readings kept. */
static bool take_reading(void)
{
    char *page = NULL;
    size_t size;
    FILE *out = open_memstream(&page, &size);
    struct reply reply = {.message = "out of memory"};
    const weft_time now = weft_now();
    const bool read = out && instance_ask(&top.instance, "/metrics", USUAL_PATIENCE, &reply) &&
                      reply_copy(&reply, out) == 0;

    if (out)
        fclose(out);
    if (read) {
        memcpy(&top.before, &top.now, offsetof(struct reading, cores[top.now.core_count]));
        reading_parse(&top.now, page);
        top.now.taken_at = now;
    }
    if (read && top.before.taken_at)
        top_advance(&top);
    *top.trouble = '\0';
    if (!read)
        weft_format(top.trouble, sizeof top.trouble, "process %d: %s", top.instance.id,
                    reply.message);
    free(page);
    return read;
}

static bool take_reading_after(weft_time interval)
{
    const struct timespec pause = time_to_timespec(interval);

    nanosleep(&pause, NULL);
    return take_reading();
}

static int print_tables(uint64_t count, weft_time interval)
{
    for (uint64_t i = 0; i < count; i++) {
        if (!take_reading_after(interval))
            return complain(EXIT_FAILURE, "%s", top.trouble);
        if (i > 0)
            putchar('\n');
        top_print(&top);
        if (fflush(stdout) != 0)
            return complain(EXIT_FAILURE, "cannot write: %s", strerror(errno));
    }
    return EXIT_SUCCESS;
}

/* When the process ends, its last figures stay on the screen, under that news. */
static int show(weft_time interval)
{
    if (!take_reading_after(MIN(interval, FIRST_INTERVAL)))
        return complain(EXIT_FAILURE, "%s", top.trouble);
    if (!screen_open())
        return complain(EXIT_FAILURE, "cannot use this terminal; set TERM, or pass --count 1");
    while (screen_show(&top, weft_after(interval)))
        take_reading();
    screen_close();
    return EXIT_SUCCESS;
}

int top_main(int argc, char **argv)
{
    const struct arguments arguments = arguments_read(argc, argv, "ic", help);

    if (!instance_find(&top.instance, arguments.process))
        return EXIT_FAILURE;
    if (!take_reading())
        return complain(EXIT_FAILURE, "%s", top.trouble);
    if (arguments.count || !isatty(STDOUT_FILENO) || !isatty(STDIN_FILENO))
        return print_tables(MAX(arguments.count, 1), arguments.interval);
    return show(arguments.interval);
}
