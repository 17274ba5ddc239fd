/* What a reply with a file is made from. */
#pragma once

#include "http/exchange.h"

/* Up to this is read whole before its reply begins, and leaves with the head in one send. */
enum { HTTP_SMALL_FILE = 16 * 1024 };

/* It points into itself, so it is not copied. */
struct file_source {
    const weft_file *file;
    const char *bytes; /* all of them, which then stand in for the file; or NULL */
    uint64_t size;
    const char *type;
    weft_span etag;
    weft_span modified;
    size_t fields_size;
    char fields[128]; /* ETag, Last-Modified and Accept-Ranges */
};

/* For a regular file, and a sound `type` that outlives the source. */
void file_source_init(struct file_source *source, struct net *net, const weft_file *file,
                      const weft_file_info *info, const char *type);

/* Waits and returns as weft_http_reply_file does. */
int exchange_reply_file(struct exchange *exchange, const struct file_source *source);
