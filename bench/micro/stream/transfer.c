/* Sends the pattern, or checks it and measures its goodput. */
#include "transfer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

/* The period is prime, so bytes that are out of place by whole segments or buffers do not match. */
enum { PERIOD = 131071, CHUNK = 64 << 10 };

/* Longer than its period, so that a chunk never wraps. */
static uint8_t pattern[PERIOD + CHUNK];

void stream_prepare(void)
{
    unsigned short seed[3] = {1, 2, 3};

    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = i < PERIOD ? (uint8_t)(nrand48(seed) >> 16) : pattern[i - PERIOD];
}

static const uint8_t *pattern_at(const struct stream_order *order, uint64_t offset)
{
    return &pattern[(order->phase + offset) % PERIOD];
}

int64_t stream_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static int fail(const char *what, uint64_t offset, ssize_t error)
{
    fprintf(stderr, "level=error msg=\"%s\" offset=%" PRIu64 " error=%s\n", what, offset,
            strerrorname_np((int)-error));
    return (int)error;
}

static int send_pattern(const struct stream *stream, const struct stream_order *order)
{
    const int64_t end = stream_now_ns() + order->duration_ns;
    uint64_t sent = 0;

    while (sent < order->size && stream_now_ns() < end) {
        const ssize_t size =
            stream->write(stream->handle, pattern_at(order, sent), MIN(CHUNK, order->size - sent));

        if (size < 0)
            return fail("cannot send", sent, size);
        sent += (uint64_t)size;
    }
    fprintf(stderr, "level=info msg=sent phase=%" PRIu64 " bytes=%" PRIu64 "\n", order->phase,
            sent);
    return 0;
}

/*
 * Goodput is taken for the duration from the first byte. What comes later is only checked, or else
 * the size of the sender's buffer and the luck of its last segments would count.
 */
static int receive_pattern(const struct stream *stream, const struct stream_order *order)
{
    uint8_t chunk[CHUNK];
    uint64_t received = 0;
    uint64_t timed = 0;
    int64_t start = 0;
    ssize_t size;

    while ((size = stream->read(stream->handle, chunk, sizeof chunk)) > 0) {
        if (memcmp(chunk, pattern_at(order, received), (size_t)size) != 0)
            return fail("wrong bytes", received, -EBADMSG);
        if (received == 0)
            start = stream_now_ns();
        received += (uint64_t)size;
        if (stream_now_ns() - start <= order->duration_ns)
            timed = received;
    }
    if (size < 0)
        return fail("cannot receive", received, size);

    const int64_t elapsed_ns = stream_now_ns() - start;

    fprintf(stderr, "level=info msg=received phase=%" PRIu64 " bytes=%" PRIu64 " mbit_s=%.3f\n",
            order->phase, received,
            (double)timed * 8e3 / (double)MIN(elapsed_ns, order->duration_ns));
    return 0;
}

int stream_request(const struct stream *stream, const struct stream_order *order)
{
    const ssize_t size = stream->write(stream->handle, order, sizeof *order);

    if (size < 0)
        return fail("cannot send the order", 0, size);
    return order->server_sends ? receive_pattern(stream, order) : send_pattern(stream, order);
}

int stream_serve(const struct stream *stream)
{
    struct stream_order order;

    for (size_t held = 0; held < sizeof order;) {
        const ssize_t size =
            stream->read(stream->handle, (char *)&order + held, sizeof order - held);

        if (size <= 0)
            return fail("cannot receive the order", held, size ? size : -ENODATA);
        held += (size_t)size;
    }
    return order.server_sends ? send_pattern(stream, &order) : receive_pattern(stream, &order);
}
