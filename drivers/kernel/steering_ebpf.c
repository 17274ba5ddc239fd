/* Loads bpf/steering.bpf.c for one reuseport group. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "kernel/skeleton.h"
#include "kernel/steering.h"
#include "steering.skel.h"

static void configure(struct steering_bpf *program, enum steering_policy policy,
                      const struct reactor_group *group)
{
    program->rodata->policy = policy;
    program->rodata->reactor_count = group->count;
    for (unsigned cpu = 0; cpu < STEERING_MAX_CPUS; cpu++)
        program->rodata->reactor_on_cpu[cpu] = (__u16)group->count;
    for (unsigned id = 0; id < group->count; id++)
        if (group->reactors[id]->cpu >= 0)
            program->rodata->reactor_on_cpu[group->reactors[id]->cpu] = (__u16)id;
    bpf_map__set_max_entries(program->maps.sockets, group->count);
    bpf_map__set_max_entries(program->maps.loads, group->count);
}

static int attach(struct steering *steering, struct steering_bpf *program, unsigned count,
                  const int *sockets)
{
    for (__u32 id = 0; id < count; id++) {
        const __u64 socket = (__u64)sockets[id];
        const int error = bpf_map__update_elem(program->maps.sockets, &id, sizeof id, &socket,
                                               sizeof socket, BPF_ANY);

        if (error)
            return error;
    }

    const int fd = bpf_program__fd(program->progs.steer);
    const size_t size = count * sizeof(struct steering_load);
    void *loads =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(program->maps.loads), 0);

    if (loads == MAP_FAILED)
        return -errno;
    if (setsockopt(sockets[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, &fd, sizeof fd) < 0) {
        const int error = -errno;

        munmap(loads, size);
        return error;
    }
    *steering = (struct steering){.loads = loads, .size = size};
    return 0;
}

int steering_attach_ebpf(struct steering *steering, enum steering_policy policy,
                         const struct reactor_group *group, const int *sockets)
{
    /* The caller reports a failure, in one line. */
    libbpf_set_print(NULL);

    struct steering_bpf *program = steering_bpf__open();

    if (!program)
        return -errno;
    configure(program, policy, group);

    int error = steering_bpf__load(program);

    if (!error)
        error = attach(steering, program, group->count, sockets);
    steering_bpf__destroy(program);
    return error;
}
