/* The kernel would end each open socket as if its stream were whole, so they are reset. */
#include "runtime/exit.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/log.h>

#include "runtime/process.h"

/* A listener may be another process's too, and what it accepts would inherit the setting. */
static void reset_on_close(int fd, void *unused)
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
    process_for_each_descriptor(reset_on_close, NULL);
    weft_log_flush();
    _exit(EXIT_FAILURE);
}
