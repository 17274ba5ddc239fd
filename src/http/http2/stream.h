/*
 * One HTTP/2 stream, for server and client alike. Only its connection's reactor touches it. It is
 * freed once it has closed on the wire and its user has released it.
 *
 * A received head or trailer section is rewritten as HTTP/1.1 text. So one parser checks both
 * versions, and a handler sees the same fields in both.
 */
#pragma once

#include <weft/http.h>

#include "config.h"
#include "net/conn.h"

/* A macro, so that a build without nghttp2 refers to none of these functions. */
#define IS_HTTP2(stream) (HAVE_NGHTTP2 && unlikely((stream) != NULL))

struct http2_stream {
    struct http2_session *session; /* NULL once the connection has been released */
    struct net *net;
    struct list link; /* in the session's `streams` */
    int32_t id;
    int error; /* why it ended before its time */

    struct queue heads; /* a request's, or a reply's with any 1xx heads before it */
    struct queue input;
    struct queue trailers;
    uint32_t head_count; /* how many in `heads` are whole */
    uint32_t consumed;   /* of the body, until the window has been widened */
    struct list readers;

    struct queue output;
    struct queue own_trailers; /* lines, to follow the output */
    uint64_t sent;
    struct list writers;

    bool has_final_head : 1;
    bool text_overflowed : 1;
    bool input_ended : 1;
    bool widened : 1;
    bool output_ended : 1;
    bool output_cut : 1; /* a reset follows the output, in place of its end */
    bool output_sent : 1;
    bool deferred : 1; /* nghttp2 has been told that there is no output yet */
    bool closed : 1;
    bool was_reset : 1;
    bool refused : 1; /* the peer says that it has not acted on the request */
    bool released : 1;

    /* A server's. */
    bool cancels_on_leave : 1;
    weft_fiber *handler; /* while that runs */
    struct job job;
};

/*
 * Queues a server's head, of `fields` and then `lines`, which put_field has made. Those that belong
 * to an HTTP/1.1 connection are left out. With `ends`, no body follows. Returns 0 or an error.
 */
int http2_send_reply_head(struct http2_stream *stream, const weft_http_field *fields, size_t count,
                          weft_span lines, bool ends);

/* Queues a 100 Continue. Returns 0 or an error. */
int http2_send_continue(struct http2_stream *stream);

/* Waits for a whole head, and lends it until http2_drop_head. Returns 0 or an error. */
int http2_await_head(struct http2_stream *stream, weft_span *text, weft_time deadline);
void http2_drop_head(struct http2_stream *stream, size_t size);

/* Waits for content, and lends it. Returns its size, 0 at the end of the body, or an error. */
ssize_t http2_peek(struct http2_stream *stream, const void **data, weft_time deadline);

/* Whether some of the body, or its trailers, is unread or has yet to come. */
static inline bool http2_has_more(const struct http2_stream *stream)
{
    return !stream->input_ended || stream->input.bytes + stream->trailers.bytes > 0;
}

/* Drops peeked bytes, and lets the peer send as many more. */
void http2_consume(struct http2_stream *stream, size_t size);

/* Lends the trailers, which may be empty. Returns 0 or -ENOMEM. Precondition: the body has ended.
 */
int http2_lend_trailers(struct http2_stream *stream, weft_span *text);

static inline int http2_write_status(const struct http2_stream *stream)
{
    return stream->error ?: stream->closed || stream->output_ended ? -EPIPE : 0;
}

/* Waits until the peer has taken most of what is queued. Returns 0 or an error. */
int http2_await_room(struct http2_stream *stream, weft_time deadline);

/* Copies content to the queue, and never waits. Returns 0 or an error. */
int http2_queue(struct http2_stream *stream, const void *data, size_t size);

/* Ends the body after what is queued. `trailers` are made by put_field. Returns 0 or an error. */
int http2_end_output(struct http2_stream *stream, weft_span trailers);

/* Resets the stream once what is queued has been sent. */
void http2_cut_output(struct http2_stream *stream);

/* A number that changes while the peer takes output that this stream's has to wait for. */
uint64_t http2_progress(const struct http2_stream *stream);

/* Gives up the user's hold. A stream whose output has not been ended, or that `failed`, is reset.
 */
void http2_release(struct http2_stream *stream, bool failed);
