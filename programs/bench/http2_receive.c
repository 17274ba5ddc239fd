/* The frames that an HTTP/2 session reads. Functions return 0, or -1 if the connection is lost. */
#include <nghttp2/nghttp2.h>

#include "http2.h"

enum { PRIORITY_SIZE = 5, SETTING_SIZE = 6, PING_SIZE = 8, GOAWAY_SIZE = 8 };

struct frame {
    uint8_t type;
    uint8_t flags;
    uint32_t id;
    const uint8_t *payload;
    size_t size;
};

static uint32_t read_32(const uint8_t *bytes)
{
    uint32_t number;

    memcpy(&number, bytes, sizeof number);
    return be32toh(number);
}

static int malformed(struct session *session, const char *what)
{
    return tally_fail(&session->shard->tally, FAILED_REPLY, "a reply is not valid HTTP/2: %s",
                      what);
}

/* NULL for one that has ended, whose frames may still be on their way. */
static struct stream *find_stream(const struct session *session, uint32_t id)
{
    struct stream *stream = http2_entry(session, id);

    return id && stream->id == id ? stream : NULL;
}

static void release(struct session *session, struct stream *stream)
{
    stream->id = 0;
    session->now.open--;
}

static int end_reply(struct session *session, struct stream *stream)
{
    struct shard *shard = session->shard;
    const uint32_t id = stream->id;
    const bool has_content = !stream->request->is_head && stream->status != 304;

    if (has_content && stream->length >= 0 && (uint64_t)stream->length != stream->received)
        return malformed(session, "a body differs in size from its Content-Length");
    if (http_judge(&shard->tally, stream->request, stream->status, stream->received,
                   stream->body_differs) == 0)
        shard_count_reply(shard, stream->start);
    session->now.has_replied = true;
    release(session, stream);
    if (stream->unsent)
        http2_send_number(session, NGHTTP2_RST_STREAM, id, NGHTTP2_CANCEL);
    return 0;
}

static bool strip_padding(struct frame *frame)
{
    if (!(frame->flags & NGHTTP2_FLAG_PADDED))
        return true;
    if (frame->size == 0 || frame->payload[0] >= frame->size)
        return false;
    frame->size -= 1U + frame->payload[0];
    frame->payload++;
    return true;
}

static void use_window(struct session *session, uint32_t id, uint32_t *used, size_t size)
{
    *used += (uint32_t)size;
    if (*used < RECEIVE_WINDOW / 2)
        return;
    http2_send_number(session, NGHTTP2_WINDOW_UPDATE, id, *used);
    *used = 0;
}

static int on_data(struct session *session, struct frame *frame)
{
    const size_t padded_size = frame->size;
    struct stream *stream = find_stream(session, frame->id);

    use_window(session, 0, &session->now.window_used, padded_size);
    if (!strip_padding(frame))
        return malformed(session, "too much padding");
    if (!stream)
        return 0;
    if (stream->status == 0)
        return malformed(session, "DATA before the head");
    if (!stream->body_differs)
        stream->body_differs = http_body_differs(stream->received, frame->payload, frame->size);
    stream->received += frame->size;
    if (frame->flags & NGHTTP2_FLAG_END_STREAM)
        return end_reply(session, stream);
    use_window(session, stream->id, &stream->window_used, padded_size);
    return 0;
}

/* Returns -2 if the value is not a number. */
static int64_t number_in(const nghttp2_nv *field)
{
    int64_t number = 0;

    if (field->valuelen == 0 || field->valuelen > 18)
        return -2;
    for (size_t i = 0; i < field->valuelen; i++) {
        if (field->value[i] < '0' || field->value[i] > '9')
            return -2;
        number = number * 10 + (field->value[i] - '0');
    }
    return number;
}

static void note_field(struct head *head, const nghttp2_nv *field)
{
    if (strcmp((const char *)field->name, ":status") == 0)
        head->status = field->valuelen == 3 && number_in(field) >= 100 ? (int)number_in(field) : -1;
    else if (strcmp((const char *)field->name, "content-length") == 0)
        head->length = number_in(field);
}

/* By the first byte of its representation: RFC 7541, sections 6.2.1 and 6.3. */
static bool changes_table(uint8_t first)
{
    return (first & 0xc0) == 0x40 || (first & 0xe0) == 0x20;
}

static int inflate(struct session *session, const uint8_t *data, size_t size, bool is_last)
{
    struct block *block = &session->now.block;

    for (;;) {
        nghttp2_nv field;
        int flags = 0;
        const ssize_t taken =
            nghttp2_hd_inflate_hd2(session->now.inflater, &field, &flags, data, size, is_last);

        if (taken < 0)
            return malformed(session, "its fields cannot be decoded");
        block->changes_table |= size > 0 && changes_table(*data);
        data += taken;
        size -= (size_t)taken;
        if (flags & NGHTTP2_HD_INFLATE_EMIT)
            note_field(&block->head, &field);
        if (flags & NGHTTP2_HD_INFLATE_FINAL)
            return nghttp2_hd_inflate_end_headers(session->now.inflater);
        if (size == 0 && !(flags & NGHTTP2_HD_INFLATE_EMIT))
            return 0;
    }
}

static int end_block(struct session *session, uint32_t id)
{
    const struct block *block = &session->now.block;
    struct stream *stream = find_stream(session, id);

    if (!stream)
        return 0;
    if (stream->status != 0)
        return block->ends_stream && block->head.status == 0
                   ? end_reply(session, stream)
                   : malformed(session, "a second head that is not trailers");
    if (block->head.status <= 0 || block->head.length < -1)
        return malformed(session, "a bad status or Content-Length");
    if (block->head.status < 200)
        return block->ends_stream ? malformed(session, "only an interim head") : 0;
    stream->status = block->head.status;
    stream->length = block->head.length;
    return block->ends_stream ? end_reply(session, stream) : 0;
}

static int on_fragment(struct session *session, const struct frame *frame)
{
    struct block *block = &session->now.block;
    const bool is_last = frame->flags & NGHTTP2_FLAG_END_HEADERS;

    if (inflate(session, frame->payload, frame->size, is_last) < 0)
        return -1;
    block->open_stream = is_last ? 0 : frame->id;
    if (!is_last)
        return 0;
    if (frame->type == NGHTTP2_HEADERS && !block->changes_table &&
        frame->size <= sizeof block->bytes) {
        block->known_size = frame->size;
        memcpy(block->bytes, frame->payload, frame->size);
    }
    return end_block(session, frame->id);
}

static int on_headers(struct session *session, struct frame *frame)
{
    struct block *block = &session->now.block;
    const size_t skipped = frame->flags & NGHTTP2_FLAG_PRIORITY ? PRIORITY_SIZE : 0;

    if (frame->id == 0 || !strip_padding(frame) || frame->size < skipped)
        return malformed(session, "a bad HEADERS frame");
    frame->payload += skipped;
    frame->size -= skipped;
    block->ends_stream = frame->flags & NGHTTP2_FLAG_END_STREAM;
    if (block->known_size && frame->size == block->known_size &&
        frame->flags & NGHTTP2_FLAG_END_HEADERS &&
        memcmp(frame->payload, block->bytes, frame->size) == 0)
        return end_block(session, frame->id);
    block->head = (struct head){.length = -1};
    block->changes_table = false;
    block->known_size = 0;
    return on_fragment(session, frame);
}

static int on_reset(struct session *session, const struct frame *frame)
{
    struct stream *stream = find_stream(session, frame->id);

    if (frame->size != sizeof(uint32_t))
        return malformed(session, "a bad RST_STREAM frame");
    if (stream) {
        tally_fail(&session->shard->tally, FAILED_TRANSFER, "the server reset a stream: %s",
                   nghttp2_http2_strerror(read_32(frame->payload)));
        release(session, stream);
    }
    return 0;
}

static void apply_setting(struct session *session, unsigned setting, uint32_t value)
{
    struct connection *now = &session->now;

    if (setting == NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS && !now->draining)
        now->limit = (uint32_t)MIN(value, http_settings.streams);
    if (setting == NGHTTP2_SETTINGS_HEADER_TABLE_SIZE && value < DEFAULT_TABLE)
        now->form = EMPTIES_TABLE;
    if (setting == NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE) {
        for (uint32_t i = 0; i <= session->stream_mask; i++)
            session->streams[i].send_window += value - now->initial_send_window;
        now->initial_send_window = value;
        http2_send_bodies(session);
    }
}

static int on_settings(struct session *session, const struct frame *frame)
{
    if (frame->size % SETTING_SIZE != 0)
        return malformed(session, "a bad SETTINGS frame");
    if (frame->flags & NGHTTP2_FLAG_ACK)
        return 0;
    if (!session->now.has_settings)
        session->now.limit = (uint32_t)http_settings.streams;
    session->now.has_settings = true;
    for (const uint8_t *at = frame->payload; at < frame->payload + frame->size; at += SETTING_SIZE)
        apply_setting(session, (unsigned)at[0] << 8 | at[1], read_32(at + 2));
    http2_send_frame(session, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
    return 0;
}

static int on_ping(struct session *session, const struct frame *frame)
{
    if (frame->size != PING_SIZE)
        return malformed(session, "a bad PING frame");
    if (!(frame->flags & NGHTTP2_FLAG_ACK))
        http2_send_frame(session, NGHTTP2_PING, NGHTTP2_FLAG_ACK, 0, frame->payload, PING_SIZE);
    return 0;
}

/* The server has not acted on the streams above the one that it names: RFC 9113, section 6.8. */
static int on_goaway(struct session *session, const struct frame *frame)
{
    if (frame->size < GOAWAY_SIZE)
        return malformed(session, "a bad GOAWAY frame");

    const uint32_t last = read_32(frame->payload) & MAX_STREAM_ID;
    const uint32_t code = read_32(frame->payload + sizeof last);

    if (code != NGHTTP2_NO_ERROR)
        return tally_fail(&session->shard->tally, FAILED_TRANSFER,
                          "the server ended the connection: %s", nghttp2_http2_strerror(code));
    session->now.draining = true;
    session->now.limit = 0;
    for (uint32_t i = 0; i <= session->stream_mask; i++) {
        if (session->streams[i].id <= last)
            continue;
        session->retries[session->retry_count++] = session->streams[i].start;
        release(session, &session->streams[i]);
    }
    return 0;
}

static int on_window_update(struct session *session, const struct frame *frame)
{
    struct stream *stream = find_stream(session, frame->id);

    if (frame->size != sizeof(uint32_t))
        return malformed(session, "a bad WINDOW_UPDATE frame");
    if (stream || frame->id == 0) {
        *(stream ? &stream->send_window : &session->now.send_window) +=
            read_32(frame->payload) & INT32_MAX;
        http2_send_bodies(session);
    }
    return 0;
}

static int on_frame(struct session *session, struct frame *frame)
{
    const uint32_t continued = session->now.block.open_stream;

    if (continued || frame->type == NGHTTP2_CONTINUATION)
        return continued && frame->type == NGHTTP2_CONTINUATION && frame->id == continued
                   ? on_fragment(session, frame)
                   : malformed(session, "a header block is interrupted");
    switch (frame->type) {
    case NGHTTP2_DATA:
        return on_data(session, frame);
    case NGHTTP2_HEADERS:
        return on_headers(session, frame);
    case NGHTTP2_RST_STREAM:
        return on_reset(session, frame);
    case NGHTTP2_SETTINGS:
        return on_settings(session, frame);
    case NGHTTP2_PUSH_PROMISE:
        return malformed(session, "a push, though that is disabled");
    case NGHTTP2_PING:
        return on_ping(session, frame);
    case NGHTTP2_GOAWAY:
        return on_goaway(session, frame);
    case NGHTTP2_WINDOW_UPDATE:
        return on_window_update(session, frame);
    default:
        return 0;
    }
}

ssize_t http2_receive(struct session *session, const uint8_t *data, size_t size)
{
    size_t taken = 0;

    if (!session->now.has_settings && data[3] != NGHTTP2_SETTINGS)
        return tally_fail(&session->shard->tally, FAILED_REPLY, "the server does not speak HTTP/2");
    while (size - taken >= FRAME_HEAD) {
        const uint8_t *at = data + taken;
        const size_t frame_size = http2_frame_size(at);
        struct frame frame = {at[3], at[4], read_32(at + 5) & MAX_STREAM_ID, at + FRAME_HEAD,
                              frame_size - FRAME_HEAD};

        if (frame.size > MAX_FRAME)
            return malformed(session, "a frame is too large");
        if (frame_size > size - taken)
            break;
        if (on_frame(session, &frame) < 0)
            return -1;
        taken += frame_size;
    }
    return (ssize_t)taken;
}
