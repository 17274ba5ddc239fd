/* HTTP requests and the checking of replies, for the modes `http` and `hold`. */
#pragma once

#include "clients.h"

enum { MAX_HEADERS = 64, MAX_STREAMS = 1024, REQUEST_FORMS = 4 };

/* It lasts until the process ends. */
struct request {
    const char *method;
    char *path; /* with the query */
    const char *body;
    size_t body_size;
    bool is_head;
    /* HTTP/1.1: by whether it asks to close the connection. HTTP/2: by enum block_form. */
    struct iovec heads[REQUEST_FORMS];
};

/* Read-only once the run has begun. */
extern struct http_settings {
    char host[ADDRESS_SIZE];
    const char *path; /* with the query; may be empty */
    const char *headers[MAX_HEADERS];
    size_t header_count;
    const char *expected_body; /* NULL for any */
    const char *ca_file;       /* NULL for the system's */
    bool any_status;           /* or only 2xx */
    bool http2;
    uint64_t streams;
    struct request *requests;
    size_t request_count;
} http_settings;

/* http_mix.c */

/* Fills http_settings.requests, but for their heads. Returns as a mode's `build` does. */
int http_list_requests(const struct load *load);
const struct request *http_next_request(struct shard *shard);

/* http_request.c */

weft_option_parser http_parse_url;    /* into a struct load */
weft_option_parser http_parse_header; /* adds it to the settings */
bool http_has_name(const char *header, const char *name_and_colon);
bool http_states_length(const struct request *request);
int http_build(struct load *load);

/* http_reply.c */

/* Makes the shard's state, which http_read_reply needs. Returns 0 or -ENOMEM. */
int http_prepare_reader(struct shard *shard);
reply_reader http_read_reply;

/* Whether this part of a body differs from --expect. The parts before it must not have. */
bool http_body_differs(uint64_t offset, const void *data, size_t size);

/* Returns 0 for a whole reply that is good. Otherwise counts the failure, and returns -1. */
int http_judge(struct tally *tally, long status, bool is_head, uint64_t body_size,
               bool body_differs);

/* http2_encode.c and http2.c, which are built if HAVE_NGHTTP2 */

int http2_encode(const struct load *load);
int http2_drive(struct shard *shard);
