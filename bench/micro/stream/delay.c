/* stream-delay: a wire between two taps that holds every frame for a set time, and loses none. */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#include "transfer.h"

/* Over 10 ms, the slots carry 10 Gbit/s. When they are full, frames wait in the tap's queue. */
enum { SLOTS = 8192, BATCH = 64 };

struct frame {
    int64_t due_ns;
    size_t size;
    uint8_t bytes[ETH_FRAME_LEN];
};

/* One direction. */
struct line {
    int from;
    int to;
    size_t taken;
    size_t delivered;
    struct frame frames[SLOTS];
};

static struct line lines[2];

static int open_tap(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    const int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
        err(1, "cannot open the tap %s", name);
    return fd;
}

static bool has_room(const struct line *line)
{
    return line->taken - line->delivered < SLOTS;
}

static void take(struct line *line, int64_t delay_ns)
{
    for (int i = 0; i < BATCH && has_room(line); i++, line->taken++) {
        struct frame *frame = &line->frames[line->taken % SLOTS];
        const ssize_t size = read(line->from, frame->bytes, sizeof frame->bytes);

        if (size < 0)
            return;
        frame->size = (size_t)size;
        frame->due_ns = stream_now_ns() + delay_ns;
    }
}

/* Returns how long it is until the next frame is due. */
static int64_t deliver(struct line *line)
{
    const int64_t now_ns = stream_now_ns();

    for (int i = 0; line->delivered != line->taken; i++, line->delivered++) {
        const struct frame *frame = &line->frames[line->delivered % SLOTS];

        if (i == BATCH || frame->due_ns > now_ns)
            return MAX(frame->due_ns - stream_now_ns(), 0);
        if (write(line->to, frame->bytes, frame->size) < 0)
            err(1, "cannot deliver a frame");
    }
    return INT64_MAX;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: stream-delay TAP TAP MICROSECONDS");

    const int64_t delay_ns = strtoll(argv[3], NULL, 10) * 1000;

    lines[0].from = lines[1].to = open_tap(argv[1]);
    lines[1].from = lines[0].to = open_tap(argv[2]);
    fputs("level=info msg=ready\n", stderr);
    for (;;) {
        struct pollfd taps[2];
        int64_t wait_ns = 999999999;

        for (int i = 0; i < 2; i++) {
            take(&lines[i], delay_ns);

            const int64_t due_in_ns = deliver(&lines[i]);

            wait_ns = MIN(wait_ns, due_in_ns);
            taps[i] = (struct pollfd){lines[i].from, has_room(&lines[i]) ? POLLIN : 0};
        }
        ppoll(taps, 2, &(struct timespec){0, wait_ns}, NULL);
    }
}
