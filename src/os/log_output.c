/*
 * The log's queue, and the thread that empties it. The queue is a ring of text. A thread claims
 * room by moving `claimed`, and stores its line's first byte last: free room is all NUL, so the
 * writer needs no other sign that a line is whole. No lock is taken, so signal handlers may log and
 * flush.
 */
#include "os/log_output.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <weft/log.h>

#include "os/clock.h"
#include "os/thread.h"

#define RING_SIZE MIB
#define KEPT_FOR_VITAL (64 * KIB) /* so that a flood does not crowd out the last words */
#define FILE_BATCH (64 * KIB)

enum { PATIENCE_AT_EXIT_MS = 10000, PATIENCE_IN_FLUSH_MS = 1000 };

static struct {
    alignas(CACHE_LINE) _Atomic uint64_t claimed;
    _Atomic uint64_t drops;
    alignas(CACHE_LINE) _Atomic uint64_t written; /* or given up on */
    _Atomic uint64_t drops_handled;               /* the writer has tried to tell of these */
    _Atomic bool asleep;
    sem_t wakes;
    alignas(CACHE_LINE) char ring[RING_SIZE];
} queue;

static _Atomic bool queueing;
static _Atomic bool may_write_at_once;
static bool writer_started; /* it then lasts as long as the process */

/* Returns how many bytes standard error took before it failed. */
static size_t write_waiting(const char *text, size_t size)
{
    size_t done = 0;

    while (done < size) {
        const ssize_t count = write(STDERR_FILENO, text + done, size - done);

        if (count > 0)
            done += (size_t)count;
        else if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        else if (count == 0 || errno != EINTR)
            break;
    }
    return done;
}

/* Pipes and sockets can be asked not to wait. What they take this way survives even SIGKILL. */
static size_t write_at_once(const char *text, size_t size)
{
    if (!may_write_at_once || queue.written != queue.claimed)
        return 0;

    const ssize_t count =
        pwritev2(STDERR_FILENO, &(struct iovec){(void *)text, size}, 1, -1, RWF_NOWAIT);

    if (count < 0 && errno != EAGAIN)
        may_write_at_once = false;
    return (size_t)MAX(count, 0);
}

static char *ring_at(uint64_t position)
{
    return &queue.ring[position % RING_SIZE];
}

/* How many of `size` bytes lie before the ring's end. */
static size_t before_wrap(uint64_t position, size_t size)
{
    return MIN(size, RING_SIZE - position % RING_SIZE);
}

static bool enqueue(const char *line, size_t size, size_t limit)
{
    uint64_t at = queue.claimed;

    do {
        if (at + size > queue.written + limit)
            return false;
    } while (!atomic_compare_exchange_weak(&queue.claimed, &at, at + size));

    const size_t first = before_wrap(at + 1, size - 1);

    memcpy(ring_at(at + 1), line + 1, first);
    memcpy(queue.ring, line + 1 + first, size - 1 - first);
    /* Sequentially consistent, as `asleep` is: the writer sees the line, or we see it sleep. */
    __atomic_store_n(ring_at(at), line[0], __ATOMIC_SEQ_CST);
    return true;
}

void log_output(const char *line, size_t size, bool is_vital)
{
    if (!queueing) {
        write_waiting(line, size);
        return;
    }

    const size_t taken = write_at_once(line, size);

    if (taken == size)
        return;
    if (!enqueue(line + taken, size - taken, RING_SIZE - (is_vital ? 0 : KEPT_FOR_VITAL)))
        queue.drops++;
    if (queue.asleep && atomic_exchange(&queue.asleep, false))
        sem_post(&queue.wakes);
}

static bool has_line_at(uint64_t position)
{
    return __atomic_load_n(ring_at(position), __ATOMIC_SEQ_CST) != '\0';
}

/* Copies the whole lines that fit, and returns their size. */
static size_t gather(char *batch, size_t room)
{
    const uint64_t start = queue.written;
    size_t size = 0;

    while (size < room && has_line_at(start + size)) {
        size_t end = size;

        while (end < room && (batch[end] = *ring_at(start + end)) != '\n')
            end++;
        if (end == room)
            break;
        size = end + 1;
    }
    return size;
}

/* A longer write to a pipe may be mixed with another process's. */
static size_t batch_limit(void)
{
    struct stat about;

    return fstat(STDERR_FILENO, &about) == 0 && S_ISREG(about.st_mode) ? FILE_BATCH : PIPE_BUF;
}

static void write_batch(void)
{
    static char batch[FILE_BATCH];
    const size_t size = gather(batch, batch_limit());
    const size_t first = before_wrap(queue.written, size);

    for (size_t lost = write_waiting(batch, size); lost < size; lost++)
        queue.drops += batch[lost] == '\n';
    memset(ring_at(queue.written), 0, first);
    memset(queue.ring, 0, size - first);
    queue.written += size;
}

/* A notice that cannot be written, as on a full disk, is tried again after the next line. */
static void tell_of_drops(uint64_t *told)
{
    const uint64_t drops = queue.drops;

    if (drops > *told) {
        const char *notice = WEFT_TEXT("level=warning msg=\"log lines were dropped\" count=%" PRIu64
                                       " fix=\"log less, or make standard error take more\"\n",
                                       drops - *told);

        if (write_waiting(notice, strlen(notice)) == strlen(notice))
            *told = drops;
    }
    queue.drops_handled = drops;
}

static void pause_a_millisecond(void)
{
    nanosleep(&(struct timespec){.tv_nsec = WEFT_MILLISECOND}, NULL);
}

static bool has_work(void)
{
    return has_line_at(queue.written) || queue.drops != queue.drops_handled;
}

static void *run_writer(void *argument)
{
    uint64_t told = 0;
    weft_time next_notice = 0;

    for (;;) {
        queue.asleep = true;
        if (!has_work())
            sem_wait(&queue.wakes);
        queue.asleep = false;
        while (has_line_at(queue.written)) {
            write_batch();
            if (queue.drops > told && clock_read(CLOCK_MONOTONIC) >= next_notice) {
                tell_of_drops(&told);
                next_notice = clock_read(CLOCK_MONOTONIC) + WEFT_SECOND;
            }
        }
        tell_of_drops(&told);
        /* A stream of lines then leaves in batches, and costs those who log no wake-up. */
        pause_a_millisecond();
    }
    return NULL;
}

static bool flush(unsigned patience_ms)
{
    const uint64_t claimed = queue.claimed;
    const uint64_t drops = queue.drops;

    for (unsigned idle_ms = 0;
         queueing && (queue.written < claimed || queue.drops_handled < drops);) {
        const uint64_t before = queue.written;

        pause_a_millisecond();
        idle_ms = queue.written == before ? idle_ms + 1 : 0;
        if (idle_ms == patience_ms)
            return false;
    }
    return true;
}

void weft_log_flush(void)
{
    flush(PATIENCE_IN_FLUSH_MS);
}

uint64_t weft_log_drops(void)
{
    return queue.drops;
}

static void on_fatal_signal(int number)
{
    weft_log_flush();
    raise(number); /* delivered on return, with its default action */
}

/* The write then gives its error. Unlike SIG_IGN, a handler does not pass to a program we exec. */
static void on_failed_write(int number)
{
}

/* What the program has chosen for a signal is left alone. */
static void catch_if_default(int number, void (*handler)(int), unsigned flags)
{
    const struct sigaction action = {.sa_handler = handler, .sa_flags = (int)(flags | SA_ONSTACK)};
    struct sigaction present;

    if (sigaction(number, NULL, &present) == 0 && present.sa_handler == SIG_DFL)
        sigaction(number, &action, NULL);
}

/* SIGSEGV has its own handler. */
static void catch_signals(void)
{
    static const int fatal[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL};

    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        catch_if_default(fatal[i], on_fatal_signal, SA_RESETHAND);
    catch_if_default(SIGPIPE, on_failed_write, SA_RESTART);
    catch_if_default(SIGXFSZ, on_failed_write, SA_RESTART);
}

/* The child has no writer, and what is queued is the parent's to write. */
static void forget_in_child(void)
{
    if (queue.claimed != queue.written)
        memset(queue.ring, 0, sizeof queue.ring);
    queue.written = queue.claimed;
    queue.drops = queue.drops_handled = 0;
    queueing = writer_started = false;
}

static int start_writer(void)
{
    pthread_t thread;

    sem_init(&queue.wakes, 0, 0);

    const int error = thread_start_aside(&thread, "log", run_writer, NULL);

    if (error)
        return error;
    pthread_detach(thread);
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(weft_log_flush);
    writer_started = true;
    return 0;
}

int log_output_start(bool may_set_handlers, struct problem *problem)
{
    const int error = writer_started ? 0 : start_writer();

    if (error)
        return problem_set(problem, error, THREAD_FIX, "cannot start the log's writer: %s",
                           strerror(-error));
    if (may_set_handlers)
        catch_signals();
    queueing = may_write_at_once = true;
    return 0;
}

bool log_output_finish(void)
{
    /* If it is stuck, a line that was not queued would hold its thread for ever. */
    if (!flush(PATIENCE_AT_EXIT_MS))
        return false;
    queueing = false;
    return true;
}
