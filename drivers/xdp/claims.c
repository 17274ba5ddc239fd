/* Telling the XDP program what is Weft's. Its memory is mapped here, and any reactor writes it. */
#include <stdalign.h>
#include <unistd.h>

#include "os/file.h"
#include "xdp/device.h"

/* Keeps a port's word in `claims` in step with that in `own_claims`. */
static pthread_mutex_t ports_lock = PTHREAD_MUTEX_INITIALIZER;

static struct xdp_device *device_of(struct shared_host *host)
{
    return container_of(host, struct xdp_device, host);
}

static __u64 *word_for(struct claims *claims, int type, in_port_t port)
{
    return &claims->ports[type == SOCK_STREAM ? CLAIM_TCP : CLAIM_UDP][port];
}

static __u64 digest_of(const union ip_address *ip)
{
    return claim_address_digest(ip->halves[0], ip->halves[1]);
}

static __u64 families_of(const struct port_entry *address)
{
    if (ip_is_none(&address->ip) && !address->only_v6)
        return CLAIM_IPV4 | CLAIM_IPV6;
    return ip_is_v4(&address->ip) ? CLAIM_IPV4 : CLAIM_IPV6;
}

/* Claims on one port for different addresses widen to all of them, until the last has gone. */
static void add_claim(struct claims *claims, int type, in_port_t port, __u64 own)
{
    __u64 *word = word_for(claims, type, port);
    __u64 before = __atomic_load_n(word, __ATOMIC_RELAXED);
    __u64 after;

    do {
        const __u64 others = before & CLAIM_COUNT_BITS ? before : own;

        after = (others | own) + 1;
        if ((others ^ own) & CLAIM_ADDRESS_BITS)
            after &= ~CLAIM_ADDRESS_BITS;
    } while (!__atomic_compare_exchange_n(word, &before, after, true, __ATOMIC_SEQ_CST,
                                          __ATOMIC_RELAXED));
}

/* What is claimed of a predecessor's program is not released: it is replaced, or taken back. */
/* The reactors know the mark before the program uses it. */
void claims_start_timestamps(struct xdp_device *device)
{
    uint64_t mark;

    arc4random_buf(&mark, sizeof mark);
    atomic_compare_exchange_strong(&device->timestamp_mark, &(uint64_t){0}, mark | 1);
    __atomic_store_n(&device->claims->queues.timestamp_mark, device->timestamp_mark,
                     __ATOMIC_SEQ_CST);
}

static void claim(struct shared_host *host, int type, const struct port_entry *address)
{
    struct xdp_device *device = device_of(host);
    struct claims *old = device->old_claims;
    const __u64 own =
        families_of(address) |
        (ip_is_wildcard(&address->ip) ? 0 : digest_of(&address->ip) & CLAIM_ADDRESS_BITS);

    if (type == SOCK_DGRAM)
        claims_start_timestamps(device);
    pthread_mutex_lock(&ports_lock);
    add_claim(device->own_claims, type, address->port, own);
    add_claim(device->claims, type, address->port, own);
    pthread_mutex_unlock(&ports_lock);
    if (old && device->sharing_ports)
        add_claim(old, type, address->port, own);
}

static void share_ports(struct xdp_device *device, struct claims *old, int type)
{
    for (unsigned port = 0; port <= UINT16_MAX; port++) {
        const __u64 word =
            __atomic_load_n(word_for(device->claims, type, (in_port_t)port), __ATOMIC_SEQ_CST);

        if (word & CLAIM_COUNT_BITS)
            add_claim(old, type, (in_port_t)port, word & ~CLAIM_COUNT_BITS);
    }
}

void claims_share_ports(struct xdp_device *device)
{
    struct claims *old = device->old_claims;

    device->sharing_ports = true;
    if (old) {
        share_ports(device, old, SOCK_STREAM);
        share_ports(device, old, SOCK_DGRAM);
    }
}

static void release(struct shared_host *host, int type, in_port_t port)
{
    struct xdp_device *device = device_of(host);

    pthread_mutex_lock(&ports_lock);
    --*word_for(device->own_claims, type, port);
    __atomic_fetch_sub(word_for(device->claims, type, port), 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&ports_lock);
}

static bool set_flow(struct claims *claims, in_port_t port, __u64 digest)
{
    return __sync_bool_compare_and_swap(&claims->flows[port], 0, digest);
}

static void clear_flow(struct claims *claims, in_port_t port)
{
    __atomic_store_n(&claims->flows[port], 0, __ATOMIC_SEQ_CST);
}

/* Another reactor, or the predecessor, may have taken the port on another address. */
static bool claim_flow(struct xdp_device *device, in_port_t port, __u64 digest)
{
    struct claims *old = device->old_claims;

    if (!set_flow(device->own_claims, port, digest))
        return false;
    if (set_flow(device->claims, port, digest)) {
        if (!old || set_flow(old, port, digest))
            return true;
        clear_flow(device->claims, port);
    }
    clear_flow(device->own_claims, port);
    return false;
}

static int take_flow(struct shared_host *host, const struct flow *flow)
{
    struct xdp_device *device = device_of(host);
    const unsigned port = ntohs(flow->local_port);
    const unsigned range = host->last_source_port - host->first_source_port + 1U;
    __u64 *word = &device->claims->flows[flow->local_port];
    struct port_entry source = {.ip = flow->local_ip, .port = flow->local_port};

    /* A held port is lost to the kernel for every destination, so it keeps a quarter of them. */
    if (device->flow_count >= range - range / 4)
        return -EADDRNOTAVAIL;
    if (device->reserved_ports[port] || __atomic_load_n(word, __ATOMIC_RELAXED))
        return -EAGAIN;

    const int holder = hold_address(SOCK_STREAM, &source, (uint32_t)device->ifindex);

    if (holder < 0)
        return holder == -EADDRINUSE ? -EAGAIN : holder;

    const __u64 digest = claim_flow_digest(digest_of(&flow->local_ip), digest_of(&flow->remote_ip),
                                           flow->remote_port);

    if (!claim_flow(device, flow->local_port, digest)) {
        close(holder);
        return -EAGAIN;
    }
    device->flow_count++;
    return holder;
}

static void release_flow(struct shared_host *host, const struct flow *flow, int holder)
{
    struct xdp_device *device = device_of(host);
    struct claims *old = device->old_claims;

    if (old)
        clear_flow(old, flow->local_port);
    clear_flow(device->claims, flow->local_port);
    clear_flow(device->own_claims, flow->local_port);
    device->flow_count--;
    close(holder);
}

/* It locks only for a port that has been claimed, so a reactor that binds waits for no sweep. */
static void take_port_back(struct xdp_device *device, int type, in_port_t port)
{
    __u64 *word = word_for(device->claims, type, port);

    if (!__atomic_load_n(word, __ATOMIC_RELAXED))
        return;
    pthread_mutex_lock(&ports_lock);
    __atomic_store_n(word, *word_for(device->own_claims, type, port), __ATOMIC_RELAXED);
    pthread_mutex_unlock(&ports_lock);
}

void claims_take_back(struct xdp_device *device)
{
    struct claims *claims = device->claims;
    struct claims *own = device->own_claims;

    for (unsigned port = 0; port <= UINT16_MAX; port++) {
        take_port_back(device, SOCK_STREAM, (in_port_t)port);
        take_port_back(device, SOCK_DGRAM, (in_port_t)port);
        /* It holds the flow as a reactor would, so that none can take it meanwhile. */
        if (__atomic_load_n(&claims->flows[port], __ATOMIC_RELAXED) &&
            set_flow(own, (in_port_t)port, 1)) {
            clear_flow(claims, (in_port_t)port);
            clear_flow(own, (in_port_t)port);
        }
    }
}

static volatile __u64 *slot_with(struct claims *claims, __u64 digest)
{
    for (unsigned i = 0; i < CLAIM_MAX_ADDRESSES; i++)
        if (claims->addresses[i] == digest)
            return &claims->addresses[i];
    return NULL;
}

static bool has_address(const struct ip_config *ip, __u64 digest)
{
    for (unsigned i = 0; i < ip->range_count; i++)
        if (digest_of(&ip->ranges[i].first) == digest)
            return true;
    return false;
}

/* An address keeps its slot, or the program could miss it while it moved. */
void claims_set_addresses(struct claims *claims, const struct ip_config *ip)
{
    for (unsigned i = 0; i < CLAIM_MAX_ADDRESSES; i++)
        if (!has_address(ip, claims->addresses[i]))
            claims->addresses[i] = 0;
    for (unsigned i = 0; i < ip->range_count; i++) {
        const __u64 digest = digest_of(&ip->ranges[i].first);
        volatile __u64 *slot = slot_with(claims, digest) ? NULL : slot_with(claims, 0);

        if (slot)
            *slot = digest;
    }
}

/* A list such as 8080,9000-9100. */
static void read_reserved_ports(struct xdp_device *device)
{
    char text[4096] = "";
    char *at = text;

    file_read("/proc/sys/net/ipv4/ip_local_reserved_ports", text, sizeof text);
    do {
        unsigned long port = strtoul(at, &at, 10);
        const unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : port;

        while (port <= MIN(last, UINT16_MAX))
            device->reserved_ports[port++] = true;
    } while (*at++ == ',');
}

int claims_init(struct xdp_device *device, struct problem *problem)
{
    static const char *const path = "/proc/sys/net/ipv4/ip_local_port_range";
    char text[32];
    char *last;

    if (!file_read(path, text, sizeof text))
        return problem_set(problem, -ENOENT, "mount /proc", "cannot read %s: %s", path,
                           strerror(errno));

    const uint16_t first = (uint16_t)strtoul(text, &last, 10);

    device->host = (struct shared_host){
        .first_source_port = first,
        .last_source_port = (uint16_t)strtoul(last, NULL, 10),
        .claim = claim,
        .release = release,
        .take_flow = take_flow,
        .release_flow = release_flow,
    };
    read_reserved_ports(device);
    device->own_claims = aligned_alloc(alignof(struct claims), sizeof(struct claims));
    if (!device->own_claims)
        return problem_no_memory(problem);
    /* The rest is not used, and so takes no memory. */
    memset(device->own_claims, 0, offsetof(struct claims, firewall));
    return 0;
}
