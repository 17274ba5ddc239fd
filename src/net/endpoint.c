/* Addresses to and from text. */
#include "net/endpoint.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#define LIST_SEPARATORS ", \t\r\n"

static const char *const address_forms = "host:port, [v6]:port, :port or unix:PATH";

static bool skip_prefix(char **text, const char *prefix)
{
    if (strncasecmp(*text, prefix, strlen(prefix)) != 0)
        return false;
    *text += strlen(prefix);
    return true;
}

static const char *parse_unix(struct endpoint *endpoint, const char *path)
{
    if (*path == '\0' || strlen(path) >= sizeof endpoint->local.sun_path)
        return "a socket path of 1 to 107 bytes";
    endpoint->local.sun_family = AF_UNIX;
    memcpy(endpoint->local.sun_path, path, strlen(path));
    return NULL;
}

/* getaddrinfo, for its reading of `%interface`. With these flags it does not block. */
static const char *parse_v6(weft_address *address, const char *host)
{
    const struct addrinfo hints = {.ai_family = AF_INET6, .ai_flags = AI_NUMERICHOST};
    struct addrinfo *found;

    if (getaddrinfo(host, NULL, &hints, &found) != 0)
        return "an IPv6 address between the brackets";
    memcpy(&address->v6, found->ai_addr, sizeof address->v6);
    freeaddrinfo(found);
    address_unmap(address);
    return NULL;
}

/* RFC 1123, and the underscore that real names have. A number at the end is a mistyped address. */
static bool is_name(const char *host)
{
    enum { LONGEST_LABEL = 63 };
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz0123456789-_";
    const size_t size = strlen(host);

    if (size - (host[size - 1] == '.') > HOST_NAME_SIZE - sizeof "." ||
        inet_aton(host, &(struct in_addr){0}))
        return false;
    for (const char *label = host;; label++) {
        const size_t length = strspn(label, allowed);
        const bool is_number = length == strspn(label, "0123456789");

        label += length;
        if (length == 0 || length > LONGEST_LABEL || (*label != '.' && *label != '\0'))
            return false;
        if (*label == '\0' || label[1] == '\0')
            return !is_number;
    }
}

bool endpoint_needs_lookup(const struct endpoint *endpoint)
{
    return endpoint->name[0] != '\0' && strcmp(endpoint->name, "localhost") != 0;
}

static const char *parse_name(struct endpoint *endpoint, char *host)
{
    for (char *at = host; *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    if (!is_name(host))
        return "an IP address, or a host name in ASCII, before the port";
    memcpy(endpoint->name, host, strlen(host));
    if (!endpoint_needs_lookup(endpoint))
        endpoint->ip.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return NULL;
}

static const char *parse_host(struct endpoint *endpoint, char *host)
{
    const size_t size = strlen(host);

    if (size > 1 && host[0] == '[' && host[size - 1] == ']') {
        host[size - 1] = '\0';
        return parse_v6(&endpoint->ip, host + 1);
    }
    if (strpbrk(host, ":[]/"))
        return address_forms;
    endpoint->ip = address_v4(INADDR_ANY, 0);
    endpoint->wildcard = size == 0;
    if (size == 0 || inet_pton(AF_INET, host, &endpoint->ip.v4.sin_addr) == 1)
        return NULL;
    return parse_name(endpoint, host);
}

const char *endpoint_parse(struct endpoint *endpoint, const char *text)
{
    char copy[ENDPOINT_TEXT_SIZE];
    char *at = copy;

    memset(endpoint, 0, sizeof *endpoint);
    while (isspace((unsigned char)*text))
        text++;
    if (!memccpy(copy, text, '\0', sizeof copy))
        return address_forms;
    for (size_t size = strlen(copy); size > 0 && isspace((unsigned char)copy[size - 1]); size--)
        copy[size - 1] = '\0';

    if (skip_prefix(&at, "kernel:"))
        endpoint->path = PATH_KERNEL;
    else if (skip_prefix(&at, "bypass:"))
        endpoint->path = PATH_BYPASS;
    if (skip_prefix(&at, "unix:"))
        return parse_unix(endpoint, at);

    char *colon = strrchr(at, ':');
    char *end;

    if (!colon || strchr(colon, ']'))
        return address_forms;

    const unsigned long port = strtoul(colon + 1, &end, 10);

    if (!isdigit((unsigned char)colon[1]) || *end != '\0' || port > UINT16_MAX)
        return "a port from 0 to 65535 after the last colon";
    *colon = '\0';

    const char *expected = parse_host(endpoint, at);

    address_set_port(&endpoint->ip, (uint16_t)port);
    return expected;
}

const char *endpoint_inherited_name(const char *text)
{
    static const char prefix[] = "fd://";

    text += strspn(text, " \t");
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

const char *endpoint_check(const char *text, bool may_listen)
{
    struct endpoint endpoint;

    return may_listen && endpoint_inherited_name(text) ? NULL : endpoint_parse(&endpoint, text);
}

static bool begins_with_address(const char *list)
{
    char text[ENDPOINT_TEXT_SIZE];

    weft_format(text, sizeof text, "%.*s", (int)strcspn(list, ","), list);
    return !endpoint_check(text, true);
}

bool endpoint_take(const char **list, char text[ENDPOINT_TEXT_SIZE])
{
    const char *start = *list + strspn(*list, LIST_SEPARATORS);
    const char *end = start + strcspn(start, LIST_SEPARATORS);
    const char *path = strcasestr(start, "unix:");

    /* A path may hold commas and spaces, so it ends only at a comma before another address. */
    if (path && path < end && (path == start || path[-1] == ':')) {
        end = strchrnul(start, ',');
        while (*end && !begins_with_address(end + 1))
            end = strchrnul(end + 1, ',');
    }
    weft_format(text, ENDPOINT_TEXT_SIZE, "%.*s", (int)(end - start), start);
    *list = end;
    return end > start;
}

const char *endpoint_check_list(const char *list, bool may_listen)
{
    char text[ENDPOINT_TEXT_SIZE];
    const char *expected = address_forms;

    while (endpoint_take(&list, text) && !(expected = endpoint_check(text, may_listen)))
        continue;
    return expected;
}

socklen_t address_size(const struct sockaddr *address)
{
    switch (address->sa_family) {
    case AF_INET:
        return sizeof(struct sockaddr_in);
    case AF_INET6:
        return sizeof(struct sockaddr_in6);
    default:
        return sizeof(struct sockaddr_un);
    }
}

bool address_is_wildcard(const weft_address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
    return address->any.sa_family == AF_INET && address->v4.sin_addr.s_addr == INADDR_ANY;
}

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
               "the port is read and set without looking at the family");

void address_set_port(weft_address *address, uint16_t port)
{
    address->v4.sin_port = htons(port);
}

uint16_t weft_address_port(const weft_address *address)
{
    return address->any.sa_family == AF_UNIX ? 0 : ntohs(address->v4.sin_port);
}

void address_unmap(weft_address *address)
{
    if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
        *address = address_v4(address->v6.sin6_addr.s6_addr32[3], address->v6.sin6_port);
}

int weft_address_parse(weft_address *out, const char *text)
{
    struct endpoint endpoint;

    if (endpoint_parse(&endpoint, text) || endpoint.ip.any.sa_family == AF_UNIX ||
        endpoint_needs_lookup(&endpoint))
        return -EINVAL;
    *out = endpoint.ip;
    return 0;
}

const char *weft_address_format(const weft_address *address, char text[WEFT_ADDRESS_TEXT_SIZE])
{
    char host[WEFT_ADDRESS_TEXT_SIZE - sizeof "[]:65535"];

    if (address->any.sa_family == AF_UNIX ||
        getnameinfo(&address->any, sizeof *address, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        return weft_format(text, WEFT_ADDRESS_TEXT_SIZE, "unix:");
    return weft_format(text, WEFT_ADDRESS_TEXT_SIZE,
                       address->any.sa_family == AF_INET6 ? "[%s]:%u" : "%s:%u", host,
                       weft_address_port(address));
}
