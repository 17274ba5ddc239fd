/* The requests of a run, and which one to send next. */
#include <stdio.h>
#include <stdlib.h>

#include "http.h"

static char *letters(size_t size)
{
    char *text = malloc(size);

    for (size_t i = 0; text && i < size; i++)
        text[i] = (char)('a' + i % 26);
    return text;
}

int http_list_requests(const struct load *load)
{
    const char *path = http_settings.path;
    struct request *request = calloc(1, sizeof *request);

    if (!request)
        return -ENOMEM;
    http_settings.requests = request;
    http_settings.request_count = 1;
    request->method = load->size ? "POST" : "GET";
    request->body_size = load->size;
    if (load->size && !(request->body = letters(load->size)))
        return -ENOMEM;
    /* A fragment is not sent: RFC 9110, section 7.1. */
    return asprintf(&request->path, "%s%.*s", *path == '/' ? "" : "/", (int)strcspn(path, "#"),
                    path) < 0
               ? -ENOMEM
               : 0;
}

const struct request *http_next_request(struct shard *shard)
{
    return http_settings.requests;
}
