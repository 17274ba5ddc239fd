/* Finding a request's route. */
#include "http/router/router.h"

#include "http/core/compose.h"
#include "http/core/exchange.h"
#include "http/core/target.h"

/* It lives on the stack, while the route's handler runs. */
struct route_match {
    const struct route *route;
    char *values[ROUTE_MAX_PARAMETERS];
    bool takes_rest; /* by its last value */
};

struct search {
    const weft_router *router;
    weft_span method;
    char *end; /* of the segments */
    struct route_match match;
    size_t allowed_size;
    char allowed[512]; /* the methods that would have matched */
};

static inline const struct route *route_for(const struct route_node *node, weft_span method)
{
    if (likely(weft_span_is(method, "GET")))
        return node->get;

    const struct route *route = route_with(node, method);

    if (route)
        return route;
    return weft_span_is(method, "HEAD") ? node->get : route_with(node, span_of(""));
}

static void allow(struct search *search, weft_span method)
{
    char *at = search->allowed + search->allowed_size;

    if (strlen(", ") + method.size > sizeof search->allowed - search->allowed_size ||
        http_list_has((weft_span){search->allowed, search->allowed_size}, method))
        return;
    if (search->allowed_size > 0)
        at = put_text(at, ", ");
    search->allowed_size = (size_t)(put(at, method) - search->allowed);
}

/* Oldest first, which is last in the list. */
static void allow_all(struct search *search, const struct route *route)
{
    if (!route)
        return;
    allow_all(search, route->next);
    allow(search, route->method);
    if (weft_span_is(route->method, "GET"))
        allow(search, span_of("HEAD"));
}

static bool arrive(struct search *search, const struct route_node *node)
{
    search->match.route = route_for(node, search->method);
    if (!search->match.route)
        allow_all(search, node->routes);
    return search->match.route;
}

/*
 * Tries the literal branch, then `{name}`, then `{name...}`. No node is visited twice, and the
 * depth is at most a pattern's. `taken` is how many parameters lie behind.
 */
static bool descend(struct search *search, const struct route_node *node, char *segment,
                    size_t taken)
{
    if (segment == search->end)
        return arrive(search, node);

    const weft_span text = span_of(segment);
    const struct route_node *literal = *router_slot(search->router, route_key_of(node, text));
    const struct segments rest = {segment, search->end};
    char *next = segment + text.size + 1;

    if (literal && descend(search, literal, next, taken))
        return true;
    if (node->one && text.size > 0 && descend(search, node->one, next, taken + 1)) {
        search->match.values[taken] = segment;
        return true;
    }
    if (!node->rest || !segments_can_join(rest) || !arrive(search, node->rest))
        return false;
    segments_join(rest);
    search->match.values[taken] = segment;
    search->match.takes_rest = true;
    return true;
}

static int turn_away(weft_request *request, const struct search *search)
{
    if (search->allowed_size == 0)
        return weft_http_reply_status(request, 404);
    weft_http_add_field(
        request, (weft_http_field){span_of("Allow"), {search->allowed, search->allowed_size}});
    return weft_http_reply_status(request, 405);
}

/* The root of the routes that name the request's host, or NULL. */
static const struct route_node *host_root(const weft_request *request, const weft_router *router)
{
    const weft_span field = weft_http_header(request, "Host");
    char host[256];
    size_t size = 0;

    if (!router->hosts || field.size == 0 || field.size > sizeof host)
        return NULL;
    for (bool bracketed = false; size < field.size && (bracketed || field.data[size] != ':');
         size++) {
        host[size] = http_lower(field.data[size]);
        bracketed = host[size] == '[' || (bracketed && host[size] != ']');
    }
    size -= size > 0 && host[size - 1] == '.';
    return *router_slot(router, route_key_of(router->hosts, (weft_span){host, size}));
}

SLOW_PATH static int route_by_segments(weft_request *request, const weft_router *router,
                                       const struct route_node *host)
{
    struct exchange *exchange = exchange_of(request);
    char *decoded = exchange_alloc(exchange, request->path.size);
    struct segments segments;
    struct search search;

    if (!decoded)
        return -ENOMEM;
    /* `OPTIONS *` asks about the server, and no route (RFC 9110, section 9.3.7). */
    if (weft_span_is(request->path, "*"))
        return weft_http_reply(request, 200, NULL, NULL, 0);
    if (!segments_decode(&segments, request->path, decoded))
        return weft_http_reply_status(request, 400);
    search.router = router;
    search.method = request->method;
    search.end = segments.end;
    search.match.takes_rest = false;
    search.allowed_size = 0;
    if (!(host && descend(&search, host, segments.start, 0)) &&
        !descend(&search, router->nodes, segments.start, 0))
        return turn_away(request, &search);

    const struct route_match *outer = exchange->extras.match;

    exchange->extras.match = &search.match;

    const int result = search.match.route->handler(request, search.match.route->arg);

    exchange->extras.match = outer;
    return result;
}

int weft_http_route(weft_request *request, void *router)
{
    const struct route_node *host =
        unlikely(((const weft_router *)router)->hosts) ? host_root(request, router) : NULL;
    const struct route_node *node =
        *router_slot(router, route_key_of(host ? host->whole : NULL, request->path));
    const struct route *route = node ? route_for(node, request->method) : NULL;

    return likely(route) ? route->handler(request, route->arg)
                         : route_by_segments(request, router, host);
}

const char *weft_http_param(weft_request *request, const char *name)
{
    const struct route_match *match = exchange_extras(exchange_of(request))->match;

    for (size_t i = 0; match && i < match->route->parameter_count; i++)
        if (strcmp(match->route->names[i], name) == 0)
            return match->values[i];
    return NULL;
}

const char *router_rest_of(weft_request *request)
{
    const struct route_match *match = exchange_extras(exchange_of(request))->match;

    return match && match->takes_rest ? match->values[match->route->parameter_count - 1] : NULL;
}

int weft_http_serve_routes_sized(const char *address, const weft_route *routes, size_t route_size)
{
    weft_router *router;
    int error = weft_router_new_sized(&router, routes, route_size);

    if (error)
        return error;
    error = weft_http_serve(address, weft_http_route, router);
    weft_router_free(router);
    return error;
}
