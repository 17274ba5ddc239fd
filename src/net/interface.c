/* From a name or an address to an interface, and to the driver that serves it. */
#include "net/interface.h"

#include <ifaddrs.h>
#include <net/if.h>

bool ip_parse(weft_address *out, const char *text, size_t size)
{
    const bool needs_brackets = memchr(text, ':', size) && text[0] != '[';
    const char *whole = WEFT_TEXT(needs_brackets ? "[%.*s]:0" : "%.*s:0", (int)size, text);

    return size > 0 && weft_address_parse(out, whole) == 0;
}

/* 0 if no interface of the kernel's has it. */
static unsigned index_with(const weft_address *address)
{
    struct ifaddrs *all;
    unsigned index = 0;

    if (address->any.sa_family == AF_INET6 && address->v6.sin6_scope_id)
        return address->v6.sin6_scope_id;
    if (getifaddrs(&all) < 0)
        return 0;
    for (const struct ifaddrs *one = all; one && !index; one = one->ifa_next) {
        weft_address own;

        if (!one->ifa_addr || one->ifa_addr->sa_family != address->any.sa_family)
            continue;
        memcpy(&own, one->ifa_addr, address_size(one->ifa_addr));
        if (same_ip(&own, address))
            index = if_nametoindex(one->ifa_name);
    }
    freeifaddrs(all);
    return index;
}

static struct interface by_index(const weft_udp *udp, unsigned index)
{
    const struct port *bypass = udp->ports[BYPASS];

    return (struct interface){bypass && index && index == bypass->interface ? BYPASS : KERNEL,
                              index};
}

static struct interface by_address(const weft_udp *udp, const weft_address *address)
{
    const struct port *bypass = udp->ports[BYPASS];

    if (bypass &&
        (address_is_wildcard(address) || bypass->driver->bypass_ops->owns(bypass->driver, address)))
        return (struct interface){BYPASS, bypass->interface};
    return (struct interface){KERNEL, udp->ports[KERNEL] ? index_with(address) : 0};
}

static struct interface by_text(const weft_udp *udp, const char *text)
{
    char word[WEFT_ADDRESS_TEXT_SIZE] = "";
    weft_address address;

    sscanf(text, "%71s", word);
    if (ip_parse(&address, word, strlen(word)))
        return by_address(udp, &address);
    return by_index(udp, if_nametoindex(word));
}

int interface_choose(struct interface *out, const weft_udp *udp, const char *text, unsigned scope,
                     struct problem *problem)
{
    const bool named = text && text[strspn(text, " \t")] != '\0';

    *out = named   ? by_text(udp, text)
           : scope ? by_index(udp, scope)
                   : by_address(udp, &udp->bound.address);
    if (out->kind == KERNEL && (!udp->ports[KERNEL] || (named && !out->index)))
        return problem_set(problem, -ENODEV,
                           "give an interface's name or address, and open the socket on :port",
                           "this socket can use no interface '%s'", named ? text : "of that scope");
    return 0;
}
