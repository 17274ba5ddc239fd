/* What the ways of writing to a connection have in common. */
#pragma once

#include <weft/buffer.h>

#include "net/conn.h"

/* Why nothing more can be written, or 0. */
static inline int conn_write_status(const weft_conn *conn)
{
    const int error = conn_status(conn);

    return !error && unlikely(conn->output_ended) ? -EPIPE : error;
}

/* These two never wait, whatever is unsent. Precondition: conn_write_status is 0. */

int conn_queue_copy(weft_conn *conn, const void *data, size_t size);

/* broadcast.c. The range must be inside the buffer. */
int conn_queue_buffer(weft_conn *conn, weft_buffer *buffer, size_t offset, size_t size);
