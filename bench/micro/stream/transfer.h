/* A bulk transfer of a checked pattern, over either kind of socket. Each end logs its count. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A connection. Its calls wait, and return a count or -errno. A write is never partial. */
struct stream {
    ssize_t (*read)(void *handle, void *buf, size_t size);
    ssize_t (*write)(void *handle, const void *buf, size_t size);
    void *handle;
};

/* What a client sends first. Both ends are on one machine, so it goes as it lies in memory. */
struct stream_order {
    uint64_t server_sends;
    uint64_t size; /* the sender stops at this, or after the duration */
    int64_t duration_ns;
    uint64_t phase; /* where in the pattern to begin, so that no two streams are alike */
};

int64_t stream_now_ns(void);

/* Call it once, before any transfer. */
void stream_prepare(void);

/* The two ends of a transfer. They return 0 or a negative errno, and the caller then closes. */
int stream_request(const struct stream *stream, const struct stream_order *order);
int stream_serve(const struct stream *stream);
