/* Starts the runtime round a group of tests. */
#include "in_runtime.h"

const char *any_port;

struct group {
    const struct CMUnitTest *tests;
    size_t count;
    const char *host;
};

static int run_group(void *argument)
{
    static char address[64];
    const struct group *group = argument;

    any_port = weft_format(address, sizeof address, "%s:0", group->host);
    weft_ready();
    return _cmocka_run_group_tests("in the runtime", group->tests, group->count, NULL, NULL);
}

int run_in_runtime(int argc, char **argv, const struct CMUnitTest *tests, size_t count)
{
    struct group group = {tests, count};
    const weft_option options[] = {
        {"host", "HOST", "127.0.0.1", "Where to listen", weft_parse_text, &group.host}, {NULL}};

    setenv("CMOCKA_TEST_ABORT", "1", 1);
    return weft_run(argc, argv,
                    &(weft_program){.options = options, .start = run_group, .arg = &group});
}

weft_fiber *spawn(int (*function)(void *), void *argument)
{
    weft_fiber *fiber;

    assert_int_equal(weft_spawn(&fiber, function, argument), 0);
    return fiber;
}

int join(weft_fiber *fiber)
{
    int result;

    assert_int_equal(weft_join(fiber, &result, SOON), 0);
    return result;
}

weft_conn *connect_to(const weft_address *address)
{
    weft_conn *conn;

    assert_int_equal(weft_connect_to(&conn, address, SOON), 0);
    return conn;
}

struct pair pair_through(weft_listener *listener)
{
    struct pair pair = {connect_to(weft_listener_address(listener))};

    assert_int_equal(weft_accept(listener, &pair.server, SOON), 0);
    return pair;
}

struct pair pair_open(void)
{
    weft_listener *listener;

    assert_int_equal(weft_listen(&listener, any_port), 0);

    const struct pair pair = pair_through(listener);

    weft_listener_close(listener);
    return pair;
}

void pair_abort(struct pair pair)
{
    weft_abort(pair.client);
    weft_abort(pair.server);
}

void say(weft_conn *conn, const char *text)
{
    assert_int_equal(weft_write(conn, text, strlen(text), SOON), strlen(text));
}

void hear(weft_conn *conn, const char *text)
{
    char heard[256] = "";

    assert_int_equal(weft_read_exact(conn, heard, strlen(text), SOON), strlen(text));
    assert_string_equal(heard, text);
}

void await_value(const _Atomic int *counter, int value)
{
    for (const weft_time deadline = SOON; *counter != value && weft_now() < deadline;)
        weft_sleep(100 * WEFT_MICROSECOND);
    assert_int_equal(*counter, value);
}
