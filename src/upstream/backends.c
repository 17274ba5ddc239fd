/* The addresses behind a pool's names: looking them up, picking one, ejecting one that fails. */
#include <stdlib.h>
#include <string.h>
#include <weft/log.h>

#include "tls/serve.h"
#include "upstream/conn_pool.h"

/* The least time between two look-ups that failures bring about. */
#define LOOKUP_RETRY WEFT_SECOND

/* How long a new connection waits for fresh addresses, if there are old ones. */
#define LOOKUP_PATIENCE (250 * WEFT_MILLISECOND)

bool is_literal_name(const char *name)
{
    struct endpoint endpoint;

    return !endpoint_parse(&endpoint, name) &&
           (endpoint.ip.any.sa_family == AF_UNIX || endpoint.path != PATH_BY_ROUTE);
}

unsigned split_names(char names[MAX_NAMES][MAX_NAME_SIZE], const char *address)
{
    char text[ENDPOINT_TEXT_SIZE];
    unsigned count = 0;

    while (endpoint_take(&address, text))
        if (count == MAX_NAMES || !memccpy(names[count++], text, '\0', MAX_NAME_SIZE))
            return 0;
    return count;
}

/* A literal name is its one back end, which has no address. */
static bool is_literal(const struct backend *backend)
{
    return backend->address.any.sa_family == AF_UNSPEC;
}

void backend_unref(struct backend *backend)
{
    if (--backend->references == 0)
        free(backend);
}

void backend_unlist(struct backend *backend)
{
    list_remove(&backend->link);
    backend_unref(backend);
}

static bool address_equal(const weft_address *a, const weft_address *b)
{
    if (a->any.sa_family != b->any.sa_family || a->v4.sin_port != b->v4.sin_port)
        return false;
    return a->any.sa_family == AF_INET6 ? IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr)
                                        : a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
}

/* Returns `count` if it is not among them. */
static size_t index_of(const weft_address *wanted, const weft_address *addresses, size_t count)
{
    size_t i = 0;

    while (i < count && !address_equal(wanted, &addresses[i]))
        i++;
    return i;
}

/* Back ends that stay keep their connections, their failures and their place in the order. */
static int adopt(struct conn_pool *pool, unsigned name, const weft_address *found, size_t count)
{
    bool known[MAX_BACKENDS + 1] = {false};
    size_t listed = 0;

    list_for_each (node, &pool->backends) {
        struct backend *backend = container_of(node, struct backend, link);
        const size_t index = is_literal(backend) && backend->name != name
                                 ? count
                                 : index_of(&backend->address, found, count);

        if (index == count && backend->name == name) {
            backend_unlist(backend);
        } else {
            known[index] = true;
            listed++;
        }
    }
    for (size_t i = 0; i < count && listed < MAX_BACKENDS; i++) {
        if (known[i])
            continue;

        struct backend *backend = malloc(sizeof *backend);

        if (!backend)
            return -ENOMEM;
        *backend = (struct backend){.address = found[i], .name = name, .references = 1};
        list_append(&pool->backends, &backend->link);
        listed++;
    }
    return 0;
}

/* A name that fails keeps its old addresses, which are more use than none. */
static int look_up(void *argument)
{
    struct conn_pool *pool = argument;
    int error = 0;

    for (unsigned name = 0; name < pool->name_count; name++) {
        weft_address found[MAX_BACKENDS] = {0};
        ssize_t result =
            is_literal_name(pool->names[name])
                ? 1
                : weft_resolve(found, MAX_BACKENDS / pool->name_count, pool->names[name],
                               weft_after(pool->config.connect_timeout));

        if (result > 0)
            result = adopt(pool, name, found, (size_t)result);
        error = error ?: (int)result;
    }
    pool->lookup_error = error;
    pool->next_lookup =
        weft_after(MIN(pool->config.lookup_interval, error ? LOOKUP_RETRY : WEFT_FOREVER));
    pool->looker = NULL;
    wake_all(&pool->awaiting_lookup);
    conn_pool_unref(pool);
    return 0;
}

/* In its own fiber, so that it neither delays the caller nor ends with the caller's deadline. */
void backends_refresh(struct conn_pool *pool)
{
    if (pool->looker)
        return;
    pool->lookup_began = pool->scheduler->now;
    if (pool->name_count == 1 && is_literal_name(pool->names[0]))
        pool->lookup_error =
            list_empty(&pool->backends) ? adopt(pool, 0, &(weft_address){0}, 1) : 0;
    else
        pool->lookup_error = conn_pool_spawn(pool, &pool->looker, look_up, "pool look-up");
    if (!pool->lookup_error)
        pool->next_lookup = WEFT_FOREVER;
}

static int await_addresses(struct conn_pool *pool, const char **why, weft_time deadline)
{
    int error = 0;

    if (!list_empty(&pool->backends))
        deadline = MIN(deadline, pool->lookup_began + LOOKUP_PATIENCE);
    if (pool->looker)
        error = wait_on(pool->scheduler, "a name", &pool->awaiting_lookup, deadline);
    if (!list_empty(&pool->backends))
        return 0;
    error = error ?: pool->lookup_error;
    return explain(why, error, error == -ETIMEDOUT ? "the name was not looked up in time" : NULL);
}

static bool has_another_in_use(const struct conn_pool *pool, const struct backend *backend)
{
    list_for_each (node, &pool->backends)
        if (node != &backend->link &&
            backend_in_use(container_of(node, struct backend, link), pool->scheduler->now))
            return true;
    return false;
}

/* Its failures stand when it comes back, so one more ejects it again. The last one never goes. */
void backend_note_failure(struct conn_pool *pool, struct backend *backend)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];

    backend->failures += backend->failures < pool->config.max_failures;
    if (backend->failures < pool->config.max_failures ||
        !backend_in_use(backend, pool->scheduler->now) || !has_another_in_use(pool, backend))
        return;
    backend->ejected_until = time_add(pool->scheduler->now, pool->config.ejection_time);
    pool->scheduler->counters.upstream_ejections++;
    if (backend->reported)
        return;
    backend->reported = true;
    weft_log(WEFT_WARNING, "ejected a failing back end", "name", pool->names[backend->name],
             "address", is_literal(backend) ? NULL : weft_address_format(&backend->address, text));
}

/* The back ends in the order to try them. It holds a reference to each. */
struct lineup {
    struct backend *backends[MAX_BACKENDS];
    weft_address addresses[MAX_BACKENDS];
    size_t count;
    bool has_literal;
};

static void line_up(struct conn_pool *pool, struct lineup *lineup, bool in_use)
{
    list_for_each (node, &pool->backends) {
        struct backend *backend = container_of(node, struct backend, link);

        if (backend_in_use(backend, pool->scheduler->now) == in_use) {
            backend->references++;
            lineup->has_literal |= is_literal(backend);
            lineup->backends[lineup->count] = backend;
            lineup->addresses[lineup->count++] = backend->address;
        }
    }
}

/* Returns the winner's index, or an error. */
static ssize_t race(const struct lineup *lineup, weft_conn **out, weft_time deadline)
{
    weft_conn *conn = NULL;
    weft_address peer = lineup->addresses[0];
    int error = weft_connect_any(&conn, lineup->addresses, lineup->count, deadline);

    if (error)
        return error;
    *out = conn;
    if (lineup->count > 1)
        error = weft_peer_address(conn, &peer);
    return error ?: (ssize_t)(index_of(&peer, lineup->addresses, lineup->count) % lineup->count);
}

static int connect_one(const struct conn_pool *pool, const struct backend *backend,
                       weft_lease *lease, weft_time deadline)
{
    if (pool->config.open)
        return handle_open(pool, backend, &lease->handle, deadline);
    return is_literal(backend) ? weft_connect(&lease->conn, pool->names[backend->name], deadline)
                               : weft_connect_to(&lease->conn, &backend->address, deadline);
}

/*
 * Literal names and calls of `open` cannot race, so each back end has a share of the time. Returns
 * as `race` does.
 */
static ssize_t try_in_order(const struct conn_pool *pool, const struct lineup *lineup,
                            weft_lease *lease, weft_time deadline)
{
    int error = -ENXIO;

    for (size_t i = 0; i < lineup->count && error != -ECANCELED; i++) {
        const weft_time now = pool->scheduler->now;
        const weft_time until = now + (deadline - now) / (weft_time)(lineup->count - i);

        error = connect_one(pool, lineup->backends[i], lease, until);
        if (!error)
            return (ssize_t)i;
    }
    return error;
}

/* Each goes first in its turn. Those that are ejected come last, in case all the others fail. */
static int dial(struct conn_pool *pool, struct pooled *pooled, weft_time deadline)
{
    struct lineup lineup = {.count = 0};

    line_up(pool, &lineup, true);

    const size_t in_use_count = lineup.count;

    line_up(pool, &lineup, false);
    if (lineup.count == 0)
        return -ENXIO;
    list_remove(&lineup.backends[0]->link);
    list_append(&pool->backends, &lineup.backends[0]->link);

    const ssize_t winner = lineup.has_literal || pool->config.open
                               ? try_in_order(pool, &lineup, &pooled->lease, deadline)
                               : race(&lineup, &pooled->lease.conn, deadline);

    if (winner >= 0) {
        pooled->backend = lineup.backends[winner];
        /* Only if it was the last resort: it may have been ejected since the race began. */
        if ((size_t)winner >= in_use_count)
            pooled->backend->ejected_until = 0;
    }
    for (size_t i = 0; i < lineup.count; i++) {
        if ((ssize_t)i < winner)
            backend_note_failure(pool, lineup.backends[i]);
        if ((ssize_t)i != winner)
            backend_unref(lineup.backends[i]);
    }
    return (int)MIN(winner, 0);
}

static int secure(const struct conn_pool *pool, struct pooled *pooled, const char **why,
                  weft_time deadline)
{
    char text[INET6_ADDRSTRLEN];
    struct endpoint to;

    endpoint_parse(&to, pool->names[pooled->backend->name]);

    const int error = tls_start(pooled->lease.conn, pool->config.tls,
                                pool->config.server_name ?: tls_host_of(&to, text),
                                pool->alpn_offer, why, deadline);

    if (error) {
        weft_abort(pooled->lease.conn);
        pooled->lease.conn = NULL;
    }
    return error;
}

static int make_ready(const struct conn_pool *pool, struct pooled *pooled, const char **why,
                      weft_time deadline)
{
    int error = pool->config.tls ? secure(pool, pooled, why, deadline) : 0;

    if (error || !pool->config.prepare)
        return error;
    error = pool->config.prepare(pooled->lease.conn, pool->config.arg, deadline);
    return error < 0 ? explain(why, error, "a new connection could not be prepared") : 0;
}

int backends_connect(struct conn_pool *pool, struct pooled *pooled, const char **why,
                     weft_time deadline)
{
    int error = await_addresses(pool, why, deadline);

    if (error)
        return error;
    error = dial(pool, pooled, deadline);
    if (error) {
        /* The service may have moved. */
        if (error != -ECANCELED)
            pool->next_lookup = MIN(pool->next_lookup, pool->lookup_began + LOOKUP_RETRY);
        return explain(why, error, error == -ETIMEDOUT ? "no connection was made in time" : NULL);
    }
    error = make_ready(pool, pooled, why, deadline);
    if (error && error != -ECANCELED)
        backend_note_failure(pool, pooled->backend);
    return error;
}
