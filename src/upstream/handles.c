/* A library's own connections in a pool: checking and calling `open`, `close` and `is_usable`. */
#include "net/endpoint.h"
#include "upstream/conn_pool.h"

static bool names_a_driver(const char *list)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct endpoint endpoint;

    while (endpoint_take(&list, text))
        if (!endpoint_parse(&endpoint, text) && endpoint.path != PATH_BY_ROUTE)
            return true;
    return false;
}

const char *handles_check_config(const weft_upstream_config *config)
{
    if (!config->open)
        return config->close || config->is_usable ? "close and is_usable need open" : NULL;
    if (!config->close)
        return "open needs close";
    if (config->tls || config->server_name || config->prepare)
        return "tls, server_name and prepare do not apply to what open makes";
    if (names_a_driver(config->address))
        return "kernel: and bypass: do not apply to what open makes";
    return NULL;
}

int handle_open(const struct conn_pool *pool, const struct backend *backend, void **out,
                weft_time deadline)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    const char *name = pool->names[backend->name];
    const char *address =
        is_literal_name(name) ? name : weft_address_format(&backend->address, text);
    const int result = pool->config.open(out, address, pool->config.arg, deadline);

    return MIN(result, 0);
}

/* These two run during a walk of the idle list, so no other fiber may run inside them. */

void handle_close(const struct conn_pool *pool, void *handle)
{
    struct weft_fiber *self = pool->scheduler->running;

    self->callback_depth++;
    pool->config.close(handle, pool->config.arg);
    self->callback_depth--;
}

bool handle_is_usable(const struct conn_pool *pool, void *handle)
{
    struct weft_fiber *self = pool->scheduler->running;

    self->callback_depth++;

    const bool usable = !pool->config.is_usable || pool->config.is_usable(handle, pool->config.arg);

    self->callback_depth--;
    return usable;
}
