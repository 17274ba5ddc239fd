/* Copying between a program's structs and the library's. */
#include "os/abi.h"

#include <stdlib.h>
#include <string.h>
#include <weft/http.h>
#include <weft/tls.h>

#include "os/log.h"

/* These reach the library as `void *`, where abidiff cannot see them. */
_Static_assert(sizeof(weft_http_config) == 184 && sizeof(weft_tls_service) == 64,
               "a new field must take its room from WEFT_RESERVED");

/* The loader refuses a program that needs a newer function, but cannot see a newer field. */
static void check_size(size_t given_size, size_t whole_size)
{
    if (unlikely(given_size > whole_size))
        log_misuse("the program", "was built for a newer Weft than " WEFT_VERSION);
}

void *abi_import(void *whole, size_t whole_size, const void *given, size_t given_size)
{
    check_size(given_size, whole_size);
    memset(mempcpy(whole, given, given_size), 0, whole_size - given_size);
    return whole;
}

void abi_import_nested(void *whole, size_t whole_size, size_t whole_head_size, const void *given,
                       size_t given_size, size_t given_head_size)
{
    abi_import(whole, whole_head_size, given, given_head_size);
    abi_import((char *)whole + whole_head_size, whole_size - whole_head_size,
               (const char *)given + given_head_size, given_size - given_head_size);
}

void *abi_import_array(size_t whole_size, const void *given, size_t given_size, size_t count)
{
    char *copy = calloc(count + 1, whole_size);

    for (size_t i = 0; copy && i < count; i++)
        abi_import(copy + i * whole_size, whole_size, (const char *)given + i * given_size,
                   given_size);
    return copy;
}

size_t abi_array_length(const void *given, size_t given_size)
{
    size_t count = 0;

    while (given && *(const char *const *)((const char *)given + count * given_size))
        count++;
    return count;
}

void abi_export(void *out, size_t out_size, const void *whole, size_t whole_size)
{
    check_size(out_size, whole_size);
    memcpy(out, whole, out_size);
}
