/* The frames that an HTTP/2 session writes. */
#include <nghttp2/nghttp2.h>

#include "http2.h"
#include "team.h"

/* Well under what makes a write wait, so that the reader's own writes do not stop it reading. */
enum { MAX_UNFLUSHED = 64 << 10 };

void http2_send_frame(struct session *session, uint8_t type, uint8_t flags, uint32_t id,
                      const void *payload, size_t size)
{
    const struct __attribute__((packed)) {
        uint32_t size_and_type;
        uint8_t flags;
        uint32_t id;
    } head = {htobe32((uint32_t)size << 8 | type), flags, htobe32(id)};
    const struct iovec parts[] = {{(void *)&head, FRAME_HEAD}, {(void *)payload, size}};

    weft_writev(session->now.conn, parts, size ? 2 : 1,
                weft_now_coarse() + session->shard->load->timeout);
}

void http2_send_number(struct session *session, uint8_t type, uint32_t id, uint32_t number)
{
    http2_send_frame(session, type, 0, id, &(uint32_t){htobe32(number)}, sizeof number);
}

void http2_send_preface(struct session *session)
{
    const struct __attribute__((packed)) {
        uint16_t id;
        uint32_t value;
    } settings[] = {{htobe16(NGHTTP2_SETTINGS_ENABLE_PUSH), 0},
                    {htobe16(NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE), htobe32(RECEIVE_WINDOW)}};

    weft_write(session->now.conn, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN, WEFT_FOREVER);
    http2_send_frame(session, NGHTTP2_SETTINGS, 0, 0, settings, sizeof settings);
    http2_send_number(session, NGHTTP2_WINDOW_UPDATE, 0, RECEIVE_WINDOW - DEFAULT_WINDOW);
}

/* Sends one frame, if the windows allow any. Returns the size of its payload. */
static size_t send_data(struct session *session, struct stream *stream)
{
    const int64_t window = MIN(session->now.send_window, stream->send_window);

    if (!stream->id || stream->unsent == 0 || window <= 0)
        return 0;

    const size_t size = MIN(MIN(stream->unsent, MAX_FRAME), (size_t)window);
    const char *data = stream->request->body + stream->request->body_size - stream->unsent;

    stream->unsent -= size;
    stream->send_window -= (int64_t)size;
    session->now.send_window -= (int64_t)size;
    http2_send_frame(session, NGHTTP2_DATA, stream->unsent ? 0 : NGHTTP2_FLAG_END_STREAM,
                     stream->id, data, size);
    return size;
}

/* A whole body at a time, and round the streams in order, so that none starves. */
static int upload(void *argument)
{
    struct session *session = argument;
    struct connection *now = &session->now;
    size_t unflushed = 0;

    for (uint32_t idle = 0; idle <= session->stream_mask && now->send_window > 0;) {
        const size_t size = send_data(session, http2_entry(session, now->upload_id));

        idle = size ? 0 : idle + 1;
        now->upload_id += size ? 0 : 2;
        unflushed += size;
        if (unflushed < MAX_UNFLUSHED)
            continue;
        if (weft_flush(now->conn, WEFT_FOREVER) < 0)
            break;
        unflushed = 0;
    }
    now->uploading = false;
    return 0;
}

void http2_send_bodies(struct session *session)
{
    struct connection *now = &session->now;

    if (now->uploading)
        return;
    if (now->uploader)
        join_regardless(now->uploader); /* it has returned, so this does not wait */
    now->uploading = weft_spawn(&now->uploader, upload, session) == 0;
    if (!now->uploading) {
        now->uploader = NULL;
        conns_transfer_failed(&session->shard->tally, -ENOMEM);
    }
}

void http2_send_request(struct session *session, weft_time start)
{
    struct connection *now = &session->now;
    const struct request *request = http_next_request(session->shard);
    const struct iovec *block = &request->heads[now->form];

    /* An ID may be left unused: RFC 9113, section 5.1.1. */
    while (http2_entry(session, now->next_id)->id)
        now->next_id += 2;

    const uint32_t id = now->next_id;

    *http2_entry(session, id) =
        (struct stream){.id = id,
                        .request = request,
                        .start = start,
                        .deadline = weft_now_coarse() + session->shard->load->timeout,
                        .send_window = now->initial_send_window,
                        .unsent = request->body_size};
    now->open++;
    now->next_id += 2;
    now->form |= 1;
    if (now->next_id > MAX_STREAM_ID - 2 * MAX_STREAMS) {
        now->draining = true;
        now->limit = 0;
    }
    if (request->body_size)
        http2_send_bodies(session);
    http2_send_frame(session, NGHTTP2_HEADERS,
                     NGHTTP2_FLAG_END_HEADERS | (request->body_size ? 0 : NGHTTP2_FLAG_END_STREAM),
                     id, block->iov_base, block->iov_len);
}
