/* A connection's state, from the kernel's TCP_INFO. glibc's struct lacks the newer fields. */
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>

#include "kernel/kernel.h"

/* From the kernel's enum, whose header cannot be included beside <linux/tcp.h>. */
enum { KERNEL_SYN_SENT = 2, KERNEL_FIN_WAIT_2 = 5, KERNEL_CLOSE = 7 };

static int read_info(int fd, struct tcp_info *tcp)
{
    *tcp = (struct tcp_info){0};
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, tcp, &(socklen_t){sizeof *tcp}) < 0 ? -errno : 0;
}

/* Such a socket has had one more byte acknowledged than its data accounts for. */
bool socket_sent_first_syn(int fd)
{
    struct tcp_info tcp;
    int undelivered = 0;

    if (read_info(fd, &tcp) < 0 || ioctl(fd, SIOCOUTQ, &undelivered) < 0)
        return false;
    return tcp.tcpi_state == KERNEL_SYN_SENT ||
           tcp.tcpi_bytes_acked + (uint64_t)undelivered - tcp.tcpi_notsent_bytes >
               tcp.tcpi_bytes_sent - tcp.tcpi_bytes_retrans;
}

int kernel_describe(weft_conn *conn, weft_conn_info *info)
{
    const struct kernel_conn *kernel = container_of(conn, struct kernel_conn, conn);
    const uint64_t undelivered = kernel_undelivered(conn);
    struct tcp_info tcp;
    const int error = read_info(kernel->fd, &tcp);

    if (error)
        return error;

    /* The kernel counts the FIN as a byte, and the SYN too at the end that connected. */
    const bool has_fin = conn->output_ended && !conn->sending;
    const bool fin_is_acked =
        has_fin && undelivered == 0 &&
        (tcp.tcpi_state == KERNEL_FIN_WAIT_2 || tcp.tcpi_state == KERNEL_CLOSE) && !conn->error;
    const uint64_t controls = (uint64_t)kernel->sent_first_syn + fin_is_acked;
    const uint64_t unsent = tcp.tcpi_notsent_bytes - (has_fin && tcp.tcpi_notsent_bytes > 0);

    *info = (weft_conn_info){
        .rtt = tcp.tcpi_rtt * WEFT_MICROSECOND,
        .min_rtt = MIN(tcp.tcpi_min_rtt, tcp.tcpi_rtt) * WEFT_MICROSECOND,
        .rtt_variance = tcp.tcpi_rttvar * WEFT_MICROSECOND,
        .congestion_window = (uint64_t)tcp.tcpi_snd_cwnd * tcp.tcpi_snd_mss,
        .peer_window = tcp.tcpi_snd_wnd,
        .queued = unsent,
        .in_flight = undelivered - MIN(unsent, undelivered),
        .acknowledged = tcp.tcpi_bytes_acked - MIN(controls, tcp.tcpi_bytes_acked),
        .retransmits = tcp.tcpi_total_retrans,
        .delivery_rate = tcp.tcpi_delivery_rate,
        .pacing_rate = tcp.tcpi_pacing_rate,
        .mss = tcp.tcpi_snd_mss,
    };
    getsockopt(kernel->fd, IPPROTO_TCP, TCP_CONGESTION, info->congestion,
               &(socklen_t){sizeof info->congestion - 1});
    if (strcmp(info->congestion, "reno") == 0)
        memcpy(info->congestion, "newreno", sizeof "newreno");
    return 0;
}
