/* The requests of a run, and which one to send next. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/pool.h>

#include "http.h"

/* 2^64 over the golden ratio. Its multiples spread evenly, so a short run keeps the weights too. */
#define DRAW_STEP UINT64_C(0x9e3779b97f4a7c15)

const char *http_parse_method(const char *text, void *target)
{
    *(const char **)target = text;
    if (!isalpha((unsigned char)*text) || text[http_token_size(text)] != '\0')
        return "a method, such as PUT";
    return strcasecmp(text, "CONNECT") == 0 ? "a method other than CONNECT" : NULL;
}

static char *in_capitals(const char *text)
{
    char *copy = strdup(text);

    for (char *at = copy; at && *at; at++)
        *at = (char)toupper(*at);
    return copy;
}

/* It starts with a slash, is ASCII, and has no fragment: RFC 9110, sections 4.1 and 7.1. */
static char *as_target(const char *path)
{
    char *target = malloc(3 * strlen(path) + 2);
    char *at = target;

    if (!target)
        return NULL;
    if (*path != '/')
        *at++ = '/';
    for (; *path && *path != '#'; path++) {
        if (isgraph((unsigned char)*path))
            *at++ = *path;
        else
            at += sprintf(at, "%%%02X", (unsigned char)*path);
    }
    *at = '\0';
    return target;
}

int http_add_request(double weight, const char *method, const char *path, struct iovec body)
{
    static size_t room;
    struct http_settings *settings = &http_settings;

    if (settings->request_count == room) {
        struct request *more = reallocarray(settings->requests, 2 * room + 1, sizeof *more);

        if (!more)
            return -ENOMEM;
        settings->requests = more;
        room = 2 * room + 1;
    }

    struct request *request = &settings->requests[settings->request_count++];

    if (!method)
        method = body.iov_base ? "POST" : "GET";
    *request = (struct request){.method = in_capitals(method),
                                .path = as_target(path),
                                .body = body.iov_base,
                                .body_size = body.iov_len,
                                .is_head = strcasecmp(method, "HEAD") == 0,
                                .weight = weight};
    return request->method && request->path ? 0 : -ENOMEM;
}

static int make_letters(size_t size, struct iovec *body)
{
    char *text = malloc(size);

    if (!text)
        return -ENOMEM;
    for (size_t i = 0; i < size; i++)
        text[i] = (char)('a' + i % 26);
    *body = (struct iovec){text, size};
    return 0;
}

static int list_requests(void *argument)
{
    static struct iovec body;
    const struct load *load = argument;
    int error = 0;

    if (http_settings.requests_file)
        return http_read_requests(http_settings.requests_file, load->secure);
    if (http_settings.body_file)
        error = http_read_body(http_settings.body_file, &body);
    else if (load->size)
        error = make_letters(load->size, &body);
    return error ? error : http_add_request(1, http_settings.method, http_settings.path, body);
}

static void share_out_draws(struct request *requests, size_t count)
{
    double total = 0;
    double so_far = 0;

    for (size_t i = 0; i < count; i++)
        total += requests[i].weight;
    for (size_t i = 0; i < count; i++) {
        so_far += requests[i].weight;
        requests[i].last_draw = so_far < total ? (uint64_t)(so_far / total * 0x1p64) : UINT64_MAX;
    }
}

int http_list_requests(const struct load *load)
{
    int result = 0;
    const int error = weft_offload(list_requests, (void *)load, &result, WEFT_FOREVER);

    if (error || result)
        return error ? error : result;
    share_out_draws(http_settings.requests, http_settings.request_count);
    return 0;
}

const struct request *http_next_request(struct shard *shard)
{
    const struct request *first = http_settings.requests;
    const struct request *last = first + http_settings.request_count - 1;

    if (first == last)
        return first;

    /* Each reactor starts far from the others in the sequence. */
    const uint64_t draw = (++shard->draws + ((uint64_t)weft_reactor_id() << 40)) * DRAW_STEP;

    while (first < last) {
        const struct request *middle = first + (last - first) / 2;

        if (draw <= middle->last_draw)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}
