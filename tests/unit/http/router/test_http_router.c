/* Routes, and the decoding of paths and queries. */
#include "http/core/target.h"
#include "unit/http/dialogue.h"

/* Replies with the route's `arg`, and its parameters. */
static int describe(weft_request *request, void *label)
{
    char text[1024];
    int size = snprintf(text, sizeof text, "%s", (const char *)label);

    for (char name[] = "a"; name[0] <= 'd'; name[0]++)
        if (weft_http_param(request, name))
            size += snprintf(text + size, sizeof text - (size_t)size, " %s=%s", name,
                             weft_http_param(request, name));
    return reply_text(request, text);
}

#define ROUTE(pattern)                                                                             \
    {                                                                                              \
        pattern, describe, (void *)(pattern)                                                       \
    }

/* `line` is a method and a target. */
static const char *body_for(weft_http_handler *handler, void *arg, const char *line)
{
    static char request[8 * KIB];
    const char *reply =
        ask(handler, arg, weft_format(request, sizeof request, "%s" FIELDS "\r\n", line));

    REQUIRE(strstr(reply, "\r\n\r\n"));
    return strstr(reply, "\r\n\r\n") + 4;
}

static void check_cases(weft_http_handler *handler, void *arg, const char *const (*cases)[2])
{
    for (; (*cases)[0]; cases++)
        assert_string_equal(body_for(handler, arg, (*cases)[0]), (*cases)[1]);
}

TEST(the_most_exact_route_is_taken)
{
    const weft_route routes[] = {ROUTE("GET /files/{a...}"),
                                 ROUTE("GET /users/{a}"),
                                 ROUTE("GET /users/me"),
                                 ROUTE("PUT /users/{b}"),
                                 ROUTE("/users/{a}/x/{b}"),
                                 ROUTE("GET /users/me/y"),
                                 ROUTE("/any"),
                                 ROUTE("POST /any"),
                                 ROUTE("GET /"),
                                 ROUTE("GET /dir/"),
                                 ROUTE(" get\t/caf\xc3\xa9 au lait \n"),
                                 {NULL}};
    const char *const cases[][2] = {{"GET /", "GET /"},
                                    {"GET http://other", "GET /"},
                                    {"GET /users/me", "GET /users/me"},
                                    {"GET HTTP://other:80/users/me?q", "GET /users/me"},
                                    {"GET //users/./7/../%6De", "GET /users/me"},
                                    {"GET /users/a%20b+c%2Fd", "GET /users/{a} a=a b+c/d"},
                                    {"PUT /users/me", "PUT /users/{b} b=me"},
                                    {"DELETE /users/me/x/2", "/users/{a}/x/{b} a=me b=2"},
                                    {"GET /files/", "GET /files/{a...} a="},
                                    {"GET /files/x//y/", "GET /files/{a...} a=x/y/"},
                                    {"GET /files/x/..", "GET /files/{a...} a="},
                                    {"GET /any", "/any"},
                                    {"POST /any", "POST /any"},
                                    {"GET /dir/", "GET /dir/"},
                                    {"GET /caf%C3%a9%20au%20lait", " get\t/caf\xc3\xa9 au lait \n"},
                                    {"OPTIONS *", ""},
                                    {"GET /dir", "404 Not Found\n"},
                                    {"GET /users/", "404 Not Found\n"},
                                    {"GET /Users/me", "404 Not Found\n"},
                                    {"GET /users%2Fme", "404 Not Found\n"},
                                    {"GET /files/..%2f..%2fsecret", "404 Not Found\n"},
                                    {"GET /<script>", "404 Not Found\n"},
                                    {"GET /files/%2e%2E/../secret", "400 Bad Request\n"},
                                    {"GET /users/a%00", "400 Bad Request\n"},
                                    {"GET /users/%4", "400 Bad Request\n"},
                                    {"GET /users/%zz", "400 Bad Request\n"},
                                    {NULL}};
    weft_router *router;

    assert_int_equal(weft_router_new(&router, routes), 0);
    check_cases(weft_http_route, router, cases);
    assert_string_equal(ask(weft_http_route, router, "HEAD /users/me" FIELDS "\r\n"),
                        OK "Content-Length: 13\r\n\r\n");
    assert_string_equal(ask(weft_http_route, router, "POST /users/me" FIELDS "\r\n"),
                        "HTTP/1.1 405 Method Not Allowed\r\nContent-Type: text/plain\r\n"
                        "Allow: GET, HEAD, PUT\r\nContent-Length: 23\r\n\r\n"
                        "405 Method Not Allowed\n");
    weft_router_free(router);
}

TEST(a_route_that_names_the_host_is_taken_before_those_that_do_not)
{
    const weft_route routes[] = {ROUTE("/x"),
                                 ROUTE("/only"),
                                 ROUTE("/y/z"),
                                 ROUTE("GET  API.example/x"),
                                 ROUTE("api.example/y/{a}"),
                                 ROUTE("[::1]/x"),
                                 ROUTE("POST localhost/post"),
                                 {NULL}};
    const char *const cases[][2] = {{"GET /x", "/x"},
                                    {"GET http://api.example/x", "GET  API.example/x"},
                                    {"GET http://Api.Example.:8080/./x", "GET  API.example/x"},
                                    {"PUT http://api.example/x", "/x"},
                                    {"GET http://api.example/y/z", "api.example/y/{a} a=z"},
                                    {"GET http://api.example/only", "/only"},
                                    {"GET http://www.api.example/y/z", "/y/z"},
                                    {"GET http://[::1]:80/x", "[::1]/x"},
                                    {"GET http://localhost/post", "405 Method Not Allowed\n"},
                                    {"POST /post", "404 Not Found\n"},
                                    {NULL}};
    weft_router *router;

    assert_int_equal(weft_router_new(&router, routes), 0);
    check_cases(weft_http_route, router, cases);
    weft_router_free(router);
}

TEST(a_wrong_or_repeated_pattern_is_refused)
{
    const char *const patterns[] = {
        "",
        "GET",
        "users",
        "users/{a}",
        "a.example",
        "a.example:80/",
        "*.example/",
        "GET POST a.example/",
        "G(T /",
        "/a//b",
        "/a/..",
        "/users/:id",
        "/files/*",
        "/{}",
        "/{a",
        "/x{a}",
        "/{a}{b}",
        "/{a}/{a}",
        "/{a...}/b",
        "/a%20b",
        "/a?b",
        "get /taken/{b}",
        "/{a}/{b}/{c}/{d}/{e}/{f}/{g}/{h}/{i}/{j}/{k}/{l}/{m}/{n}/{o}/{p}/{q}"};
    weft_router *router;

    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        const weft_route routes[] = {ROUTE("GET /taken/{a}"), ROUTE(patterns[i]), {NULL}};

        assert_int_equal(weft_router_new(&router, routes), -EINVAL);
    }
    assert_int_equal(weft_router_new(&router, (weft_route[]){{"/no/handler"}, {NULL}}), -EINVAL);
}

TEST(ten_thousand_routes_that_differ_only_in_the_middle_are_told_apart)
{
    enum { COUNT = 10000 };
    static char patterns[COUNT][64];
    static weft_route routes[COUNT + 1];
    weft_router *router;

    for (int i = 0; i < COUNT; i++)
        routes[i] = (weft_route)ROUTE(weft_format(patterns[i], sizeof *patterns,
                                                  "GET /resource-%05d-of-many-more/%s", i,
                                                  i % 2 ? "{a}" : "7"));
    assert_int_equal(weft_router_new(&router, routes), 0);
    for (int i = 0; i < COUNT; i += 199)
        assert_string_equal(
            body_for(weft_http_route, router, WEFT_TEXT("GET /resource-%05d-of-many-more/7", i)),
            WEFT_TEXT("%s%s", patterns[i], i % 2 ? " a=7" : ""));
    assert_string_equal(body_for(weft_http_route, router, "GET /resource-10000-of-many-more/7"),
                        "404 Not Found\n");
    weft_router_free(router);
}

/* The model has a byte for each segment: x, y or z for itself, { for one, and } for the rest. */
static bool model_matches(const char *shape, const char *path)
{
    for (; *shape && *path; shape++, path++)
        if (*shape == '}' || (*shape != '{' && *shape != *path))
            return *shape == '}';
    return *shape == *path;
}

static void draw_shape(uint64_t *seed, char shape[5], const char *choices)
{
    const size_t size = 1 + random_below(seed, 4);

    memset(shape, 0, 5);
    for (size_t i = 0; i < size && !strchr(shape, '}'); i++)
        shape[i] = choices[random_below(seed, strlen(choices))];
}

static const char *spell(char text[64], const char *shape)
{
    int size = snprintf(text, 64, "GET ");

    for (int i = 0; shape[i]; i++)
        size += snprintf(text + size, 64 - (size_t)size,
                         shape[i] == '{'   ? "/{p%c}"
                         : shape[i] == '}' ? "/{p%c...}"
                                           : "/%c",
                         shape[i] < '{' ? shape[i] : '0' + i);
    return text;
}

/* Of the shapes that match, the most exact is the first in ASCII order. */
TEST(random_routes_agree_with_a_search_of_them_all)
{
    enum { COUNT = 12 };

    for (uint64_t round = 0; round < 30; round++) {
        uint64_t seed = round << 32;
        char shapes[COUNT][5], patterns[COUNT][64], path[5], line[64];
        weft_route routes[COUNT + 1] = {0};
        weft_router *router;

        for (size_t count = 0; count < COUNT;) {
            size_t same = 0;

            draw_shape(&seed, shapes[count], "xxyy{{}");
            while (strcmp(shapes[same], shapes[count]) != 0)
                same++;
            routes[count] =
                (weft_route){spell(patterns[count], shapes[count]), describe, shapes[count]};
            count += same == count;
        }
        assert_int_equal(weft_router_new(&router, routes), 0);
        for (int i = 0; i < 20; i++) {
            const char *best = NULL;

            draw_shape(&seed, path, "xyz");
            for (size_t j = 0; j < COUNT; j++)
                if (model_matches(shapes[j], path) && (!best || strcmp(shapes[j], best) < 0))
                    best = shapes[j];
            assert_string_equal(body_for(weft_http_route, router, spell(line, path)),
                                best ? best : "404 Not Found\n");
        }
        weft_router_free(router);
    }
}

static int show_path(weft_request *request, void *arg)
{
    const char *path = weft_http_path(request);

    return reply_text(request, path ? path : "none");
}

TEST(a_path_is_decoded_and_resolved)
{
    const char *const cases[][2] = {{"GET /", "/"},
                                    {"GET ///", "/"},
                                    {"GET /a/b/c/./../../g", "/a/g"},
                                    {"GET /a/.", "/a/"},
                                    {"GET /a/b/..", "/a/"},
                                    {"GET /a/%2e%2e", "/"},
                                    {"GET /.../..a", "/.../..a"},
                                    {"GET /%2541+?x", "/%41+"},
                                    {"GET /..", "none"},
                                    {"GET /a%2fb", "none"},
                                    {"GET /%", "none"},
                                    {"GET /%00", "none"},
                                    {"OPTIONS *", "none"},
                                    {NULL}};
    char line[4 * KIB] = "GET /";

    check_cases(show_path, NULL, cases);
    memset(line + 5, 'a', sizeof line - 6);
    assert_string_equal(body_for(show_path, NULL, line), line + 4);
}

/* The model is the depth that the path reaches. The output has just the room that is promised. */
TEST(random_paths_resolve_to_their_depth_and_never_climb)
{
    const char *const pieces[] = {"/a", "/%62c", "/...", "/", "/.", "/%2E", "/..", "/.%2e"};
    uint64_t seed = 1;

    for (int round = 0; round < 20000; round++) {
        char path[64];
        char *end = path;
        int depth = 0;
        bool climbed = false;
        struct segments segments;

        for (uint32_t left = 1 + random_below(&seed, 10); left > 0; left--) {
            const uint32_t piece = random_below(&seed, COUNT_OF(pieces));

            end = stpcpy(end, pieces[piece]);
            depth += (piece < 3) - (piece > 5);
            climbed |= depth < 0;
        }

        char *out = malloc((size_t)(end - path));

        assert_int_equal(segments_decode(&segments, span_of(path), out), !climbed);
        for (const char *at = out; !climbed && at < segments.end; at += strlen(at) + 1) {
            assert_true(*at ? strcmp(at, ".") != 0 && strcmp(at, "..") != 0
                            : at + 1 == segments.end);
            depth -= *at != '\0';
        }
        assert_true(climbed || depth == 0);
        free(out);
    }
}

static int show_query(weft_request *request, void *arg)
{
    const char *value = weft_http_query(request, "a b");
    weft_span form = request->query;
    char text[256];
    int size = snprintf(text, sizeof text, "%s", value ? value : "none");

    for (weft_http_field pair; weft_http_next_pair(request, &form, &pair) > 0;)
        size += snprintf(text + size, sizeof text - (size_t)size, " [%s|%s|%zu]", pair.name.data,
                         pair.value.data, pair.value.size);
    return reply_text(request, text);
}

TEST(a_query_is_decoded_as_a_browser_encodes_it)
{
    const char *const cases[][2] = {
        {"GET /", "none"},
        {"GET /?a+b=1%262+%3d&a%20b=3", "1&2 = [a b|1&2 =|5] [a b|3|1]"},
        {"GET /?&&a+bc=1&a=x=y&a+b&", " [a bc|1|1] [a|x=y|3] [a b||0]"},
        {"GET /?a+b=100%&=%zz%4", "100% [a b|100%|4] [|%zz%4|5]"},
        {"GET /?a+b%00=1&a+b=x%00y", "none [a b|1|1] [a b|x|3]"},
        {NULL}};

    check_cases(show_query, NULL, cases);
}

/* All are decoded before any is checked, so that one which overwrites another shows. */
static int keep_many_pairs(weft_request *request, void *arg)
{
    static weft_http_field pairs[1000];
    static char text[10000];

    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        weft_span form = {text, 2 + i * i % (sizeof text - 2)};

        memset(text, 'a' + (int)(i % 26), sizeof text);
        text[1] = '=';
        if (weft_http_next_pair(request, &form, &pairs[i]) != 1)
            return -ENOMEM;
    }
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        const char letter[] = {(char)('a' + i % 26), '\0'};

        if (strcmp(pairs[i].name.data, letter) != 0 ||
            strspn(pairs[i].value.data, letter) != i * i % (sizeof text - 2))
            return reply_text(request, "damaged");
    }
    return reply_text(request, "whole");
}

TEST(decoded_pairs_of_every_size_last_until_the_handler_returns)
{
    const char *const cases[][2] = {{"GET /", "whole"}, {NULL}};

    check_cases(keep_many_pairs, NULL, cases);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_most_exact_route_is_taken),
        cmocka_unit_test(a_route_that_names_the_host_is_taken_before_those_that_do_not),
        cmocka_unit_test(a_wrong_or_repeated_pattern_is_refused),
        cmocka_unit_test(ten_thousand_routes_that_differ_only_in_the_middle_are_told_apart),
        cmocka_unit_test(random_routes_agree_with_a_search_of_them_all),
        cmocka_unit_test(a_path_is_decoded_and_resolved),
        cmocka_unit_test(random_paths_resolve_to_their_depth_and_never_climb),
        cmocka_unit_test(a_query_is_decoded_as_a_browser_encodes_it),
        cmocka_unit_test(decoded_pairs_of_every_size_last_until_the_handler_returns),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
