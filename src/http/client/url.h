/* http and https URLs (RFC 9110, section 4.2), as people type them. */
#pragma once

#include "http/http1/parser.h"

enum { MAX_HOST_SIZE = 255 };

/* It points into the text. */
struct url {
    bool secure;
    uint16_t port;
    weft_span host;      /* an IPv6 address keeps its brackets */
    weft_span authority; /* the host, and the port if that was given */
    weft_span target;    /* the path and the query, perhaps empty and not yet escaped */
};

/* With no scheme it is http. Returns NULL, or what is wrong with it. */
const char *url_parse(struct url *url, const char *text);

static inline bool url_has_target(const struct url *url)
{
    return url->target.size > 0 && !weft_span_is(url->target, "/");
}

static inline size_t url_target_room(weft_span target)
{
    return strlen("/") + strlen("%20") * target.size;
}

/* Writes a target for a request line, escaping what may not be in one. Returns where it ended. */
char *url_put_target(char *at, weft_span target);
