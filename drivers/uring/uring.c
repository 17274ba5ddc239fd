/* The ring: setting it up, submitting, reaping and sleeping. */
#include "uring/uring.h"

#include <poll.h>

#include "kernel/busy_poll.h"
#include "os/kernel_compat.h"
#include "os/thread.h"

enum {
    SUBMISSION_ENTRIES = 512,
    /* A receive takes a buffer. The rest leaves room for a send's completion beside each. */
    COMPLETIONS_PER_BUFFER = 4,
    REAP_BATCH = 512,
    /* The kernel's default is four for each CPU, which a few calls to a dead mount would all take.
     */
    FILE_THREADS = 1024,
};

/*
 * The kernel does a completion's work only when this thread asks, and sets a flag when there is
 * some.
 */
#define RING_FLAGS                                                                                 \
    (IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG |         \
     IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE)

static struct uring_driver *driver_polled_by(struct poller *poller)
{
    return container_of(poller, struct uring_driver, kernel.stream.poller);
}

bool operation_cancel(struct uring_driver *driver, struct operation *operation)
{
    if (!operation->in_flight) {
        list_remove(&operation->link);
    } else if (!operation->cancelling) {
        operation->cancelling = true;
        list_append(&driver->queued, &operation->link);
    }
    return operation->in_flight;
}

static void return_buffer(struct uring_driver *driver, struct buffer *buffer)
{
    io_uring_buf_ring_add(driver->buffer_ring, kernel_buffer_memory(&driver->kernel, buffer),
                          RECEIVE_BUFFER_SIZE, (unsigned short)(buffer - driver->kernel.buffers),
                          io_uring_buf_ring_mask(driver->kernel.config->buffer_count),
                          driver->buffers_returned++);
}

static void release_buffer(struct buffer_pool *pool, struct buffer *buffer)
{
    pool->lendable++;
    return_buffer(container_of(pool, struct uring_driver, kernel.pool), buffer);
}

static void publish_buffers(struct uring_driver *driver)
{
    io_uring_buf_ring_advance(driver->buffer_ring, driver->buffers_returned);
    driver->buffers_returned = 0;
}

/* Stops early if the submission queue fills. */
static void prepare_queued(struct uring_driver *driver)
{
    struct io_uring_sqe *sqe;

    while (!list_empty(&driver->queued) && (sqe = io_uring_get_sqe(&driver->ring))) {
        struct operation *operation = list_pop(&driver->queued, struct operation, link);

        if (operation->in_flight) {
            io_uring_prep_cancel(sqe, operation, 0);
            io_uring_sqe_set_data(sqe, NULL);
            sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
        } else {
            operation->kind->prepare(operation, sqe);
            io_uring_sqe_set_data(sqe, operation);
            operation->in_flight = true;
            driver->in_flight++;
        }
    }
}

static void submit(struct uring_driver *driver)
{
    publish_buffers(driver);
    /* After an error such as EBUSY the entries stay in the ring, and the next turn tries again. */
    do
        prepare_queued(driver);
    while (io_uring_submit_and_get_events(&driver->ring) > 0 && !list_empty(&driver->queued));
}

static void complete(struct uring_driver *driver, const struct io_uring_cqe *cqe)
{
    struct operation *operation = io_uring_cqe_get_data(cqe);

    if (!operation)
        return;
    if (!(cqe->flags & IORING_CQE_F_MORE)) {
        if (unlikely(operation->cancelling))
            list_remove(&operation->link);
        operation->in_flight = operation->cancelling = false;
        driver->in_flight--;
    }
    operation->kind->complete(operation, cqe->res, cqe->flags);
}

static bool kernel_has_events(const struct uring_driver *driver)
{
    return IO_URING_READ_ONCE(*driver->ring.sq.kflags) &
           (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW);
}

void uring_settle(struct uring_driver *driver)
{
    submit(driver);
    /*
     * Each call does a few pieces of deferred work, oldest first, and an operation has at most one.
     */
    for (size_t calls = 0; calls < driver->in_flight &&
                           IO_URING_READ_ONCE(*driver->ring.sq.kflags) & IORING_SQ_TASKRUN;
         calls++)
        io_uring_get_events(&driver->ring);
}

static bool poll_ring(struct poller *poller)
{
    struct uring_driver *driver = driver_polled_by(poller);
    struct io_uring_cqe *cqe;
    unsigned head;
    unsigned count = 0;

    if (kernel_has_events(driver) && io_uring_cq_ready(&driver->ring) == 0)
        submit(driver);
    io_uring_for_each_cqe (&driver->ring, head, cqe) {
        complete(driver, cqe);
        if (++count == REAP_BATCH)
            break;
    }
    io_uring_cq_advance(&driver->ring, count);
    return count > 0;
}

static bool has_submissions(const struct uring_driver *driver)
{
    return !list_empty(&driver->queued) || io_uring_sq_ready(&driver->ring) > 0;
}

/* An operation has at most one piece of deferred work, and a turn does some 20, oldest first. */
static size_t backlog(struct poller *poller)
{
    enum { LEAST_WORK_PER_TURN = 8, TURNS_TO_RESUBMIT = 2 };
    const struct uring_driver *driver = driver_polled_by(poller);

    if (!kernel_has_events(driver) && !has_submissions(driver) &&
        io_uring_cq_ready(&driver->ring) == 0)
        return 0;
    return driver->in_flight / LEAST_WORK_PER_TURN + TURNS_TO_RESUBMIT +
           howmany(io_uring_cq_ready(&driver->ring), REAP_BATCH);
}

static void flush(struct poller *poller)
{
    struct uring_driver *driver = driver_polled_by(poller);

    if (has_submissions(driver))
        submit(driver);
    kernel_udp_flush(&driver->kernel);
}

static weft_time prepare_sleep(struct poller *poller)
{
    const struct uring_driver *driver = driver_polled_by(poller);

    return has_submissions(driver) || io_uring_cq_ready(&driver->ring) > 0 ? 0 : WEFT_FOREVER;
}

/*
 * A plain wait on the ring counts as iowait, which makes an idle server look short of disks. But
 * only a wait on the ring polls the NIC.
 */
static void wait_for_events(struct poller *poller, weft_time timeout)
{
    struct uring_driver *driver = driver_polled_by(poller);
    const struct timespec span = time_to_timespec(timeout);
    const struct __kernel_timespec ring_span = {span.tv_sec, span.tv_nsec};
    struct io_uring_getevents_arg argument = {.ts = (uintptr_t)&ring_span};
    const unsigned no_iowait =
        driver->ring.features & IORING_FEAT_NO_IOWAIT ? IORING_ENTER_NO_IOWAIT : 0;

    publish_buffers(driver);
    if (no_iowait || poller->busy_poll)
        io_uring_enter2((unsigned)driver->ring.ring_fd, 0, 1,
                        IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG | no_iowait,
                        (sigset_t *)&argument, sizeof argument);
    else
        ppoll(&(struct pollfd){driver->ring.ring_fd, POLLIN}, 1, &span, NULL);
}

/* Everything has been cancelled. The last completions are what frees each record. */
static void reap_last(struct uring_driver *driver)
{
    enum { PATIENCE_MS = 1000 };
    struct poller *poller = &driver->kernel.stream.poller;

    uring_unwatch(&driver->kernel.stream, &driver->kernel.doorbell);
    for (unsigned waited = 0; driver->in_flight > 0 && waited < PATIENCE_MS;) {
        flush(poller);
        wait_for_events(poller, WEFT_MILLISECOND);
        waited += !poll_ring(poller);
    }
}

static void destroy(struct stream_driver *stream)
{
    struct uring_driver *driver = uring_driver_of(stream);

    if (driver->ring_open) {
        reap_last(driver);
        io_uring_queue_exit(&driver->ring);
    }
    pages_unmap(&driver->buffer_ring_memory);
    free(driver->messages);
    kernel_driver_destroy(&driver->kernel);
    free(driver);
}

static const struct conn_ops conn_ops = {
    KERNEL_SHARED_CONN_OPS, .connect = uring_connect, .send = uring_send,
    .resume = uring_resume, .close = uring_close,
};

static const struct kernel_ops kernel_ops = {
    .watch = uring_watch,
    .unwatch = uring_unwatch,
    .send_now = uring_send_now,
    .send_file = kernel_send_file,
    .check = uring_check,
    .begin_file_call = uring_begin_file_call,
    .withdraw_file_call = uring_withdraw_file_call,
};

static int refused(int error, struct problem *problem)
{
    const char *fix = "use --driver epoll";

    if (error == -EPERM || error == -ENOSYS)
        fix = "allow io_uring in the seccomp profile and in sysctl kernel.io_uring_disabled, or "
              "use --driver epoll";
    else if (error == -EINVAL)
        fix = "use Linux 6.1 or later, or --driver epoll";
    else if (error == -ENOMEM)
        fix = "raise the locked-memory limit (ulimit -l), or use --driver epoll";
    return problem_set(problem, error, fix, "cannot use io_uring: %s", strerror(-error));
}

static int open_ring(struct io_uring *ring, unsigned completions, struct problem *problem)
{
    struct io_uring_params parameters = {.flags = RING_FLAGS, .cq_entries = completions};
    const int error =
        io_uring_queue_init_params(MIN(SUBMISSION_ENTRIES, completions), ring, &parameters);

    return error ? refused(error, problem) : 0;
}

static int provide_buffers(struct uring_driver *driver, struct problem *problem)
{
    const unsigned count = driver->kernel.config->buffer_count;
    struct io_uring_buf_reg registration = {
        .ring_addr = (uintptr_t)driver->buffer_ring,
        .ring_entries = count,
        .bgid = URING_BUFFER_GROUP,
    };
    const int error = io_uring_register_buf_ring(&driver->ring, &registration, 0);

    if (error)
        return refused(error, problem);
    for (unsigned i = 0; i < count; i++)
        return_buffer(driver, &driver->kernel.buffers[i]);
    return 0;
}

/* The ring then keeps track of the NIC queues that its sockets receive from. */
static int start_busy_polling(struct uring_driver *driver, struct problem *problem)
{
    /* Linux 6.9's IORING_REGISTER_NAPI and struct io_uring_napi, which older headers lack. */
    enum { REGISTER_NAPI = 27 };
    struct {
        uint32_t microseconds;
        uint8_t prefer_busy_poll;
        uint8_t reserved[11];
    } napi = {BUSY_POLL_US, true};
    const int error = io_uring_register((unsigned)driver->ring.ring_fd, REGISTER_NAPI, &napi, 1);

    if (error < 0)
        return busy_poll_refused("io_uring", error, problem);
    driver->kernel.stream.poller.busy_poll = BUSY_POLL_US * WEFT_MICROSECOND;
    return 0;
}

int uring_probe(struct problem *problem)
{
    struct io_uring ring;
    int error = open_ring(&ring, 1, problem);

    if (error)
        return error;
    /* A filter may allow one of the three calls and not the others. */
    error = io_uring_get_events(&ring);
    if (!error)
        error = io_uring_register_probe(&ring, &(struct io_uring_probe){0}, 0);
    io_uring_queue_exit(&ring);
    return error ? refused(error, problem) : 0;
}

int uring_driver_open(struct net *net, struct kernel_config *config, struct problem *problem)
{
    struct uring_driver *driver = calloc(1, sizeof *driver);

    if (!driver)
        return problem_no_memory(problem);
    driver->kernel = (struct kernel_driver){
        .stream = {.poller = {poll_ring, flush, prepare_sleep, wait_for_events, backlog},
                   .conn_ops = &conn_ops,
                   .kernel_ops = &kernel_ops,
                   .destroy = destroy},
        .accepting = &uring_accepting,
        .pool.release = release_buffer,
    };
    list_init(&driver->queued);
    driver->zero_copy_room = uring_zero_copy_room(net->reactor->group->count);
    net_add_driver(net, KERNEL, &driver->kernel.stream);

    int error = kernel_driver_init(&driver->kernel, net, config, uring_conn_size, problem);

    if (!error)
        error =
            pages_map(&driver->buffer_ring_memory,
                      config->buffer_count * sizeof(struct io_uring_buf), HUGEPAGES_OFF, problem);
    if (!error)
        error = open_ring(&driver->ring, config->buffer_count * COMPLETIONS_PER_BUFFER, problem);
    if (error)
        return error;
    driver->ring_open = true;
    driver->buffer_ring = (struct io_uring_buf_ring *)driver->buffer_ring_memory.base;
    io_uring_register_ring_fd(&driver->ring); /* saves a look-up on each entry, where it works */
    /* The kernel's threads for file calls keep off the reactors' CPUs, as a pool's do. */
    io_uring_register_iowq_aff(&driver->ring, sizeof(cpu_set_t), thread_aside_cpus());
    io_uring_register_iowq_max_workers(&driver->ring, (unsigned[]){FILE_THREADS, 0});

    driver->messages = calloc(SUBMISSION_ENTRIES, sizeof *driver->messages);
    if (!driver->messages || kernel_watch_doorbell(&driver->kernel) < 0)
        return problem_no_memory(problem);
    error = provide_buffers(driver, problem);
    return !error && config->busy_poll ? start_busy_polling(driver, problem) : error;
}
