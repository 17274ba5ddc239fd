/* The kernel would end each open socket as if its stream were whole, so they are reset. */
#include "runtime/exit.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/log.h>

/* A listener may be another process's too, and what it accepts would inherit the setting. */
static void reset_on_close(int fd)
{
    int listening;

    if (fd > STDERR_FILENO &&
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening}) ==
            0 &&
        !listening)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
}

void exit_at_once(void)
{
    close(STDIN_FILENO); /* for its place, if clients have taken every descriptor */

    /* opendir allocates. */
    const int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    alignas(struct dirent64) char entries[4096];
    const struct dirent64 *entry;

    for (ssize_t size; (size = getdents64(directory, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size; at += entry->d_reclen) {
            entry = (const void *)(entries + at);
            reset_on_close((int)strtol(entry->d_name, NULL, 10));
        }
    }
    weft_log_flush();
    _exit(EXIT_FAILURE);
}
