/* weft-fetch: fetches URLs at once, a fiber each, and prints a line for each as it ends. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/client.h>
#include <weft/weft.h>

static char *list;
static const char *ca_file;
static weft_time timeout;
static uint64_t parallel;

static weft_client *client;
static weft_semaphore slots;
static bool any_failed;

/* Counts the body as it streams past, so that its size is no limit. */
static int fetch_one(void *url)
{
    const weft_time began = weft_now();
    const weft_time deadline = weft_after(timeout);
    const char *why = NULL;
    const void *piece;
    uint64_t total = 0;
    weft_fetch *fetch = NULL;
    ssize_t size =
        weft_client_start(client, &fetch, &(weft_fetch_request){url, .why = &why}, deadline);

    while (size >= 0 && (size = weft_fetch_next(fetch, &piece, deadline)) > 0)
        total += (uint64_t)size;
    if (size < 0)
        weft_log(WEFT_ERROR, "cannot fetch", "url", url, "cause", why);
    else
        printf("%d %" PRIu64 " %.1fms %s\n", fetch->status, total,
               (double)(weft_now() - began) / WEFT_MILLISECOND, (const char *)url);
    any_failed |= size < 0 || fetch->status >= 400;
    weft_fetch_free(fetch);
    weft_semaphore_release(&slots);
    return 0;
}

/* A line's URL, or NULL for a blank line or a comment. */
static char *url_in(char *line)
{
    char *start = line + (strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    char *end = start + strlen(start);

    start += strspn(start, " \t");
    while (end > start && strchr(" \t", end[-1]))
        *--end = '\0';
    return *start && *start != '#' ? start : NULL;
}

static int fetch_all(weft_scope *scope, void *text)
{
    int error = 0;

    for (char *rest = text, *line; !error && (line = strsep(&rest, "\r\n"));) {
        char *url = url_in(line);

        if (url && (error = weft_semaphore_acquire(&slots, WEFT_FOREVER)) == 0)
            error = weft_scope_spawn(scope, fetch_one, url);
    }
    return error;
}

/* As an option, so that it is read before any reactor could be held up by a pipe or a terminal. */
static const char *read_list(const char *path, void *target)
{
    static char expected[128];
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    char **text = target;
    size_t room = 0;
    const ssize_t size = file ? getdelim(text, &room, '\0', file) : -1;
    const int error = !file || ferror(file) ? errno : 0;

    if (file)
        fclose(file);
    if (error)
        return weft_format(expected, sizeof expected, "a file to read (%s)", strerror(error));
    return size > 0 && (*text)[size - 1] != '\0' ? NULL : "a list of URLs in UTF-8";
}

static int start(void *arg)
{
    weft_client_config config = {.pool.max_connections = parallel};
    int error = 0;

    weft_ready();
    if (ca_file)
        error = weft_tls_client_new(&config.pool.tls, &(weft_tls_config){.ca_file = ca_file});
    if (!error)
        error = weft_client_new(&client, &config);
    slots.count = parallel;
    if (!error)
        error = weft_scope_run(fetch_all, list, WEFT_FOREVER);
    weft_client_free(client);
    weft_tls_free(config.pool.tls);
    return error || any_failed || fflush(stdout) != 0;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"list", "FILE", NULL, "A URL on each line, or - for standard input", read_list, &list,
         true},
        {"parallel", "COUNT", "100", "How many at once", weft_parse_count, &parallel},
        {"timeout", "TIME", "30s", "For each", weft_parse_duration, &timeout},
        {"ca-file", "FILE", NULL, "Who may sign certificates, instead of the system's list",
         weft_parse_text, &ca_file},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"Fetches URLs, and prints each one's status, size and time.",
                                    options, start});
}
