/* sd_notify does nothing where there is no systemd. */
#include "runtime/notices.h"

#include <inttypes.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "inspect/stall.h"
#include "os/monitor.h"

enum { FEEDS_IN_A_TIMEOUT = 4 };

static weft_time feed_interval; /* 0 while there is no watchdog to feed */
static weft_time next_feed;
static bool said_ready;

static weft_time feed(struct watchdog *watchdog, weft_time now)
{
    if (now < next_feed)
        return next_feed;
    if (stalls_longest(now) < feed_interval)
        sd_notify(0, "WATCHDOG=1");
    return next_feed = now + feed_interval;
}

static struct watchdog systemd_watchdog = {.check = feed};

void notices_start(void)
{
    uint64_t timeout_us;

    if (sd_watchdog_enabled(0, &timeout_us) <= 0)
        return;
    feed_interval = (weft_time)MIN(timeout_us, UINT32_MAX) * WEFT_MICROSECOND / FEEDS_IN_A_TIMEOUT;
    monitor_add(&systemd_watchdog);
}

void notices_stop(void)
{
    if (feed_interval)
        monitor_remove(&systemd_watchdog);
    feed_interval = 0;
}

/*
 * weft-reload waits on a pipe. In a later run, or in a child that inherits the variable, the number
 * is something else's.
 */
static void tell_starter(void)
{
    const char *text = secure_getenv("WEFT_READY_FD");
    const int fd = text ? (int)strtol(text, NULL, 10) : -1;
    static bool told;

    if (fd > STDERR_FILENO && !told && sd_is_fifo(fd, NULL) > 0 && write(fd, "\n", 1) == 1)
        close(fd);
    told = true;
}

void notices_say_ready(void)
{
    /* After a takeover, systemd must follow this process and not the one that it started. */
    sd_notifyf(0, "READY=1\nMAINPID=%d", getpid());
    said_ready = true;
    tell_starter();
}

void notices_say_stopping(weft_time longest)
{
    /* From a successor that failed, this would stop its predecessor's service. */
    if (said_ready)
        sd_notifyf(0, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRId64, longest / WEFT_MICROSECOND);
    said_ready = false;
}
