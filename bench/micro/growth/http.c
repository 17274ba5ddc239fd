/* The HTTP server and client. Static files are named 0, 1 and so on, in this directory. */
#include <weft/client.h>

#include "growth.h"

#define HEAD_END " HTTP/1.1\r\nHost: site.test\r\n"

static weft_http_config config;
static weft_client *client;
static weft_conn *conn;

/* A message that is sent as it is written, and in pieces of this size. */
static FILE *composer;
static char *text;
static size_t text_size;
static size_t piece = (size_t)64 * 1024;

static void compose(const char *before, const char *repeated, const char *after)
{
    if (!composer)
        REQUIRE((composer = open_memstream(&text, &text_size)));
    fputs(before, composer);
    for (uint64_t i = 0; *repeated && i < count; i++)
        fputs(repeated, composer);
    REQUIRE(fputs(after, composer) >= 0 && fflush(composer) == 0);
}

static void connect_to(weft_http_handler *handler)
{
    config.handler = handler;
    REQUIRE(weft_connect(&conn, serve(weft_http_connection, &config), WEFT_FOREVER) == 0);
}

static void send_request(void)
{
    char head[1024];

    send_in_pieces(conn, (weft_span){text, text_size}, piece);
    REQUIRE(weft_read_until(conn, head, sizeof head, "\r\n\r\n", WEFT_FOREVER) > 0);
    REQUIRE(memcmp(head, "HTTP/1.1 204", strlen("HTTP/1.1 204")) == 0);
}

static int reply_if(weft_request *request, bool as_expected)
{
    return weft_http_reply(request, as_expected ? 204 : 400, NULL, NULL, 0);
}

static int find_last_field(weft_request *request, void *arg)
{
    return reply_if(request, weft_http_header(request, "x-last").data);
}

static void many_fields(void)
{
    compose("GET /" HEAD_END, "X-Some: of the text that a browser sends\r\n", "X-Last: 1\r\n\r\n");
    connect_to(find_last_field);
}

static void long_field(void)
{
    compose("GET /" HEAD_END "X-Last: ", "x", "\r\n\r\n");
    connect_to(find_last_field);
}

static void dripped_head(void)
{
    enum { LINE_SIZE = 310 };

    compose("GET /" HEAD_END, "", "");
    for (uint64_t i = 0; i < count / LINE_SIZE; i++)
        fprintf(composer, "X-Some: %0*d\r\n", LINE_SIZE - (int)strlen("X-Some: \r\n"), 0);
    compose("", "", "X-Last: 1\r\n\r\n");
    piece = 1;
    connect_to(find_last_field);
}

static int gather_body(weft_request *request, void *arg)
{
    weft_span body;

    return reply_if(request, weft_http_body(request, &body) == 0 && body.size == count);
}

static void tiny_chunks(void)
{
    compose("POST /" HEAD_END "Transfer-Encoding: chunked\r\n\r\n", "1\r\nx\r\n", "0\r\n\r\n");
    connect_to(gather_body);
}

static void compose_post(const char *repeated)
{
    compose(WEFT_TEXT("POST /" HEAD_END "Content-Length: %lu\r\n\r\n", count * strlen(repeated)),
            repeated, "");
}

static void long_body(void)
{
    compose_post("x");
    connect_to(gather_body);
}

static int count_pairs(weft_request *request, void *arg)
{
    weft_span form = request->query;
    uint64_t pairs = 0;

    REQUIRE(form.size > 0 || weft_http_body(request, &form) == 0);
    for (weft_http_field pair; weft_http_next_pair(request, &form, &pair) == 1;)
        pairs++;
    return reply_if(request, pairs == count && !weft_http_query(request, "absent"));
}

static void long_query(void)
{
    compose("GET /?", "key=a%20b&", HEAD_END "\r\n");
    connect_to(count_pairs);
}

static void long_form(void)
{
    compose_post("a=1&");
    connect_to(count_pairs);
}

/* Whatever a URL's host, its request goes to the handler. */
static void make_client(weft_handler *handler)
{
    const weft_client_config through = {.pool.address = serve(handler, &config)};

    REQUIRE(weft_client_new(&client, &through) == 0);
}

/* Returns the size of the body. */
static size_t get(const weft_fetch_request *request, int status)
{
    weft_fetch *fetch;

    REQUIRE(weft_client_fetch(client, &fetch, request, WEFT_FOREVER) == 0);
    REQUIRE(fetch->status == status);

    const size_t size = fetch->body.size;

    weft_fetch_free(fetch);
    return size;
}

static int reply_empty(weft_request *request, void *arg)
{
    return reply_if(request, true);
}

static void serve_routes(void)
{
    weft_route *all = allocate(count + 1, sizeof *all);
    weft_router *router;

    for (uint64_t i = 0; i < count; i++)
        all[i] = (weft_route){strdup(WEFT_TEXT("GET /api/kind%lu/{id}/parts", i)), reply_empty};
    REQUIRE(weft_router_new(&router, all) == 0);
    config = (weft_http_config){weft_http_route, router};
    make_client(weft_http_connection);
}

static void routes(void)
{
    for (uint64_t i = 0; i < count; i++)
        get(&(weft_fetch_request){WEFT_TEXT("http://site.test/api/kind%lu/7/parts", i)}, 204);
}

static void serve_files(void)
{
    weft_site *site;

    REQUIRE(weft_site_open(&site, ".") == 0);
    config = (weft_http_config){weft_http_files, site};
    make_client(weft_http_connection);
}

static void files(void)
{
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(get(&(weft_fetch_request){WEFT_TEXT("http://site.test/%lu", i)}, 200) > 0);
}

static void serve_ranges(void)
{
    compose("bytes=", "3-9,", "");
    serve_files();
}

static void ranges(void)
{
    const weft_http_field range = {{"Range", strlen("Range")}, {text, text_size}};

    get(&(weft_fetch_request){"http://site.test/0", .fields = &range, .field_count = 1}, 206);
}

static void serve_origins(void)
{
    config.handler = reply_empty;
    make_client(weft_http_connection);
}

static void origins(void)
{
    for (uint64_t i = 0; i < count; i++)
        get(&(weft_fetch_request){WEFT_TEXT("http://host%lu.site.test/", i)}, 204);
}

static int send_reply(weft_conn *to, void *arg)
{
    char head[1024];

    if (weft_read_until(to, head, sizeof head, "\r\n\r\n", WEFT_FOREVER) <= 0)
        return 0;
    send_in_pieces(to, (weft_span){text, text_size}, piece);
    return weft_idle(to, WEFT_FOREVER);
}

static void serve_folded_reply(void)
{
    compose("HTTP/1.1 204 No Content\r\nX-Some: a\r\n", " b\r\n", "\r\n");
    piece = strlen(" b\r\n");
    make_client(send_reply);
}

static void folded_reply(void)
{
    get(&(weft_fetch_request){"http://site.test/"}, 204);
}

const struct growth_case http_cases[] = {
    {"fields", many_fields, send_request},
    {"field-size", long_field, send_request},
    {"dripped-head", dripped_head, send_request},
    {"chunks", tiny_chunks, send_request},
    {"body", long_body, send_request},
    {"query", long_query, send_request},
    {"form", long_form, send_request},
    {"routes", serve_routes, routes},
    {"files", serve_files, files},
    {"ranges", serve_ranges, ranges},
    {"origins", serve_origins, origins},
    {"folded-reply", serve_folded_reply, folded_reply},
    {0},
};
