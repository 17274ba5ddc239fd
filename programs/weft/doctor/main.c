/* `weft doctor`: it examines the host and then each driver, and prints a verdict for each. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "config.h"
#include "doctor.h"
#include "runtime/pod.h"
#include "weft/commands.h"

enum { HOST = DRIVER_AUTO, EXAM_COUNT = DRIVER_DPDK + 1, PATIENCE_SECONDS = 60 };

#if !HAVE_XDP
void examine_xdp(struct exam *exam)
{
    static struct trial trial;

    /* The runtime says what the build lacks. */
    trial_init(&trial, exam, DRIVER_XDP);
    trial.settings.device = "";
    if (trial_start(&trial, exam))
        report_problem(exam, PROBLEM, &trial.problem);
}
#endif

static void report_death(struct exam *exam, int status)
{
    const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;

    if (signal == SIGSYS) {
        report(exam, PROBLEM,
               "a seccomp filter kills the process for a call that this driver makes");
        suggest(exam, ADVICE, "allow the call that the kernel's audit log names");
    } else if (signal == SIGALRM) {
        report(exam, PROBLEM, "the trial did not end in %d s", PATIENCE_SECONDS);
    } else if (signal) {
        report(exam, PROBLEM, "the trial died: %s", strsignal(signal));
    } else {
        report(exam, PROBLEM, "the trial exited with %d", WEXITSTATUS(status));
    }
}

static void examine_in_child(struct exam *exam, enum driver driver)
{
    static void (*const examiners[])(struct exam *) = {
        [DRIVER_URING] = examine_uring,
        [DRIVER_EPOLL] = examine_epoll,
        [DRIVER_XDP] = examine_xdp,
        [DRIVER_DPDK] = examine_dpdk,
    };
    const pid_t child = fork();
    int status;

    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        alarm(PATIENCE_SECONDS);
        examiners[driver](exam);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        report(exam, PROBLEM, "cannot start a process for the trial: %s", strerror(errno));
        suggest(exam, ADVICE,
                "raise the limit on processes, which a server's threads count against");
    } else if (status != 0) {
        report_death(exam, status);
    }
}

static void print_host(const struct exam *exam)
{
    const struct placement *placement = exam->placement;
    struct utsname system;

    uname(&system);
    printf("host: Linux %s, user %u, %u %s %s\n", system.release, geteuid(), placement->count,
           placement->pinned ? "pinned" : "unpinned",
           placement->count == 1 ? "reactor" : "reactors");
    exam_print(exam, NULL, 0);
}

/* Whether the exit status is about this driver. */
static bool is_asked_about(const struct settings *settings, enum driver driver)
{
    if (settings->driver != DRIVER_AUTO)
        return driver == settings->driver;
    return (driver == DRIVER_XDP || driver == DRIVER_DPDK) == (settings->device != NULL);
}

static int examine_all(const struct settings *settings, const struct placement *placement,
                       struct exam exams[EXAM_COUNT])
{
    int status = EXIT_FAILURE;

    for (size_t i = 0; i < EXAM_COUNT; i++) {
        exams[i].settings = settings;
        exams[i].placement = placement;
    }
    check_file_limit(&exams[HOST]);
    print_host(&exams[HOST]);
    for (enum driver driver = DRIVER_URING; driver <= DRIVER_DPDK; driver++) {
        if (settings->driver != DRIVER_AUTO && driver != settings->driver)
            continue;
        fflush(stdout);
        examine_in_child(&exams[driver], driver);

        const bool passed = exam_passed(&exams[HOST]) && exam_passed(&exams[driver]);

        printf("\n%s: %s\n", driver_names[driver], passed ? "can run" : "cannot run");
        exam_print(&exams[driver], exams, driver);
        if (passed && is_asked_about(settings, driver))
            status = EXIT_SUCCESS;
    }
    return status;
}

/* Returns the exit status, or an error. */
static int examine(struct settings *settings, struct problem *problem)
{
    const size_t size = EXAM_COUNT * sizeof(struct exam);
    struct placement placement;
    int error = 0;

    if (settings->driver == DRIVER_DPDK && !settings->device)
        error = pod_find_device(&settings->device, problem);
    if (!error)
        error = cpus_place(&placement, &settings->cpus, settings->device, problem);
    if (error)
        return error;

    struct exam *exams =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (exams == MAP_FAILED)
        return problem_no_memory(problem);
    signal(SIGCHLD, SIG_DFL);  /* if it came ignored, no child could be waited for */
    log_set_level(WEFT_ERROR); /* what the runtime would warn of is among the findings */

    const int status = examine_all(settings, &placement, exams);

    munmap(exams, size);
    if (fflush(stdout) != 0 || ferror(stdout))
        return problem_set(problem, -EIO, NULL, "cannot write the report: %s", strerror(errno));
    return status;
}

int doctor_main(int argc, char **argv)
{
    static char name[] = "weft doctor";
    const weft_program program = {
        .summary = "Says which drivers a server with these options could run here, and what would\n"
                   "fix the others. It changes nothing. Run it as the server would be run.\n"
                   "It exits with 0 if --driver can run; without that, if a driver for --device\n"
                   "can; without both, if a kernel driver can.",
    };
    struct settings settings;
    struct problem problem;

    program_invocation_short_name = name;

    const int read =
        settings_parse(&settings, (struct option_source){argc, argv}, &program, &problem);
    const int result = read == OPTIONS_READ ? examine(&settings, &problem) : MIN(read, 0);

    option_texts_free(&settings.texts);
    if (result >= 0)
        return result;
    log_problem(WEFT_ERROR, &problem);
    return read < 0 ? EXIT_USAGE : EXIT_FAILURE;
}
