/* The order of fallbacks, and saying which was taken. */
#include "kernel/steering.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "config.h"

/* Each datagram is steered afresh, so only a function of the flow keeps it on one reactor. */
static enum steering_policy policy_of(const struct steering *steering)
{
    return steering->datagrams ? STEER_HASH : steering->config->policy;
}

/* Returns `error` if eBPF is required, and otherwise says once that it is done without. */
static int do_without_ebpf(struct steering_config *config, int error, weft_log_level level,
                           struct problem *problem)
{
#if HAVE_EBPF
    problem_set(problem, error, "run with CAP_BPF, and allow the bpf system call",
                "cannot load the eBPF steering program: %s", strerror(-error));
#else
    problem_set(problem, error, "install libbpf, clang and bpftool, and build Weft again",
                "cannot steer with eBPF: this build has none");
#endif
    if (config->require_ebpf)
        return error;
    if (!atomic_flag_test_and_set(&config->fallback_logged))
        weft_log(level, problem->cause, "effect",
                 "steering cannot see load, so policies local and least use the flow hash", "fix",
                 problem->fix);
    return 0;
}

static void note_mode(struct steering_config *config, enum steering_mode mode)
{
    if (mode > config->worst_mode)
        config->worst_mode = mode;
}

int steering_prepare(struct steering *steering, struct steering_config *config,
                     const struct reactor_group *group, bool datagrams, struct problem *problem)
{
    steering->config = config;
    steering->group = group;
    steering->datagrams = datagrams;

#if HAVE_EBPF
    const int error = steering_load_ebpf(steering, policy_of(steering));
#else
    const int error = -ENOTSUP;
#endif

    return error ? do_without_ebpf(config, error, WEFT_INFO, problem) : 0;
}

int steering_attach(struct steering *steering, const int *sockets, struct problem *problem)
{
    struct steering_config *config = steering->config;

#if HAVE_EBPF
    if (steering->program >= 0) {
        const int error = steering_attach_ebpf(steering, sockets);

        close(steering->program);
        steering->program = -1;
        if (!error)
            note_mode(config, STEERING_EBPF);
        if (!error || do_without_ebpf(config, error, WEFT_WARNING, problem))
            return error;
    }
#endif
    /* Classic BPF sees only a hash that can change during a flow; the kernel's own cannot. */
    if (!steering->datagrams &&
        steering_attach_cbpf(policy_of(steering), steering->group, sockets[0]) == 0) {
        note_mode(config, STEERING_CBPF);
        return 0;
    }
    /* A predecessor's program would know nothing of this process's reactors. */
    setsockopt(sockets[0], SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, &(int){0}, sizeof(int));
    note_mode(config, steering->datagrams ? STEERING_CBPF : STEERING_KERNEL);
    return 0;
}

void steering_release(struct steering *steering)
{
    if (steering->loads)
        munmap((void *)steering->loads, steering->group->count * sizeof *steering->loads);
    if (steering->program >= 0)
        close(steering->program);
    if (steering->socket_map >= 0)
        close(steering->socket_map);
}

const char *steering_mode_name(enum steering_mode mode)
{
    static const char *const names[] = {"kernel", "ebpf", "cbpf", "kernel"};

    return names[mode];
}
