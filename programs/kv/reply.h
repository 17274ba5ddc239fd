/* Writing replies, in RESP2 or RESP3. A lack of memory shows in bytes.failed. */
#pragma once

#include <weft/buffer.h>

#include "bytes.h"

/* A buffer of up to this size is never refused for the sake of --all-buffers. */
enum { SMALL_BUFFER = 256 << 10 };

/* A string that is left where it is stored. It counts in bytes_in_use, as a copy would. */
struct shared_string {
    weft_buffer *buffer; /* with a reference, or NULL if there is no string */
    struct text text;
};

/* A string is refused if it would take `bytes` past `limit`, or bytes_in_use past `budget`. */
struct replies {
    struct bytes bytes;
    size_t limit;
    size_t budget;
    size_t shortfall; /* once one is refused: the room that it needed, or OVER_LIMIT */
    bool resp3;
    bool may_share;              /* each reply is a whole command's */
    struct shared_string shared; /* it and a line end follow `bytes`, so nothing may be added */
};

#define OVER_LIMIT SIZE_MAX

#define SYNTAX_ERROR "ERR syntax error"
#define REPLY_TOO_LARGE "ERR the reply is larger than --client-buffer"
#define BUFFERS_FULL "OOM the clients' requests and replies have filled --all-buffers"
#define NOT_AN_INTEGER "ERR value is not an integer or out of range"

static inline void reply_ok(struct replies *out)
{
    bytes_append(&out->bytes, "+OK\r\n", 5);
}

void reply_status(struct replies *out, const char *status);
void reply_integer(struct replies *out, int64_t value);
void reply_null(struct replies *out);

/* Returns false if it is refused, and then has written an error in its place. */
bool reply_string(struct replies *out, struct text text);

/* The same for text that is in `buffer`. Precondition: out->may_share. */
bool reply_shared_string(struct replies *out, weft_buffer *buffer, struct text text);
void reply_drop_shared(struct replies *out);

/* It is never refused. This is for a short string, or one from a command that has had an effect. */
void reply_string_always(struct replies *out, struct text text);

/* The error for a string that was refused. */
void reply_shortfall(struct replies *out, size_t shortfall);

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
