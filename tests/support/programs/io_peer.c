/* io_peer JOB TARGET: does one thing with a name or a file, and prints how it went. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/weft.h>

static const char *job;
static const char *target;
static const char *listen_address;
static weft_time timeout;
static uint64_t copies;

static void print_address(const weft_address *address)
{
    printf(" %s", weft_address_format(address, (char[WEFT_ADDRESS_TEXT_SIZE]){0}));
}

static int print_result(ssize_t result)
{
    printf(" %s\n", result < 0 ? strerrorname_np((int)-result) : "ok");
    return 0;
}

/* Stacks are committed by touch, so the lowest resident page shows the deepest call. */
static size_t stack_used_kib(void)
{
    const size_t page = (size_t)getpagesize();
    char *frame = __builtin_frame_address(0);
    size_t depth = (size_t)240 * 1024 / page * page;
    unsigned char resident = 0;

    frame -= (uintptr_t)frame % page;
    while (depth > 0 && mincore(frame - depth, page, &resident) == 0 && !(resident & 1))
        depth -= page;
    return (depth + page) / 1024;
}

static int resolve(void *address)
{
    weft_address found[WEFT_RESOLVE_MAX];
    const ssize_t count = weft_resolve(found, WEFT_RESOLVE_MAX, address, weft_after(timeout));

    for (ssize_t i = 0; i < count; i++)
        print_address(&found[i]);
    return print_result(count);
}

static int connect_to(void *address)
{
    weft_address peer;
    weft_conn *conn;
    const int error = weft_connect(&conn, address, weft_after(timeout));

    weft_log(WEFT_INFO, "stack", "kib", WEFT_TEXT("%zu", stack_used_kib()));
    if (error)
        return print_result(error);
    weft_peer_address(conn, &peer);
    print_address(&peer);
    weft_abort(conn);
    return print_result(0);
}

/* A # in the target stands for each fiber's number. */
static int resolve_numbered(void *next)
{
    const char *mark = strchr(target, '#');
    const unsigned number = (*(unsigned *)next)++;

    return resolve(
        (void *)(mark ? WEFT_TEXT("%.*s%u%s", (int)(mark - target), target, number, mark + 1)
                      : target));
}

static int nothing(void *argument)
{
    return 0;
}

static int resolve_together(weft_scope *scope, void *next)
{
    for (uint64_t i = 0; i < copies; i++)
        if (weft_scope_spawn(scope, resolve_numbered, next) < 0)
            return -ENOMEM;
    weft_sleep(WEFT_MILLISECOND);
    /* Look-ups must leave the default pool free. */
    return weft_offload(nothing, NULL, NULL, weft_after(5 * WEFT_SECOND));
}

static int fill(void)
{
    static const char bytes[100000];
    weft_file *file;
    ssize_t result = weft_file_open(&file, target, O_WRONLY | O_CREAT, 0600, WEFT_FOREVER);

    if (result < 0)
        return (int)result;
    for (unsigned i = 0; i < 100 && result >= 0; i++)
        result = weft_file_write(file, bytes, sizeof bytes, WEFT_FILE_POSITION, WEFT_FOREVER);
    print_result(result);
    return weft_file_close(file);
}

/* Takes a path on a line, and sends that file between brackets. */
static int send_file(weft_conn *conn, void *root)
{
    char path[256];
    weft_file *file;
    weft_file_info info;
    ssize_t result = weft_read_until(conn, path, sizeof path, "\n", WEFT_FOREVER);

    if (result <= 0)
        return (int)result;
    path[result - 1] = '\0';
    result = weft_file_open_beneath(&file, root, path, O_RDONLY, 0, WEFT_FOREVER);
    if (result < 0)
        return (int)result;
    weft_write(conn, "[", 1, WEFT_FOREVER);
    result = weft_file_stat(file, &info);
    if (result == 0)
        result = weft_file_stream(file, conn, 0, info.size, timeout, WEFT_FOREVER);
    weft_write(conn, "]", 1, WEFT_FOREVER);
    weft_file_close(file);
    return result < 0 ? (int)result : 0;
}

static int serve(void)
{
    weft_file *root;
    int error = weft_file_open(&root, target, O_RDONLY | O_DIRECTORY, 0, WEFT_FOREVER);

    if (error)
        return error;
    error = weft_serve(listen_address, send_file, root);
    weft_file_close(root);
    return error;
}

static int start(void *argument)
{
    if (strcmp(job, "serve") == 0)
        return serve();
    weft_ready();
    if (strcmp(job, "resolve") == 0)
        return weft_scope_run(resolve_together, &(unsigned){0}, WEFT_FOREVER);
    return strcmp(job, "connect") == 0 ? connect_to((void *)target) : fill();
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"job", "JOB", NULL, "resolve, connect, fill or serve", weft_parse_text, &job, true},
        {"target", "TARGET", NULL, "An address or a path", weft_parse_text, &target, true},
        {"listen", "ADDRESS", "127.0.0.1:0", NULL, weft_parse_address, &listen_address},
        {"timeout", "TIME", "20s", NULL, weft_parse_duration, &timeout},
        {"copies", "COUNT", "1", "Look-ups at once", weft_parse_count, &copies},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
