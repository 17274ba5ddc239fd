/*
 * An HTTP/2 connection (RFC 9113), on nghttp2, for server and client alike. It is attached to its
 * connection, and freed with that. One fiber feeds it input. Any fiber of the reactor may use its
 * streams, and what they queue is framed at the end of the turn.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "http/http2/stream.h"

enum {
    HTTP2_MAX_STREAMS = 128,
    /* Frames that ask for work and carry no request. Time and sent frames earn more of them. */
    HTTP2_CONTROL_BURST = 500,
};

/* The header block that is arriving. A connection has only one at a time. */
struct incoming_block {
    struct http2_stream *stream; /* NULL between blocks */
    struct queue *text;
    weft_time began;
    nghttp2_rcbuf *method; /* these three are kept until the first line is written */
    nghttp2_rcbuf *path;
    nghttp2_rcbuf *authority;
    struct queue cookies;
    unsigned continuations;
    int status;
    bool has_first_line;
    bool has_length;
};

struct http2_session {
    struct attachment attachment;
    nghttp2_session *nghttp2;
    weft_conn *conn;
    /* A server's: the stream's head is whole. It may not wait. NULL for a client. */
    void (*on_request)(struct http2_stream *stream);
    struct job flush; /* in the reactor's `before_flush` while frames wait */
    struct list streams;
    unsigned stream_count; /* with those that have closed, and are still in use */
    unsigned user_count;   /* of those, the ones that have not been released */
    struct list changes;   /* the feeding fiber waits here */
    weft_time active_at;   /* when a stream last began, ended or sent */
    bool paused;           /* DATA waits for room on the connection */
    bool ended;            /* http2_session_fail has been called */
    bool ping_answered;
    bool going_away; /* a server's handler has asked for that */

    struct incoming_block block;
    int allowance; /* of control frames */
    weft_time allowance_at;
    size_t held;       /* in the streams' queues */
    uint16_t held_kib; /* of that, as the connection was last told */
    uint64_t written;  /* to the connection */
};

/*
 * Starts a session in zeroed memory from malloc, which begins with the session and then belongs to
 * the connection. Returns 0, or -ENOMEM and frees it.
 */
int http2_session_start(struct http2_session *session, weft_conn *conn,
                        void (*on_request)(struct http2_stream *stream));

/* Takes all of the connection's input. */
void http2_receive(struct http2_session *session);

/* Gives the connection what is ready, now or at the end of the turn. */
void http2_flush(struct http2_session *session);

static inline void http2_flush_later(struct http2_session *session)
{
    if (!list_linked(&session->flush.link))
        list_append(&session->conn->net->reactor->before_flush, &session->flush.link);
}

/* Whether the connection has ended or broken, or both sides are done after a GOAWAY. */
bool http2_is_over(const struct http2_session *session);

/* Waits for input, for room, for the last stream to end, or on `also`. Returns as wait_park does.
 */
int http2_wait(struct http2_session *session, struct list *also, weft_time deadline);

/* Fails every stream that is still open. */
void http2_session_fail(struct http2_session *session, int error);

/* In callbacks.c. The caller frees it. NULL without memory. */
nghttp2_session_callbacks *http2_callbacks_new(void);

/* For a frame that the peer is limited in. Past the limit it ends the session, and counts that. */
void http2_spend_allowance(struct http2_session *session, uint64_t *counter);

/* In stream.c. */

/* It begins as released. NULL without memory. */
struct http2_stream *http2_stream_new(struct http2_session *session);

static inline void http2_stream_claim(struct http2_stream *stream)
{
    stream->released = false;
    stream->session->user_count++;
}

/* It has closed on the wire, with 0 if that was in good order. It may be freed. */
void http2_stream_closed(struct http2_stream *stream, int error);

/* The session is about to be freed. */
void http2_stream_orphan(struct http2_stream *stream);

void http2_stream_reset(struct http2_stream *stream, uint32_t code);

/* In send.c. */

/* As http2_send_reply_head, for a new stream of a client's. */
int http2_send_request_head(struct http2_stream *stream, const weft_http_field *fields,
                            size_t count, weft_span lines, bool ends);

int http2_write_data_frame(nghttp2_session *nghttp2, nghttp2_frame *frame, const uint8_t *header,
                           size_t size, nghttp2_data_source *source, void *argument);

/* In heads.c. */

void http2_block_begin(struct http2_session *session, struct http2_stream *stream);
void http2_block_add(struct http2_session *session, nghttp2_rcbuf *name, nghttp2_rcbuf *value);

/* Returns whether it was a head, and not trailers. */
bool http2_block_end(struct http2_session *session, bool ends_stream);
void http2_block_clear(struct http2_session *session);
