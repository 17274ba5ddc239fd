/* The handle that every reactor may use. Each makes its own pool on its first acquire. */
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>
#include <weft/reactor.h>

#include "net/endpoint.h"
#include "os/abi.h"
#include "reactor/reactor.h"
#include "upstream/conn_pool.h"

struct weft_upstream {
    weft_upstream_config config;
    struct conn_pool *pools[]; /* by reactor */
};

/* Returns NULL, or what was expected instead. */
static const char *check_address(const weft_upstream_config *config)
{
    char names[MAX_NAMES][MAX_NAME_SIZE];

    if (split_names(names, config->address) == 0)
        return "1 to 16 addresses, with commas between them";
    return endpoint_check_list(config->address, false);
}

void upstream_config_free(weft_upstream_config *config)
{
    free((char *)config->address);
    free((char *)config->server_name);
}

static int check_and_copy(weft_upstream_config *to, const weft_upstream_config *from)
{
    const char *expected = from->address ? check_address(from) : NULL;

    if (expected) {
        weft_log(WEFT_ERROR, "a pool's address is not valid", "address", from->address, "expected",
                 expected);
        return -EINVAL;
    }

    const char *mistake = handles_check_config(from);

    if (mistake) {
        weft_log(WEFT_ERROR, "a pool's config is not valid", "cause", mistake);
        return -EINVAL;
    }
    *to = *from;
    to->address = from->address ? strdup(from->address) : NULL;
    to->server_name = from->server_name ? strdup(from->server_name) : NULL;
    if (!to->address == !from->address && !to->server_name == !from->server_name)
        return 0;
    upstream_config_free(to);
    return -ENOMEM;
}

int upstream_config_copy(weft_upstream_config *to, const weft_upstream_config *from)
{
    if (!from->open && !from->close && !from->is_usable)
        return check_and_copy(to, from);
    weft_log(WEFT_ERROR, "the HTTP client cannot use a library's connections", "fix",
             "leave pool.open, pool.close and pool.is_usable unset");
    return -EINVAL;
}

int weft_upstream_new_sized(weft_upstream **out, const weft_upstream_config *config,
                            size_t config_size)
{
    weft_upstream_config given = *IMPORT(weft_upstream_config, config, config_size);
    weft_upstream *upstream =
        calloc(1, sizeof *upstream + weft_reactor_count() * sizeof(struct conn_pool *));

    given.address = given.address ?: "";

    const int error = upstream ? check_and_copy(&upstream->config, &given) : -ENOMEM;

    if (error)
        free(upstream);
    else
        *out = upstream;
    return error;
}

static int close_own_pool(void *argument)
{
    const weft_upstream *upstream = argument;

    conn_pool_close(upstream->pools[weft_reactor_id()]);
    return 0;
}

void weft_upstream_free(weft_upstream *upstream)
{
    if (!upstream)
        return;
    call_on_all_shielded(close_own_pool, upstream);
    upstream_config_free(&upstream->config);
    free(upstream);
}

int weft_upstream_acquire(weft_upstream *upstream, weft_lease **out, const char **why,
                          weft_time deadline)
{
    struct conn_pool **pool = &upstream->pools[weft_reactor_id()];

    if (unlikely(!*pool) && !(*pool = conn_pool_new(&upstream->config)))
        return explain(why, -ENOMEM, NULL);
    return conn_pool_acquire(*pool, out, why, deadline);
}
