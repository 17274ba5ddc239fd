/* Addresses with names, as far as that needs no look-up, and connecting to a list. */
#include <sys/socket.h>
#include <unistd.h>

#include "net/endpoint.h"
#include "support/in_runtime.h"

static const char *name_in(const char *text)
{
    static struct endpoint endpoint;

    return endpoint_parse(&endpoint, text) ? NULL : endpoint.name;
}

TEST(names_are_read_as_people_type_them)
{
    const char *cases[][2] = {{" WWW.Weft.Test:80\r\n", "www.weft.test"},
                              {"db.test.:1", "db.test."},
                              {"kernel:my_db-2:5432", "my_db-2"},
                              {"3com.test:1", "3com.test"},
                              {"1.2.3.4:1", ""}};
    const char *wrong[] = {"a..b:1",  ".a:1",        ".:1",    "a b:1",        "a.test..:1",
                           "1.2.3:1", "1.2.3.256:1", "123:1",  "0x7f000001:1", "1.2.3.4.:1",
                           "a@b:1",   "b\xc3\xbc:1", "a.test", "a\n.test:1"};

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_string_equal(name_in(cases[i][0]), cases[i][1]);
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_null(name_in(wrong[i]));
    assert_int_equal(weft_address_parse(&(weft_address){0}, "db.test:1"), -EINVAL);
}

TEST(a_name_may_be_as_long_as_dns_allows)
{
    char text[400];

    for (int size = 252; size <= 255; size++) {
        for (int i = 0; i < size; i++)
            text[i] = i % 64 == 63 ? '.' : 'a';
        memcpy(text + size, ":1", sizeof ":1");
        assert_int_equal(name_in(text) != NULL, size <= 253);
        memcpy(text + size, ".:1", sizeof ".:1");
        assert_int_equal(name_in(text) != NULL, size <= 253);
    }
    memcpy(text + 63, "a:1", sizeof "a:1");
    assert_null(name_in(text));
}

TEST(numbers_and_localhost_need_no_look_up)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address found[3];

    assert_int_equal(weft_resolve(found, 3, "[2001:db8::1]:9", 0), 1);
    assert_string_equal(weft_address_format(found, text), "[2001:db8::1]:9");
    assert_int_equal(weft_resolve(found, 3, "LocalHost:9", 0), 2);
    assert_string_equal(weft_address_format(&found[0], text), "127.0.0.1:9");
    assert_string_equal(weft_address_format(&found[1], text), "[::1]:9");
    assert_int_equal(weft_resolve(found, 1, "localhost:9", 0), 1);
    assert_int_equal(weft_resolve(found, 0, "localhost:9", 0), -EINVAL);
    assert_int_equal(weft_resolve(found, 3, "unix:/a", 0), -EINVAL);
    assert_int_equal(weft_counter("name_lookups"), 0);
}

TEST(localhost_reaches_a_server_that_has_only_ipv6)
{
    weft_listener *listener;
    weft_conn *conn;

    REQUIRE(weft_listen(&listener, "[::1]:0") == 0);

    const uint16_t port = weft_address_port(weft_listener_address(listener));

    REQUIRE(weft_connect(&conn, WEFT_TEXT("localhost:%u", port), SOON) == 0);
    weft_abort(conn);
    weft_listener_close(listener);
}

enum kind { REFUSING, SILENT, LIVE, KINDS };

static weft_address addresses[KINDS];
static int sockets[KINDS + 1];

/* A listener whose backlog is full drops each SYN. */
static int set_up(void **state)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        socklen_t size = sizeof(struct sockaddr_in);

        addresses[kind] = address_v4(htonl(INADDR_LOOPBACK), 0);
        sockets[kind] = socket(AF_INET, SOCK_STREAM, 0);
        REQUIRE(sockets[kind] >= 0 && bind(sockets[kind], &addresses[kind].any, size) == 0 &&
                getsockname(sockets[kind], &addresses[kind].any, &size) == 0 &&
                (kind == REFUSING || listen(sockets[kind], kind == LIVE ? 128 : 0) == 0));
    }
    sockets[KINDS] = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(sockets[KINDS] >= 0);
    return connect(sockets[KINDS], &addresses[SILENT].any, sizeof(struct sockaddr_in));
}

static int tear_down(void **state)
{
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        close(sockets[i]);
    return 0;
}

/* `kinds` has a letter for each address: refusing, silent or live. */
static int race(const char *kinds, weft_time deadline)
{
    static const char letters[] = "rsl";
    weft_address list[WEFT_RESOLVE_MAX + 1];
    weft_address peer;
    weft_conn *conn;

    for (size_t i = 0; kinds[i]; i++)
        list[i] = addresses[strchr(letters, kinds[i]) - letters];

    const int error = weft_connect_any(&conn, list, strlen(kinds), deadline);

    if (error)
        return error;
    assert_int_equal(weft_peer_address(conn, &peer), 0);
    assert_int_equal(weft_address_port(&peer), weft_address_port(&addresses[LIVE]));
    weft_abort(conn);
    return 0;
}

TEST(a_refusal_starts_the_next_attempt_at_once)
{
    char kinds[WEFT_RESOLVE_MAX + 2] = "";

    /* A delay after each would pass the deadline. */
    memset(kinds, 'r', WEFT_RESOLVE_MAX);
    assert_int_equal(race(kinds, SOON), -ECONNREFUSED);
    kinds[WEFT_RESOLVE_MAX - 1] = 'l';
    assert_int_equal(race(kinds, SOON), 0);
    kinds[WEFT_RESOLVE_MAX] = 'l';
    assert_int_equal(race(kinds, SOON), -EINVAL);
    assert_int_equal(race("", SOON), -EINVAL);
}

TEST(silence_starts_the_next_attempt_after_a_delay)
{
    const weft_time began = weft_now();
    const int64_t before = weft_counter("connect_fallbacks");

    assert_int_equal(race("srsl", SOON), 0);
    assert_true(weft_now() - began >= 500 * WEFT_MILLISECOND);
    assert_int_equal(weft_counter("connect_fallbacks"), before + 3);
}

static int race_in_silence(void *argument)
{
    return race("ss", SOON);
}

TEST(a_deadline_or_a_cancel_ends_every_attempt)
{
    weft_fiber *racer = spawn(race_in_silence, NULL);

    assert_int_equal(race("rss", weft_after(300 * WEFT_MILLISECOND)), -ETIMEDOUT);
    weft_cancel(racer);
    assert_int_equal(join(racer), -ECANCELED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_read_as_people_type_them),
        cmocka_unit_test(a_name_may_be_as_long_as_dns_allows),
        cmocka_unit_test(numbers_and_localhost_need_no_look_up),
        cmocka_unit_test(localhost_reaches_a_server_that_has_only_ipv6),
        cmocka_unit_test_setup_teardown(a_refusal_starts_the_next_attempt_at_once, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(silence_starts_the_next_attempt_after_a_delay, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_deadline_or_a_cancel_ends_every_attempt, set_up,
                                        tear_down),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
