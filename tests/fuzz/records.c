/*
 * A libFuzzer target for TLS 1.3's record layer. The input is a script of records, which are sealed
 * so that the fuzzer reaches past the tag, and then perhaps damaged. However the stream is cut up,
 * the outcome must be the same, and the text must be what was sent before the first damage.
 */
#include <assert.h>
#include <errno.h>

#include "tls/record_reader.h"

/* A step of the script: these, then the text. */
enum { FLAGS, TYPE, SIZE, PADDING, DAMAGE, STEP_SIZE };
enum { RAW = 1, DAMAGED = 2, LONG_TEXT = 4, LONG_PADDING = 8, CHANGES_KEY = 16, REPEATED = 32 };
enum { STRETCH = RECORD_MAX_TEXT - 128, MOST_BYTES = 64 * KIB, ROOM = MOST_BYTES + 40 * KIB };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct stream {
    struct traffic_key key;
    bool spoilt;
    bool only_data; /* so far, and so all of it must be accepted */
    size_t size;
    size_t text_size;
    uint8_t bytes[ROOM];
    uint8_t text[ROOM];
};

struct outcome {
    struct record_reader reader;
    int error;
    size_t text_size;
    size_t control_sum;
};

static void set_key(struct traffic_key *key, const struct tls_suite *suite)
{
    *key = (struct traffic_key){.suite = suite, .secret = "any will do"};
    assert(traffic_key_derive(key));
}

static void note_text(struct stream *stream, const uint8_t *inner, size_t size)
{
    const size_t whole = size;

    while (size > 1 && inner[size - 1] == 0)
        size--;

    const bool is_data = size > 1 && inner[size - 1] == SSL3_RT_APPLICATION_DATA;

    stream->only_data &= is_data && whole <= RECORD_MAX_TEXT + 1;
    if (is_data && !stream->spoilt) {
        memcpy(stream->text + stream->text_size, inner, size - 1);
        stream->text_size += size - 1;
    }
}

static void add_record(struct stream *stream, const uint8_t *step, size_t given)
{
    const size_t size = given + (step[FLAGS] & LONG_TEXT ? STRETCH : 0);
    const size_t last = size + step[PADDING] + (step[FLAGS] & LONG_PADDING ? STRETCH : 0);
    uint8_t *record = stream->bytes + stream->size;
    uint8_t *inner = record + RECORD_HEADER_SIZE;

    memset(inner, 0, last + 1);
    memcpy(inner, step + STEP_SIZE, given);
    inner[size] = step[TYPE];
    stream->spoilt |= step[FLAGS] & DAMAGED;
    note_text(stream, inner, last + 1);
    assert(traffic_key_seal(&stream->key, &stream->key.sequence, record, inner[last], inner, last));
    if (step[FLAGS] & DAMAGED)
        record[step[DAMAGE] % (last + RECORD_OVERHEAD)] ^= (uint8_t)(1 << step[PADDING] % 8);
    stream->size += last + RECORD_OVERHEAD;
}

static void take_step(struct stream *stream, const uint8_t *step, size_t given)
{
    if (step[FLAGS] & RAW) {
        memcpy(stream->bytes + stream->size, step + STEP_SIZE, given);
        stream->size += given;
        stream->only_data = false;
        return;
    }
    add_record(stream, step, given);
    if (step[FLAGS] & CHANGES_KEY) {
        assert(traffic_key_update(&stream->key));
        stream->only_data = false;
    }
}

static void follow_script(struct stream *stream, const uint8_t *script, size_t size)
{
    for (size_t at = 0, given; at + STEP_SIZE <= size; at += STEP_SIZE + given) {
        const uint8_t *step = script + at;
        const int times = step[FLAGS] & REPEATED ? step[DAMAGE] % 40 : 1;

        given = MIN(step[SIZE], size - at - STEP_SIZE);
        for (int i = 0; i < times && stream->size < MOST_BYTES; i++)
            take_step(stream, step, given);
    }
}

static bool note_control(struct record_reader *reader, uint8_t type, const uint8_t *text,
                         size_t size)
{
    struct outcome *outcome = container_of(reader, struct outcome, reader);

    assert(type == SSL3_RT_ALERT ? size == 2 : type == SSL3_RT_HANDSHAKE && size > 0);
    for (size_t i = 0; i < size; i++)
        outcome->control_sum = outcome->control_sum * 31 + type + text[i];
    return type != SSL3_RT_ALERT || text[1] != SSL3_AD_CLOSE_NOTIFY;
}

static void check_text(struct outcome *outcome, const struct stream *stream)
{
    struct queue *text = outcome->reader.text;

    assert(outcome->text_size + text->bytes <= stream->text_size);
    for (const struct buffer *chunk = text->head; chunk; chunk = chunk->next) {
        assert(chunk->size > 0);
        assert(memcmp(chunk->data, stream->text + outcome->text_size, chunk->size) == 0);
        outcome->text_size += chunk->size;
    }
    buffer_release_all(text->head);
    *text = (struct queue){0};
}

/* An eager program takes the text after each piece, and any other at the end. */
static void read_stream(struct outcome *outcome, const struct stream *stream, size_t step,
                        bool eager)
{
    static struct heap heap;
    static struct queue text;

    if (!heap.records.object_size)
        heap_init(&heap);
    *outcome = (struct outcome){{.heap = &heap, .text = &text, .on_control = note_control}};
    set_key(&outcome->reader.key, stream->key.suite);
    for (size_t at = 0; at < stream->size && !outcome->error; at += step) {
        /* In memory of its exact size, so that a read past its end shows. */
        const size_t size = MIN(step, stream->size - at);
        uint8_t *piece = memcpy(malloc(size), stream->bytes + at, size);

        outcome->error = record_reader_feed(&outcome->reader, piece, size);
        free(piece);
        if (eager)
            check_text(outcome, stream);
    }
    check_text(outcome, stream);
    record_reader_destroy(&outcome->reader);
}

/* The first byte picks the suite and the reader's habit, and the second the size of the pieces. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct stream stream;
    struct outcome whole;
    struct outcome split;

    if (size < 2)
        return 0;
    aead_prepare();
    set_key(&stream.key, tls_suite_find(0x1301 + data[0] % 3));
    stream.spoilt = false;
    stream.only_data = true;
    stream.size = stream.text_size = 0;
    follow_script(&stream, data + 2, size - 2);
    read_stream(&whole, &stream, ROOM, false);
    read_stream(&split, &stream, 1 + data[1] + stream.size / 256, data[0] & 128);
    assert(whole.error == split.error && whole.reader.failure == split.reader.failure);
    assert(whole.text_size == split.text_size && whole.control_sum == split.control_sum);
    assert((whole.error == -EPROTO) == (whole.reader.failure != NULL) && whole.error != -ENOMEM);
    if (stream.only_data && !stream.spoilt)
        assert(whole.error == 0 && whole.text_size == stream.text_size);
    traffic_key_wipe(&stream.key);
    return 0;
}
