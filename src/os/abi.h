/*
 * Public structs as a program sees them. One that was built with older headers has shorter structs,
 * whose sizes its calls pass, and the fields that it lacks count as 0.
 */
#pragma once

#include "base/compiler.h"

/* Copies the caller's struct into the library's. It aborts if the caller's is the longer. */
void *abi_import(void *whole, size_t whole_size, const void *given, size_t given_size);

/* The same for a struct whose first member is a public struct too. */
void abi_import_nested(void *whole, size_t whole_size, size_t whole_head_size, const void *given,
                       size_t given_size, size_t given_head_size);

/* The same for an array. The caller frees the copy, which has a zeroed entry after it. */
void *abi_import_array(size_t whole_size, const void *given, size_t given_size, size_t count);

/* The entries of an array, before the one whose first member is a NULL string. */
size_t abi_array_length(const void *given, size_t given_size);

/* Copies as much of the library's struct as the caller's has. */
void abi_export(void *out, size_t out_size, const void *whole, size_t whole_size);

/* The caller's own struct if that is whole or NULL, or else a copy that lasts for this block. */
#define IMPORT(type, given, size)                                                                  \
    (likely((size) == sizeof(type)) || !(given)                                                    \
         ? (given)                                                                                 \
         : (const type *)abi_import(&(type){0}, sizeof(type), given, size))
