/* What TLS takes of stacks, memory and locks. A sanitizer would change each. */
#include <dlfcn.h>
#include <malloc.h>

#include "in_tls.h"
#include "tls/session.h"

static __thread size_t locks_taken;

/* These stand in for the C library's, for OpenSSL too. */
#define COUNT_CALLS(function, type)                                                                \
    int function(type *lock) /* NOLINT(bugprone-macro-parentheses) */                              \
    {                                                                                              \
        locks_taken++;                                                                             \
        return ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))(lock);                        \
    }

COUNT_CALLS(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNT_CALLS(pthread_rwlock_wrlock, pthread_rwlock_t)

static void exchange(struct pair pair)
{
    say(pair.client, "ping");
    hear(pair.server, "ping");
    say(pair.server, "pong");
    hear(pair.client, "pong");
}

TEST(a_request_takes_none_of_openssls_locks)
{
    locks_taken = 0;

    const struct pair pair = secure_pair();

    exchange(pair);
    assert_true(locks_taken > 0);
    locks_taken = 0;
    for (int i = 0; i < 100; i++)
        exchange(pair);
    assert_int_equal(locks_taken, 0);
    pair_abort(pair);
}

TEST(an_idle_connection_holds_no_buffer)
{
    const struct pair pair = secure_pair();
    const struct tls_session *session = session_of(pair.server);

    exchange(pair);
    assert_int_equal(pair.server->input.bytes + session->layer.written.bytes, 0);

    const size_t idle = mallinfo2().uordblks;

    assert_true(SSL_free_buffers(session->ssl));
    assert_int_equal(mallinfo2().uordblks, idle);
    assert_true(SSL_alloc_buffers(session->ssl));
    assert_true(mallinfo2().uordblks >= idle + 32 * KIB);
    pair_abort(pair);
}

struct party {
    weft_conn *conn;
    weft_tls *tls;
    const char *host; /* NULL for the server */
};

/* Returns how deep below its own frame the handshake has written. */
static int measure_handshake(void *argument)
{
    enum { PAINT = 0xa5, PAINTED = 200 * KIB, SPARED = 512 };
    const struct party *side = argument;
    volatile uint8_t *bottom = (uint8_t *)__builtin_frame_address(0) - PAINTED;
    size_t untouched = 0;

    for (size_t i = 0; i < PAINTED - SPARED; i++)
        bottom[i] = PAINT;
    assert_int_equal(side->host ? weft_tls_handshake(side->conn, side->tls, side->host, NULL, SOON)
                                : weft_tls_handshake(side->conn, side->tls, NULL, NULL, SOON),
                     0);
    while (bottom[untouched] == PAINT)
        untouched++;
    return (int)(PAINTED - untouched);
}

TEST(a_handshake_leaves_most_of_a_default_stack_free)
{
    const weft_tls_identity identities[] = {IDENTITY("localhost"), IDENTITY("rsa"),
                                            IDENTITY("edwards")};
    const char *const hosts[] = {"localhost", "rsa.test", "localhost"};

    for (size_t i = 0; i < COUNT_OF(identities); i++) {
        const struct pair pair = pair_open();
        struct party client = {pair.client, CLIENT(.identity = identities[i]), hosts[i]};
        struct party server = {pair.server,
                               SERVER(.identity = identities[i], .ca_file = "root.pem")};
        weft_fiber *starting = spawn(measure_handshake, &client);
        const int server_depth = join(spawn(measure_handshake, &server));
        const int client_depth = join(starting);

        print_message("%s, %s: the client used %d bytes of stack, and the server %d\n",
                      info_of(pair.client).version, identities[i].certificate_file, client_depth,
                      server_depth);
        assert_in_range(MAX(client_depth, server_depth), 2 * KIB, 32 * KIB);
        pair_abort(pair);
        weft_tls_free(client.tls);
        weft_tls_free(server.tls);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_takes_none_of_openssls_locks),
        cmocka_unit_test(an_idle_connection_holds_no_buffer),
        cmocka_unit_test(a_handshake_leaves_most_of_a_default_stack_free),
    };

    return run_for_each_version(argc, argv, tests, COUNT_OF(tests));
}
