/* A URL that two parsers could read as different hosts is refused. */
#include "http/client/url.h"

#include <arpa/inet.h>
#include <weft/client.h>

static weft_span between(const char *start, const char *end)
{
    return (weft_span){start, (size_t)(end - start)};
}

static bool is_blank(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_name_byte(char c)
{
    return (uint8_t)((c | 0x20) - 'a') <= 'z' - 'a' || (c >= '0' && c <= '9') || c == '-' ||
           c == '.' || c == '_';
}

/* Returns where the host ends, or `start` if there is none. */
static const char *skip_host(const char *start, const char *end)
{
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr ip;
    const char *at = start;

    if (start == end || *start != '[') {
        while (at < end && is_name_byte(*at))
            at++;
        return at;
    }
    at = memchr(start, ']', MIN((size_t)(end - start), sizeof text));
    if (!at)
        return start;
    memcpy(text, start + 1, (size_t)(at - start) - 1);
    return inet_pton(AF_INET6, text, &ip) == 1 ? at + 1 : start;
}

static const char *parse_authority(struct url *url, const char *start, const char *end)
{
    const char *colon = skip_host(start, end);
    uint64_t port = url->secure ? 443 : 80;

    if (memchr(start, '@', (size_t)(end - start)))
        return "the URL has a user name: give an Authorization field instead";
    if (colon == start || colon - start > MAX_HOST_SIZE || (colon < end && *colon != ':'))
        return "the URL's host is not an ASCII name or an IP address";
    if (end - colon > 1 &&
        (!http_parse_decimal(between(colon + 1, end), &port) || port == 0 || port > UINT16_MAX))
        return "the URL's port is not from 1 to 65535";
    url->port = (uint16_t)port;
    url->host = between(start, colon);
    url->authority = between(start, end - colon > 1 ? end : colon);
    return NULL;
}

const char *url_parse(struct url *url, const char *text)
{
    const char *end = text + strlen(text);

    while (is_blank(*text))
        text++;
    while (end > text && is_blank(end[-1]))
        end--;
    if (!http_is_field_text(between(text, end)))
        return "the URL has a control character";

    const char *colon = text + strcspn(text, ":/?#");

    url->secure = false;
    if (strncmp(colon, "://", 3) == 0) {
        url->secure = http_equal_ignoring_case(between(text, colon), span_of("https"));
        if (!url->secure && !http_equal_ignoring_case(between(text, colon), span_of("http")))
            return "the URL is not http or https";
        text = colon + 3;
    }

    const char *path = text + MIN(strcspn(text, "/?#"), (size_t)(end - text));
    const char *fragment = memchr(path, '#', (size_t)(end - path));

    url->target = between(path, fragment ?: end);
    return parse_authority(url, text, path);
}

char *url_put_target(char *at, weft_span target)
{
    if (target.size == 0 || *target.data != '/')
        *at++ = '/';
    for (size_t i = 0; i < target.size; i++) {
        const uint8_t byte = (uint8_t)target.data[i];

        if (likely(byte > ' ' && byte < 0x7f && byte != '"' && byte != '<' && byte != '>')) {
            *at++ = (char)byte;
        } else {
            *at++ = '%';
            *at++ = "0123456789ABCDEF"[byte / 16];
            *at++ = "0123456789ABCDEF"[byte % 16];
        }
    }
    return at;
}

const char *weft_parse_url(const char *text, void *target)
{
    struct url url;

    if (url_parse(&url, text))
        return "an http or https URL with no user name, such as https://example.com/index.html";
    *(const char **)target = text;
    return NULL;
}

const char *weft_parse_origin(const char *text, void *target)
{
    struct url url;

    if (url_parse(&url, text) || url_has_target(&url))
        return "an http or https URL with no path or user name, such as http://127.0.0.1:8080";
    *(const char **)target = text;
    return NULL;
}
