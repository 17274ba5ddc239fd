/* stream-linux: serves bulk transfers on blocking sockets, or asks for them. A thread a stream. */
#include <err.h>
#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "transfer.h"

enum { MAX_STREAMS = 256 };

static const char usage[] = "usage: stream-linux IP PORT [send|receive STREAMS BYTES SECONDS]\n"
                            "It is the server, or with the last four the client.";

struct transfer {
    pthread_t thread;
    int fd;
    struct stream_order order;
};

static struct transfer transfers[MAX_STREAMS];
static struct addrinfo *server;

static ssize_t read_socket(void *fd, void *buf, size_t size)
{
    const ssize_t count = recv(*(int *)fd, buf, size, 0);

    return count < 0 ? -errno : count;
}

static ssize_t write_socket(void *fd, const void *buf, size_t size)
{
    const ssize_t count = send(*(int *)fd, buf, size, MSG_NOSIGNAL);

    return count < 0 ? -errno : count;
}

static void *serve(void *arg)
{
    struct transfer *transfer = arg;

    stream_serve(&(struct stream){read_socket, write_socket, &transfer->fd});
    close(transfer->fd);
    return NULL;
}

static void *request(void *arg)
{
    struct transfer *transfer = arg;

    transfer->fd = socket(server->ai_family, SOCK_STREAM, 0);
    if (connect(transfer->fd, server->ai_addr, server->ai_addrlen) < 0)
        err(1, "cannot connect");
    if (stream_request(&(struct stream){read_socket, write_socket, &transfer->fd},
                       &transfer->order) < 0)
        _exit(1);
    close(transfer->fd);
    return NULL;
}

static void launch(struct transfer *transfer, void *(*end)(void *))
{
    if ((errno = pthread_create(&transfer->thread, NULL, end, transfer)))
        err(1, "cannot start a thread");
}

static void accept_streams(size_t count)
{
    const int listener = socket(server->ai_family, SOCK_STREAM, 0);

    if (bind(listener, server->ai_addr, server->ai_addrlen) < 0 || listen(listener, SOMAXCONN) < 0)
        err(1, "cannot listen");
    fputs("level=info msg=ready\n", stderr);
    for (size_t i = 0; i < count; i++) {
        if ((transfers[i].fd = accept(listener, NULL, NULL)) < 0)
            err(1, "cannot accept");
        launch(&transfers[i], serve);
    }
}

static void request_streams(size_t count, struct stream_order order)
{
    for (size_t i = 0; i < count; i++) {
        order.phase = i;
        transfers[i].order = order;
        launch(&transfers[i], request);
    }
}

int main(int argc, char **argv)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    const bool is_client = argc == 7 && (!strcmp(argv[3], "send") || !strcmp(argv[3], "receive"));
    const size_t count = is_client ? strtoul(argv[4], NULL, 10) : MAX_STREAMS;

    if ((argc != 3 && !is_client) || getaddrinfo(argv[1], argv[2], &hints, &server) != 0)
        errx(2, "%s", usage);
    if (count == 0 || count > MAX_STREAMS)
        errx(2, "STREAMS must be from 1 to %d", MAX_STREAMS);
    stream_prepare();
    if (is_client)
        request_streams(count, (struct stream_order){!strcmp(argv[3], "receive"),
                                                     strtoull(argv[5], NULL, 10),
                                                     (int64_t)(strtod(argv[6], NULL) * 1e9)});
    else
        accept_streams(count);
    for (size_t i = 0; i < count; i++)
        pthread_join(transfers[i].thread, NULL);
    freeaddrinfo(server);
    return 0;
}
