/* Where a call that may block is made: on the reactor's ring, or else on the pool. */
#include <weft/poll.h>
#include <weft/pool.h>

#include "fiber/wait.h"
#include "io/file.h"
#include "net/stream.h"

static int make_here(void *argument)
{
    struct file_call *call = argument;
    const struct iovec part = {call->data, call->size};

    call->was_made = true;
    switch (call->kind) {
    case FILE_OPEN:
        return open_with(call->fd, call->path, call->data);
    case FILE_READ:
        return result_or_errno(preadv2(call->fd, &part, 1, call->offset, 0));
    case FILE_WRITE:
        return result_or_errno(pwritev2(call->fd, &part, 1, call->offset, 0));
    case FILE_SYNC:
        return result_or_errno(fsync(call->fd));
    case FILE_STAT:
        return result_or_errno(statx(call->fd, call->path, 0, FILE_INFO_FIELDS, call->data));
    default:
        return result_or_errno(close(call->fd));
    }
}

static int make_on_ring(struct stream_driver *driver, struct file_call *call, weft_time deadline)
{
    struct scheduler *scheduler = driver->net->scheduler;

    call->result = -EINPROGRESS;
    list_init(&call->waiter);

    int error = driver->kernel_ops->begin_file_call(driver, call);

    if (error)
        return error;
    scheduler->counters.file_waits++;
    error = wait_on(scheduler, "a file", &call->waiter, deadline);
    if (call->result == -EINPROGRESS)
        driver->kernel_ops->withdraw_file_call(driver, call);
    if (call->result == -EINPROGRESS)
        wait_shielded(scheduler, "a file call that has begun", &call->waiter);
    return error && (call->result == -ECANCELED || call->result == -EINTR) ? error : call->result;
}

/* NULL on a thread that may block. So may a simulated host, for which no time then passes. */
static struct stream_driver *kernel_driver(void)
{
    return current_scheduler ? reactor_for(__func__)->net->drivers[KERNEL] : NULL;
}

int file_call_on_thread(int (*function)(void *), void *argument, weft_time deadline)
{
    int result;

    if (!kernel_driver())
        return function(argument);
    current_scheduler->counters.file_waits++;

    const int error = weft_offload(function, argument, &result, deadline);

    return error ? error : result;
}

static int make_once(struct file_call *call, weft_time deadline)
{
    struct stream_driver *driver = kernel_driver();

    if (driver && driver->kernel_ops->begin_file_call)
        return make_on_ring(driver, call, deadline);
    return file_call_on_thread(make_here, call, deadline);
}

static int await_ready(const struct file_call *call, weft_time deadline)
{
    struct pollfd wanted = {call->fd, call->kind == FILE_READ ? POLLIN : POLLOUT};
    const weft_time now = weft_now();

    if (deadline <= now)
        return -ETIMEDOUT;
    if (kernel_driver())
        return weft_poll(&wanted, 1, deadline);

    const struct timespec left = time_to_timespec(deadline - now);
    const int ready = result_or_errno(ppoll(&wanted, 1, &left, NULL));

    return ready == 0 ? -ETIMEDOUT : ready == -EINTR ? 0 : ready;
}

int file_call_make(struct file_call *call, weft_time deadline)
{
    const bool moves_data = call->kind == FILE_READ || call->kind == FILE_WRITE;
    int result;

    if (call->path && kernel_driver())
        return file_call_in_turn(call, deadline, make_once);
    /* Files are open with O_NONBLOCK, which a FIFO or a terminal heeds. */
    while ((result = make_once(call, deadline)) == -EAGAIN && moves_data && call->was_made &&
           (result = await_ready(call, deadline)) >= 0)
        call->was_made = false;
    return result;
}
