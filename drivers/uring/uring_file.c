/* File calls on io_uring. Each is one operation, freed by its completion. */
#include "fiber/wait.h"
#include "uring/uring.h"

struct uring_file_call {
    struct operation operation;
    struct file_call *call;
};

static void prepare(struct operation *operation, struct io_uring_sqe *sqe)
{
    struct file_call *call = container_of(operation, struct uring_file_call, operation)->call;

    call->was_made = true;
    switch (call->kind) {
    case FILE_OPEN:
        io_uring_prep_openat2(sqe, call->fd, call->path, call->data);
        break;
    case FILE_READ:
        io_uring_prep_read(sqe, call->fd, call->data, call->size, (uint64_t)call->offset);
        break;
    case FILE_WRITE:
        io_uring_prep_write(sqe, call->fd, call->data, call->size, (uint64_t)call->offset);
        break;
    case FILE_SYNC:
        io_uring_prep_fsync(sqe, call->fd, 0);
        break;
    case FILE_STAT:
        io_uring_prep_statx(sqe, call->fd, call->path, 0, FILE_INFO_FIELDS, call->data);
        break;
    case FILE_CLOSE:
        io_uring_prep_close(sqe, call->fd);
        break;
    }
    /* Otherwise the kernel tries it on this thread first, where FUSE or NFS may block. */
    if (!call->needs_no_thread)
        sqe->flags |= IOSQE_ASYNC;
}

static void complete(struct operation *operation, int result, uint32_t flags)
{
    struct uring_file_call *slot = container_of(operation, struct uring_file_call, operation);

    slot->call->result = result;
    wake_all(&slot->call->waiter);
    free(slot);
}

int uring_begin_file_call(struct stream_driver *stream, struct file_call *call)
{
    static const struct operation_kind calling = {prepare, complete};
    struct uring_file_call *slot = malloc(sizeof *slot);

    if (!slot)
        return -ENOMEM;
    slot->call = call;
    operation_init(&slot->operation, &calling);
    operation_start(uring_driver_of(stream), &slot->operation);
    call->slot = slot;
    return 0;
}

void uring_withdraw_file_call(struct stream_driver *stream, struct file_call *call)
{
    struct uring_file_call *slot = call->slot;

    if (!operation_cancel(uring_driver_of(stream), &slot->operation))
        complete(&slot->operation, -ECANCELED, 0);
}
