/*
 * Memory for nghttp2, which makes about a dozen small allocations for each request. They come from
 * one reactor's freelists.
 */
#pragma once

#include "memory/slab.h"

enum { HTTP2_SIZE_CLASSES = 3 };

struct http2_allocator {
    struct slab classes[HTTP2_SIZE_CLASSES];
};

void http2_allocator_init(struct http2_allocator *allocator);

/* As slab_trim and slab_destroy. */
bool http2_allocator_trim(struct http2_allocator *allocator, bool all);
void http2_allocator_destroy(struct http2_allocator *allocator);

/* As libc's functions, with the signatures of nghttp2_mem. */
void *http2_malloc(size_t size, void *allocator);
void *http2_calloc(size_t count, size_t size, void *allocator);
void *http2_realloc(void *memory, size_t size, void *allocator);
void http2_free(void *memory, void *allocator);
