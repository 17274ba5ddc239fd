/* Setting up a reactor's HTTP state, and giving its spare blocks back. */
#include "http/core/state.h"

#include "net/memory.h"

static bool trim_spares(struct cache *cache, bool all)
{
    struct http_state *state = container_of(cache, struct http_state, cache);

    if (all || !state->spares.recently_given) {
        memory_charge_malloc(state->net, -(ssize_t)state->spares.bytes);
        spares_free(&state->spares);
    }
    if (all)
        codecs_free_spares(state->net);
    state->spares.recently_given = false;
    return http2_allocator_trim(&state->http2, all) || state->spares.count > 0;
}

void http_state_init(struct http_state *state, struct net *net)
{
    *state = (struct http_state){.cache.trim = trim_spares, .net = net};
    http2_allocator_init(&state->http2);
    list_append(&net->caches, &state->cache.link);
    net->reactor->states[HTTP_STATE] = state;
}

void http_state_destroy(struct http_state *state)
{
    list_remove(&state->cache.link);
    codecs_free_spares(state->net);
    spares_free(&state->spares);
    http2_allocator_destroy(&state->http2);
}
