/*
 * Decoding what lies round chunks, with no I/O. Unlike a head's, these lines must end in CRLF:
 * parsers disagree on anything else.
 */
#include <stdlib.h>

#include "http/core/body.h"

static ssize_t decode_chunk_end(struct http_reader *reader, weft_span text)
{
    if (memcmp(text.data, "\r\n", MIN(text.size, 2)) != 0)
        return -EBADMSG;
    if (text.size < 2)
        return 0;
    reader->next = NEXT_CHUNK_SIZE;
    return 2;
}

/* Content pays for extensions, or a small body could take any time to read (RFC 9112, 7.1.1). */
static bool charge_line(struct http_reader *reader, size_t line_size, uint64_t content_size)
{
    const size_t plain_size = sizeof "ffffffffffffffff\r\n" - 1;
    const size_t owed = reader->padding + line_size - MIN(line_size, plain_size);

    reader->padding = (uint32_t)(owed - MIN(owed, content_size));
    return reader->padding <= HTTP_MAX_CHUNK_PADDING;
}

static ssize_t decode_chunk_size(struct http_reader *reader, weft_span text)
{
    const char *end = memchr(text.data, '\n', MIN(text.size, HTTP_MAX_CHUNK_LINE));
    uint64_t size;

    if (!end)
        return text.size < HTTP_MAX_CHUNK_LINE ? 0 : -EBADMSG;
    if (end == text.data || end[-1] != '\r' ||
        !http_parse_chunk_size((weft_span){text.data, (size_t)(end - text.data) - 1}, &size) ||
        !charge_line(reader, (size_t)(end + 1 - text.data), size))
        return -EBADMSG;
    if (size > reader->allowance)
        return -EMSGSIZE;
    reader->allowance -= size;
    reader->left = size;
    reader->next = size > 0 ? NEXT_CHUNK_END : NEXT_TRAILERS;
    return end + 1 - text.data;
}

static ssize_t decode_trailers(struct http_reader *reader, weft_span text)
{
    weft_http_field fields[HTTP_MAX_FIELDS];
    size_t count;
    const ssize_t size = http_parse_trailers(fields, &count, text);

    if (size <= 0)
        return size;
    if (count > 0) {
        struct http_trailers *kept = malloc(sizeof *kept + count * sizeof *fields + (size_t)size);

        if (!kept)
            return -ENOMEM;
        text = (weft_span){memcpy(kept->fields + count, text.data, (size_t)size), (size_t)size};
        http_parse_trailers(kept->fields, &kept->count, text);
        reader->trailers = kept;
    }
    reader->next = NEXT_NOTHING;
    return size;
}

ssize_t http_reader_decode(struct http_reader *reader, weft_span text)
{
    switch (reader->next) {
    case NEXT_CHUNK_END:
        return decode_chunk_end(reader, text);
    case NEXT_CHUNK_SIZE:
        return decode_chunk_size(reader, text);
    default:
        return decode_trailers(reader, text);
    }
}
