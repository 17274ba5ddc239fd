/* The device plugin's variables, and the network status. */
#include "runtime/pod.h"

#include <sys/stat.h>
#include <unistd.h>
#include <weft/log.h>

#include "config.h"
#include "runtime/addresses.h"

#if HAVE_JANSSON
#include <jansson.h>
#endif

static bool names_devices(const char *variable, size_t name_size)
{
    static const char prefix[] = "PCIDEVICE_";
    static const char details[] = "_INFO";

    return strncmp(variable, prefix, strlen(prefix)) == 0 &&
           strncmp(variable + name_size - strlen(details), details, strlen(details)) != 0;
}

int pod_find_device(const char **device, struct problem *problem)
{
    *device = NULL;
    for (char **variable = environ; *variable; variable++) {
        const char *equals = strchr(*variable, '=');

        if (!equals || !equals[1] || !names_devices(*variable, (size_t)(equals - *variable)))
            continue;
        if (*device || strchr(equals, ','))
            return problem_set(problem, -EINVAL, "request only one, or choose with --device",
                               "the PCIDEVICE_ variables name more than one device");
        *device = equals + 1;
    }
    return 0;
}

#if HAVE_JANSSON

#define STATUS_FIX "mount the annotation k8s.v1.cni.cncf.io/network-status there"

/* The kubelet looks at a pod again after 90 s at the latest. */
enum { STATUS_TRIES = 1200, STATUS_PAUSE_US = 100000 };

enum { MAX_ALLOTTED = 16 };

_Static_assert(MAX_ALLOTTED + MAX_GIVEN_RANGES < MAX_ADDRESS_RANGES, "a link-local one is added");

static int await_status(const char *path, struct problem *problem)
{
    struct stat status;

    for (int tries = 0; tries < STATUS_TRIES; tries++) {
        if (stat(path, &status) < 0)
            return problem_set(problem, -errno, STATUS_FIX, "cannot read %s: %s", path,
                               strerror(errno));
        if (status.st_size > 0 || !S_ISREG(status.st_mode))
            return 0;
        if (tries == 0)
            weft_log(WEFT_INFO, "waiting for the network status", "file", path);
        usleep(STATUS_PAUSE_US);
    }
    return problem_set(problem, -ETIMEDOUT, "check that Multus runs on this node",
                       "%s is still empty after 2 minutes", path);
}

/* Not every plugin says which device an attachment has. */
static bool may_be_for(const json_t *attachment, const char *device)
{
    const json_t *pci = json_object_get(json_object_get(attachment, "device-info"), "pci");
    const char *address = json_string_value(json_object_get(pci, "pci-address"));

    return !address || strncasecmp(device, address, strlen(address)) == 0;
}

static void add_if_on(const struct ip_config *networks, const char *text, struct ip_config *found)
{
    struct address_range range = {.count = 1};

    if (!text || !addresses_take_ip(&text, &range.first))
        return;
    for (unsigned i = 0; i < networks->range_count && !range.prefix; i++)
        if (ip_in_prefix(&range.first, &networks->ranges[i].first, networks->ranges[i].prefix))
            range.prefix = networks->ranges[i].prefix;
    if (range.prefix && range.prefix < IP_BITS && found->range_count < MAX_ALLOTTED)
        route_add_range(found, &range);
}

static void add_allotted(const json_t *attachments, const char *device,
                         const struct ip_config *networks, struct ip_config *ip)
{
    for (size_t i = 0; i < json_array_size(attachments) && ip->range_count == 0; i++) {
        const json_t *attachment = json_array_get(attachments, i);
        const json_t *ips = json_object_get(attachment, "ips");

        /* The default one is the kernel's. */
        if (json_is_true(json_object_get(attachment, "default")) || !may_be_for(attachment, device))
            continue;
        for (size_t j = 0; j < json_array_size(ips); j++)
            add_if_on(networks, json_string_value(json_array_get(ips, j)), ip);
    }
}

int pod_read_addresses(const char *path, const char *device, struct ip_config *ip,
                       struct problem *problem)
{
    json_error_t mistake;
    const int error = await_status(path, problem);

    if (error)
        return error;

    json_t *attachments = json_load_file(path, 0, &mistake);

    if (!attachments)
        return problem_set(problem, -EINVAL, STATUS_FIX, "cannot read %s: %s", path, mistake.text);

    const struct ip_config given = *ip;

    ip->range_count = ip->route_count = 0;
    add_allotted(attachments, device, &given, ip);
    json_decref(attachments);
    if (ip->range_count == 0)
        return problem_set(problem, -EADDRNOTAVAIL,
                           "give the network attachment an ipam section, and --ip its subnet",
                           "%s gives %s no address on a network of --ip", path, device);
    for (unsigned i = 0; i < given.range_count; i++)
        if (given.ranges[i].prefix == IP_BITS)
            route_add_range(ip, &given.ranges[i]);
    return 0;
}

#else

int pod_read_addresses(const char *path, const char *device, struct ip_config *ip,
                       struct problem *problem)
{
    return problem_set(problem, -ENOTSUP, "install Jansson, and build Weft with -Ddpdk=enabled",
                       "this build cannot read a network status");
}

#endif
