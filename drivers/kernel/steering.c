/* The order of fallbacks, and saying which was taken. */
#include "kernel/steering.h"

#include <string.h>
#include <sys/mman.h>

#include "config.h"

static int try_ebpf(struct steering *steering, enum steering_policy policy,
                    const struct reactor_group *group, const int *sockets, struct problem *problem)
{
#if HAVE_EBPF
    const int error = steering_attach_ebpf(steering, policy, group, sockets);

    if (!error)
        return 0;
    return problem_set(problem, error, "run with CAP_BPF, and allow the bpf system call",
                       "cannot load the eBPF steering program: %s", strerror(-error));
#else
    return problem_set(problem, -ENOTSUP, "install libbpf, clang and bpftool, and build Weft again",
                       "cannot steer with eBPF: this build has none");
#endif
}

static void note_mode(struct steering_config *config, enum steering_mode mode)
{
    if (mode > config->worst_mode)
        config->worst_mode = mode;
}

int steering_attach(struct steering *steering, struct steering_config *config,
                    const struct reactor_group *group, const int *sockets, bool datagrams,
                    struct problem *problem)
{
    /* Each datagram is steered afresh, so only a function of the flow keeps it on one reactor. */
    const enum steering_policy policy = datagrams ? STEER_HASH : config->policy;
    const int error = try_ebpf(steering, policy, group, sockets, problem);

    if (!error)
        note_mode(config, STEERING_EBPF);
    if (!error || config->require_ebpf)
        return error;
    if (!atomic_flag_test_and_set(&config->fallback_logged))
        weft_log(WEFT_INFO, problem->cause, "effect",
                 "steering cannot see load, so policies local and least use the flow hash", "fix",
                 problem->fix);

    /* Classic BPF sees only a hash that can change during a flow; the kernel's own cannot. */
    if (datagrams || steering_attach_cbpf(policy, group, sockets[0]) == 0)
        note_mode(config, STEERING_CBPF);
    else
        note_mode(config, STEERING_KERNEL);
    return 0;
}

void steering_release(struct steering *steering)
{
    if (steering->loads)
        munmap((void *)steering->loads, steering->size);
}

const char *steering_mode_name(enum steering_mode mode)
{
    static const char *const names[] = {"kernel", "ebpf", "cbpf", "kernel"};

    return names[mode];
}
