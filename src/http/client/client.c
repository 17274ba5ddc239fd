/* A client's pools: on each reactor, one for each origin that it has lately used. */
#include <search.h>
#include <stdlib.h>
#include <weft/log.h>
#include <weft/reactor.h>

#include "http/client/fetch.h"
#include "http/core/compose.h"
#include "os/abi.h"
#include "reactor/reactor.h"

/* A key is `s` or `-`, for whether it is secure, and then `host:port` in lower case. */
enum { KEY_SIZE = sizeof "s:65535" + MAX_HOST_SIZE };

struct origin {
    struct list link; /* in `by_use` */
    struct conn_pool *pool;
    char key[];
};

/* One reactor's, which alone touches it. */
struct origins {
    void *keys;         /* a tree, for tsearch */
    struct list by_use; /* the least recently used is first */
    size_t count;
    weft_mutex making_tls;
    weft_tls *default_tls;
};

struct weft_client {
    weft_client_config config;
    struct origins *origins[]; /* by reactor */
};

int weft_client_new_sized(weft_client **out, const weft_client_config *config, size_t config_size,
                          size_t pool_size)
{
    weft_client_config given = {0};

    if (config)
        abi_import_nested(&given, sizeof given, sizeof given.pool, config, config_size, pool_size);
    if (given.prior_knowledge && (given.only_http1 || !HAVE_NGHTTP2)) {
        weft_log(WEFT_ERROR, "a client cannot have prior_knowledge of HTTP/2", "cause",
                 given.only_http1 ? "it is only_http1" : "Weft was built without nghttp2");
        return given.only_http1 ? -EINVAL : -ENOTSUP;
    }

    weft_client *client =
        calloc(1, sizeof *client + weft_reactor_count() * sizeof(struct origins *));
    const int error = client ? upstream_config_copy(&client->config.pool, &given.pool) : -ENOMEM;

    if (error) {
        free(client);
        return error;
    }
    client->config.max_origins = given.max_origins ?: 1024;
    client->config.max_body_size = given.max_body_size ?: 16 * MIB;
    client->config.only_http1 = given.only_http1 || !HAVE_NGHTTP2;
    client->config.prior_knowledge = given.prior_knowledge;
    *out = client;
    return 0;
}

uint64_t client_max_body_size(const weft_client *client)
{
    return client->config.max_body_size;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void forget_oldest(struct origins *origins)
{
    struct origin *origin = list_pop(&origins->by_use, struct origin, link);

    tdelete(origin->key, &origins->keys, compare_keys);
    origins->count--;
    conn_pool_close(origin->pool);
    free(origin);
}

static int close_own_origins(void *argument)
{
    const weft_client *client = argument;
    struct origins *origins = client->origins[weft_reactor_id()];

    if (!origins)
        return 0;
    while (origins->count > 0)
        forget_oldest(origins);
    weft_tls_free(origins->default_tls);
    free(origins);
    return 0;
}

void weft_client_free(weft_client *client)
{
    if (!client)
        return;
    call_on_all_shielded(close_own_origins, client);
    upstream_config_free(&client->config.pool);
    free(client);
}

/* Reading the system's list is slow, so a client that never meets https does not. */
static int make_default_tls(struct origins *origins, const char **why, weft_time deadline)
{
    int error = weft_mutex_lock(&origins->making_tls, deadline);

    if (!error) {
        if (!origins->default_tls)
            error = weft_tls_client_new(&origins->default_tls, NULL);
        weft_mutex_unlock(&origins->making_tls);
    }
    return error ? explain(why, error, "the system's certificates were not read") : 0;
}

static struct conn_pool *pool_for(const weft_client *client, const struct origins *origins,
                                  const struct url *url, const char *key)
{
    weft_upstream_config config = client->config.pool;
    const size_t bracket = *url->host.data == '[';
    char host[MAX_HOST_SIZE + 1];

    weft_format(host, sizeof host, "%.*s", (int)(url->host.size - 2 * bracket), key + 1 + bracket);
    config.address = config.address ?: key + 1;
    config.server_name = config.server_name ?: host;
    config.tls = url->secure ? config.tls ?: origins->default_tls : NULL;

    struct conn_pool *pool = conn_pool_new(&config);

    if (!pool)
        return NULL;
    pool->multiplexing.needs_no_handshake = !url->secure && client->config.prior_knowledge;
    pool->alpn_offer = !client->config.only_http1 && (url->secure || client->config.prior_knowledge)
                           ? ALPN_HTTP
                           : ALPN_HTTP1;
    return pool;
}

static struct origin *add_origin(const weft_client *client, struct origins *origins,
                                 const struct url *url, const char *key)
{
    struct origin *origin = malloc(sizeof *origin + strlen(key) + 1);

    if (!origin)
        return NULL;
    origin->pool = pool_for(client, origins, url, key);
    memcpy(origin->key, key, strlen(key) + 1);
    if (!origin->pool || !tsearch(origin->key, &origins->keys, compare_keys)) {
        conn_pool_close(origin->pool);
        free(origin);
        return NULL;
    }
    list_init(&origin->link);
    if (origins->count++ == client->config.max_origins)
        forget_oldest(origins);
    return origin;
}

static struct origin *origin_of(const weft_client *client, struct origins *origins,
                                const struct url *url)
{
    char key[KEY_SIZE];
    char *at = key;

    *at++ = url->secure ? 's' : '-';
    for (size_t i = 0; i < url->host.size; i++)
        *at++ = http_lower(url->host.data[i]);
    *put_number(put_text(at, ":"), url->port) = '\0';

    char *const *found = tfind(key, &origins->keys, compare_keys);

    return likely(found) ? container_of(*found, struct origin, key)
                         : add_origin(client, origins, url, key);
}

int client_acquire(weft_client *client, const struct url *url, struct fetch *fetch,
                   weft_time deadline)
{
    const char **why = fetch->why;
    struct origins **own = &client->origins[weft_reactor_id()];

    /* With its port, it would be taken for the path of a socket. */
    if (unlikely(url->host.size == strlen("unix")) && !client->config.pool.address &&
        http_equal_ignoring_case(url->host, span_of("unix")))
        return explain(why, -EINVAL, "a URL cannot name a Unix socket: give pool.address");
    if (unlikely(!*own)) {
        if (!(*own = calloc(1, sizeof **own)))
            return explain(why, -ENOMEM, NULL);
        list_init(&(*own)->by_use);
    }
    if (url->secure && unlikely(!client->config.pool.tls && !(*own)->default_tls)) {
        const int error = make_default_tls(*own, why, deadline);

        if (error)
            return error;
    }

    struct origin *origin = origin_of(client, *own, url);

    if (unlikely(!origin))
        return explain(why, -ENOMEM, NULL);
    list_remove(&origin->link);
    list_append(&(*own)->by_use, &origin->link);
    fetch->pool = origin->pool;
    fetch->secure = url->secure;
    return HAVE_NGHTTP2 && origin->pool->alpn_offer == ALPN_HTTP
               ? multiplex_acquire(origin->pool, fetch, why, deadline)
               : conn_pool_acquire(origin->pool, &fetch->lease, why, deadline);
}
