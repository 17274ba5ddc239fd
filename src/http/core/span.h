/* Comparing spans. */
#pragma once

#include "http/http1/parser.h"

static inline bool spans_equal(weft_span a, weft_span b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

/* In any letter case. Most differ in size, and cost no call. */
static inline bool is_called(weft_span text, const char *name)
{
    return text.size == strlen(name) && http_equal_ignoring_case(text, span_of(name));
}
