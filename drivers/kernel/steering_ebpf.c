/* Loads bpf/steering.bpf.c for one reuseport group. */
#include <bpf/bpf.h>
#include <fcntl.h>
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
    /* A successor may have more reactors. */
    bpf_map__set_max_entries(program->maps.sockets, STEERING_MAX_CPUS);
    bpf_map__set_max_entries(program->maps.loads, group->count);
}

/* Takes what outlasts the skeleton. */
static int keep(struct steering *steering, const struct steering_bpf *program)
{
    void *loads = mmap(NULL, steering->group->count * sizeof *steering->loads,
                       PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(program->maps.loads), 0);

    if (loads == MAP_FAILED)
        return -errno;
    steering->loads = loads;
    if (steering->socket_map < 0)
        steering->socket_map = fcntl(bpf_map__fd(program->maps.sockets), F_DUPFD_CLOEXEC, 0);
    if (steering->socket_map >= 0)
        steering->program = fcntl(bpf_program__fd(program->progs.steer), F_DUPFD_CLOEXEC, 0);
    return steering->program < 0 ? -errno : 0;
}

int steering_load_ebpf(struct steering *steering, enum steering_policy policy)
{
    /* The caller reports a failure, in one line. */
    libbpf_set_print(NULL);

    struct steering_bpf *program = steering_bpf__open();
    int error = 0;

    if (!program)
        return -errno;
    configure(program, policy, steering->group);
    if (steering->socket_map >= 0)
        error = bpf_map__reuse_fd(program->maps.sockets, steering->socket_map);
    if (!error)
        error = steering_bpf__load(program);
    if (!error)
        error = keep(steering, program);
    steering_bpf__destroy(program);
    return error;
}

int steering_attach_ebpf(const struct steering *steering, const int *sockets)
{
    for (__u32 id = 0; id < steering->group->count; id++) {
        const __u64 socket = (__u64)sockets[id];
        const int error = bpf_map_update_elem(steering->socket_map, &id, &socket, BPF_NOEXIST);

        /* A predecessor's sockets keep their places. */
        if (error && error != -EEXIST)
            return error;
    }
    return setsockopt(sockets[0], SOL_SOCKET, SO_ATTACH_REUSEPORT_EBPF, &steering->program,
                      sizeof steering->program) < 0
               ? -errno
               : 0;
}
