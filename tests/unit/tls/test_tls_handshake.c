/* Who is trusted, what is agreed, and how a handshake fails. */
#include <unistd.h>
#include <weft/upstream.h>

#include "in_tls.h"

static void check_refusal(struct side side, int error, const char *why)
{
    assert_int_equal(side.result, error);
    if (!strstr(side.why, why))
        fail_msg("\"%s\" is not in \"%s\"", why, side.why);
}

TEST(the_host_must_be_one_that_the_certificate_names)
{
    const char *const right[] = {"localhost", "LocalHost.", "127.0.0.1", "::1", "[::1]", "::1%lo"};
    const char *const wrong[] = {"example.test", "a.localhost", "127.0.0.2", "::2"};
    const char *const malformed[] = {NULL, "", ".", ".localhost", "localhost:443"};
    weft_tls *client = CLIENT();
    weft_tls *server = SERVER();

    for (size_t i = 0; i < COUNT_OF(right); i++)
        assert_int_equal(try_host(client, server, right[i]).result, 0);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        check_refusal(try_host(client, server, wrong[i]), -EKEYREJECTED, "mismatch");
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        check_refusal(try_host(client, server, malformed[i]), -EINVAL, "not a name");
    free_both(client, server);
}

TEST(a_common_name_names_no_host)
{
    weft_tls *client = CLIENT();
    weft_tls *server = SERVER(.identity = IDENTITY("common.test"));

    assert_int_equal(try_host(client, server, "127.0.0.1").result, 0);
    check_refusal(try_host(client, server, "common.test"), -EKEYREJECTED, "mismatch");
    free_both(client, server);
}

TEST(the_chain_must_be_trusted_and_in_date)
{
    const struct {
        weft_tls_identity identity;
        const char *why;
    } cases[] = {{IDENTITY("stranger"), "self-signed"}, {IDENTITY("expired"), "expired"}};
    weft_tls *client = CLIENT();
    weft_tls *careless = CLIENT(.verify = WEFT_TLS_VERIFY_NOTHING);

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        weft_tls *server = SERVER(.identity = cases[i].identity);
        struct meeting meeting = meet(client, server, "localhost");

        check_refusal(meeting.client, -EKEYREJECTED, cases[i].why);
        check_refusal(meeting.server, -EPROTO, "alert");
        meeting = meet(careless, server, "localhost");
        assert_int_equal(meeting.client.result, 0);
        assert_null(info_of(meeting.client.conn).peer_subject);
        part(meeting);
        weft_tls_free(server);
    }
    free_both(client, careless);
}

TEST(the_name_picks_the_certificate)
{
    const weft_tls_identity more[] = {IDENTITY("wildcard"), IDENTITY("shop"), IDENTITY("rsa")};
    const char *const cases[][2] = {{"localhost", "CN=localhost"},
                                    {"www.example.test", "CN=wildcard"},
                                    {"SHOP.example.test", "CN=shop"},
                                    {"rsa.test", "CN=rsa"}};
    weft_tls *client = CLIENT();
    weft_tls *server = SERVER(.more_identities = more, .more_identity_count = COUNT_OF(more));

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct meeting meeting = meet(client, server, cases[i][0]);

        assert_int_equal(meeting.client.result, 0);
        assert_string_equal(info_of(meeting.client.conn).peer_subject, cases[i][1]);
        assert_string_equal(info_of(meeting.server.conn).server_name, cases[i][0]);
        part(meeting);
    }

    const struct meeting by_address = meet(client, server, "127.0.0.1");

    assert_null(info_of(by_address.server.conn).server_name);
    part(by_address);
    check_refusal(try_host(client, server, "a.b.example.test"), -EKEYREJECTED, "mismatch");
    free_both(client, server);
}

TEST(one_name_may_have_a_certificate_for_each_type_of_key)
{
    const weft_tls_identity more[] = {IDENTITY("rsa"), IDENTITY("curve")};
    const char *const cases[][2] = {{"ECDHE-RSA-AES128-GCM-SHA256", "CN=rsa"},
                                    {"ECDHE-ECDSA-AES128-GCM-SHA256", "CN=curve"}};
    weft_tls *server = SERVER(.more_identities = more, .more_identity_count = COUNT_OF(more));

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct meeting meeting = meet(CLIENT(.ciphers = cases[i][0]), server, "rsa.test");

        assert_int_equal(meeting.client.result, 0);
        assert_string_equal(info_of(meeting.client.conn).peer_subject, cases[i][1]);
        part(meeting);
        weft_tls_free(meeting.client.tls);
    }
    weft_tls_free(server);
}

TEST(the_servers_best_protocol_is_chosen)
{
    const struct pair pair = secure_pair_of(CLIENT(.protocols = "http/1.1,h2"),
                                            SERVER(.protocols = " h3 , h2, http/1.1"));
    const struct pair unasked = secure_pair_of(CLIENT(), SERVER(.protocols = "h2"));
    weft_tls *client = CLIENT(.protocols = "imap");
    weft_tls *server = SERVER(.protocols = "h2");

    assert_string_equal(info_of(pair.client).protocol, "h2");
    assert_string_equal(info_of(pair.server).protocol, "h2");
    assert_null(info_of(unasked.server).protocol);
    check_refusal(try_host(client, server, "localhost"), -EPROTO, "no application protocol");
    pair_abort(pair);
    pair_abort(unasked);
    free_both(client, server);
}

TEST(ciphers_are_named_in_any_case)
{
    const char *name =
        is_version_1_3 ? "TLS_CHACHA20_POLY1305_SHA256" : "ECDHE-ECDSA-CHACHA20-POLY1305";
    const char *typed =
        is_version_1_3 ? " tls_chacha20_poly1305_sha256\n" : "ecdhe-ecdsa-chacha20-poly1305,";
    const struct pair pair = secure_pair_of(CLIENT(.ciphers = typed), SERVER());

    assert_string_equal(info_of(pair.server).cipher, name);
    pair_abort(pair);
}

TEST(a_wrong_config_is_refused)
{
    const weft_tls_config wrong[] = {
        {.protocols = "h2"},
        {IDENTITY("localhost"), .verify = WEFT_TLS_VERIFY_IF_SHOWN},
        {IDENTITY("localhost"), .ciphers = "TLS_AES_128_GCM_SHA256:ROT13"},
        {IDENTITY("localhost"), .ciphers = ", "},
        {IDENTITY("localhost"), .handshake_timeout = -1},
        {IDENTITY("localhost"), &(weft_tls_identity)IDENTITY("weak"), 1},
    };
    weft_tls *tls = NULL;

    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(weft_tls_server_new(&tls, &wrong[i]), -EINVAL);
    assert_null(tls);
}

TEST(a_server_with_a_ca_checks_its_clients)
{
    weft_tls *known = CLIENT(.identity = IDENTITY("shop"));
    weft_tls *stranger = CLIENT(.identity = IDENTITY("stranger"));
    weft_tls *nameless = CLIENT();

    for (int lenient = 0; lenient <= 1; lenient++) {
        weft_tls *server =
            SERVER(.ca_file = "root.pem",
                   .verify = lenient ? WEFT_TLS_VERIFY_IF_SHOWN : WEFT_TLS_VERIFY_DEFAULT);
        struct meeting meeting = meet(known, server, "localhost");

        assert_string_equal(info_of(meeting.server.conn).peer_subject, "CN=shop");
        part(meeting);

        meeting = meet(stranger, server, "localhost");
        check_refusal(meeting.server, -EKEYREJECTED, "self-signed");
        if (is_version_1_3) { /* the client has finished by then */
            assert_int_equal(weft_read(meeting.client.conn, &(char){0}, 1, SOON), -EPROTO);
            assert_non_null(strstr(info_of(meeting.client.conn).failure, "unknown ca"));
        }
        part(meeting);

        meeting = meet(nameless, server, "localhost");
        if (lenient)
            assert_null(info_of(meeting.server.conn).peer_subject);
        else
            check_refusal(meeting.server, -EPROTO, "did not return a certificate");
        part(meeting);
        weft_tls_free(server);
    }
    free_both(known, stranger);
    weft_tls_free(nameless);
}

TEST(a_plain_conversation_can_go_on_in_tls)
{
    const struct pair pair = pair_open();
    weft_tls *client = CLIENT();
    weft_tls *server = SERVER();

    say(pair.client, "STARTTLS\r\n");
    hear(pair.server, "STARTTLS\r\n");
    assert_int_equal(weft_tls_describe(pair.server, &(weft_tls_info){0}), -ENOPROTOOPT);

    const struct meeting meeting = meet_on(pair, client, server, "localhost");

    say(pair.client, "secret");
    hear(pair.server, "secret");
    part(meeting);
    free_both(client, server);
}

TEST(plain_text_sent_ahead_of_a_handshake_is_never_taken_for_secure)
{
    const struct pair pair = pair_open();
    weft_tls *client = CLIENT();
    weft_tls *server = SERVER();

    say(pair.client, "GET / HTTP/1.1\r\n");
    check_refusal(meet_on(pair, client, server, "localhost").server, -EPROTO, "http request");
    free_both(client, server);
}

static int start_side(void *argument)
{
    struct side *side = argument;

    return side->result = weft_tls_handshake(side->conn, side->tls, "localhost", &side->why, SOON);
}

TEST(a_stalled_handshake_ends_by_timeout_cancel_close_or_the_peer)
{
    const int endings[] = {-ETIMEDOUT, -ECANCELED, -EBADF, -ECONNRESET};

    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const struct pair pair = pair_open();
        const weft_time timeout = endings[i] == -ETIMEDOUT ? 20 * WEFT_MILLISECOND : 0;
        struct side side = {pair.client, CLIENT(.handshake_timeout = timeout)};
        weft_fiber *starting = spawn(start_side, &side);

        weft_read(pair.server, &(char){0}, 1, SOON);
        if (endings[i] == -ECANCELED)
            weft_cancel(starting);
        else if (endings[i] == -EBADF)
            weft_abort(pair.client);
        else if (endings[i] == -ECONNRESET)
            weft_shutdown(pair.server);
        assert_int_equal(join(starting), endings[i]);
        assert_non_null(side.why);
        if (endings[i] != -EBADF)
            weft_abort(pair.client);
        weft_abort(pair.server);
        weft_tls_free(side.tls);
    }
}

static int say_hello(weft_conn *conn, void *arg)
{
    say(conn, "hello");
    return 0;
}

static void check_pool_reaches(weft_tls *client, const char *address)
{
    weft_upstream *upstream;
    weft_lease *lease;
    const char *why;

    assert_int_equal(weft_upstream_new(&upstream, &(weft_upstream_config){address, client}), 0);
    if (weft_upstream_acquire(upstream, &lease, &why, SOON) < 0)
        fail_msg("%s: %s", address, why);
    hear(lease->conn, "hello");
    weft_lease_release(lease, WEFT_LEASE_ABANDON);
    weft_upstream_free(upstream);
}

TEST(a_pool_checks_the_host_of_each_form_of_address)
{
    const char *const hosts[] = {"kernel:127.0.0.1", "kernel:localhost", " KERNEL:", "LocalHost"};
    const char *path = WEFT_TEXT("unix:%d.socket", getpid());
    weft_tls_service service = {SERVER(), say_hello};
    weft_tls *client = CLIENT();
    weft_server *by_ip;
    weft_server *by_path;

    assert_int_equal(weft_server_start(&by_ip, "kernel:127.0.0.1:0", weft_tls_connection, &service),
                     0);
    assert_int_equal(weft_server_start(&by_path, path, weft_tls_connection, &service), 0);
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        check_pool_reaches(
            client, WEFT_TEXT("%s:%u", hosts[i], weft_address_port(weft_server_address(by_ip))));
    check_pool_reaches(client, path);
    check_pool_reaches(client, WEFT_TEXT(" %s\n", path));
    weft_server_stop(by_ip);
    weft_server_stop(by_path);
    assert_int_equal(weft_server_wait(by_ip), 0);
    assert_int_equal(weft_server_wait(by_path), 0);
    free_both(client, service.tls);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_must_be_one_that_the_certificate_names),
        cmocka_unit_test(a_common_name_names_no_host),
        cmocka_unit_test(the_chain_must_be_trusted_and_in_date),
        cmocka_unit_test(the_name_picks_the_certificate),
        cmocka_unit_test(one_name_may_have_a_certificate_for_each_type_of_key),
        cmocka_unit_test(the_servers_best_protocol_is_chosen),
        cmocka_unit_test(ciphers_are_named_in_any_case),
        cmocka_unit_test(a_wrong_config_is_refused),
        cmocka_unit_test(a_server_with_a_ca_checks_its_clients),
        cmocka_unit_test(a_plain_conversation_can_go_on_in_tls),
        cmocka_unit_test(plain_text_sent_ahead_of_a_handshake_is_never_taken_for_secure),
        cmocka_unit_test(a_stalled_handshake_ends_by_timeout_cancel_close_or_the_peer),
        cmocka_unit_test(a_pool_checks_the_host_of_each_form_of_address),
    };

    return run_for_each_version(argc, argv, tests, COUNT_OF(tests));
}
