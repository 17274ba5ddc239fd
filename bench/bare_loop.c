/* The floor for any server on kernel sockets: a spinning epoll loop that parses nothing. */
#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { BATCH = 256, INPUT_SIZE = 4096 };

/* As long as weft-httpd's. */
static const char reply[] =
    "HTTP/1.1 200 OK\r\nServer: bare\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n"
    "Content-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!";

/* One reply for each blank line. A load generator's requests arrive whole. */
static void answer(int fd)
{
    static char input[INPUT_SIZE];
    static char output[INPUT_SIZE / 4 * sizeof reply];
    const ssize_t size = recv(fd, input, sizeof input, 0);
    char *end = output;

    if (size <= 0) {
        close(fd);
        return;
    }
    for (const char *at = input; (at = memmem(at, (size_t)(input + size - at), "\r\n\r\n", 4));
         at += 4)
        end = mempcpy(end, reply, sizeof reply - 1);
    send(fd, output, (size_t)(end - output), MSG_NOSIGNAL);
}

static void watch(int set, int fd)
{
    epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}});
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: bare-loop PORT");

    const struct sockaddr_in address = {
        AF_INET, htons((uint16_t)strtoul(argv[1], NULL, 10)), {htonl(INADDR_LOOPBACK)}};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int set = epoll_create1(0);

    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (bind(listener, &address, sizeof address) < 0 || listen(listener, SOMAXCONN) < 0)
        err(1, "cannot listen");
    watch(set, listener);
    for (struct epoll_event events[BATCH];;) {
        const int count = epoll_wait(set, events, BATCH, 0);

        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == listener)
                watch(set, accept(listener, NULL, NULL));
            else
                answer(events[i].data.fd);
        }
    }
}
