/* The time slice, in a call on a connection that did not have to wait. */
#pragma once

#include "fiber/slice.h"
#include "net/conn.h"

/* Returns 0, or -EBADF if another fiber has closed it meanwhile, and then it may be gone. */
HOT_PATH int conn_checkpoint(weft_conn *conn)
{
    struct scheduler *scheduler = conn->net->scheduler;

    if (!slice_count_call(scheduler))
        return 0;
    conn->references++;
    slice_yield_if_over(scheduler);

    const bool closed = conn->closed;

    conn_unref(conn);
    return closed ? -EBADF : 0;
}
