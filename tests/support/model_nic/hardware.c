/*
 * The thread that stands in for the hardware: it takes frames from the wire, and commands from a
 * test. The settings are in the environment:
 *
 *   MODEL_PROFILE           a name from profiles.c
 *   MODEL_INTERFACE         the kernel interface that is the wire
 *   MODEL_CONTROL           a FIFO for commands, one to a write. See `obey`
 *   MODEL_HOST_TAP          a tap to be the kernel's interface on a bifurcated port. Default: none
 *   MODEL_LINK_DELAY_MS     how long the link takes to come up. Default: the profile's
 *   MODEL_HASH              "symmetric" or "reversed", unknown to the driver. Default: Toeplitz
 *   MODEL_EXTERNAL_BUFFERS  if set, received mbufs have external buffers, as with mlx5's mprq_en
 *
 * After each command, and when the port is closed, it logs its counters in a line with msg=model.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "model.h"

enum { WIRE_BUFFER_SIZE = 32 << 20, FRAMES_PER_POLL = 64 };

static int control;

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);

    if (!value && !otherwise)
        errx(EXIT_FAILURE, "the model NIC needs %s", name);
    return value ? value : otherwise;
}

static void open_wire(const char *interface)
{
    const struct sockaddr_ll address = {.sll_family = AF_PACKET,
                                        .sll_protocol = htons(ETH_P_ALL),
                                        .sll_ifindex = (int)if_nametoindex(interface)};
    struct ifreq request = {0};

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    nic.wire = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (nic.wire < 0 || ioctl(nic.wire, SIOCGIFMTU, &request) != 0 ||
        setsockopt(nic.wire, SOL_SOCKET, SO_RCVBUFFORCE, &(int){WIRE_BUFFER_SIZE}, sizeof(int)) ||
        setsockopt(nic.wire, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) ||
        bind(nic.wire, (const struct sockaddr *)&address, sizeof address) != 0)
        err(EXIT_FAILURE, "the model NIC cannot use %s", interface);
    nic.wire_mtu = (uint16_t)request.ifr_mtu;
}

/* The kernel and the port have one MAC address. */
static void open_host_tap(const char *interface)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    nic.host = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (nic.host < 0 || ioctl(nic.host, TUNSETIFF, &request) != 0 ||
        ioctl(nic.host, SIOCGIFHWADDR, &request) != 0)
        err(EXIT_FAILURE, "the model NIC cannot use %s", interface);
    memcpy(&nic.mac, request.ifr_hwaddr.sa_data, sizeof nic.mac);
    nic.host_index = if_nametoindex(interface);
}

void hardware_report(const char *occasion)
{
#define FORMAT(name) " " #name "=%" PRIu64
#define VALUE(name) , (uint64_t)nic.counters.name
    dprintf(STDERR_FILENO,
            "level=info msg=model after=%s link_up=%d failed=%d" MODEL_COUNTERS(FORMAT) "\n",
            occasion, nic.link_up, nic.failed MODEL_COUNTERS(VALUE));
}

static void obey(const char *command)
{
    LOCK_NIC();
    if (strcmp(command, "fail") == 0) /* as when its physical function or its firmware resets */
        fail_device();
    else if (strcmp(command, "link-down") == 0)
        set_link(false);
    else if (strcmp(command, "link-up") == 0)
        set_link(true);
    else if (strcmp(command, "change-key") == 0)
        rss_change_key_in_secret();
    else if (strcmp(command, "race") == 0)
        nic.races_next_disable = true;
    else if (strcmp(command, "report") != 0)
        errx(EXIT_FAILURE, "the model NIC has no command \"%s\"", command);
    hardware_report(command);
}

static void move_frames(void)
{
    static _Alignas(uint64_t) uint8_t frame[MAX_WIRE_FRAME];
    ssize_t size;

    for (int i = 0;
         i < FRAMES_PER_POLL && (size = recv(nic.wire, frame, sizeof frame, MSG_DONTWAIT)) > 0;
         i++) {
        LOCK_NIC();
        if (!receive_from_wire(frame, (size_t)size) && nic.host >= 0 &&
            write(nic.host, frame, (size_t)size) < 0)
            nic.counters.missed++;
    }
    while (nic.host >= 0 && (size = read(nic.host, frame, sizeof frame)) > 0)
        send(nic.wire, frame, (size_t)size, 0);
}

static void *run(void *unused)
{
    struct pollfd sources[] = {{nic.wire, POLLIN}, {control, POLLIN}, {nic.host, POLLIN}};

    while (poll(sources, RTE_DIM(sources), -1) > 0 || errno == EINTR) {
        char command[32] = {0};

        move_frames();
        if (sources[1].revents && read(control, command, sizeof command - 1) > 0)
            obey(command);
    }
    err(EXIT_FAILURE, "the model NIC cannot poll");
}

static enum hash_kind hash_named(const char *name)
{
    static const char *const names[] = {
        [HASH_TOEPLITZ] = "toeplitz", [HASH_SYMMETRIC] = "symmetric", [HASH_REVERSED] = "reversed"};

    for (size_t i = 0; i < RTE_DIM(names); i++)
        if (strcmp(names[i], name) == 0)
            return (enum hash_kind)i;
    errx(EXIT_FAILURE, "the model NIC has no hash \"%s\"", name);
}

void hardware_start(void)
{
    const char *delay = getenv("MODEL_LINK_DELAY_MS");
    const char *host_tap = getenv("MODEL_HOST_TAP");
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t every_signal;

    nic.profile = profile_named(setting("MODEL_PROFILE", NULL));
    if (!nic.profile)
        errx(EXIT_FAILURE, "the model NIC has no such profile");
    nic.link_delay_ms = delay ? (unsigned)strtoul(delay, NULL, 10) : nic.profile->link_delay_ms;
    nic.hash = hash_named(setting("MODEL_HASH", "toeplitz"));
    nic.external_buffers = getenv("MODEL_EXTERNAL_BUFFERS") != NULL;
    open_wire(setting("MODEL_INTERFACE", NULL));
    if (host_tap)
        open_host_tap(host_tap);
    /* Open for writing too, so that it never reads as ended. */
    control = open(setting("MODEL_CONTROL", NULL), O_RDWR | O_CLOEXEC);
    if (control < 0)
        err(EXIT_FAILURE, "the model NIC cannot open MODEL_CONTROL");
    sigfillset(&every_signal);
    if (pthread_attr_init(&attributes) || pthread_attr_setsigmask_np(&attributes, &every_signal) ||
        pthread_create(&thread, &attributes, run, NULL))
        errx(EXIT_FAILURE, "the model NIC cannot start its thread");
    pthread_attr_destroy(&attributes);
}
