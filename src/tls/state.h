/* What TLS keeps for one reactor. Only that reactor touches it, and the runtime owns it. */
#pragma once

#include <weft/server.h>

#include "net/net.h"
#include "tls/handshake_queue.h"

struct tls_state {
    struct handshake_queue handshakes;
    weft_time next_failure_log;
    weft_handler *http_handler; /* ALPN offers only HTTP on the connections that it serves */
};

static inline void tls_state_init(struct tls_state *state, struct net *net,
                                  weft_handler *http_handler)
{
    *state = (struct tls_state){.http_handler = http_handler};
    handshake_queue_init(&state->handshakes, net->reactor);
    net->reactor->states[TLS_STATE] = state;
}

static inline void tls_state_destroy(struct tls_state *state)
{
    timer_cancel(&state->handshakes.timer);
}

static inline struct tls_state *tls_state_of(const struct net *net)
{
    return net_state(net, TLS_STATE);
}
