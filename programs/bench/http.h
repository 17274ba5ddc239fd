/* HTTP/1.1 requests and the checking of replies, for the modes `http` and `hold`. */
#pragma once

#include "clients.h"

enum { MAX_HEADERS = 64 };

/* Read-only once the run has begun. */
extern struct http_settings {
    char host[ADDRESS_SIZE];
    const char *path; /* with the query; may be empty */
    const char *headers[MAX_HEADERS];
    size_t header_count;
    const char *expected_body; /* NULL for any */
    const char *ca_file;       /* NULL for the system's */
    bool any_status;           /* or only 2xx */
} http_settings;

/* http_request.c */

weft_option_parser http_parse_url;    /* into a struct load */
weft_option_parser http_parse_header; /* adds it to the settings */
int http_build(struct load *load);

/* http_reply.c */

/* Makes the shard's state, which http_read_reply needs. Returns 0 or -ENOMEM. */
int http_prepare_reader(struct shard *shard);
reply_reader http_read_reply;
