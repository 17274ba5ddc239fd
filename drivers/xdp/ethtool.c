/* ethtool's requests. */
#include "xdp/ethtool.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <weft/log.h>

#include "xdp/quirks.h"

enum { TOEPLITZ = 1 << 0, MAX_KEY_SIZE = 256 };

/* Linux 6.8 and 6.15 have these as RXH_XFRM_*, in the byte that follows `hfunc`. */
enum { SYMMETRIC_XOR = 1 << 0, SYMMETRIC_OR_XOR = 1 << 1 };

bool ethtool_ask(const char *name, void *command)
{
    struct ifreq request = {.ifr_data = command};
    const int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    weft_format(request.ifr_name, sizeof request.ifr_name, "%s", name);

    const bool answered = ioctl(fd, SIOCETHTOOL, &request) == 0;

    close(fd);
    return answered;
}

unsigned ethtool_queue_count(const char *name)
{
    struct ethtool_channels channels = {.cmd = ETHTOOL_GCHANNELS};

    return ethtool_ask(name, &channels) ? channels.combined_count + channels.rx_count : 0;
}

unsigned ethtool_receive_ring(const char *name)
{
    struct ethtool_ringparam rings = {.cmd = ETHTOOL_GRINGPARAM};

    return ethtool_ask(name, &rings) ? rings.rx_pending : 0;
}

uint32_t ethtool_megabits(const char *name)
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};

    if (!ethtool_ask(name, &settings) || ethtool_cmd_speed(&settings) == (__u32)SPEED_UNKNOWN)
        return 0;
    return ethtool_cmd_speed(&settings);
}

static uint32_t value_of(const char *name, uint32_t command)
{
    struct ethtool_value value = {.cmd = command};

    return ethtool_ask(name, &value) ? value.data : 0;
}

bool ethtool_strips_tags(const char *name)
{
    return value_of(name, ETHTOOL_GFLAGS) & ETH_FLAG_RXVLAN;
}

bool ethtool_merges_frames(const char *name)
{
    return value_of(name, ETHTOOL_GGRO) || value_of(name, ETHTOOL_GFLAGS) & ETH_FLAG_LRO;
}

static enum rss_input input_of(const struct ethtool_rxfh *header)
{
    const uint8_t transform = ((const uint8_t *)header)[offsetof(struct ethtool_rxfh, hfunc) + 1];

    if (transform & SYMMETRIC_OR_XOR)
        return RSS_SYMMETRIC_OR_XOR;
    return transform & SYMMETRIC_XOR ? RSS_SYMMETRIC_XOR : RSS_PLAIN;
}

void ethtool_read_rss(const char *name, struct rss *rss)
{
    union {
        struct ethtool_rxfh header;
        uint8_t
            space[sizeof(struct ethtool_rxfh) + RSS_MAX_TABLE * sizeof(uint32_t) + MAX_KEY_SIZE];
    } reply = {.header.cmd = ETHTOOL_GRSSH};
    const struct ethtool_rxfh *header = &reply.header;

    /* The first call gives the sizes, and the second fills in that much. */
    if (!ethtool_ask(name, &reply) || header->indir_size > RSS_MAX_TABLE ||
        header->key_size < RSS_KEY_USED || header->key_size > MAX_KEY_SIZE ||
        !ethtool_ask(name, &reply) || header->hfunc != TOEPLITZ)
        return;

    const uint8_t *key = (const uint8_t *)(header->rss_config + header->indir_size);
    const bool reversed = xdp_quirks_of(name)->reverses_hash;

    rss->input = input_of(header);
    rss->initial_hash = reversed ? UINT32_MAX : 0;
    rss->table_size = header->indir_size;
    for (unsigned i = 0; i < rss->table_size; i++)
        rss->table[i] = (uint16_t)header->rss_config[i];
    for (unsigned i = 0; i < RSS_KEY_USED; i++)
        rss->key[i] = key[reversed ? header->key_size - 1 - i : i];
}
