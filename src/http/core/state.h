/* What HTTP keeps for one reactor. Only that reactor touches it, and the runtime owns it. */
#pragma once

#include "http/core/codec.h"
#include "http/http2/allocator.h"
#include "memory/spares.h"
#include "net/net.h"
#include "os/date.h"

struct http_state {
    struct date_cache date;
    uint64_t gathered_bytes; /* of the request bodies that are held in memory */
    struct spares spares;    /* blocks for those, and for the client's */
    struct codec *spare_codecs[CODEC_KINDS];
    struct ws_registry *websockets; /* NULL while there are none */
    struct http2_allocator http2;
    struct cache cache;
    struct net *net;
};

void http_state_init(struct http_state *state, struct net *net);
void http_state_destroy(struct http_state *state);

static inline struct http_state *http_state_of(const struct net *net)
{
    return net_state(net, HTTP_STATE);
}

/* The value of a Date field, which has DATE_SIZE bytes. */
static inline const char *http_date(const struct net *net)
{
    return date_text(&http_state_of(net)->date, net->scheduler->now);
}
