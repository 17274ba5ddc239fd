/* An address as a user gave it, parsed. */
#pragma once

#include <sys/un.h>
#include <weft/address.h>

/* Which driver was asked for, by a `kernel:` or `bypass:` prefix. */
enum path { PATH_BY_ROUTE, PATH_KERNEL, PATH_BYPASS };

enum { HOST_NAME_SIZE = 253 + sizeof "." }; /* RFC 1035, section 2.3.4 */

struct endpoint {
    union {
        weft_address ip;
        struct sockaddr_un local;
    };
    bool wildcard; /* `:port`: both families, held as 0.0.0.0 */
    enum path path;
    bool is_adopted; /* it stands for the socket `fd` */
    int fd;
    const struct socket_options *options; /* for a connect; may be NULL */
    /* In lower case, or empty. With one, `ip` has only the port, unless it is `localhost`. */
    char name[HOST_NAME_SIZE];
};

/* Returns NULL, or what was expected instead. */
const char *endpoint_parse(struct endpoint *endpoint, const char *text);

/* For an address to listen on: the NAME of fd://NAME, or NULL if it is of another form. */
const char *endpoint_inherited_name(const char *text);

bool endpoint_needs_lookup(const struct endpoint *endpoint);

socklen_t address_size(const struct sockaddr *address);
bool address_is_wildcard(const weft_address *address);
void address_set_port(weft_address *address, uint16_t port);

/* Users see an IPv4 peer as IPv4, also on a socket that takes both families. */
void address_unmap(weft_address *address);

static inline weft_address address_v4(in_addr_t ip, in_port_t port)
{
    return (weft_address){.v4 = {.sin_family = AF_INET, .sin_port = port, .sin_addr.s_addr = ip}};
}

/* Room for any one address as text. */
enum { ENDPOINT_TEXT_SIZE = 2 * HOST_NAME_SIZE };

/*
 * Copies the first address of a list, and moves *list past it. Commas or spaces separate addresses.
 * Returns false if none is left.
 */
bool endpoint_take(const char **list, char text[ENDPOINT_TEXT_SIZE]);

/* Each returns NULL, or what was expected instead. fd://NAME passes only if it `may_listen`. */
const char *endpoint_check(const char *text, bool may_listen);
const char *endpoint_check_list(const char *list, bool may_listen);
