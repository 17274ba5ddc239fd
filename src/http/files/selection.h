/* What a request's conditions and ranges select of a file (RFC 9110, 13 and 14). Does no I/O. */
#pragma once

#include "http/core/span.h"

enum { HTTP_MAX_RANGES = 16 };

/* One version of a file. The dates are IMF-fixdates. */
struct version {
    uint64_t size;
    weft_span etag; /* strong, with its quotes */
    weft_span modified;
    weft_span now;
};

struct range {
    uint64_t start;
    uint64_t size;
};

struct selection {
    int status;   /* 200, 206, 304, 412 or 416 */
    size_t count; /* of ranges. With 200 there is one, of the whole */
    struct range ranges[HTTP_MAX_RANGES];
};

void http_select(struct selection *selection, const weft_request *request,
                 const struct version *version);

/*
 * A date in any of the three forms of section 5.6.7, as the number YYYYMMDDhhmmss, or -1. `now`, an
 * IMF-fixdate, gives a two-digit year its century.
 */
int64_t http_date_order(weft_span text, weft_span now);
