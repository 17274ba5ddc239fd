/* deny CALL ERRNO|kill COMMAND...: runs a command with a system call refused, as in a container. */
#include <errno.h>
#include <seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/kernel_compat.h"

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;

    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    const uint32_t action = strcmp(argv[2], "kill") == 0
                                ? SCMP_ACT_KILL_PROCESS
                                : SCMP_ACT_ERRNO(strtoul(argv[2], NULL, 10));
    int error;

    /* Two features are one argument of a call that is otherwise needed. */
    if (strcmp(argv[1], "guard_regions") == 0)
        error = seccomp_rule_add(filter, action, SCMP_SYS(madvise), 1,
                                 SCMP_A2(SCMP_CMP_EQ, MADV_GUARD_INSTALL));
    else if (strcmp(argv[1], "classic_bpf") == 0)
        error = seccomp_rule_add(filter, action, SCMP_SYS(setsockopt), 1,
                                 SCMP_A2(SCMP_CMP_EQ, SO_ATTACH_REUSEPORT_CBPF));
    else
        error = seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(argv[1]), 0);
    if (!error && seccomp_load(filter) == 0)
        execvp(argv[3], argv + 3);
    seccomp_release(filter);
    return 127;
}
