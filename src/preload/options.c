/*
 * Socket options. The kernel's socket checks and stores each, and the stack is told of those that
 * matter to it. One that is not in the table keeps a socket in the kernel, or fails if it is late.
 */
#include <linux/tcp.h>

#include "bypass/driver.h"
#include "preload/socket.h"

enum use {
    HINT,    /* it changes nothing that a program may rely on, or the kernel's socket acts on it */
    APPLIED, /* the stack acts on it */
    NOT_FOR_UDP, /* a hint for TCP */
    FRAGMENTS,   /* a hint for TCP, and for datagrams that fit every path */
    ONLY_ZERO,   /* fine while it is off */
};

static const struct option {
    int level;
    int name;
    enum use use;
    bool inherited; /* by accepted connections */
} known[] = {
    {SOL_SOCKET, SO_REUSEADDR, HINT},
    {SOL_SOCKET, SO_REUSEPORT, HINT},
    {SOL_SOCKET, SO_BROADCAST, HINT},
    {SOL_SOCKET, SO_PRIORITY, HINT},
    {SOL_SOCKET, SO_BUSY_POLL, HINT},
    {SOL_SOCKET, SO_INCOMING_CPU, HINT},
    {SOL_SOCKET, SO_OOBINLINE, HINT},
    {SOL_SOCKET, SO_SNDLOWAT, HINT},
    {SOL_SOCKET, SO_SNDBUF, HINT},
    {SOL_SOCKET, SO_RCVBUF, HINT},
    {SOL_SOCKET, SO_SNDBUFFORCE, HINT},
    {SOL_SOCKET, SO_RCVBUFFORCE, HINT},
    {SOL_SOCKET, SO_RCVTIMEO, HINT, true},
    {SOL_SOCKET, SO_SNDTIMEO, HINT, true},
    {SOL_SOCKET, SO_LINGER, APPLIED, true},
    {SOL_SOCKET, SO_KEEPALIVE, APPLIED, true},
    {SOL_SOCKET, SO_MAX_PACING_RATE, APPLIED, true},
    {SOL_SOCKET, SO_MARK, ONLY_ZERO},
    {SOL_SOCKET, SO_TIMESTAMP, ONLY_ZERO},
    {IPPROTO_TCP, TCP_NODELAY, HINT, true},
    {IPPROTO_TCP, TCP_CORK, HINT},
    {IPPROTO_TCP, TCP_QUICKACK, HINT},
    {IPPROTO_TCP, TCP_DEFER_ACCEPT, HINT},
    {IPPROTO_TCP, TCP_FASTOPEN, HINT},
    {IPPROTO_TCP, TCP_FASTOPEN_CONNECT, HINT},
    {IPPROTO_TCP, TCP_NOTSENT_LOWAT, HINT},
    {IPPROTO_TCP, TCP_SYNCNT, HINT},
    {IPPROTO_TCP, TCP_LINGER2, HINT},
    {IPPROTO_TCP, TCP_WINDOW_CLAMP, HINT},
    {IPPROTO_TCP, TCP_MAXSEG, APPLIED},
    {IPPROTO_TCP, TCP_KEEPIDLE, APPLIED, true},
    {IPPROTO_TCP, TCP_KEEPINTVL, APPLIED, true},
    {IPPROTO_TCP, TCP_KEEPCNT, APPLIED, true},
    {IPPROTO_TCP, TCP_USER_TIMEOUT, APPLIED, true},
    {IPPROTO_TCP, TCP_CONGESTION, APPLIED, true},
    {IPPROTO_IP, IP_TOS, APPLIED, true},
    {IPPROTO_IP, IP_TTL, APPLIED, true},
    {IPPROTO_IP, IP_PKTINFO, APPLIED},
    {IPPROTO_IP, IP_FREEBIND, HINT},
    {IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, HINT},
    {IPPROTO_IP, IP_MULTICAST_TTL, HINT},
    {IPPROTO_IP, IP_MULTICAST_LOOP, HINT},
    {IPPROTO_IP, IP_MULTICAST_IF, HINT},
    {IPPROTO_IP, IP_MTU_DISCOVER, FRAGMENTS},
    {IPPROTO_IP, IP_RECVERR, NOT_FOR_UDP},
    {IPPROTO_IPV6, IPV6_V6ONLY, HINT},
    {IPPROTO_IPV6, IPV6_TCLASS, APPLIED, true},
    {IPPROTO_IPV6, IPV6_UNICAST_HOPS, APPLIED, true},
    {IPPROTO_IPV6, IPV6_RECVPKTINFO, APPLIED},
    {IPPROTO_IPV6, IPV6_MTU_DISCOVER, FRAGMENTS},
    {IPPROTO_IPV6, IPV6_MTU, FRAGMENTS},
    {IPPROTO_IPV6, IPV6_DONTFRAG, FRAGMENTS},
};

_Static_assert(COUNT_OF(known) <= 64, "each has a bit in a file's `options`");

static const struct option *find(int level, int name)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (known[i].level == level && known[i].name == name)
            return &known[i];
    return NULL;
}

static bool was_set(const struct file *file, int level, int name)
{
    return file->options >> (find(level, name) - known) & 1;
}

static int value_if_set(const struct file *file, int fd, int level, int name)
{
    return was_set(file, level, name) ? file_option(fd, level, name) : 0;
}

void options_inherit(struct file *file, const struct file *listener)
{
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        char value[sizeof(struct timeval)];
        socklen_t size = sizeof value;

        if (listener->options >> i & 1 && known[i].inherited &&
            getsockopt(listener->fd, known[i].level, known[i].name, value, &size) == 0 &&
            setsockopt(file->fd, known[i].level, known[i].name, value, size) == 0)
            file->options |= UINT64_C(1) << i;
    }
}

void options_for_stack(const struct file *file, int fd, struct socket_options *out)
{
    enum { ECN_BITS = 3 };
    uint64_t rate = 0;

    if (file->options == 0)
        return;
    out->mss = file->conn ? 0 : (uint16_t)value_if_set(file, fd, IPPROTO_TCP, TCP_MAXSEG);
    out->ttl = (uint8_t)(value_if_set(file, fd, IPPROTO_IP, IP_TTL)
                             ?: value_if_set(file, fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS));
    out->sets_traffic_class =
        was_set(file, IPPROTO_IP, IP_TOS) || was_set(file, IPPROTO_IPV6, IPV6_TCLASS);
    out->traffic_class = (uint8_t)((value_if_set(file, fd, IPPROTO_IP, IP_TOS)
                                        ?: value_if_set(file, fd, IPPROTO_IPV6, IPV6_TCLASS)) &
                                   ~ECN_BITS);
    if (file->kind == FILE_DATAGRAM)
        out->receive_queue = (uint32_t)value_if_set(file, fd, SOL_SOCKET, SO_RCVBUF);
    if (was_set(file, SOL_SOCKET, SO_MAX_PACING_RATE))
        getsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &rate, &(socklen_t){sizeof rate});
    out->pacing_rate = rate;
    if (was_set(file, IPPROTO_TCP, TCP_CONGESTION))
        getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, out->congestion,
                   &(socklen_t){sizeof out->congestion - 1});
}

static void apply_timers(const struct file *file, int fd)
{
    if (value_if_set(file, fd, SOL_SOCKET, SO_KEEPALIVE))
        weft_keep_alive(file->conn, file_option(fd, IPPROTO_TCP, TCP_KEEPIDLE) * WEFT_SECOND,
                        file_option(fd, IPPROTO_TCP, TCP_KEEPINTVL) * WEFT_SECOND,
                        (unsigned)file_option(fd, IPPROTO_TCP, TCP_KEEPCNT));
    else if (was_set(file, SOL_SOCKET, SO_KEEPALIVE))
        weft_keep_alive(file->conn, 0, 0, 0);
    if (was_set(file, IPPROTO_TCP, TCP_USER_TIMEOUT))
        weft_user_timeout(file->conn,
                          file_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT) * WEFT_MILLISECOND);
}

void options_apply(struct file *file, int fd)
{
    struct socket_options options = {0};
    struct linger linger = {0};
    struct problem problem;

    if (file->options == 0)
        return;
    file->wants_pktinfo = value_if_set(file, fd, IPPROTO_IP, IP_PKTINFO);
    file->wants_pktinfo6 = value_if_set(file, fd, IPPROTO_IPV6, IPV6_RECVPKTINFO);
    if (was_set(file, SOL_SOCKET, SO_LINGER))
        getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger});
    file->resets_on_close = linger.l_onoff && linger.l_linger == 0;
    if (!file->conn || file->conn->error)
        return;
    apply_timers(file, fd);
    options_for_stack(file, fd, &options);
    file->conn->driver->conn_ops->configure(file->conn, &options, &problem);
}

static bool has_controller(const void *value, socklen_t size)
{
    struct socket_options options = {0};
    struct problem problem;

    memcpy(options.congestion, value, MIN(size, sizeof options.congestion - 1));
    return bypass_check_options(&options, &problem) == 0;
}

static bool is_supported(const struct file *file, const struct option *option, const void *value,
                         socklen_t size)
{
    if (!option || !value)
        return option;
    if (option->level == IPPROTO_TCP && option->name == TCP_CONGESTION)
        return has_controller(value, size);
    if (option->use == ONLY_ZERO)
        return size < sizeof(int) || memcmp(value, &(int){0}, sizeof(int)) == 0;
    return option->use != NOT_FOR_UDP || file->kind != FILE_DATAGRAM;
}

/* An open UDP socket's header fields are fixed. */
static bool is_too_late(const struct file *file, const struct option *option)
{
    return file->udp && option->use == APPLIED && option->level != SOL_SOCKET &&
           option->name != IP_PKTINFO && option->name != IPV6_RECVPKTINFO;
}

int options_set(struct file *file, int fd, int level, int name, const void *value, socklen_t size)
{
    const struct option *option = find(level, name);
    const bool supported = is_supported(file, option, value, size) && !is_too_late(file, option);

    if (file->place == IN_KERNEL)
        return FOR_KERNEL;
    if (!supported && file->conn) {
        log_unsupported(WEFT_TEXT("this value of socket option %d at level %d", name, level));
        return level == IPPROTO_TCP && name == TCP_CONGESTION ? -ENOENT : -ENOPROTOOPT;
    }
    if (setsockopt(fd, level, name, value, size) < 0)
        return -errno;
    if (!supported) {
        if (file->place == IN_PARENT)
            file_prepare(file);
        file_leave_to_kernel(
            file, WEFT_TEXT("the program sets socket option %d at level %d", name, level));
        return 0;
    }
    file->options |= UINT64_C(1) << (option - known);
    file->controls_fragments |= option->use == FRAGMENTS;
    if (option->use == APPLIED)
        options_apply(file, fd);
    return 0;
}

/* Linux's numbers. netinet/tcp.h has them, but its tcp_info is too short. */
static uint8_t state_of(const struct file *file)
{
    enum { ESTABLISHED = 1, SYN_SENT, FIN_WAIT1 = 4, FIN_WAIT2, CLOSE = 7, CLOSE_WAIT };
    const weft_conn *conn = file->conn;

    if (stream_is_over(file))
        return CLOSE;
    if (conn->output_ended)
        return conn->output.bytes > 0 ? FIN_WAIT1 : FIN_WAIT2;
    return conn->connecting ? SYN_SENT : conn->input_ended ? CLOSE_WAIT : ESTABLISHED;
}

static struct tcp_info linux_info(const struct file *file, const weft_conn_info *info)
{
    const uint64_t mss = MAX(info->mss, 1);

    return (struct tcp_info){
        .tcpi_state = state_of(file),
        .tcpi_snd_mss = (uint32_t)info->mss,
        .tcpi_rcv_mss = (uint32_t)info->mss,
        .tcpi_advmss = (uint32_t)info->mss,
        .tcpi_unacked = (uint32_t)howmany(info->in_flight, mss),
        .tcpi_rtt = (uint32_t)(info->rtt / WEFT_MICROSECOND),
        .tcpi_rttvar = (uint32_t)(info->rtt_variance / WEFT_MICROSECOND),
        .tcpi_min_rtt = (uint32_t)(info->min_rtt / WEFT_MICROSECOND),
        .tcpi_snd_cwnd = (uint32_t)(info->congestion_window / mss),
        .tcpi_total_retrans = (uint32_t)info->retransmits,
        .tcpi_pacing_rate = info->pacing_rate,
        .tcpi_bytes_acked = info->acknowledged,
        .tcpi_notsent_bytes = (uint32_t)info->queued,
        .tcpi_delivery_rate = info->delivery_rate,
        .tcpi_snd_wnd = (uint32_t)info->peer_window,
    };
}

static int answer(void *value, socklen_t *size, const void *whole, size_t whole_size)
{
    *size = MIN(*size, (socklen_t)whole_size);
    memcpy(value, whole, *size);
    return 0;
}

int options_get(struct file *file, int level, int name, void *value, socklen_t *size)
{
    weft_conn_info info = {0};

    if (file->place != ON_STACK || !file->conn || !value || !size || (int)*size < 0)
        return FOR_KERNEL;
    if (level == SOL_SOCKET && name == SO_ERROR)
        return answer(value, size, &(int){-stream_take_error(file)}, sizeof(int));
    if (level != IPPROTO_TCP)
        return FOR_KERNEL;
    weft_conn_describe(file->conn, &info);
    if (name == TCP_MAXSEG && info.mss)
        return answer(value, size, &(int){(int)info.mss}, sizeof(int));
    if (name == TCP_CONGESTION && info.congestion[0])
        return answer(value, size,
                      strcmp(info.congestion, "newreno") ? info.congestion
                                                         : (char[sizeof info.congestion]){"reno"},
                      sizeof info.congestion);
    if (name != TCP_INFO)
        return FOR_KERNEL;

    const struct tcp_info linux_form = linux_info(file, &info);

    return answer(value, size, &linux_form, sizeof linux_form);
}
