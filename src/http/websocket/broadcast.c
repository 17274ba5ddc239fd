/* One message to many sockets: one shared frame for those that compress, and one for the rest. */
#include <stdlib.h>

#include "http/websocket/socket.h"

struct broadcast {
    struct net *net;
    weft_ws *const *sockets;
    size_t count;
    unsigned opcode;
    weft_span message;
    size_t max_unsent;

    int *results;      /* for each socket. Positive while it is an `enum form` */
    weft_conn **conns; /* room for the connections that take one form */
    int *conn_results;
};

enum form { PLAIN = 1, COMPRESSED };

struct shared_frame {
    weft_buffer *buffer;
    size_t offset;
    size_t size;
};

/* The payload is at WS_MAX_HEADER in the buffer, and the header goes just before it. */
static void add_header(struct shared_frame *frame, unsigned first_byte, size_t payload_size)
{
    uint8_t header[WS_MAX_HEADER];
    const size_t size = (size_t)(ws_put_header(header, first_byte, payload_size, NULL) - header);

    frame->offset = WS_MAX_HEADER - size;
    frame->size = size + payload_size;
    memcpy((uint8_t *)frame->buffer->data + frame->offset, header, size);
}

static int make_frame(struct shared_frame *frame, unsigned first_byte, weft_span payload)
{
    const int error = weft_buffer_new(&frame->buffer, WS_MAX_HEADER + payload.size);

    if (error)
        return error;
    memcpy((uint8_t *)frame->buffer->data + WS_MAX_HEADER, payload.data, payload.size);
    add_header(frame, first_byte, payload.size);
    return 0;
}

/* Returns false if the message does not shrink, or there is no memory to try. */
static bool make_compressed_frame(struct shared_frame *frame, const struct broadcast *job)
{
    const weft_span message = job->message;
    struct codec *codec = codec_take(job->net, CODEC_DEFLATE);
    /* Apart from the shared buffer, all of which would count against the budget while it is sent.
     */
    uint8_t *packed = codec ? malloc(ws_deflate_room(message.size)) : NULL;
    const size_t size =
        packed ? ws_deflate(codec, packed, message.data, message.size, true) : message.size;
    const bool made =
        size < message.size && make_frame(frame, WS_FIN | WS_COMPRESSED | job->opcode,
                                          (weft_span){(const char *)packed, size}) == 0;

    free(packed);
    codec_give(job->net, codec);
    return made;
}

/* Returns the form that the socket takes, or an error. */
static int form_for(const struct ws *ws, size_t size)
{
    const int error = ws->is_client ? -EINVAL : ws_send_status(ws);

    if (unlikely(error))
        return error;
    if (unlikely(ws->sending)) {
        ws->shown.conn->net->scheduler->counters.broadcast_skips++;
        return -ENOBUFS;
    }
    return ws->shown.compressed && size >= WS_WORTH_COMPRESSING ? COMPRESSED : PLAIN;
}

/* Replaces each result that is `form`. */
static void send_form(const struct broadcast *job, int form)
{
    struct shared_frame frame = {0};
    size_t count = 0;
    ssize_t result = 0;

    for (size_t i = 0; i < job->count; i++)
        if (job->results[i] == form)
            job->conns[count++] = job->sockets[i]->conn;
    if (count == 0)
        return;

    const bool falls_back = form == COMPRESSED && !make_compressed_frame(&frame, job);

    if (form == PLAIN)
        result = make_frame(&frame, WS_FIN | job->opcode, job->message);
    if (!falls_back && result == 0)
        result = weft_broadcast(job->conns, count, frame.buffer, frame.offset, frame.size,
                                job->max_unsent, job->conn_results);
    weft_buffer_release(frame.buffer);
    for (size_t i = 0, next = 0; i < job->count; i++)
        if (job->results[i] == form)
            job->results[i] = falls_back   ? PLAIN
                              : result < 0 ? (int)result
                                           : job->conn_results[next++];
}

static ssize_t send_to_all(const struct broadcast *job)
{
    ssize_t skipped = 0;

    for (size_t i = 0; i < job->count; i++)
        job->results[i] = form_for(ws_of(job->sockets[i], "weft_ws_broadcast"), job->message.size);
    send_form(job, COMPRESSED);
    send_form(job, PLAIN);
    for (size_t i = 0; i < job->count; i++)
        skipped += job->results[i] != 0;
    return skipped;
}

ssize_t weft_ws_broadcast(weft_ws *const *sockets, size_t count, int kind, const void *data,
                          size_t size, size_t max_unsent, int *results)
{
    struct broadcast job = {reactor_for(__func__)->net, sockets,   count, (unsigned)kind,
                            {size ? data : "", size},   max_unsent};

    if (kind != WEFT_WS_TEXT && kind != WEFT_WS_BINARY)
        return -EINVAL;
    if (size > WEFT_BUFFER_MAX - WS_MAX_HEADER)
        return -EMSGSIZE;
    if (kind == WEFT_WS_TEXT && !utf8_is_valid(data, size))
        return -EILSEQ;
    if (count == 0)
        return 0;
    job.conns = reallocarray(NULL, count, sizeof(weft_conn *) + 2 * sizeof(int));
    if (!job.conns)
        return -ENOMEM;
    job.conn_results = (int *)(job.conns + count);
    job.results = results ? results : job.conn_results + count;

    const ssize_t skipped = send_to_all(&job);

    free(job.conns);
    return skipped;
}
