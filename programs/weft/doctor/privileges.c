/* What this process is allowed: capabilities, system calls and device files. */
#include <ctype.h>
#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "doctor.h"
#include "os/file.h"

#define PROFILES "/usr/share/weft/seccomp"

/* The kernel grants these only in the first user namespace. */
#define HOST_WIDE                                                                                  \
    (CAPABILITY(BPF) | CAPABILITY(IPC_LOCK) | CAPABILITY(SYS_ADMIN) | CAPABILITY(SYS_RAWIO))

static const char *const capability_names[] = {
    [CAP_NET_ADMIN] = "NET_ADMIN", [CAP_NET_RAW] = "NET_RAW",     [CAP_IPC_LOCK] = "IPC_LOCK",
    [CAP_SYS_RAWIO] = "SYS_RAWIO", [CAP_SYS_ADMIN] = "SYS_ADMIN", [CAP_BPF] = "BPF",
};

#define LIST(capabilities, prefix, separator)                                                      \
    list_capabilities((char[256]){0}, 256, capabilities, prefix, separator)

static char *list_capabilities(char *list, size_t size, uint64_t capabilities, const char *prefix,
                               const char *separator)
{
    for (size_t bit = 0, used = 0; bit < COUNT_OF(capability_names); bit++, used = strlen(list))
        if (capabilities >> bit & 1)
            snprintf(list + used, size - used, "%s%s%s", used ? separator : "", prefix,
                     capability_names[bit]);
    return list;
}

static uint64_t effective_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct halves[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, halves);

    const uint64_t held = (uint64_t)halves[1].effective << 32 | halves[0].effective;

    return held & CAPABILITY(SYS_ADMIN) ? held | CAPABILITY(BPF) : held;
}

/* The first namespace maps every user. */
static bool in_user_namespace(void)
{
    char map[64];

    return file_read("/proc/self/uid_map", map, sizeof map) && !strstr(map, "4294967295");
}

bool has_host_capabilities(uint64_t capabilities)
{
    return !in_user_namespace() && !(capabilities & ~effective_capabilities());
}

/* Unlike setcap, this changes no file, and works for `weft doctor` as for the server. */
static void suggest_setpriv(struct exam *exam, uint64_t capabilities)
{
    char *list = LIST(capabilities, "+", ",");

    for (char *at = list; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    suggest(exam, AS_ROOT,
            "setpriv --reuid %u --regid %u --%s-groups --inh-caps %s --ambient-caps %s COMMAND",
            geteuid(), getegid(), getpwuid(geteuid()) ? "init" : "clear", list, list);
}

static bool bounding_set_has(uint64_t capabilities)
{
    for (size_t bit = 0; bit < COUNT_OF(capability_names); bit++)
        if (capabilities >> bit & 1 && prctl(PR_CAPBSET_READ, bit) != 1)
            return false;
    return true;
}

static void suggest_capabilities(struct exam *exam, uint64_t capabilities)
{
    if (geteuid() != 0)
        suggest_setpriv(exam, capabilities);
    suggest(exam, DOCKER, "%s", LIST(capabilities, "--cap-add ", " "));
    if (geteuid() != 0)
        suggest(exam, ADVICE, "in a container this user gets those only through weft-setpriv");
    suggest(exam, SYSTEMD, "AmbientCapabilities=%s", LIST(capabilities, "CAP_", " "));
    /* In a unit without one, this line would take every other capability away. */
    if (!bounding_set_has(capabilities))
        suggest(exam, SYSTEMD, "CapabilityBoundingSet=%s", LIST(capabilities, "CAP_", " "));
}

bool check_capabilities(struct exam *exam, enum severity severity, const char *user,
                        uint64_t needed)
{
    const uint64_t missing = needed & ~effective_capabilities();

    if (needed & HOST_WIDE && in_user_namespace()) {
        report(exam, severity, "%s needs %s, which a user namespace cannot give", user,
               LIST(needed & HOST_WIDE, "CAP_", ", "));
        suggest(exam, ADVICE, "run outside it: not in a rootless container");
        suggest(exam, DOCKER, "--userns host");
        suggest(exam, SYSTEMD, "PrivateUsers=no");
        return false;
    }
    if (missing) {
        report(exam, severity, "%s needs %s, which this process lacks", user,
               LIST(missing, "CAP_", ", "));
        suggest_capabilities(exam, needed);
    }
    return !missing;
}

/* The arguments are nonsense, so only a filter answers as if the call were forbidden or absent. */
static bool is_filtered(long number)
{
    int status = 0;
    const pid_t child = prctl(PR_GET_SECCOMP) == 0 ? -1 : fork();

    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        _exit(syscall(number, -1L, 0L, 0L, 0L, 0L, 0L) < 0 &&
              (errno == EPERM || errno == EACCES || errno == ENOSYS));
    }
    return child > 0 && waitpid(child, &status, 0) == child && status != 0;
}

bool check_call(struct exam *exam, enum severity severity, long number, const char *name)
{
    if (!is_filtered(number))
        return true;
    report(exam, severity, "a seccomp filter forbids %s", name);
    suggest(exam, ADVICE, "use a profile that allows it; Weft's image has some in " PROFILES);
    suggest(exam, DOCKER, "--security-opt seccomp=PROFILE");
    suggest(exam, SYSTEMD, "SystemCallFilter=%s", name);
    return false;
}

bool check_device_file(struct exam *exam, const char *path, const char *module)
{
    /* Opening it could take it from a server that is starting. This asks the device cgroup too. */
    if (faccessat(AT_FDCWD, path, R_OK | W_OK, AT_EACCESS) == 0)
        return true;

    const int error = errno;

    report(exam, PROBLEM, "cannot use %s: %s", path, strerror(error));
    if (error == EACCES) {
        suggest(exam, AS_ROOT, "chown %u %s", geteuid(), path);
        return false;
    }
    if (error == ENOENT)
        suggest(exam, AS_ROOT, "modprobe %s", module);
    suggest(exam, DOCKER, "--device %s", path);
    suggest(exam, SYSTEMD, "PrivateDevices=no");
    suggest(exam, SYSTEMD, "DeviceAllow=%s rw", path);
    return false;
}
