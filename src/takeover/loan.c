/* Requests and loans on a Unix stream. A loan is a head, and then a byte for each descriptor. */
#include "takeover/loan.h"

#include <errno.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATIENCE ((struct timeval){.tv_sec = 3})

struct head {
    int32_t error;
    uint32_t count;
};

/* Takes over `fd`. */
static int append(struct loan *loan, int fd)
{
    int *fds = reallocarray(loan->fds, loan->count + 1, sizeof *fds);

    if (!fds) {
        close(fd);
        return -ENOMEM;
    }
    loan->fds = fds;
    fds[loan->count++] = fd;
    return 0;
}

void loan_add(struct loan *loan, int fd)
{
    if (loan->error)
        return;

    const int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    loan->error = copy < 0 ? -errno : append(loan, copy);
}

int loan_take(struct loan *loan, unsigned index)
{
    const int fd = loan->fds[index];

    loan->fds[index] = -1;
    return fd;
}

int loan_map(struct loan *loan, unsigned index, struct pages *out)
{
    struct stat file;

    if (fstat(loan->fds[index], &file) < 0)
        return -errno;

    const size_t size = (size_t)file.st_size;
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, loan->fds[index], 0);

    if (base == MAP_FAILED)
        return -errno;
    *out = (struct pages){base, size, .has_file = true, .file = loan_take(loan, index)};
    return 0;
}

void loan_close(struct loan *loan)
{
    for (unsigned i = 0; i < loan->count; i++)
        if (loan->fds[i] >= 0)
            close(loan->fds[i]);
    free(loan->fds);
    *loan = (struct loan){0};
}

int channel_prepare(int channel)
{
    if (fcntl(channel, F_SETFL, 0) < 0 ||
        setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &PATIENCE, sizeof PATIENCE) < 0 ||
        setsockopt(channel, SOL_SOCKET, SO_SNDTIMEO, &PATIENCE, sizeof PATIENCE) < 0)
        return -errno;
    return 0;
}

static int outcome(ssize_t moved, size_t size)
{
    if (moved < 0)
        return errno == EAGAIN ? -ETIMEDOUT : -errno;
    return (size_t)moved == size ? 0 : -ECONNRESET;
}

static int put(int channel, const void *data, size_t size)
{
    return outcome(TEMP_FAILURE_RETRY(send(channel, data, size, MSG_NOSIGNAL)), size);
}

static int get(int channel, void *data, size_t size)
{
    return outcome(TEMP_FAILURE_RETRY(recv(channel, data, size, MSG_WAITALL)), size);
}

int request_send(int channel, const struct takeover_request *request)
{
    return put(channel, request, sizeof *request);
}

int request_receive(int channel, struct takeover_request *request)
{
    const int error = get(channel, request, sizeof *request);

    request->arrangement[ARRANGEMENT_SIZE - 1] = request->name[OFFER_NAME_SIZE - 1] = '\0';
    return error;
}

/* Sends *fd, or receives it. */
static int move_descriptor(int channel, int *fd, bool sending)
{
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)] = {0};
    struct msghdr message = {
        .msg_iov = &(struct iovec){&(char){0}, 1},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    struct cmsghdr *item = (struct cmsghdr *)control;

    if (sending) {
        *item = (struct cmsghdr){CMSG_LEN(sizeof *fd), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(item), fd, sizeof *fd);
        return outcome(TEMP_FAILURE_RETRY(sendmsg(channel, &message, MSG_NOSIGNAL)), 1);
    }

    const int error = outcome(TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC)), 1);

    memcpy(fd, CMSG_DATA(item), sizeof *fd);
    /* The kernel leaves out a descriptor that the process has no room for. */
    return error || item->cmsg_type == SCM_RIGHTS ? error : -EMFILE;
}

int loan_send(int channel, const struct loan *loan)
{
    int error = put(channel, &(struct head){loan->error, loan->count}, sizeof(struct head));

    if (error || loan->error)
        return error;
    error = put(channel, loan->terms, sizeof loan->terms);
    for (unsigned i = 0; i < loan->count && !error; i++)
        error = move_descriptor(channel, &loan->fds[i], true);
    return error;
}

int loan_receive(int channel, struct loan *loan)
{
    struct head head = {0};
    int error = get(channel, &head, sizeof head);

    *loan = (struct loan){.error = head.error};
    if (error || loan->error)
        return error;
    error = get(channel, loan->terms, sizeof loan->terms);
    for (int fd = -1; loan->count < head.count && !error;) {
        error = move_descriptor(channel, &fd, false);
        if (!error)
            error = append(loan, fd);
    }
    if (error)
        loan_close(loan);
    return error;
}

uint64_t network_cookie(int socket)
{
    uint64_t cookie = 0;

    getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}
