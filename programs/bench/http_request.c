/* From a URL and options to the bytes of a request. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "config.h"
#include "http.h"

struct http_settings http_settings;

const char *http_parse_url(const char *text, void *target)
{
    static const char *const expected = "a URL such as http://127.0.0.1:8080/plaintext";
    struct load *load = target;
    char *host = http_settings.host;

    load->secure = strncasecmp(text, "https://", 8) == 0;
    if (load->secure || strncasecmp(text, "http://", 7) == 0)
        text += 7 + load->secure;

    const int size = (int)strcspn(text, "/?#");
    const char *colon = memrchr(text, ':', (size_t)size);
    const bool has_port = colon && !memchr(colon, ']', (size_t)(text + size - colon));

    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ')
            return expected;
    weft_format(host, sizeof http_settings.host, "%.*s", size, text);
    weft_format(load->tls_host, sizeof load->tls_host, "%.*s",
                has_port ? (int)(colon - text) : size, text);
    http_settings.path = text + size;

    char address[ADDRESS_SIZE];

    weft_format(address, sizeof address, "%s%s", host,
                has_port       ? ""
                : load->secure ? ":443"
                               : ":80");
    return size == 0 || parse_target_host(address, load) ? expected : NULL;
}

bool http_has_name(const char *header, const char *name_and_colon)
{
    return strncasecmp(header, name_and_colon, strlen(name_and_colon)) == 0;
}

/* RFC 9110, section 5.6.2. */
size_t http_token_size(const char *text)
{
    const char *at = text;

    while (*at && (isalnum((unsigned char)*at) || strchr("!#$%&'*+-.^_`|~", *at)))
        at++;
    return (size_t)(at - text);
}

/* RFC 9110, sections 5.1 and 5.5. */
const char *http_parse_header(const char *text, void *target)
{
    struct http_settings *settings = target;
    const char *at = text + http_token_size(text);

    if (at == text || *at != ':' || strpbrk(at, "\r\n"))
        return "a name, a colon and a value on one line, such as 'Accept: */*'";
    if (http_has_name(text, "Content-Length:") || http_has_name(text, "Transfer-Encoding:"))
        return "a field that does not frame the body, which weft-bench does itself";
    if (settings->header_count == MAX_HEADERS)
        return "at most 64 fields";
    settings->headers[settings->header_count++] = text;
    return NULL;
}

/* RFC 9110, section 8.6. */
bool http_states_length(const struct request *request)
{
    return request->body_size > 0 || strcmp(request->method, "POST") == 0 ||
           strcmp(request->method, "PUT") == 0 || strcmp(request->method, "PATCH") == 0;
}

static void print_head(FILE *text, const struct request *request, bool closes)
{
    const struct http_settings *settings = &http_settings;
    bool has_host = false;

    fprintf(text, "%s %s HTTP/1.1\r\n", request->method, request->path);
    for (size_t i = 0; i < settings->header_count; i++)
        has_host |= http_has_name(settings->headers[i], "Host:");
    if (!has_host)
        fprintf(text, "Host: %s\r\n", settings->host);
    for (size_t i = 0; i < settings->header_count; i++)
        fprintf(text, "%s\r\n", settings->headers[i]);
    if (closes)
        fputs("Connection: close\r\n", text);
    if (http_states_length(request))
        fprintf(text, "Content-Length: %zu\r\n", request->body_size);
    fputs("\r\n", text);
}

static int close_text(FILE *text)
{
    const bool failed = ferror(text);

    return fclose(text) != 0 || failed ? -ENOMEM : 0;
}

static bool asks_to_close(const struct load *load, uint64_t position)
{
    return load->close && position + 1 == load->pipeline;
}

static int build_batch(struct load *load)
{
    const struct request *request = http_settings.requests;
    FILE *text = open_memstream(&load->batch, &load->batch_size);

    if (!text)
        return -ENOMEM;
    for (uint64_t i = 0; i < load->pipeline; i++) {
        print_head(text, request, asks_to_close(load, i));
        if (request->body_size)
            fwrite(request->body, 1, request->body_size, text);
    }
    return close_text(text);
}

static int build_head(struct request *request, bool closes)
{
    struct iovec *head = &request->heads[closes];
    FILE *text = open_memstream((char **)&head->iov_base, &head->iov_len);

    if (!text)
        return -ENOMEM;
    print_head(text, request, closes);
    return close_text(text);
}

static int build_mix(struct load *load)
{
    size_t largest = 0;

    for (size_t i = 0; i < http_settings.request_count; i++) {
        struct request *request = &http_settings.requests[i];

        if (build_head(request, false) < 0 || build_head(request, true) < 0)
            return -ENOMEM;
        largest = MAX(largest, request->heads[true].iov_len + request->body_size);
    }
    http_settings.list_offset = largest * load->pipeline;
    load->batch_size = (largest + sizeof(uint32_t)) * load->pipeline;
    return 0;
}

size_t http_compose(struct shard *shard, char *batch)
{
    char *list = batch + http_settings.list_offset;
    char *at = batch;

    for (uint64_t i = 0; i < shard->load->pipeline; i++) {
        const struct request *request = http_next_request(shard);
        const struct iovec *head = &request->heads[asks_to_close(shard->load, i)];
        const uint32_t index = (uint32_t)(request - http_settings.requests);

        at = mempcpy(at, head->iov_base, head->iov_len);
        if (request->body_size)
            at = mempcpy(at, request->body, request->body_size);
        list = mempcpy(list, &index, sizeof index);
    }
    return (size_t)(at - batch);
}

static int check_body_sizes(const struct load *load)
{
    for (size_t i = 0; i < http_settings.request_count; i++) {
        if (http_settings.requests[i].body_size > MAX_BATCH / load->pipeline) {
            weft_log(WEFT_ERROR, "a body's size times --pipeline may be at most 1GiB", "fix",
                     "lower --pipeline");
            return EXPLAINED;
        }
    }
    return 0;
}

int http_build(struct load *load)
{
    const weft_tls_config config = {.ca_file = http_settings.ca_file,
                                    .protocols = http_settings.http2 ? "h2,http/1.1" : NULL,
                                    .never_resume = http_settings.handshake == FULL_HANDSHAKE};
    int error = load->secure ? weft_tls_client_new(&load->tls, &config) : 0;

    load->close |= http_settings.handshake != ANY_HANDSHAKE;
    if (!error)
        error = http_list_requests(load);
    if (!error)
        error = check_body_sizes(load);
    if (error)
        return error;
#if HAVE_NGHTTP2
    if (http_settings.http2)
        return http2_encode(load);
#endif
    return http_settings.request_count > 1 ? build_mix(load) : build_batch(load);
}
