/* What a reply with a file is made from. */
#pragma once

#include <weft/buffer.h>

#include "http/core/exchange.h"

/* Up to this is read whole before its reply begins, and leaves with the head in one send. */
enum { HTTP_SMALL_FILE = 16 * 1024 };

/* It points into itself, so a copy lasts only as long as the original. */
struct file_source {
    const weft_file *file;
    const char *bytes;   /* all of them, which then stand in for the file; or NULL */
    weft_buffer *shared; /* or instead this, for a file that is not small */
    uint64_t size;
    const char *type;
    weft_span etag;
    char modified[DATE_SIZE + 1]; /* for conditions; the field may say earlier */
    size_t fields_size;
    char fields[128]; /* ETag, Last-Modified and Accept-Ranges */
};

/*
 * Two changes within one tick of the file system's clock look the same, and some tick in seconds.
 * Returns a time of day that is earlier than the stamp of any change from `now` on.
 */
static inline weft_time file_settled_before(const weft_file_info *info, weft_time now)
{
    return now - (info->changed_ns % WEFT_SECOND ? 50 * WEFT_MILLISECOND : 2 * WEFT_SECOND);
}

/* For a regular file, and a sound `type` that outlives the source. */
void file_source_init(struct file_source *source, struct net *net, const weft_file *file,
                      const weft_file_info *info, const char *type);

/* Waits and returns as weft_http_reply_file does. */
int exchange_reply_file(struct exchange *exchange, const struct file_source *source);
