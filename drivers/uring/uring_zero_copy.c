/*
 * Sending shared bytes with IORING_OP_SEND_ZC. A send completes twice: with its result, and then
 * with a notification once the kernel is done with the pages. So each send has a record of its own,
 * which keeps the bytes and the connection until then.
 *
 * The kernel copies after all for loopback, a veth, or a device that cannot gather, and that costs
 * more than a plain send. The notification says so, and the connection then sends plainly.
 */
#include <liburing.h>
#include <sys/resource.h>

#include "os/kernel_compat.h"
#include "uring/uring_conn.h"

/* The kernel counts all of a send as locked memory, even if the socket takes only a part. */
#define LARGEST_SEND (256 * KIB)
#define MOST_ROOM (64 * MIB)

struct zero_copy_send {
    struct operation operation;
    struct uring_conn *conn;
    struct hold *hold;
    uint32_t size;
    uint32_t sent;
};

_Static_assert(sizeof(struct zero_copy_send) <= HEAP_RECORD_SIZE, "it is one of a heap's records");

static struct zero_copy_send *send_of(struct operation *operation)
{
    return container_of(operation, struct zero_copy_send, operation);
}

/* The limit is for all of a user's processes, and a successor needs some of it for its rings. */
size_t uring_zero_copy_room(unsigned reactor_count)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_MEMLOCK, &limit);
    return MIN(limit.rlim_cur / 4 / reactor_count, MOST_ROOM);
}

static void send_free(struct zero_copy_send *send)
{
    weft_conn *conn = &send->conn->kernel.conn;

    driver_of(send->conn)->zero_copy_room += send->size;
    conn_add_held(conn, -(ssize_t)send->sent);
    hold_drop(send->hold);
    slab_free(&conn->net->heap.records, send);
    conn_unref(conn);
}

static void prepare(struct operation *operation, struct io_uring_sqe *sqe)
{
    const struct zero_copy_send *send = send_of(operation);
    const struct kernel_conn *conn = &send->conn->kernel;

    io_uring_prep_send_zc(sqe, conn->fd, conn->conn.output.head->data, send->size, MSG_NOSIGNAL,
                          IORING_SEND_ZC_REPORT_USAGE);
}

static void fall_back(struct uring_conn *conn)
{
    conn->kernel.conn.net->scheduler->counters.zero_copy_fallbacks +=
        conn->zero_copy != ZERO_COPY_OFF;
    conn->zero_copy = ZERO_COPY_OFF;
}

/* From Linux 6.1, which cannot report a copy; from a Unix socket; or past a limit on memory. */
static bool is_refusal(int result)
{
    return result == -EINVAL || result == -EOPNOTSUPP || result == -ENOMEM || result == -ENOBUFS;
}

static void take_result(struct zero_copy_send *send, int result)
{
    struct uring_conn *conn = send->conn;

    conn->zero_copy_send = NULL;
    if (result > 0) {
        send->sent = (uint32_t)result;
        conn_add_held(&conn->kernel.conn, result);
        conn->kernel.conn.net->scheduler->counters.zero_copy_sends++;
    } else if (is_refusal(result)) {
        fall_back(conn);
        result = 0;
    }
    uring_send_ended(conn, result);
}

static void complete(struct operation *operation, int result, uint32_t flags)
{
    struct zero_copy_send *send = send_of(operation);

    if (!(flags & IORING_CQE_F_NOTIF))
        take_result(send, result);
    else if ((uint32_t)result & IORING_NOTIF_USAGE_ZC_COPIED)
        fall_back(send->conn);
    else if (send->conn->zero_copy == ZERO_COPY_ON_TRIAL)
        send->conn->zero_copy = ZERO_COPY_WORKS;
    if (!(flags & IORING_CQE_F_MORE))
        send_free(send);
}

bool zero_copy_start(struct uring_conn *conn)
{
    static const struct operation_kind kind = {prepare, complete};
    struct uring_driver *driver = driver_of(conn);
    weft_conn *base = &conn->kernel.conn;
    struct zero_copy_send *send = slab_alloc(&base->net->heap.records);

    if (!send)
        return false;
    *send = (struct zero_copy_send){
        .conn = conn,
        .hold = slice_keep(base->output.head),
        .size = (uint32_t)MIN(base->output.head->size, MIN(LARGEST_SEND, driver->zero_copy_room)),
    };
    driver->zero_copy_room -= send->size;
    base->references++;
    if (conn->zero_copy == ZERO_COPY_UNTRIED)
        conn->zero_copy = ZERO_COPY_ON_TRIAL;
    conn->zero_copy_send = &send->operation;
    operation_init(&send->operation, &kind);
    operation_start(driver, &send->operation);
    return true;
}

void zero_copy_cancel(struct uring_conn *conn)
{
    struct operation *operation = conn->zero_copy_send;

    if (operation && !operation_cancel(driver_of(conn), operation)) {
        conn->zero_copy_send = NULL;
        send_free(send_of(operation));
    }
}
