/* Growing and freeing. */
#include "bytes.h"

#include <stdlib.h>
#include <sys/param.h>

enum { SPARE = 256 };

bool bytes_grow(struct bytes *bytes, size_t room)
{
    const size_t capacity = MAX(bytes->size + room + SPARE, bytes->capacity * 2);
    char *data = realloc(bytes->data, capacity);

    if (!data) {
        bytes->failed = true;
        return false;
    }
    bytes->data = data;
    bytes->capacity = capacity;
    return true;
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->data);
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
