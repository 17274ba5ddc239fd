/* Passing one connection's input on as another's output. */
#include "net/stream.h"

/* Less is copied, so that it joins what is queued and gives the driver its buffer back. */
enum { WORTH_MOVING = 1024 };

static ssize_t move_input(weft_conn *from, weft_conn *to)
{
    size_t moved = 0;

    if (!from->input.head)
        return 0;

    while (from->input.head && moved < CONN_OUTPUT_LIMIT) {
        struct buffer *head = from->input.head;
        const size_t size = head->size;

        /* A buffer must not outlive its driver. */
        if (size >= WORTH_MOVING && from->driver == to->driver) {
            queue_push(conn_written(to), queue_shift(&from->input));
        } else if (queue_append(conn_written(to), &to->net->heap, head->data, size)) {
            queue_drop(&from->input, size);
        } else {
            conn_break(to, -ENOMEM);
            return -ENOMEM;
        }
        moved += size;
    }
    from->input_moved = true;
    conn_drop_input(from, 0);
    conn_commit(to, 0);
    return (ssize_t)moved;
}

ssize_t weft_forward(weft_conn *from, weft_conn *to, weft_time deadline)
{
    const void *data;
    ssize_t result;

    net_check_owner(from->net, __func__);
    net_check_owner(to->net, __func__);
    /* Another fiber may close either, or take the input, during a wait on the other. */
    from->references++;
    to->references++;
    while ((result = weft_peek(from, &data, 1, deadline)) > 0 &&
           (result = conn_await_room(to, deadline)) == 0 && (result = move_input(from, to)) == 0) {
    }
    conn_unref(to);
    conn_unref(from);
    return result;
}
