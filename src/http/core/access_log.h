/* The access log: one line for each reply. */
#pragma once

#include "http/core/exchange.h"

enum { ACCESS_LOG_ADDED_FIELDS = 16 };

/* What must be noted before the handler runs: a connection that is reset has no peer. */
struct access {
    weft_time start;
    weft_address peer;
    bool has_peer;
};

struct access access_begin(const struct exchange *exchange);
void access_log(const struct access *access, const struct exchange *exchange);
