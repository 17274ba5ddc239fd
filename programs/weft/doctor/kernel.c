/* Examining io_uring and epoll, and the steering that they share. */
#include <sys/syscall.h>
#include <unistd.h>

#include "config.h"
#include "doctor.h"

static void check_steering(struct exam *exam, struct trial *trial)
{
    const enum severity severity = exam->settings->require_ebpf ? PROBLEM : WARNING;
    struct steering_config config = {.policy = exam->settings->steering, .require_ebpf = true};
    struct steering steering = STEERING_NONE;

    /* Docker's profile allows the call once the capability is there, so that comes first. */
    if (HAVE_EBPF &&
        (!check_capabilities(exam, severity, "steering by load with eBPF", CAPABILITY(BPF)) ||
         !check_call(exam, severity, SYS_bpf, "bpf")))
        return;
    if (steering_prepare(&steering, &config, &trial->shared.group, false, &trial->problem))
        report_problem(exam, severity, &trial->problem);
}

size_t ring_memory(const struct exam *exam)
{
    return exam->placement->count * (64 * KIB + 128 * exam->settings->buffers);
}

static void examine(struct exam *exam, enum driver driver)
{
    const size_t buffer_memory =
        roundup(exam->settings->buffers * RECEIVE_BUFFER_SIZE, HUGEPAGE_SIZE);
    static struct trial trial;

    trial_init(&trial, exam, driver);

    const int error = trial_start(&trial, exam);

    if (error == -ENOMEM && driver == DRIVER_URING && lockable_bytes() != SIZE_MAX)
        report_locked_memory(exam, "io_uring", ring_memory(exam));
    else if (error)
        report_problem(exam, PROBLEM, &trial.problem);
    if (error)
        return;
    check_hugepages(exam, exam->placement->count * buffer_memory, false);
    check_steering(exam, &trial);
}

static bool check_uring_switch(struct exam *exam)
{
    enum { FOR_ALL, FOR_A_GROUP, FOR_NOBODY };
    const long allowed = number_in("/proc/sys/kernel/io_uring_disabled", FOR_ALL);
    const long group = number_in("/proc/sys/kernel/io_uring_group", -1);

    if (allowed == FOR_ALL ||
        (allowed == FOR_A_GROUP && (has_host_capabilities(CAPABILITY(SYS_ADMIN)) ||
                                    group == getegid() || group_member((gid_t)group))))
        return true;
    report(exam, PROBLEM, "kernel.io_uring_disabled is %ld", allowed);
    if (allowed == FOR_A_GROUP && group < 0)
        suggest(exam, AS_ROOT, "sysctl kernel.io_uring_group=%u", getegid());
    else if (allowed == FOR_A_GROUP)
        suggest(exam, SYSTEMD, "SupplementaryGroups=%ld", group);
    if (allowed != FOR_A_GROUP || group >= 0)
        suggest(exam, AS_ROOT, "sysctl kernel.io_uring_disabled=0");
    return false;
}

void examine_uring(struct exam *exam)
{
    static const long calls[] = {SYS_io_uring_setup, SYS_io_uring_enter, SYS_io_uring_register};
    bool allowed = check_uring_switch(exam);

    for (size_t i = 0; i < COUNT_OF(calls) && allowed; i++)
        allowed =
            check_call(exam, PROBLEM, calls[i], "io_uring_setup io_uring_enter io_uring_register");
    if (allowed)
        examine(exam, DRIVER_URING);
}

void examine_epoll(struct exam *exam)
{
    examine(exam, DRIVER_EPOLL);
}
