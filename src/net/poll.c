/* Waiting on descriptors. poll(2) says what is ready, and the kernel driver says when to ask. */
#include <weft/poll.h>

#include "fiber/slice.h"
#include "fiber/wait.h"
#include "net/stream.h"

struct interest {
    struct watch watch;
    struct list *waiter;
};

static void on_event(struct watch *watch, uint32_t events)
{
    wake_all(container_of(watch, struct interest, watch)->waiter);
}

static int poll_now(struct pollfd *fds, size_t count)
{
    int ready;

    while ((ready = poll(fds, count, 0)) < 0 && errno == EINTR)
        continue;
    return ready < 0 ? -errno : ready;
}

static int await_ready(struct stream_driver *driver, struct pollfd *fds, size_t count,
                       struct interest *interests, weft_time deadline)
{
    struct list waiter;
    size_t watched = 0;
    int result = 0;

    list_init(&waiter);
    for (const struct pollfd *one = fds; one < fds + count && result == 0; one++) {
        if (one->fd < 0)
            continue;
        interests[watched] = (struct interest){
            {.fd = one->fd, .ready = on_event, .poll_events = (uint16_t)one->events | POLLERR},
            &waiter};
        result = driver->kernel_ops->watch(driver, &interests[watched].watch);
        watched += result == 0;
    }
    while (result == 0 &&
           (result = wait_on(driver->net->scheduler, "a descriptor", &waiter, deadline)) == 0)
        result = poll_now(fds, count);
    while (watched > 0)
        driver->kernel_ops->unwatch(driver, &interests[--watched].watch);
    return result;
}

int weft_poll(struct pollfd *fds, size_t count, weft_time deadline)
{
    struct reactor *reactor = reactor_for(__func__);
    struct stream_driver *driver = reactor->net->drivers[KERNEL];

    slice_checkpoint(&reactor->scheduler);

    int result = driver ? poll_now(fds, count) : -ENOTSUP;

    if (result != 0)
        return result;

    struct interest few[8];
    struct interest *interests = count <= COUNT_OF(few) ? few : calloc(count, sizeof *interests);

    result = interests ? await_ready(driver, fds, count, interests, deadline) : -ENOMEM;
    if (interests != few)
        free(interests);
    return result;
}

int weft_wait_fd(int fd, short events, weft_time deadline)
{
    struct pollfd one = {fd, events};
    const int result = fd < 0 ? -EBADF : weft_poll(&one, 1, deadline);

    if (result < 0)
        return result;
    return one.revents & POLLNVAL ? -EBADF : one.revents;
}
