/*
 * A record that arrives in one piece is decrypted straight into the text's queue. Any other is
 * gathered in a chunk and opened in place, and the chunk joins the queue.
 */
#include "tls/record_reader.h"

#include <errno.h>

enum { MESSAGE_HEADER_SIZE = 4, UPDATE_REQUESTED = 1 };

static int refuse(struct record_reader *reader, const char *why)
{
    reader->failure = why;
    return -EPROTO;
}

/* The version is not looked at (section 5.1), but the tag covers it. */
static inline int check_header(struct record_reader *reader, const uint8_t *header)
{
    if (unlikely(header[0] != SSL3_RT_APPLICATION_DATA))
        return refuse(reader, "a record that is not encrypted");
    if (unlikely(record_size(header) > RECORD_MAX_TEXT + RECORD_OVERHEAD))
        return refuse(reader, "a record that is too long");
    if (unlikely(record_size(header) < RECORD_OVERHEAD))
        return refuse(reader, "a record that is too short");
    return 0;
}

/* Handshake messages and alerts. */

static int take_message_header_byte(struct record_reader *reader, uint8_t byte)
{
    if (reader->message_header_size++ == 0)
        reader->message_type = byte;
    else
        reader->message_left = reader->message_left << 8 | byte;
    if (reader->message_header_size == MESSAGE_HEADER_SIZE &&
        reader->message_type == SSL3_MT_KEY_UPDATE && reader->message_left != 1)
        return refuse(reader, "a key update of the wrong length");
    return 0;
}

/* `body` is the rest of the record. Returns 1, or an error. */
static int take_key_update(struct record_reader *reader, const uint8_t *body, size_t size)
{
    if (size > 1)
        return refuse(reader, "a key update that does not end its record");
    if (*body > UPDATE_REQUESTED)
        return refuse(reader, "a key update of an unknown kind");
    if (++reader->key_updates > MOST_KEY_UPDATES)
        return refuse(reader, "too many key updates with no data between them");
    reader->update_requested |= *body == UPDATE_REQUESTED;
    return 1;
}

/* Finds where messages end. Returns 1 if the record ends with a KeyUpdate, else 0 or an error. */
static int follow_messages(struct record_reader *reader, const uint8_t *text, size_t size)
{
    int result = 0;

    for (size_t at = 0, part; at < size && result == 0; at += part) {
        if (reader->message_header_size < MESSAGE_HEADER_SIZE) {
            part = 1;
            result = take_message_header_byte(reader, text[at]);
        } else {
            part = MIN(size - at, reader->message_left);
            reader->message_left -= (uint32_t)part;
            if (reader->message_type == SSL3_MT_KEY_UPDATE)
                result = take_key_update(reader, text + at, size - at);
        }
        if (reader->message_header_size == MESSAGE_HEADER_SIZE && reader->message_left == 0)
            reader->message_header_size = 0;
    }
    return result;
}

/* For every record but the usual one, which has data and interrupts no message. */
SLOW_PATH static int take_other(struct record_reader *reader, uint8_t type, const uint8_t *text,
                                size_t size)
{
    if (type != SSL3_RT_HANDSHAKE && record_reader_in_message(reader))
        return refuse(reader, "a record in the middle of a handshake message");
    if (type == SSL3_RT_APPLICATION_DATA)
        return ++reader->empty_records > MOST_EMPTY_RECORDS
                   ? refuse(reader, "too many empty records")
                   : 0;
    if (type != SSL3_RT_HANDSHAKE && type != SSL3_RT_ALERT)
        return refuse(reader, "a record of an unknown type");
    if (type == SSL3_RT_ALERT ? size != 2 : size == 0)
        return refuse(reader, "an alert or handshake record of the wrong length");

    const int updates = type == SSL3_RT_HANDSHAKE ? follow_messages(reader, text, size) : 0;

    if (updates < 0)
        return updates;
    if (!reader->on_control(reader, type, text, size))
        return -ECANCELED;
    return updates && !traffic_key_update(&reader->key) ? -ENOMEM : 0;
}

/* Records. */

/* With the type and the padding. */
static inline size_t inner_size(const uint8_t *record)
{
    return record_size(record) - RECORD_HEADER_SIZE - AEAD_TAG_SIZE;
}

/* Returns how much application data is at `out`, or an error. */
static inline int open_to(struct record_reader *reader, const uint8_t *record, uint8_t *out)
{
    size_t size = inner_size(record) - 1;

    if (unlikely(!traffic_key_open(&reader->key, record, record_size(record), out)))
        return refuse(reader, "decryption failed or bad record mac");
    while (unlikely(out[size] == 0) && size > 0)
        size--;
    if (unlikely(out[size] != SSL3_RT_APPLICATION_DATA || size == 0 ||
                 record_reader_in_message(reader)))
        return take_other(reader, out[size], out, size);
    reader->empty_records = 0;
    reader->key_updates = 0;
    return (int)size;
}

static inline bool fits_in_tail(const struct queue *text, const uint8_t *record)
{
    return text->head && text->tail->room >= inner_size(record);
}

static inline int open_into_tail(struct record_reader *reader, const uint8_t *record)
{
    const struct buffer *tail = reader->text->tail;
    const int size = open_to(reader, record, tail->data + tail->size);

    if (likely(size > 0))
        queue_commit(reader->text, (size_t)size);
    return MIN(size, 0);
}

/* Takes over an empty chunk. If it were kept for what is mostly padding, little would hold much. */
static inline int open_into_chunk(struct record_reader *reader, const uint8_t *record,
                                  struct buffer *chunk)
{
    int result = open_to(reader, record, chunk->data);

    if (likely(result > 0 && (size_t)result >= inner_size(record) / 2)) {
        queue_push(reader->text, chunk);
        queue_commit(reader->text, (size_t)result);
        return 0;
    }
    if (result > 0)
        result =
            queue_append(reader->text, reader->heap, chunk->data, (size_t)result) ? 0 : -ENOMEM;
    buffer_release(chunk);
    return result;
}

static inline int open_whole(struct record_reader *reader, const uint8_t *record)
{
    if (fits_in_tail(reader->text, record))
        return open_into_tail(reader, record);

    struct buffer *chunk = heap_alloc(reader->heap, inner_size(record));

    return likely(chunk) ? open_into_chunk(reader, record, chunk) : -ENOMEM;
}

static int open_gathered(struct record_reader *reader)
{
    struct buffer *chunk = reader->partial;
    const uint8_t *record = chunk->data;

    reader->partial = NULL;
    reader->header_size = 0;
    if (fits_in_tail(reader->text, record)) {
        const int error = open_into_tail(reader, record);

        buffer_release(chunk);
        return error;
    }
    chunk->data += RECORD_HEADER_SIZE;
    chunk->room += chunk->size - RECORD_HEADER_SIZE;
    chunk->size = 0;
    return open_into_chunk(reader, record, chunk);
}

static void add_to_chunk(struct buffer *chunk, const uint8_t *data, size_t size)
{
    memcpy(chunk->data + chunk->size, data, size);
    chunk->size += (uint32_t)size;
    chunk->room -= (uint32_t)size;
}

/* These three return how many bytes they took, or an error. */

static int gather_header(struct record_reader *reader, const uint8_t *data, size_t size)
{
    const size_t part = MIN(size, (size_t)RECORD_HEADER_SIZE - reader->header_size);

    memcpy(reader->header + reader->header_size, data, part);
    reader->header_size += (uint8_t)part;
    if (reader->header_size < RECORD_HEADER_SIZE)
        return (int)part;
    if (check_header(reader, reader->header) < 0)
        return -EPROTO;
    reader->partial = heap_alloc(reader->heap, record_size(reader->header));
    if (!reader->partial)
        return -ENOMEM;
    add_to_chunk(reader->partial, reader->header, RECORD_HEADER_SIZE);
    return (int)part;
}

static int gather_body(struct record_reader *reader, const uint8_t *data, size_t size)
{
    const size_t missing = record_size(reader->header) - reader->partial->size;

    add_to_chunk(reader->partial, data, MIN(size, missing));
    return size < missing ? (int)size : open_gathered(reader) ?: (int)missing;
}

static inline int take_some(struct record_reader *reader, const uint8_t *data, size_t size)
{
    if (likely(reader->header_size == 0 && size >= RECORD_HEADER_SIZE && size >= record_size(data)))
        return check_header(reader, data) ?: open_whole(reader, data) ?: (int)record_size(data);
    return reader->partial ? gather_body(reader, data, size) : gather_header(reader, data, size);
}

int record_reader_feed(struct record_reader *reader, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        const int taken = take_some(reader, data + done, size - done);

        if (unlikely(taken < 0))
            return taken;
        done += (size_t)taken;
    }
    return 0;
}

void record_reader_destroy(struct record_reader *reader)
{
    if (reader->partial)
        buffer_release(reader->partial);
    reader->partial = NULL;
    traffic_key_wipe(&reader->key);
}
