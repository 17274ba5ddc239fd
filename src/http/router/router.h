/*
 * A router is a tree with one level for each segment of a path. All of its literal branches are in
 * one hash table, so a step costs the same among ten routes or ten thousand. A path with no
 * parameter is in that table whole as well, and is found with one look-up and no decoding.
 */
#pragma once

#include "base/hash.h"
#include "http/core/span.h"

enum { ROUTE_MAX_PARAMETERS = 16 };

struct route {
    weft_http_handler *handler;
    void *arg;
    weft_span method;         /* empty for every method */
    const struct route *next; /* with the same path */
    size_t parameter_count;
    const char *names[ROUTE_MAX_PARAMETERS];
};

/* A literal branch. Its text's ends are kept as words, which for most is all of it. */
struct route_key {
    const struct route_node *parent; /* for a whole path, the `whole` of its root */
    uint64_t first;
    uint64_t last;
    weft_span text;
};

struct route_node {
    struct route_key key;
    const struct route *routes; /* of the path that ends here */
    const struct route *get;    /* the one of those that takes GET */
    struct route_node *one;     /* the branch for `{name}` */
    struct route_node *rest;    /* and for `{name...}` */
    struct route_node *whole;   /* of a host's root: what its whole paths hang from. Else NULL */
};

struct weft_router {
    struct route_node **slots; /* open addressing, and at most a quarter full */
    size_t mask;
    struct route_node *nodes; /* the first is the root */
    size_t node_count;
    struct route_node *hosts; /* the parent of each host's root, or NULL if no route names one */
    struct route *routes;
    char *text; /* that the routes and keys point into */
};

static inline uint64_t word_at(const char *at, size_t size)
{
    uint64_t word = 0;

    memcpy(&word, at, size);
    return word;
}

HOT_PATH struct route_key route_key_of(const struct route_node *parent, weft_span text)
{
    const char *end = text.data + text.size;

    if (text.size >= 8)
        return (struct route_key){parent, word_at(text.data, 8), word_at(end - 8, 8), text};
    if (text.size >= 4)
        return (struct route_key){parent, word_at(text.data, 4), word_at(end - 4, 4), text};
    if (text.size >= 2)
        return (struct route_key){parent, word_at(text.data, 2), word_at(end - 2, 2), text};
    return (struct route_key){parent, text.size ? word_at(text.data, 1) : 0, 0, text};
}

/* The slot that has the key, or the empty one where it belongs. No client can add a key. */
HOT_PATH struct route_node **router_slot(const weft_router *router, struct route_key key)
{
    uint64_t hash = hash_fold(key.first + (uintptr_t)key.parent + key.text.size, GOLDEN_RATIO);

    for (size_t at = 8; unlikely(at + 8 < key.text.size); at += 8)
        hash = hash_fold(hash ^ word_at(key.text.data + at, 8), GOLDEN_RATIO);
    for (hash = hash_fold(hash ^ key.last, GOLDEN_RATIO);; hash++) {
        struct route_node **slot = &router->slots[hash & router->mask];
        const struct route_key *found = *slot ? &(*slot)->key : NULL;

        if (!found ||
            (found->first == key.first && found->last == key.last &&
             found->text.size == key.text.size && found->parent == key.parent &&
             (key.text.size <= 16 || memcmp(found->text.data, key.text.data, key.text.size) == 0)))
            return slot;
    }
}

/* The route for exactly that method, or NULL. */
static inline const struct route *route_with(const struct route_node *node, weft_span method)
{
    const struct route *route = node->routes;

    while (route && !spans_equal(route->method, method))
        route = route->next;
    return route;
}

/* What the `{name...}` of the request's route took, or NULL if it has none. */
const char *router_rest_of(weft_request *request);
