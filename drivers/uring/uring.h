/*
 * The io_uring driver: one ring for each reactor. Operations are queued as records and become
 * submissions only at the end of a turn, so starting one never fails and a full ring only delays
 * it.
 */
#pragma once

#include <liburing.h>

#include "kernel/kernel.h"

enum { URING_BUFFER_GROUP = 0, URING_SEND_PARTS = 32 };

struct uring_driver {
    struct kernel_driver kernel;
    struct io_uring ring;
    bool ring_open;
    bool lacks_receive_limit; /* the kernel cannot end a multishot after so many bytes */
    struct io_uring_buf_ring *buffer_ring;
    struct pages buffer_ring_memory;
    int buffers_returned; /* added to the buffer ring, and not yet shown to the kernel */
    struct list queued;   /* operations to submit, or to cancel */
    size_t in_flight;
    size_t zero_copy_room; /* how many more bytes zero-copy sends may pin */
    /* The kernel copies these when it takes a submission, so each entry needs only one. */
    struct uring_message {
        struct msghdr header;
        struct iovec parts[URING_SEND_PARTS];
    } * messages;
};

struct operation;

struct operation_kind {
    void (*prepare)(struct operation *operation, struct io_uring_sqe *sqe);
    /*
     * `flags` has IORING_CQE_F_MORE if it goes on. Otherwise the record may be used again, or
     * freed.
     */
    void (*complete)(struct operation *operation, int result, uint32_t flags);
};

struct operation {
    const struct operation_kind *kind;
    struct list link; /* in the driver's `queued`: to be cancelled if it is in flight */
    bool in_flight;
    bool cancelling;
};

static inline struct uring_driver *uring_driver_of(struct stream_driver *stream)
{
    return container_of(stream, struct uring_driver, kernel.stream);
}

static inline void operation_init(struct operation *operation, const struct operation_kind *kind)
{
    *operation = (struct operation){.kind = kind};
    list_init(&operation->link);
}

/* Does nothing if it has been started and is not complete. */
static inline void operation_start(struct uring_driver *driver, struct operation *operation)
{
    if (!operation->in_flight && !list_linked(&operation->link))
        list_append(&driver->queued, &operation->link);
}

/* Returns whether it is in flight, and so has yet to complete. */
bool operation_cancel(struct uring_driver *driver, struct operation *operation);

/* Submits now, and has the kernel finish all that it can. Completions wait for the next poll. */
void uring_settle(struct uring_driver *driver);

/* uring_conn.c */

extern const size_t uring_conn_size;

void uring_conn_accepted(struct kernel_conn *conn, weft_listener *listener);
int uring_connect(struct stream_driver *stream, const struct endpoint *to, weft_conn **out);
ssize_t uring_send_now(weft_conn *base, const void *data, size_t size);
void uring_send(weft_conn *conn);
void uring_resume(weft_conn *conn);
void uring_check(weft_conn *conn);
void uring_close(weft_conn *conn, bool reset);

/* uring_zero_copy.c */

size_t uring_zero_copy_room(unsigned reactor_count);

/* uring_file.c */

int uring_begin_file_call(struct stream_driver *stream, struct file_call *call);
void uring_withdraw_file_call(struct stream_driver *stream, struct file_call *call);

/* uring_port.c */

extern const struct accept_ops uring_accepting;

int uring_watch(struct stream_driver *stream, struct watch *watch);
void uring_unwatch(struct stream_driver *stream, struct watch *watch);
