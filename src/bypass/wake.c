/* What ends a bypass reactor's sleep: a frame, or a guess that there is one. */
#include <sys/epoll.h>
#include <unistd.h>

#include "bypass/kernel_policy.h"

/* A poll costs about 10 us when it has to wake the thread, so this keeps an idle core near 1%. */
#define LONGEST_BACK_OFF WEFT_MILLISECOND

/*
 * The queue's descriptors are in an epoll set only from a sleep to the next frame. While one is in
 * any set, even spent, each frame that its socket sends or receives takes the waiters' locks.
 */
static int arm(struct bypass_driver *driver)
{
    for (unsigned i = 0; i < driver->device_queue->wake_fd_count; i++)
        if (epoll_ctl(driver->arrivals.fd, EPOLL_CTL_ADD, driver->device_queue->wake_fds[i],
                      &(struct epoll_event){.events = EPOLLIN}) < 0 &&
            errno != EEXIST)
            return -errno;
    driver->armed = true;
    return 0;
}

static void on_arrival(struct watch *watch, uint32_t events)
{
    struct bypass_driver *driver = container_of(watch, struct bypass_driver, arrivals);

    for (unsigned i = 0; i < driver->device_queue->wake_fd_count; i++)
        epoll_ctl(watch->fd, EPOLL_CTL_DEL, driver->device_queue->wake_fds[i], NULL);
    driver->armed = false;
}

/* The longer the silence, the less a late answer stands out. */
weft_time bypass_next_guess(const struct bypass_driver *driver)
{
    const struct reactor *reactor = driver->stream.net->reactor;
    const weft_time now = reactor->scheduler.now;
    const weft_time quiet = now - driver->last_frame;

    return quiet < reactor->spin ? 0 : now + MIN(quiet / 4, LONGEST_BACK_OFF);
}

weft_time bypass_prepare_sleep(struct poller *poller)
{
    struct bypass_driver *driver = container_of(poller, struct bypass_driver, stream.poller);
    const struct reactor *reactor = driver->stream.net->reactor;
    const weft_time now = reactor->scheduler.now;
    const weft_time due = driver->stack.wheel.next_due;
    /* Shutdown waits for batches to be read, and nothing says when they have been. */
    const bool waiting =
        stack_has_work(&driver->stack) || (reactor->stopping && handoff_busy(driver->handoff));
    const enum sleep_mode mode =
        waiting ? SLEEP_BLIND : driver->device_queue->ops->prepare_sleep(driver->device_queue);

    if (mode == SLEEP_NOT_YET || driver->stack.looped.count > 0)
        return now;
    if (unlikely(driver->device_queue->wake_fds_changed))
        driver->armed = driver->device_queue->wake_fds_changed = false;
    if (mode == SLEEP_UNTIL_WOKEN && (driver->armed || arm(driver) == 0))
        return due;
    return MIN(due, bypass_next_guess(driver));
}

int bypass_watch(struct bypass_driver *driver)
{
    const struct net *net = driver->stream.net;
    struct stream_driver *kernel = net->drivers[KERNEL];

    /* A simulated device has no descriptors, and its reactor is woken by being stepped. */
    driver->armed = !kernel;
    if (!kernel)
        return 0;
    driver->arrivals = (struct watch){.fd = epoll_create1(EPOLL_CLOEXEC), .ready = on_arrival};

    int error = driver->arrivals.fd < 0 ? -errno : arm(driver);

    if (!error)
        error = kernel->kernel_ops->watch(kernel, &driver->arrivals);
    return error || !driver->config->host ? error : bypass_join_host(driver);
}

void bypass_unwatch(struct bypass_driver *driver)
{
    struct stream_driver *kernel = driver->stream.net->drivers[KERNEL];

    if (driver->host_link)
        bypass_leave_host(driver);
    if (driver->arrivals.ready && driver->arrivals.fd >= 0) {
        kernel->kernel_ops->unwatch(kernel, &driver->arrivals);
        close(driver->arrivals.fd);
    }
}
