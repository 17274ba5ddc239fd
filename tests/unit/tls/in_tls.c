/* Pairs of TLS connections. */
#include "in_tls.h"

#include "net/conn.h"

bool is_version_1_3;

weft_tls *new_server(weft_tls_config config)
{
    weft_tls *tls;

    if (!config.identity.certificate_file)
        config.identity = (weft_tls_identity)IDENTITY("localhost");
    assert_int_equal(weft_tls_server_new(&tls, &config), 0);
    return tls;
}

weft_tls *new_client(weft_tls_config config)
{
    weft_tls *tls;

    if (!config.ca_file)
        config.ca_file = "root.pem";
    if (!config.ciphers && !is_version_1_3)
        config.ciphers = "ECDHE-ECDSA-AES128-GCM-SHA256, ECDHE-RSA-AES128-GCM-SHA256";
    assert_int_equal(weft_tls_client_new(&tls, &config), 0);
    return tls;
}

/* A failed handshake leaves the handle with its caller, and lets nothing through in plain text. */
static void close_after_failure(struct side *side)
{
    if (side->result == 0)
        return;
    assert_int_equal(weft_write(side->conn, "secret", 6, SOON), -EBADF);
    assert_int_equal(weft_read(side->conn, &(char){0}, 1, SOON), -EBADF);
    assert_int_equal(weft_close(side->conn, SOON), 0);
    side->conn = NULL;
}

static int accept_side(void *argument)
{
    struct side *side = argument;

    side->result = weft_tls_handshake(side->conn, side->tls, NULL, &side->why, SOON);
    close_after_failure(side);
    return 0;
}

struct meeting meet_on(struct pair pair, weft_tls *client, weft_tls *server, const char *host)
{
    struct meeting meeting = {{pair.client, client}, {pair.server, server}};
    weft_fiber *accepting = spawn(accept_side, &meeting.server);

    meeting.client.result =
        weft_tls_handshake(pair.client, client, host, &meeting.client.why, SOON);
    close_after_failure(&meeting.client);
    join(accepting);
    return meeting;
}

struct meeting meet(weft_tls *client, weft_tls *server, const char *host)
{
    return meet_on(pair_open(), client, server, host);
}

void part(struct meeting meeting)
{
    if (meeting.client.conn)
        weft_abort(meeting.client.conn);
    if (meeting.server.conn)
        weft_abort(meeting.server.conn);
}

struct side try_host(weft_tls *client, weft_tls *server, const char *host)
{
    const struct meeting meeting = meet(client, server, host);

    part(meeting);
    return meeting.client;
}

void free_both(weft_tls *client, weft_tls *server)
{
    weft_tls_free(client);
    weft_tls_free(server);
}

struct pair secure_pair_of(weft_tls *client, weft_tls *server)
{
    const struct meeting meeting = meet(client, server, "localhost");

    REQUIRE(meeting.client.conn && meeting.server.conn);
    free_both(client, server);
    return (struct pair){meeting.client.conn, meeting.server.conn};
}

struct pair secure_pair(void)
{
    return secure_pair_of(CLIENT(), SERVER());
}

weft_tls_info info_of(weft_conn *conn)
{
    weft_tls_info info;

    assert_int_equal(weft_tls_describe(conn, &info), 0);
    return info;
}

void inject(weft_conn *conn, const void *bytes, size_t size)
{
    conn_flush_layer(conn, false);
    assert_true(queue_append(&conn->output, &conn->net->heap, bytes, size));
    conn_send(conn);
}

void cut(weft_conn *conn)
{
    struct layer *layer = conn->layer;

    conn_flush_layer(conn, false);
    conn->layer = NULL;
    assert_int_equal(weft_shutdown(conn), 0);
    conn->layer = layer;
}

static int use_1_2(void **state)
{
    is_version_1_3 = false;
    return 0;
}

static int use_1_3(void **state)
{
    is_version_1_3 = true;
    return 0;
}

int run_for_each_version(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
    struct CMUnitTest *both = calloc(2 * count, sizeof *both);

    REQUIRE(both);
    for (size_t i = 0; i < count; i++) {
        both[i] = both[count + i] = tests[i];
        both[i].setup_func = use_1_3;
        both[count + i].setup_func = use_1_2;
    }

    const int status = run_in_runtime(argc, argv, both, 2 * count);

    free(both);
    return status;
}
