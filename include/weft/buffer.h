/*
 * Sending without a copy. A buffer is reference-counted, and may be queued on any number of
 * connections, on any reactors. Each connection keeps it alive until it is done with it.
 *
 * A buffer counts against --memory once, for as long as any connection has it queued.
 */
#pragma once

#include <weft/conn.h>

WEFT_BEGIN_API

/* Only weft_buffer_new makes one. Do not change the fields. */
typedef struct weft_buffer {
    void *data; /* aligned as by malloc */
    size_t size;
} weft_buffer;

#define WEFT_BUFFER_MAX WEFT_CAST(size_t, 1024 * 1024 * 1024)

/*
 * Makes a buffer of `size` bytes that are not initialised. The caller fills them in place, and must
 * release *out. Returns 0, -ENOMEM, or -EMSGSIZE past WEFT_BUFFER_MAX. This call and the next three
 * never wait, and work on any thread.
 */
int weft_buffer_new(weft_buffer **out, size_t size);

/* Adds a reference, which its holder must release, and returns `buffer`. */
weft_buffer *weft_buffer_retain(weft_buffer *buffer);

/* Gives up a reference. The last one frees the buffer. `buffer` may be NULL. */
void weft_buffer_release(weft_buffer *buffer);

/*
 * Whether there is a reference beside the caller's, such as a connection's. Bytes that have been
 * queued must not change until this is false. Other bytes of the buffer may change at any time.
 */
bool weft_buffer_is_shared(const weft_buffer *buffer);

/*
 * As weft_write, for the buffer's `size` bytes from `offset`. The caller keeps its reference.
 * Returns -EINVAL if the range is not inside the buffer. If the buffer is larger than 256 KiB and
 * would take the use of --memory past half, the bytes are copied.
 */
ssize_t weft_write_buffer(weft_conn *conn, weft_buffer *buffer, size_t offset, size_t size,
                          weft_time deadline);

/*
 * Queues the same range on each of `count` connections of this reactor, whole or not at all. It
 * never waits, and no other fiber runs meanwhile. The caller keeps its reference.
 *
 * A connection is slow, and is skipped, if `max_unsent` bytes or more are unsent on it, or if
 * another fiber is part-way through a write. A `max_unsent` of 0 is the limit at which weft_write
 * waits. results[i] is set to 0, to -ENOBUFS if conns[i] is slow, or to the error that a write
 * would return. `results` may be NULL.
 *
 * Returns how many connections were skipped. Or it queues nothing and sets no result, and returns
 * -EINVAL if the range is not inside the buffer, or -ENOMEM. A buffer larger than 256 KiB gets
 * -ENOMEM if it would take the use of --memory past half, or past 3/4 if `count` is more than 1.
 */
ssize_t weft_broadcast(weft_conn *const *conns, size_t count, weft_buffer *buffer, size_t offset,
                       size_t size, size_t max_unsent, int *results);

WEFT_END_API
