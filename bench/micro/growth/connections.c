/* Connections, plain and secure. TLS takes ca, site and other, as .pem and .key, from here. */
#include <weft/tls.h>

#include "growth.h"

static const char *address;
static weft_conn **conns;
static weft_tls *client_tls; /* or NULL */
static char *line;

static int await_server(void *server)
{
    return weft_server_wait(server);
}

const char *serve(weft_handler *handler, void *arg)
{
    static char bound[WEFT_ADDRESS_TEXT_SIZE];
    weft_server *server;

    REQUIRE(weft_server_start(&server, any_port, handler, arg) == 0);
    REQUIRE(weft_spawn(NULL, await_server, server) == 0);
    return weft_address_format(weft_server_address(server), bound);
}

void send_in_pieces(weft_conn *conn, weft_span text, size_t piece)
{
    for (size_t sent = 0; sent < text.size; sent += piece) {
        const size_t size = piece < text.size - sent ? piece : text.size - sent;

        REQUIRE(weft_write(conn, text.data + sent, size, WEFT_FOREVER) > 0);
        REQUIRE(weft_flush(conn, WEFT_FOREVER) == 0);
    }
}

static int echo(weft_conn *conn, void *arg)
{
    const ssize_t size = weft_forward(conn, conn, WEFT_FOREVER);

    return size > 0 ? weft_idle(conn, WEFT_FOREVER) : (int)size;
}

static void serve_echo(void)
{
    conns = allocate(count, sizeof(weft_conn *));
    address = serve(echo, NULL);
}

static weft_conn *connect_and_talk(void)
{
    static uint64_t serial; /* a new name each time, so that no session is resumed */
    const char *host = WEFT_TEXT("www%lu.site.test", serial++);
    weft_conn *conn;
    char byte = 0;

    REQUIRE(weft_connect(&conn, address, WEFT_FOREVER) == 0);
    REQUIRE(!client_tls || weft_tls_handshake(conn, client_tls, host, NULL, WEFT_FOREVER) == 0);
    REQUIRE(weft_write(conn, "!", 1, WEFT_FOREVER) == 1);
    REQUIRE(weft_read(conn, &byte, 1, WEFT_FOREVER) == 1 && byte == '!');
    return conn;
}

/* A reset leaves no TIME-WAIT to slow the next round. */
static void connections(void)
{
    for (uint64_t i = 0; i < count; i++)
        conns[i] = connect_and_talk();
    for (uint64_t i = count; i-- > 0;)
        weft_abort(conns[i]);
    while (weft_counter("connections_freed") < weft_counter("connections_made"))
        REQUIRE(weft_sleep(WEFT_MILLISECOND) == 0);
}

static weft_listener **listeners;

static void make_room_for_listeners(void)
{
    listeners = allocate(count, sizeof(weft_listener *));
}

static void many_listeners(void)
{
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_listen(&listeners[i], any_port) == 0);
    for (uint64_t i = 0; i < count; i++) {
        weft_conn *client;
        weft_conn *accepted;

        REQUIRE(weft_connect_to(&client, weft_listener_address(listeners[i]), WEFT_FOREVER) == 0);
        REQUIRE(weft_accept(listeners[i], &accepted, WEFT_FOREVER) == 0);
        weft_abort(client);
        weft_abort(accepted);
    }
    for (uint64_t i = 0; i < count; i++)
        weft_listener_close(listeners[i]);
}

static int stay_idle(weft_conn *conn, void *arg)
{
    char byte;

    return weft_read(conn, &byte, 1, 0) == -ETIMEDOUT ? weft_idle(conn, WEFT_FOREVER) : 0;
}

static void leave_connections_open(void)
{
    serve_echo();
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_attend(connect_and_talk(), stay_idle, NULL) == 0);
}

static void serve_tls_with(size_t others)
{
    static weft_tls_service service = {.handler = echo};
    weft_tls_identity *more = allocate(others + 1, sizeof *more);

    for (size_t i = 0; i < others; i++)
        more[i] = (weft_tls_identity){"other.pem", "other.key"};
    REQUIRE(weft_tls_server_new(&service.tls,
                                &(weft_tls_config){{"site.pem", "site.key"}, more, others}) == 0);
    REQUIRE(weft_tls_client_new(&client_tls, &(weft_tls_config){.ca_file = "ca.pem"}) == 0);
    conns = allocate(count, sizeof(weft_conn *));
    address = serve(weft_tls_connection, &service);
    free(more);
}

static void serve_tls(void)
{
    serve_tls_with(0);
}

static void serve_identities(void)
{
    serve_tls_with(count - 1);
    items_a_round = 1;
}

static void one_connection(void)
{
    weft_abort(connect_and_talk());
}

static int answer_line(weft_conn *conn, void *buffer)
{
    REQUIRE(weft_read_until(conn, buffer, count, "\r\n", WEFT_FOREVER) == (ssize_t)count);
    REQUIRE(weft_write(conn, "!", 1, WEFT_FOREVER) == 1);
    return weft_idle(conn, WEFT_FOREVER);
}

/* Each byte of it could begin the delimiter. */
static void make_line(void)
{
    line = memset(allocate(count, 1), '\r', count);
    line[count - 1] = '\n';
    conns = allocate(1, sizeof(weft_conn *));
    REQUIRE(weft_connect(conns, serve(answer_line, allocate(count, 1)), WEFT_FOREVER) == 0);
}

static void long_line(void)
{
    send_in_pieces(*conns, (weft_span){line, count}, 100);
    REQUIRE(weft_read(*conns, &(char){0}, 1, WEFT_FOREVER) == 1);
}

const struct growth_case connection_cases[] = {
    {"connections", serve_echo, connections},
    {"listeners", make_room_for_listeners, many_listeners},
    {"shutdown", leave_connections_open, NULL},
    {"tls-connections", serve_tls, connections},
    {"identities", serve_identities, one_connection},
    {"line", make_line, long_line},
    {0},
};
