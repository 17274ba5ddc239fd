/*
 * net_af_packet asks the kernel once to send each burst. What the socket's buffer has no room for
 * stays in the ring until the next burst, which may never come. DPDK has no call to ask again, and
 * does not tell its sockets, so they are looked for.
 */
#include <dirent.h>
#include <linux/if_packet.h>

#include "dpdk/dpdk.h"

/* A socket that the program itself has opened on the interface is unlikely to set PACKET_LOSS. */
static bool is_drivers_socket(int fd, unsigned interface)
{
    struct sockaddr_ll address = {0};
    int skips_bad_frames = 0;

    getsockopt(fd, SOL_PACKET, PACKET_LOSS, &skips_bad_frames, &(socklen_t){sizeof(int)});
    return skips_bad_frames &&
           getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
           address.sll_ifindex == (int)interface;
}

int af_packet_find_sockets(struct dpdk_port *port, unsigned interface)
{
    DIR *descriptors = opendir("/proc/self/fd");

    if (!descriptors)
        return -errno;
    /* They are listed in rising order, and the driver opened them in the order of its queues. */
    for (const struct dirent *entry;
         port->socket_count < MAX_QUEUES && (entry = readdir(descriptors));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_type == DT_LNK && is_drivers_socket(fd, interface))
            port->sockets[port->socket_count++] = fd;
    }
    closedir(descriptors);
    return 0;
}
