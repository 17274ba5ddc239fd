/* A growing array of bytes, or of records. Zeroed memory is empty. Its holder frees it. */
#pragma once

#include "text.h"

struct bytes {
    char *data;
    size_t size;
    size_t capacity;
    bool failed; /* something is missing from it. One check at the end does for many additions */
};

/* An array of up to this capacity is kept for reuse, and is not counted. */
enum { WORTH_KEEPING = 64 << 10 };

/* The capacity of all larger ones, on every thread. */
extern _Atomic size_t bytes_in_use;

bool bytes_grow(struct bytes *bytes, size_t room);
void bytes_free(struct bytes *bytes);

/* Empties it, and frees it if it is large. */
static inline void bytes_clear(struct bytes *bytes)
{
    bytes->size = 0;
    if (bytes->capacity > WORTH_KEEPING)
        bytes_free(bytes);
}

/* Room at the end, which the caller may add to `size`. NULL without memory. */
static inline char *bytes_reserve(struct bytes *bytes, size_t room)
{
    if (__builtin_expect(bytes->capacity - bytes->size <= room, 0) && !bytes_grow(bytes, room))
        return NULL;
    return bytes->data + bytes->size;
}

/* Adds `size` bytes for the caller to fill. NULL without memory. */
static inline void *bytes_extend(struct bytes *bytes, size_t size)
{
    char *added = bytes_reserve(bytes, size);

    if (added)
        bytes->size += size;
    return added;
}

static inline void bytes_append(struct bytes *bytes, const void *data, size_t size)
{
    void *added = bytes_extend(bytes, size);

    if (added && size > 0)
        memcpy(added, data, size);
}

/* Removes the first bytes, and frees it if those are all. */
void bytes_shift(struct bytes *bytes, size_t size);

static inline struct text bytes_text(const struct bytes *bytes)
{
    return (struct text){bytes->data, bytes->size};
}
