/* Echoes each small request after a task, which is dispatched in one of four ways. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/weft.h>

#include "compute.h"

enum { REQUEST_SIZE = 4096 };

static const char *way;
static uint64_t port;
static uint64_t threads;
static uint64_t connections = 1;
static weft_time computes;
static weft_time blocks;

static uint64_t steps;
static weft_pool *pool;
static int listener;

static int run_task(void *argument)
{
    compute(steps);
    return blocks ? usleep((useconds_t)(blocks / WEFT_MICROSECOND)) : 0;
}

static int answer_on_reactor(weft_conn *conn, void *argument)
{
    char request[REQUEST_SIZE];
    ssize_t size;

    while ((size = weft_read(conn, request, sizeof request, WEFT_FOREVER)) > 0)
        if (weft_offload_to(pool, run_task, NULL, NULL, WEFT_FOREVER) < 0 ||
            weft_write(conn, request, (size_t)size, WEFT_FOREVER) < 0)
            return -EIO;
    return 0;
}

/* One request on a socket that blocks. Returns whether the connection goes on. */
static bool answer(int fd)
{
    char request[REQUEST_SIZE];
    const ssize_t size = recv(fd, request, sizeof request, 0);

    return size > 0 && run_task(NULL) == 0 && send(fd, request, (size_t)size, MSG_NOSIGNAL) == size;
}

static int admit(void)
{
    const int fd = accept(listener, NULL, NULL);

    if (fd < 0)
        err(1, "cannot accept");
    return fd;
}

static void answer_as_leader(void *argument, int ready)
{
    int *fd = argument;

    if (ready >= 0 && answer(*fd) && weft_pool_watch(pool, *fd, POLLIN, answer_as_leader, fd) == 0)
        return;
    close(*fd);
    free(fd);
}

static void admit_as_leader(void *argument, int ready)
{
    if (ready < 0)
        return;

    int *fd = malloc(sizeof *fd);

    if (!fd)
        err(1, "cannot accept");
    *fd = admit();
    if (weft_pool_watch(pool, *fd, POLLIN, answer_as_leader, fd) < 0)
        errx(1, "cannot watch a connection");
    weft_pool_watch(pool, listener, POLLIN, admit_as_leader, NULL);
}

static void *answer_on_own_thread(void *argument)
{
    const int fd = admit();

    while (answer(fd))
        continue;
    close(fd);
    return NULL;
}

/* Beforehand, or the first clients' load would hold up the making of the last ones' threads. */
static int start_own_threads(void)
{
    pthread_t thread;
    int error = 0;

    for (uint64_t i = 0; i < connections && !error; i++)
        error = pthread_create(&thread, NULL, answer_on_own_thread, NULL) ?: pthread_detach(thread);
    return -error;
}

static int serve_without_reactor(void)
{
    const struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};

    listener = socket(AF_INET, SOCK_STREAM, 0);
    if (setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
        bind(listener, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return -errno;

    const int error = strcmp(way, "threads") == 0
                          ? start_own_threads()
                          : weft_pool_watch(pool, listener, POLLIN, admit_as_leader, NULL);

    if (error)
        return error;
    weft_ready();
    return weft_sleep(WEFT_FOREVER);
}

static int start(void *argument)
{
    const weft_dispatch dispatch = strcmp(way, "stealing") == 0    ? WEFT_WORK_STEALING
                                   : strcmp(way, "half-sync") == 0 ? WEFT_HALF_SYNC
                                                                   : WEFT_LEADER_FOLLOWERS;
    const int error =
        weft_pool_new(&pool, &(weft_pool_config){"tasks", dispatch, (unsigned)threads});

    steps = steps_in(computes);
    if (error)
        return error;
    if (dispatch != WEFT_LEADER_FOLLOWERS)
        return weft_serve(WEFT_TEXT("127.0.0.1:%u", (unsigned)port), answer_on_reactor, NULL);
    return strcmp(way, "leader") == 0 || strcmp(way, "threads") == 0 ? serve_without_reactor()
                                                                     : -EINVAL;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"way", "WAY", NULL, "stealing, half-sync, leader, or threads: one for each connection",
         weft_parse_text, &way, true},
        {"port", "PORT", NULL, "On loopback", weft_parse_count, &port, true},
        {"threads", "COUNT", NULL, "The pool's", weft_parse_count, &threads},
        {"connections", "COUNT", NULL, "How many get a thread each", weft_parse_count,
         &connections},
        {"computes", "TIME", NULL, "How long a task computes", weft_parse_duration, &computes},
        {"blocks", "TIME", NULL, "How long it then blocks", weft_parse_duration, &blocks},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Measures ways to dispatch.", options, start});
}
