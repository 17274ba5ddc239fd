/* Each kind of reply. */
#include "reply.h"

#include <stdarg.h>
#include <stdio.h>

enum { MAX_HEAD = 1 + INTEGER_SIZE + 2 };

static inline char *put_line_end(char *at)
{
    *at++ = '\r';
    *at++ = '\n';
    return at;
}

static inline char *put_head(char *at, char type, int64_t number)
{
    *at++ = type;
    return put_line_end(at + integer_to_text(number, at));
}

static void reply_head(struct replies *out, char type, int64_t number)
{
    char *at = bytes_reserve(&out->bytes, MAX_HEAD);

    if (at)
        out->bytes.size += (size_t)(put_head(at, type, number) - at);
}

static void reply_line(struct replies *out, const char *start, struct text text)
{
    bytes_append(&out->bytes, start, strlen(start));
    bytes_append(&out->bytes, text.data, text.size);
    bytes_append(&out->bytes, "\r\n", 2);
}

void reply_status(struct replies *out, const char *status)
{
    reply_line(out, "+", text_of(status));
}

void reply_integer(struct replies *out, int64_t value)
{
    reply_head(out, ':', value);
}

void reply_string_always(struct replies *out, struct text text)
{
    char *const start = bytes_reserve(&out->bytes, MAX_HEAD + text.size + 2);

    if (!start)
        return;

    char *at = put_head(start, '$', (int64_t)text.size);

    out->bytes.size += (size_t)(at - start) + text.size + 2;
    put_line_end(mempcpy(at, text.data, text.size));
}

void reply_shortfall(struct replies *out, size_t shortfall)
{
    reply_error(out, shortfall == OVER_LIMIT ? REPLY_TOO_LARGE : BUFFERS_FULL);
}

/* It asks for room for the whole buffer again, since replies are copied when they are merged. */
static bool admit(struct replies *out, size_t size)
{
    if (size > out->limit)
        out->shortfall = OVER_LIMIT;
    else if (size > out->bytes.capacity && bytes_in_use + size > out->budget)
        out->shortfall = out->bytes.capacity + size;
    else
        return true;
    reply_shortfall(out, out->shortfall);
    return false;
}

bool reply_string(struct replies *out, struct text text)
{
    const size_t size = out->bytes.size + text.size;

    if (__builtin_expect(size > SMALL_BUFFER, 0) && !admit(out, size))
        return false;
    reply_string_always(out, text);
    return true;
}

bool reply_shared_string(struct replies *out, weft_buffer *buffer, struct text text)
{
    if (!admit(out, out->bytes.size + text.size))
        return false;
    reply_head(out, '$', (int64_t)text.size);
    out->shared = (struct shared_string){weft_buffer_retain(buffer), text};
    bytes_in_use += text.size;
    return true;
}

void reply_drop_shared(struct replies *out)
{
    if (!out->shared.buffer)
        return;
    bytes_in_use -= out->shared.text.size;
    weft_buffer_release(out->shared.buffer);
    out->shared = (struct shared_string){0};
}

void reply_null(struct replies *out)
{
    if (out->resp3)
        bytes_append(&out->bytes, "_\r\n", 3);
    else
        bytes_append(&out->bytes, "$-1\r\n", 5);
}

void reply_verbatim(struct replies *out, struct text text)
{
    const char *format = out->resp3 ? "txt:" : "";

    reply_head(out, out->resp3 ? '=' : '$', (int64_t)(strlen(format) + text.size));
    reply_line(out, format, text);
}

void reply_error(struct replies *out, const char *format, ...)
{
    char message[512];
    va_list arguments;

    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): va_start is just above */
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (char *at = message; (at = strpbrk(at, "\r\n"));)
        *at = ' ';
    reply_line(out, "-", text_of(message));
}

void reply_array(struct replies *out, size_t count)
{
    reply_head(out, '*', (int64_t)count);
}

void reply_map(struct replies *out, size_t pairs)
{
    reply_head(out, out->resp3 ? '%' : '*', (int64_t)(out->resp3 ? pairs : pairs * 2));
}

void reply_elements(struct replies *out, struct replies *elements)
{
    bytes_append(&out->bytes, elements->bytes.data, elements->bytes.size);
    out->bytes.failed |= elements->bytes.failed;
    bytes_free(&elements->bytes);
}
