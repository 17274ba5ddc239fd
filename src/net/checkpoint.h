/* The time slice, in a call on a connection that did not have to wait. */
#pragma once

#include "fiber/slice.h"
#include "fiber/wait.h"
#include "net/conn.h"

/*
 * Returns 0, or -EBADF if another fiber has closed it meanwhile, and then it may be gone. A
 * cancelled fiber does not yield. So it can write a last message, but its output is not sent while
 * it runs, and a loop of writes ends at the first that would wait.
 */
HOT_PATH int conn_checkpoint(weft_conn *conn)
{
    struct scheduler *scheduler = conn->net->scheduler;

    if (!slice_count_call(scheduler) || fiber_must_stop(scheduler->running))
        return 0;
    conn->references++;
    slice_yield_if_over(scheduler);

    const bool closed = conn->closed;

    conn_unref(conn);
    return closed ? -EBADF : 0;
}
