/* Making a router. A function that returns text returns how to mend the pattern, or NULL. */
#include <stdlib.h>
#include <weft/log.h>

#include "http/router/router.h"
#include "os/abi.h"

#define BLANKS " \t\r\n"

enum { MAX_PATTERN = 1024 };

static struct route_node *or_new(weft_router *router, struct route_node **link)
{
    if (!*link)
        *link = &router->nodes[router->node_count++];
    return *link;
}

static struct route_node *literal_branch(weft_router *router, const struct route_node *parent,
                                         weft_span text)
{
    const struct route_key key = route_key_of(parent, text);
    struct route_node *node = or_new(router, router_slot(router, key));

    node->key = key;
    return node;
}

static const char *check_literal(weft_span segment, bool last)
{
    if ((segment.size == 0 && !last) || weft_span_is(segment, ".") || weft_span_is(segment, ".."))
        return "no path has an empty segment, . or ..";
    if (segment.data[0] == ':' || segment.data[0] == '*' ||
        strcspn(segment.data, "{}") < segment.size)
        return "a parameter is a whole segment: {name}, or {name...} for the rest";
    if (strcspn(segment.data, "%?#") < segment.size)
        return "write the path decoded, with no query";
    return NULL;
}

/* `name` is what lies between the braces. A NUL is written after it. */
static const char *add_parameter(weft_router *router, struct route *route, struct route_node **node,
                                 char *name, size_t size, bool last)
{
    const bool takes_rest = size >= 3 && memcmp(name + size - 3, "...", 3) == 0;

    name[size - (takes_rest ? 3 : 0)] = '\0';
    if (!http_is_token(span_of(name)))
        return "name the parameter with letters, digits, _ or -";
    if (takes_rest && !last)
        return "nothing may follow {name...}";
    if (route->parameter_count == ROUTE_MAX_PARAMETERS)
        return "use at most 16 parameters";
    for (size_t i = 0; i < route->parameter_count; i++)
        if (strcmp(route->names[i], name) == 0)
            return "give each parameter a name of its own";
    route->names[route->parameter_count++] = name;
    *node = or_new(router, takes_rest ? &(*node)->rest : &(*node)->one);
    return NULL;
}

static const char *add_path(weft_router *router, struct route *route, struct route_node **node,
                            char *path)
{
    const char *mistake = NULL;

    while (*path && !mistake) {
        char *segment = path + 1;
        const size_t size = strcspn(segment, "/");

        path = segment + size;
        if (size >= 2 && segment[0] == '{' && segment[size - 1] == '}') {
            mistake = add_parameter(router, route, node, segment + 1, size - 2, !*path);
        } else {
            mistake = check_literal((weft_span){segment, size}, !*path);
            *node = literal_branch(router, *node, (weft_span){segment, size});
        }
    }
    return mistake;
}

/* Returns where the host or the path begins. Blanks round either part go, and the method is made
 * upper case. */
static char *take_method(struct route *route, char *pattern)
{
    for (char *end = pattern + strlen(pattern); end > pattern && strchr(BLANKS, end[-1]);)
        *--end = '\0';
    pattern += strspn(pattern, BLANKS);
    route->method = (weft_span){pattern, strcspn(pattern, "/" BLANKS)};
    if (pattern[route->method.size] == '/')
        route->method.size = 0;
    for (size_t i = 0; i < route->method.size; i++)
        if (pattern[i] >= 'a' && pattern[i] <= 'z')
            pattern[i] -= 'a' - 'A';
    pattern += route->method.size;
    return pattern + strspn(pattern, BLANKS);
}

/* A word with no dot is more likely a path that lacks its slash. */
static bool is_plain_host(weft_span host)
{
    if (*host.data == '[')
        return host.data[host.size - 1] == ']' && http_is_host(host);
    return http_is_host(host) && !memchr(host.data, ':', host.size) &&
           !memchr(host.data, '*', host.size) && host.data[host.size - 1] != '.' &&
           (memchr(host.data, '.', host.size) || is_called(host, "localhost"));
}

static struct route_node *root_for(weft_router *router, char *host, size_t size)
{
    if (size == 0)
        return router->nodes;
    for (size_t i = 0; i < size; i++)
        host[i] = http_lower(host[i]);

    struct route_node *root =
        literal_branch(router, or_new(router, &router->hosts), (weft_span){host, size});

    or_new(router, &root->whole);
    return root;
}

/* `pattern` is the router's own copy, which the route and its keys go on pointing into. */
static const char *add_route(weft_router *router, struct route *route, char *pattern)
{
    char *host = take_method(route, pattern);
    char *path = strchrnul(host, '/');
    const size_t host_size = (size_t)(path - host);

    if (!route->handler)
        return "give it a handler";
    if (*path != '/' || (route->method.size > 0 && !http_is_token(route->method)))
        return "write a pattern as /path or METHOD /path";
    if (host_size > 0 && !is_plain_host((weft_span){host, host_size}))
        return "begin the path with /, or with a host that has a dot, and no port or *";
    if (strlen(path) > MAX_PATTERN)
        return "keep the path under 1 KiB";

    struct route_node *root = root_for(router, host, host_size);
    struct route_node *node = root;
    const char *mistake = add_path(router, route, &node, path);

    if (mistake)
        return mistake;
    if (route_with(node, route->method))
        return "an earlier route takes the same requests";
    route->next = node->routes;
    node->routes = route;
    if (weft_span_is(route->method, "GET") || (route->method.size == 0 && !node->get))
        node->get = route;
    if (route->parameter_count == 0) {
        struct route_node *whole = literal_branch(router, root->whole, span_of(path));

        whole->routes = node->routes;
        whole->get = node->get;
    }
    return NULL;
}

/* With room for the most that the patterns could need. */
static weft_router *allocate(const weft_route *routes)
{
    weft_router *router = calloc(1, sizeof *router);
    size_t count = 0;
    size_t nodes = 2;
    size_t text_size = 1;
    size_t slots = 1;

    if (!router)
        return NULL;
    for (; routes[count].pattern; count++, nodes += 3, text_size++)
        for (const char *at = routes[count].pattern; *at; at++, text_size++)
            nodes += *at == '/';
    while (slots < 4 * (nodes - count))
        slots *= 2;
    *router = (weft_router){
        .slots = calloc(slots, sizeof(struct route_node *)),
        .mask = slots - 1,
        .nodes = calloc(nodes, sizeof *router->nodes),
        .node_count = 1,
        .routes = calloc(count + 1, sizeof *router->routes),
        .text = malloc(text_size),
    };
    if (router->slots && router->nodes && router->routes && router->text)
        return router;
    weft_router_free(router);
    return NULL;
}

static int build(weft_router **out, const weft_route *routes)
{
    weft_router *router = allocate(routes);

    if (!router)
        return -ENOMEM;

    char *text = router->text;

    for (size_t i = 0; routes[i].pattern; i++) {
        char *pattern = text;

        text = stpcpy(pattern, routes[i].pattern) + 1;
        router->routes[i] = (struct route){.handler = routes[i].handler, .arg = routes[i].arg};

        const char *mistake = add_route(router, &router->routes[i], pattern);

        if (mistake) {
            weft_log(WEFT_ERROR, WEFT_TEXT("cannot use the route '%s'", routes[i].pattern), "fix",
                     mistake);
            weft_router_free(router);
            return -EINVAL;
        }
    }
    *out = router;
    return 0;
}

void weft_router_free(weft_router *router)
{
    if (!router)
        return;
    free(router->slots);
    free(router->nodes);
    free(router->routes);
    free(router->text);
    free(router);
}

int weft_router_new_sized(weft_router **out, const weft_route *routes, size_t route_size)
{
    weft_route *whole =
        abi_import_array(sizeof *whole, routes, route_size, abi_array_length(routes, route_size));
    const int error = whole ? build(out, whole) : -ENOMEM;

    free(whole);
    return error;
}
