/* Growing and freeing, and the count of what is in use. */
#include "bytes.h"

#include <stdlib.h>
#include <sys/param.h>

/* Spare capacity is counted too, so past LARGE an array grows by a quarter and does not double. */
enum { SPARE = 256, LARGE = 1 << 20 };

_Atomic size_t bytes_in_use;

static size_t counted(size_t capacity)
{
    return capacity > WORTH_KEEPING ? capacity : 0;
}

static void set_storage(struct bytes *bytes, char *data, size_t capacity)
{
    if (counted(capacity) != counted(bytes->capacity))
        bytes_in_use += counted(capacity) - counted(bytes->capacity);
    bytes->data = data;
    bytes->capacity = capacity;
}

bool bytes_grow(struct bytes *bytes, size_t room)
{
    const size_t step = bytes->capacity < LARGE ? bytes->capacity : bytes->capacity / 4;
    const size_t capacity = MAX(bytes->size + room + SPARE, bytes->capacity + step);
    char *data = realloc(bytes->data, capacity);

    if (data)
        set_storage(bytes, data, capacity);
    else
        bytes->failed = true;
    return data;
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
    set_storage(bytes, NULL, 0);
    *bytes = (struct bytes){0};
}

void bytes_shift(struct bytes *bytes, size_t size)
{
    bytes->size -= size;
    if (bytes->size == 0)
        bytes_free(bytes);
    else if (size > 0)
        memmove(bytes->data, bytes->data + size, bytes->size);
}
