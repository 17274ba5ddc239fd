/*
 * net_af_packet asks the kernel once to send each burst. What the socket's buffer has no room for
 * stays in the ring until the next burst, which may never come. DPDK has no call to ask again, and
 * does not tell its sockets, so they are looked for. They also have the drops and the
 * timestamps that the driver leaves out.
 */
#include <dirent.h>
#include <linux/if_packet.h>
#include <sys/mman.h>

#include "dpdk/dpdk.h"

/* The driver's defaults. */
enum { SLOT_SIZE = 2048, SLOT_COUNT = 512 };

bool is_af_packet(const struct rte_eth_dev_info *info)
{
    return strcmp(info->driver_name, "net_af_packet") == 0;
}

static uint32_t argument_or(const char *arguments, const char *key, uint32_t otherwise)
{
    const char *found = strstr(arguments, key);

    return found ? (uint32_t)strtoul(found + strlen(key), NULL, 10) : otherwise;
}

/* The ring for sending follows, and the kernel maps only the whole, which checks the sizes. */
static size_t mapping_size(const struct packet_ring *ring)
{
    return (size_t)2 * ring->slot_size * ring->slot_count;
}

static void map_ring(struct packet_ring *ring, int fd, const char *arguments)
{
    ring->slot_size = argument_or(arguments, ",framesz=", SLOT_SIZE);
    ring->slot_count = argument_or(arguments, ",framecnt=", SLOT_COUNT);

    void *slots = mmap(NULL, mapping_size(ring), PROT_READ, MAP_SHARED, fd, 0);

    ring->slots = slots == MAP_FAILED ? NULL : slots;
}

void af_packet_unmap_rings(struct dpdk_port *port)
{
    for (const struct packet_ring *ring = port->timestamps.rings;
         ring < port->timestamps.rings + port->socket_count; ring++)
        if (ring->slots)
            munmap(ring->slots, mapping_size(ring));
}

uint16_t af_packet_peek_times(const struct packet_ring *ring, weft_time *times, uint16_t count)
{
    uint16_t found = 0;

    for (; ring->slots && found < count; found++) {
        const size_t slot = (ring->next + found) % ring->slot_count;
        const struct tpacket2_hdr *header = (const void *)(ring->slots + slot * ring->slot_size);

        /* Acquire: the kernel writes the status last. */
        if (!(__atomic_load_n(&header->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER))
            break;
        times[found] = header->tp_sec * WEFT_SECOND + header->tp_nsec;
    }
    return found;
}

void af_packet_advance(struct packet_ring *ring, uint16_t count)
{
    if (ring->slots && count > 0)
        ring->next = (ring->next + count) % ring->slot_count;
}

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

int af_packet_find_sockets(struct dpdk_port *port, unsigned interface, const char *arguments)
{
    DIR *descriptors = opendir("/proc/self/fd");

    if (!descriptors)
        return -errno;
    /* They are listed in rising order, and the driver opened them in the order of its queues. */
    for (const struct dirent *entry;
         port->socket_count < MAX_QUEUES && (entry = readdir(descriptors));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_type == DT_LNK && is_drivers_socket(fd, interface)) {
            map_ring(&port->timestamps.rings[port->socket_count], fd, arguments);
            port->sockets[port->socket_count++] = fd;
        }
    }
    closedir(descriptors);
    return 0;
}

/* Reading clears the kernel's count, so a later DPDK that reads it too counts no drop twice. */
uint64_t af_packet_take_drops(const struct dpdk_port *port)
{
    uint64_t drops = 0;

    for (unsigned i = 0; i < port->socket_count; i++) {
        struct tpacket_stats counts = {0};

        getsockopt(port->sockets[i], SOL_PACKET, PACKET_STATISTICS, &counts,
                   &(socklen_t){sizeof counts});
        drops += counts.tp_drops;
    }
    return drops;
}
