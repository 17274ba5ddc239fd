/* Finding an inherited socket, by its number or as sd_listen_fds(3) describes, and checking it. */
#include "net/inherited.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <weft/log.h>

#include "base/compiler.h"

enum { FIRST_ACTIVATED_FD = 3, MOST_ACTIVATED_FDS = 4096 };

/* Or a negative errno. */
static int socket_get(int fd, int level, int option)
{
    int value = 0;

    return getsockopt(fd, level, option, &value, &(socklen_t){sizeof value}) < 0 ? -errno : value;
}

static int check_kind(int fd, int type, bool listens)
{
    const int family = socket_get(fd, SOL_SOCKET, SO_DOMAIN);
    const int protocol = socket_get(fd, SOL_SOCKET, SO_PROTOCOL);
    const bool is_ip = (family == AF_INET || family == AF_INET6) &&
                       protocol == (type == SOCK_STREAM ? IPPROTO_TCP : IPPROTO_UDP);

    if (family < 0)
        return family;
    return (is_ip || (family == AF_UNIX && type == SOCK_STREAM)) &&
                   socket_get(fd, SOL_SOCKET, SO_TYPE) == type &&
                   socket_get(fd, SOL_SOCKET, SO_ACCEPTCONN) == listens
               ? 0
               : -EPROTOTYPE;
}

int inherited_check_connection(int fd)
{
    return check_kind(fd, SOCK_STREAM, false);
}

/* -1 unless the text is all digits. */
static int parse_number(const char *text)
{
    if (!text || *text == '\0' || text[strspn(text, "0123456789")] != '\0')
        return -1;

    const unsigned long number = strtoul(text, NULL, 10);

    return (int)MIN(number, INT_MAX);
}

/* The variables may be a parent's, which are left in the environment. */
static int count_activated(void)
{
    const int count = parse_number(getenv("LISTEN_FDS"));

    return parse_number(getenv("LISTEN_PID")) == getpid() ? MIN(count, MOST_ACTIVATED_FDS) : 0;
}

static int find_activated(const char *name, int type, const char *kind, struct problem *problem)
{
    const int count = count_activated();
    const char *names = getenv("LISTEN_FDNAMES");
    unsigned matches = 0;
    int found = -1;

    if (count <= 0)
        return problem_set(problem, -ENOENT, "start the program from a .socket unit",
                           "cannot listen on fd://%s: systemd has passed no sockets", name);
    names = names ? names : "";
    for (int fd = FIRST_ACTIVATED_FD; fd < FIRST_ACTIVATED_FD + count; fd++) {
        const size_t size = strcspn(names, ":");
        const bool has_name = *name == '\0' || (size == strlen(name) && !memcmp(names, name, size));

        names += size + (names[size] == ':');
        if (has_name && check_kind(fd, type, type == SOCK_STREAM) == 0) {
            found = fd;
            matches++;
        }
    }
    if (matches != 1)
        return problem_set(problem, matches ? -EINVAL : -ENOENT,
                           "name one by its unit's FileDescriptorName=, or by number from fd://3",
                           "cannot listen on fd://%s: %u of systemd's %s sockets match", name,
                           matches, kind);
    fcntl(found, F_SETFD, FD_CLOEXEC);
    return found;
}

int inherited_find(struct endpoint *endpoint, const char *name, int type, struct problem *problem)
{
    const char *kind = type == SOCK_STREAM ? "listening" : "UDP";
    const int number = parse_number(name);
    const int fd = number >= 0 ? number : find_activated(name, type, kind, problem);

    if (fd < 0)
        return fd;

    const int error = check_kind(fd, type, type == SOCK_STREAM);

    if (error)
        return problem_set(problem, error, "check how the descriptor was passed",
                           "cannot listen on fd://%s: it is not %s", name,
                           error == -EBADF ? "open" : WEFT_TEXT("a %s socket", kind));
    *endpoint = (struct endpoint){.local = {0}, .path = PATH_KERNEL, .is_adopted = true, .fd = fd};
    getsockname(fd, &endpoint->ip.any, &(socklen_t){sizeof endpoint->local - 1});
    address_unmap(&endpoint->ip);
    endpoint->wildcard = endpoint->ip.any.sa_family == AF_INET6 &&
                         address_is_wildcard(&endpoint->ip) &&
                         socket_get(fd, IPPROTO_IPV6, IPV6_V6ONLY) == 0;
    if (endpoint->wildcard)
        endpoint->ip = address_v4(INADDR_ANY, endpoint->ip.v6.sin6_port);
    return 0;
}
