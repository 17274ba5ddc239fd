/*
 * One reactor's connections to one service. Only that reactor touches it. It is freed once its
 * owner has closed it and its leases, waiters and two fibers have let go.
 */
#pragma once

#include <weft/resolve.h>
#include <weft/sync.h>
#include <weft/upstream.h>

#include "fiber/wait.h"
#include "tls/serve.h"

enum { MAX_NAMES = 16, MAX_NAME_SIZE = 272, MAX_BACKENDS = WEFT_RESOLVE_MAX };

struct backend {
    struct list link; /* in the pool's `backends`, while its name still gives its address */
    weft_address address;
    unsigned name;
    unsigned references; /* of that list, and of connections */
    unsigned failures;   /* in a row */
    bool reported;       /* as ejected, since it last did well */
    weft_time ejected_until;
};

/* A connection, lent or idle. */
struct pooled {
    weft_lease lease;
    struct conn_pool *pool;
    struct backend *backend;
    struct list link; /* in `idle` */
    weft_time too_old_at;
    weft_time idle_until;
};

/* For a protocol that carries many exchanges on a connection, which keeps its lease throughout. */
struct multiplexing {
    struct list sessions;
    struct list waiters;  /* for room on a session, or for the one that is being made */
    struct list watchers; /* for the pool's close */
    bool connecting;
    bool declined; /* the last new connection did not speak the protocol, or failed */
    bool needs_no_handshake;
};

struct conn_pool {
    struct scheduler *scheduler;
    struct list idle; /* the most recently used is first */
    weft_semaphore leases;
    size_t waiting;
    size_t references;
    bool closed;
    enum alpn_offer alpn_offer;
    weft_fiber *sweeper; /* while connections are idle */

    struct list backends; /* the next to try is first */
    weft_fiber *looker;   /* while names are looked up */
    struct list awaiting_lookup;
    weft_time lookup_began;
    weft_time next_lookup;
    int lookup_error;

    struct multiplexing multiplexing;
    weft_upstream_config config; /* with the defaults filled in */
    unsigned name_count;
    char names[][MAX_NAME_SIZE]; /* and after them the server's name */
};

/*
 * Copies the HTTP client's `from`, with its text. Returns 0 or -ENOMEM, or logs why and returns
 * -EINVAL, as it does for a config with `open`.
 */
int upstream_config_copy(weft_upstream_config *to, const weft_upstream_config *from);
void upstream_config_free(weft_upstream_config *config);

/* NULL without memory. Precondition: weft_upstream_new would take the config. */
struct conn_pool *conn_pool_new(const weft_upstream_config *config);

/* Closes the idle connections, and those that come back. `pool` may be NULL. */
void conn_pool_close(struct conn_pool *pool);

int conn_pool_acquire(struct conn_pool *pool, weft_lease **out, const char **why,
                      weft_time deadline);

void conn_pool_unref(struct conn_pool *pool);

/* Starts one of the pool's own fibers, which must end with conn_pool_unref. */
int conn_pool_spawn(struct conn_pool *pool, weft_fiber **out, int (*function)(void *),
                    const char *name);

/* Returns `error`, and gives the caller its cause: `text`, or if that is NULL the usual words. */
int explain(const char **why, int error, const char *text);

/* In handles.c, for a pool that holds a library's connections. */

/* Returns NULL, or what is wrong with the config's callbacks. */
const char *handles_check_config(const weft_upstream_config *config);

/* Waits for the config's `open`. Returns 0 or its error. */
int handle_open(const struct conn_pool *pool, const struct backend *backend, void **out,
                weft_time deadline);
void handle_close(const struct conn_pool *pool, void *handle);
bool handle_is_usable(const struct conn_pool *pool, void *handle);

/* In backends.c. */

/* Splits an address at its commas. Returns how many names, or 0 if too many or too long. */
unsigned split_names(char names[MAX_NAMES][MAX_NAME_SIZE], const char *address);

/* Whether it goes to weft_connect as it is, with no look-up: `unix:PATH`, or one with a driver. */
bool is_literal_name(const char *name);

/* Begins to look the names up, unless that is under way. */
void backends_refresh(struct conn_pool *pool);

/* Waits for a new connection to the best of them, which takes a reference to its back end. */
int backends_connect(struct conn_pool *pool, struct pooled *pooled, const char **why,
                     weft_time deadline);

void backend_note_failure(struct conn_pool *pool, struct backend *backend);
void backend_unref(struct backend *backend);
void backend_unlist(struct backend *backend);

static inline void backend_note_success(struct backend *backend)
{
    backend->failures = 0;
    backend->reported = false;
}

static inline bool backend_in_use(const struct backend *backend, weft_time now)
{
    return list_linked(&backend->link) && now >= backend->ejected_until;
}
