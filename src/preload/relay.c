/* Starting a relay, and keeping the connection's true addresses with its socket. */
#include "preload/relay.h"

#include <linux/filter.h>
#include <sys/syscall.h>

#include "preload/socket.h"

#define PROBE_INTERVAL (60 * WEFT_SECOND)

enum { HANDSHAKE_PATIENCE_MS = 1000 };

struct loopback_relay {
    weft_conn *conn;
    int fd;
    struct list link;
};

static struct list relays = {&relays, &relays};

/*
 * The addresses must outlive an exec, and travel with SCM_RIGHTS. So they are the constants of a
 * socket filter that accepts every packet, which the kernel gives back on request.
 */
struct label {
    uint32_t mark;
    weft_address ends[2]; /* the local one first */
};

enum { LABEL_MARK = 0x57454654, LABEL_WORDS = sizeof(struct label) / sizeof(uint32_t) };

static int attach_label(const struct file *file, int fd)
{
    struct label label = {LABEL_MARK};
    uint32_t words[LABEL_WORDS];
    struct sock_filter code[LABEL_WORDS + 1] = {[LABEL_WORDS] = BPF_STMT(BPF_RET, UINT32_MAX)};
    const struct sock_fprog filter = {COUNT_OF(code), code};

    address_export(file, &file->local, &label.ends[0], &(socklen_t){sizeof label.ends[0]});
    address_export(file, &file->peer, &label.ends[1], &(socklen_t){sizeof label.ends[1]});
    memcpy(words, &label, sizeof words);
    for (size_t i = 0; i < LABEL_WORDS; i++)
        code[i] = (struct sock_filter)BPF_STMT(BPF_LD | BPF_IMM, words[i]);
    return (int)or_errno(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter));
}

bool relay_address(int fd, bool peer, weft_address *out)
{
    struct sock_filter code[LABEL_WORDS + 1];
    socklen_t count = COUNT_OF(code);
    uint32_t words[LABEL_WORDS];
    struct label label;

    if (syscall(SYS_getsockopt, fd, SOL_SOCKET, SO_GET_FILTER, code, &count) < 0 ||
        count != COUNT_OF(code) || code[0].k != LABEL_MARK)
        return false;
    for (size_t i = 0; i < LABEL_WORDS; i++)
        words[i] = code[i].k;
    memcpy(&label, words, sizeof label);
    *out = label.ends[peer];
    return true;
}

static void reset_on_close(int fd, bool on)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){on, 0}, sizeof(struct linger));
}

static int run_relay(void *argument)
{
    struct loopback_relay *relay = argument;
    weft_conn *local = NULL;
    int error = weft_adopt(&local, relay->fd, WEFT_FOREVER);

    if (!error) {
        /* Only a probe tells a socket that was closed from one that was shut down. */
        weft_keep_alive(local, PROBE_INTERVAL, PROBE_INTERVAL, 1);
        error = weft_relay(relay->conn, local);
        if (!error)
            reset_on_close(relay->fd, false);
        conn_release(local, error != 0);
    }
    /* The process's exit cancels it, and what the program has written is still delivered. */
    conn_release(relay->conn, error && !(error == -ECANCELED && relay->conn->output_ended));
    list_remove(&relay->link);
    free(relay);
    return 0;
}

bool relays_have_output(void)
{
    list_for_each (node, &relays)
        if (!container_of(node, struct loopback_relay, link)->conn->output_ended)
            return true;
    return false;
}

/* Any local process could connect to the listener, so only the socket's own address is taken. */
static int accept_only(int listener, int fd)
{
    weft_address expected = {0};
    weft_address found = {0};

    getsockname(fd, &expected.any, &(socklen_t){sizeof expected});
    address_unmap(&expected);
    if (poll(&(struct pollfd){listener, POLLIN}, 1, HANDSHAKE_PATIENCE_MS) == 0)
        return -ETIMEDOUT;

    const int accepted = accept4(listener, &found.any, &(socklen_t){sizeof found}, SOCK_CLOEXEC);

    if (accepted < 0 || memcmp(&found, &expected, address_size(&found.any)) == 0)
        return (int)or_errno(accepted);
    close(accepted);
    return -ECONNABORTED;
}

/* Returns the other end. */
static int connect_over_loopback(const struct file *file, int fd)
{
    const bool only_v6 = file->family == AF_INET6 && file_option(fd, IPPROTO_IPV6, IPV6_V6ONLY);
    weft_address address = only_v6 ? (weft_address){.v6 = {AF_INET6, .sin6_addr = in6addr_loopback}}
                                   : address_v4(htonl(INADDR_LOOPBACK), 0);
    const int listener =
        socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    weft_address target;
    socklen_t size = sizeof target;
    int result = -EINPROGRESS;

    if (listener < 0)
        return -errno;
    if (bind(listener, &address.any, address_size(&address.any)) < 0 || listen(listener, 1) < 0 ||
        getsockname(listener, &address.any, &(socklen_t){sizeof address}) < 0)
        result = -errno;
    address_export(file, &address, &target, &size);
    if (result == -EINPROGRESS && connect(fd, &target.any, size) < 0)
        result = -errno;
    if (result == -EINPROGRESS)
        result = accept_only(listener, fd);
    close(listener);
    return result;
}

static int start_relay(struct file *file, int fd)
{
    const int other_end = file->conn->connecting
                              ? -ENOTCONN
                              : attach_label(file, fd) ?: connect_over_loopback(file, fd);

    if (other_end < 0)
        return other_end;

    struct loopback_relay *relay = malloc(sizeof *relay);

    /* If this process dies, the stream must not seem to have ended. */
    reset_on_close(other_end, true);
    if (!relay || fiber_spawn_own(NULL, "relay", run_relay, relay) < 0) {
        free(relay);
        close(other_end);
        return -ENOMEM;
    }
    *relay = (struct loopback_relay){file->conn, other_end};
    list_append(&relays, &relay->link);
    table_mark_own(other_end);
    if (file->conn->output_ended)
        shutdown(fd, SHUT_WR);
    return 0;
}

void relay_begin_for(struct file *file, int fd)
{
    const int error = start_relay(file, fd);

    if (error)
        weft_log(WEFT_WARNING,
                 WEFT_TEXT("cannot relay a connection over loopback: %s", strerror(-error)),
                 "effect", "it is reset", "fix", "check that lo is up, and the open-file limit");
    else
        file->conn = NULL;
    file_move_to_kernel(file, true);
}

static int expose(struct file *file, int fd, void *unused)
{
    if (file->place == IN_PARENT)
        file_prepare(file);
    if (file->place == ON_STACK && file->conn)
        relay_begin_for(file, fd);
    else if (file->place != IN_KERNEL)
        file_move_to_kernel(file, false);
    stepper_turn();
    return 0;
}

void socket_expose(int fd)
{
    const struct file *file = file_tracked(fd);

    if (file && file->place != IN_KERNEL && table_is_mine())
        socket_act(fd, expose, NULL);
}
