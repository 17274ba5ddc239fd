/*
 * Requests and replies over connections, for any protocol. Each connection has a client, which
 * sends a batch and reads --pipeline replies before it sends again.
 */
#pragma once

#include <string.h>
#include <sys/param.h>

#include "conns.h"

enum { MAX_BATCH = 1 << 30 };

enum { REPLY_DIFFERS = -2, REPLY_FAILED, REPLY_KEEPS_OPEN, REPLY_CLOSES };

/*
 * Takes one reply from the stream, checks it and counts its bytes. *request starts at the batch,
 * and is the reader's to move on. A failure has been counted, unless the fiber was cancelled.
 */
typedef int reply_reader(struct shard *shard, weft_conn *conn, const char **request,
                         weft_time deadline);

/* With only a reader, every batch is load->batch. */
struct protocol {
    reply_reader *read_reply;
    bool varied; /* load->batch is a pattern, and each batch starts at another of its offsets */
    /* Writes a new batch, of up to load->batch_size bytes, and returns its size. */
    size_t (*compose)(struct shard *shard, char *batch);
};

/* These are steps of a mode. Connections are opened before the clock starts, unless --close. */
const char *clients_check(const struct load *load);
int clients_prepare(struct shard *shard);
int clients_drive(struct shard *shard, const struct protocol *protocol);

/* What clients_prepare does after conns_reach_target. */
int clients_open(struct shard *shard);

/*
 * For a reader: takes exactly these bytes from the stream. After REPLY_DIFFERS, which is the
 * reader's to count, the piece of input that differs is still there.
 */
static inline int clients_expect(struct shard *shard, weft_conn *conn, const struct iovec *parts,
                                 size_t count, weft_time deadline)
{
    for (size_t part = 0, offset = 0; part < count;) {
        const void *data;
        const ssize_t peeked = weft_peek(conn, &data, 1, deadline);
        size_t taken = 0;

        if (peeked <= 0)
            return conns_transfer_failed(&shard->tally, peeked);
        while (part < count && taken < (size_t)peeked) {
            const size_t size = MIN(parts[part].iov_len - offset, (size_t)peeked - taken);

            if (memcmp((const char *)data + taken, (char *)parts[part].iov_base + offset, size) !=
                0)
                return REPLY_DIFFERS;
            taken += size;
            offset += size;
            if (offset == parts[part].iov_len) {
                part++;
                offset = 0;
            }
        }
        weft_consume(conn, taken);
        shard->heard_at = weft_now_coarse();
        shard->tally.so_far.bytes += taken;
    }
    return REPLY_KEEPS_OPEN;
}
