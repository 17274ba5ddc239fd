/*
 * One reactor's copies of files. A copy is checked against its file after each request for it
 * has arrived, so a client never gets what had changed before it asked. That takes one system call
 * in place of four, and one check does for all of a turn's requests.
 *
 * A small file is copied into each reply. A larger one is a shared buffer, which replies queue as
 * it is. It is kept only where the kernel cannot send the file itself.
 *
 * All copies are dropped each second. So nothing need be evicted, and a path that is checked was
 * opened so lately that the kernel still has it cached.
 */
#pragma once

#include "http/files/reply_file.h"

struct file_copy {
    struct file_copy *next; /* in its bucket */
    size_t references;      /* the cache's, and those of replies that wait for their clients */
    weft_time checked_at;
    bool lacks_gzip; /* no compressed sibling was found */
    weft_file_info info;
    struct file_source source;
    char path[]; /* and then a small file's bytes */
};

/* Zeroed memory is an empty cache. */
struct file_cache {
    _Alignas(CACHE_LINE) struct file_copy **buckets;
    size_t bytes;
    size_t shared_bytes; /* beside those, and with the buffers that are still being read */
    weft_time expires;
};

/* These two return a copy that the caller must release, or NULL. Only the second may wait. */
struct file_copy *file_cache_find(struct file_cache *cache, const weft_file *root, const char *path,
                                  weft_time now);
struct file_copy *file_cache_add(struct file_cache *cache, const struct exchange *exchange,
                                 const char *path, const weft_file *file,
                                 const weft_file_info *info, const char *type);

static inline void file_copy_release(struct file_copy *copy)
{
    if (--copy->references > 0)
        return;
    weft_buffer_release(copy->source.shared);
    free(copy);
}

void file_cache_clear(struct file_cache *cache);
