/* Writing replies, in RESP2 or RESP3. A lack of memory shows in bytes.failed. */
#pragma once

#include "bytes.h"

struct replies {
    struct bytes bytes;
    size_t limit; /* a string that would take `bytes` past it is replaced by an error */
    bool resp3;
};

#define SYNTAX_ERROR "ERR syntax error"
#define REPLY_TOO_LARGE "ERR the reply is larger than --client-buffer"
#define NOT_AN_INTEGER "ERR value is not an integer or out of range"

static inline void reply_ok(struct replies *out)
{
    bytes_append(&out->bytes, "+OK\r\n", 5);
}

static inline bool reply_has_room(const struct replies *out, struct text text)
{
    return out->bytes.size + text.size <= out->limit;
}

void reply_status(struct replies *out, const char *status);
void reply_integer(struct replies *out, int64_t value);
void reply_string(struct replies *out, struct text text);
void reply_null(struct replies *out);

/* Text that is meant for a person, which RESP3 marks as such. */
void reply_verbatim(struct replies *out, struct text text);

/* Line breaks become spaces, so a client's text may be quoted. It is cut at 511 bytes. */
void reply_error(struct replies *out, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* The elements follow. */
void reply_array(struct replies *out, size_t count);
void reply_map(struct replies *out, size_t pairs);

/* Elements that were written elsewhere while they were counted. It frees them. */
void reply_elements(struct replies *out, struct replies *elements);
