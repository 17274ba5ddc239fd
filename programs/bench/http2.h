/*
 * An HTTP/2 client (RFC 9113) that does as little for a request as it can: the header blocks are
 * encoded before the run. A session belongs to one reactor, and outlives its connections.
 */
#pragma once

#include <endian.h>

#include "http.h"

enum { FRAME_HEAD = 9, MAX_FRAME = 16384, DEFAULT_WINDOW = 65535, DEFAULT_TABLE = 4096 };
enum { RECEIVE_WINDOW = 1 << 30, MAX_STREAM_ID = INT32_MAX };

/* Which of a request's encodings suits the server's HPACK table. Each odd one follows the last. */
enum block_form { FILLS_TABLE, USES_TABLE, EMPTIES_TABLE, USES_NO_TABLE };

struct stream {
    uint32_t id; /* 0 if the entry is free */
    int status;  /* 0 until the final head */
    bool body_differs;
    const struct request *request;
    weft_time start;
    weft_time deadline;
    int64_t length; /* the reply's Content-Length, or -1 */
    uint64_t received;
    uint32_t window_used;
    int64_t send_window;
    size_t unsent; /* of the request's body */
};

struct head {
    int status;     /* 0 if it has none, and -1 if that is malformed */
    int64_t length; /* -1 if it has none, and -2 if that is malformed */
};

/* The header block that was last received. */
struct block {
    struct head head;
    uint32_t open_stream; /* whose CONTINUATION must come next, or 0 */
    bool ends_stream;
    bool changes_table;
    /* Not 0 if `bytes` left the table as it was, so that the same bytes give the same head. */
    size_t known_size;
    uint8_t bytes[192];
};

/* What starts again with each connection. */
struct connection {
    weft_conn *conn;
    struct nghttp2_hd_inflater *inflater;
    uint32_t next_id;
    uint32_t open;  /* streams */
    uint32_t limit; /* on those; 0 before the server's SETTINGS, and once it is draining */
    bool has_settings;
    bool draining;
    bool has_replied;
    enum block_form form;
    uint32_t window_used;
    int64_t send_window;
    int64_t initial_send_window;
    weft_fiber *uploader; /* to be joined, or NULL */
    bool uploading;
    uint32_t upload_id; /* where its search for a body goes on */
    struct block block;
};

struct session {
    struct shard *shard;
    struct stream *streams; /* by ID, modulo their number, which is a power of two */
    uint32_t stream_mask;
    weft_time *retries; /* the start of each request that a GOAWAY turned back */
    uint32_t retry_count;
    struct connection now;
};

static inline struct stream *http2_entry(const struct session *session, uint32_t id)
{
    return &session->streams[id / 2 & session->stream_mask];
}

/* http2_send.c. A write that fails is left for the reader to notice. */

void http2_send_preface(struct session *session);
void http2_send_frame(struct session *session, uint8_t type, uint8_t flags, uint32_t id,
                      const void *payload, size_t size);
/* For the frames whose payload is one number. */
void http2_send_number(struct session *session, uint8_t type, uint32_t id, uint32_t number);
/* The session must have room for another stream. */
void http2_send_request(struct session *session, weft_time start);
/* Has a fiber send what the windows allow of the requests' bodies. */
void http2_send_bodies(struct session *session);

/* http2_receive.c */

/* Handles the whole frames in `data`. Returns their size, or -1 after counting a failure. */
ssize_t http2_receive(struct session *session, const uint8_t *data, size_t size);

static inline size_t http2_frame_size(const uint8_t *frame)
{
    return FRAME_HEAD + ((size_t)frame[0] << 16 | (size_t)frame[1] << 8 | frame[2]);
}
