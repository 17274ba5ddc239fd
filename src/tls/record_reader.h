/*
 * Turns the bytes that follow a TLS 1.3 handshake into plain text (RFC 8446, section 5), and
 * follows the peer's key updates. It does no I/O, and belongs to one thread.
 */
#pragma once

#include "memory/buffer.h"
#include "tls/traffic_key.h"

/* A peer may send this many in a row, with no data between them. Each costs work and gives none. */
enum { MOST_EMPTY_RECORDS = 32, MOST_KEY_UPDATES = 32 };

/* The owner zeroes it, and sets `heap`, `text`, `on_control` and `key`. */
struct record_reader {
    struct heap *heap;
    struct queue *text; /* where application data goes, once it has proved authentic */
    /* Is shown each alert and handshake record, while `key` is still the one that opened it. */
    bool (*on_control)(struct record_reader *reader, uint8_t type, const uint8_t *text,
                       size_t size);
    const char *failure; /* after -EPROTO */

    struct buffer *partial; /* the start of a record, once its header is whole */
    uint8_t header[RECORD_HEADER_SIZE];
    uint8_t header_size;
    uint8_t empty_records;
    uint8_t key_updates;
    bool update_requested; /* by the peer. The owner clears it */

    /* The handshake message that has begun. */
    uint8_t message_header_size;
    uint8_t message_type;
    uint32_t message_left;

    struct traffic_key key;
};

/*
 * Takes the stream's next bytes. Returns 0, -EPROTO, -ENOMEM, or -ECANCELED if `on_control`
 * returned false. After an error it must be given no more.
 */
int record_reader_feed(struct record_reader *reader, const uint8_t *data, size_t size);

static inline bool record_reader_in_message(const struct record_reader *reader)
{
    return reader->message_header_size > 0;
}

/* Wipes the key. */
void record_reader_destroy(struct record_reader *reader);
