/* HTTP requests and the checking of replies, for the modes `http` and `hold`. */
#pragma once

#include "clients.h"

enum { MAX_HEADERS = 64, MAX_STREAMS = 1024, REQUEST_FORMS = 4 };

enum handshake { ANY_HANDSHAKE, FULL_HANDSHAKE, RESUMED_HANDSHAKE };

/* It lasts until the process ends. */
struct request {
    char *method;
    char *path; /* with the query */
    const char *body;
    size_t body_size;
    bool is_head;
    double weight;
    uint64_t last_draw; /* it is chosen for the draws above the last request's, and up to this */
    /*
     * HTTP/1.1, in a mix: by whether it asks to close the connection. HTTP/2: by enum block_form.
     */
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
    enum handshake handshake;
    const char *method;        /* NULL for GET, or for POST if there is a body */
    const char *body_file;     /* or NULL */
    const char *requests_file; /* or NULL */
    struct request *requests;  /* more than one are a mix */
    size_t request_count;
    size_t list_offset; /* in a mix's batch, of each request's index, as a uint32_t */
} http_settings;

/* http_mix.c */

weft_option_parser http_parse_method; /* into a const char *, in the case that it was given in */

/*
 * Adds to http_settings.requests, and copies the texts. `method` is as in the settings. The body
 * is not copied. Returns 0 or -ENOMEM.
 */
int http_add_request(double weight, const char *method, const char *path, struct iovec body);

/* Fills http_settings.requests, but for their heads. Returns as a mode's `build` does. */
int http_list_requests(const struct load *load);
const struct request *http_next_request(struct shard *shard);

/* http_files.c. These block, and return as a mode's `build` does. */

/* The caller must free body->iov_base. */
int http_read_body(const char *path, struct iovec *body);
int http_read_requests(const char *path, bool secure);

/* http_request.c */

weft_option_parser http_parse_url;    /* into a struct load */
weft_option_parser http_parse_header; /* adds it to the settings */
/* How many of the first characters may be in a method or a field's name. */
size_t http_token_size(const char *text);
bool http_has_name(const char *header, const char *name_and_colon);
bool http_states_length(const struct request *request);
int http_build(struct load *load);

/* The `compose` of a mix, whose reader is http_read_mixed_reply. */
size_t http_compose(struct shard *shard, char *batch);

/* http_reply.c */

/* Makes the shard's state, which http_read_reply needs. Returns 0 or -ENOMEM. */
int http_prepare_reader(struct shard *shard);
reply_reader http_read_reply;
reply_reader http_read_mixed_reply;

/* Whether this part of a body differs from --expect. The parts before it must not have. */
bool http_body_differs(uint64_t offset, const void *data, size_t size);

/* Returns 0 for a whole reply that is good. Otherwise counts the failure, and returns -1. */
int http_judge(struct tally *tally, const struct request *request, long status, uint64_t body_size,
               bool body_differs);

/* http2_encode.c and http2.c, which are built if HAVE_NGHTTP2 */

int http2_encode(const struct load *load);
int http2_drive(struct shard *shard);
