/* A pool of a fake library's connections, in a simulation, so that its timeouts are exact. */
#include <weft/client.h>

#include "support/in_sim.h"

#define FIRST "10.0.0.8:5432"
#define SECOND "[fd00::9]:5432"

struct session {
    char address[WEFT_ADDRESS_TEXT_SIZE];
    bool broken;
};

static struct library {
    unsigned attempts;
    unsigned opened;
    unsigned live;
    const char *refusing; /* an address, or NULL */
    const char *silent;   /* the same */
} library;

static weft_upstream *upstream;

static int open_session(void **handle, const char *address, void *arg, weft_time deadline)
{
    CHECK(arg == &library);
    library.attempts++;
    *handle = &library; /* which a pool must ignore after a failure */
    if (library.refusing && strcmp(address, library.refusing) == 0)
        return -ECONNREFUSED;
    if (library.silent && strcmp(address, library.silent) == 0)
        return weft_sleep(deadline - weft_now()) ?: -ETIMEDOUT;

    struct session *session = calloc(1, sizeof *session);

    CHECK(session);
    weft_format(session->address, sizeof session->address, "%s", address);
    library.opened++;
    library.live++;
    *handle = session;
    return 0;
}

static void close_session(void *handle, void *arg)
{
    CHECK(arg == &library && library.live > 0);
    library.live--;
    free(handle);
}

static bool is_usable(void *handle, void *arg)
{
    CHECK(arg == &library);
    return !((const struct session *)handle)->broken;
}

static void open_pool(weft_upstream_config config)
{
    config.open = open_session;
    config.close = close_session;
    config.is_usable = is_usable;
    config.arg = &library;
    CHECK(weft_upstream_new(&upstream, &config) == 0);
}

static weft_lease *acquire(void)
{
    weft_lease *lease;

    CHECK(weft_upstream_acquire(upstream, &lease, NULL, WEFT_FOREVER) == 0);
    CHECK(!lease->conn);
    return lease;
}

/* Acquires a connection to `address`, and releases it. */
static void use(const char *address, weft_lease_end end)
{
    weft_lease *lease = acquire();

    CHECK(strcmp(((const struct session *)lease->handle)->address, address) == 0);
    weft_lease_release(lease, end);
}

static int use_first(void *arg)
{
    use(FIRST, WEFT_LEASE_REUSE);
    return 0;
}

static int only_reuse_keeps_a_handle(void *arg)
{
    open_pool((weft_upstream_config){"unix:/run/db"});
    for (weft_lease_end end = WEFT_LEASE_CLOSE; end <= WEFT_LEASE_FAILED; end++) {
        use("unix:/run/db", WEFT_LEASE_REUSE);
        use("unix:/run/db", end);
        CHECK(library.live == 0);
    }
    CHECK(library.opened == 3);
    weft_upstream_free(upstream);
    return 0;
}

static int handles_and_waiters_are_bounded(void *arg)
{
    weft_fiber *waiter;
    weft_lease *other;

    open_pool((weft_upstream_config){FIRST, .max_connections = 1, .max_waiting = 1});

    weft_lease *lease = acquire();

    CHECK(weft_upstream_acquire(upstream, &other, NULL, weft_after(MINUTE)) == -ETIMEDOUT);
    CHECK(weft_spawn(&waiter, use_first, NULL) == 0);
    weft_sleep(WEFT_SECOND);
    CHECK(weft_upstream_acquire(upstream, &other, NULL, WEFT_FOREVER) == -EAGAIN);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    CHECK(weft_join(waiter, NULL, WEFT_FOREVER) == 0 && library.opened == 1);
    weft_upstream_free(upstream);
    return 0;
}

static int idle_and_old_handles_are_closed(void *arg)
{
    open_pool((weft_upstream_config){FIRST, .idle_timeout = MINUTE, .max_age = 2 * MINUTE});
    use_first(NULL);
    weft_sleep(MINUTE - WEFT_SECOND);
    CHECK(library.live == 1);
    weft_sleep(2 * WEFT_SECOND);
    CHECK(library.live == 0);

    weft_lease *lease = acquire();

    weft_sleep(3 * MINUTE);
    CHECK(library.live == 1);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    CHECK(library.live == 0);
    weft_upstream_free(upstream);
    return 0;
}

static void break_while_idle(weft_lease *lease)
{
    struct session *session = lease->handle;

    weft_lease_release(lease, WEFT_LEASE_REUSE);
    session->broken = true;
}

static int an_unusable_handle_is_closed_and_never_lent(void *arg)
{
    open_pool((weft_upstream_config){FIRST});
    break_while_idle(acquire());

    weft_lease *lease = acquire();

    CHECK(!lease->reused && library.opened == 2 && library.live == 1);
    break_while_idle(lease);
    weft_sleep(2 * WEFT_SECOND);
    CHECK(library.live == 0);
    lease = acquire();
    ((struct session *)lease->handle)->broken = true;
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    CHECK(library.live == 0);
    weft_upstream_free(upstream);
    return 0;
}

static int a_failed_renewal_frees_its_place(void *arg)
{
    const char *why = NULL;

    open_pool((weft_upstream_config){FIRST, .max_connections = 1});

    weft_lease *lease = acquire();

    CHECK(weft_lease_renew(lease, NULL, WEFT_FOREVER) == 0);
    CHECK(library.opened == 2 && library.live == 1);
    library.refusing = FIRST;
    CHECK(weft_lease_renew(lease, &why, WEFT_FOREVER) == -ECONNREFUSED && why);
    CHECK(library.live == 0);
    library.refusing = NULL;
    use_first(NULL);
    weft_upstream_free(upstream);
    return 0;
}

static int a_back_end_that_refuses_is_ejected_for_a_time(void *arg)
{
    open_pool((weft_upstream_config){FIRST "," SECOND, .max_failures = 1, .ejection_time = MINUTE});
    use(FIRST, WEFT_LEASE_CLOSE);
    use(SECOND, WEFT_LEASE_CLOSE);
    library.refusing = FIRST;
    for (int i = 0; i < 4; i++)
        use(SECOND, WEFT_LEASE_CLOSE);
    CHECK(library.attempts == library.opened + 1 && weft_counter("upstream_ejections") == 1);
    library.refusing = NULL;
    weft_sleep(MINUTE);
    use(FIRST, WEFT_LEASE_FAILED);
    CHECK(weft_counter("upstream_ejections") == 2);
    weft_upstream_free(upstream);
    return 0;
}

static int a_silent_back_end_has_its_share_of_the_timeout(void *arg)
{
    const weft_time began = weft_now();
    weft_lease *lease;

    library.silent = FIRST;
    open_pool((weft_upstream_config){FIRST "," SECOND, .connect_timeout = 8 * WEFT_SECOND});
    use(SECOND, WEFT_LEASE_CLOSE);
    CHECK(is_about(weft_now() - began, 4 * WEFT_SECOND, 100 * WEFT_MILLISECOND));
    library.refusing = SECOND;
    CHECK(weft_upstream_acquire(upstream, &lease, NULL, WEFT_FOREVER) == -ETIMEDOUT);
    weft_upstream_free(upstream);
    return 0;
}

static int a_lease_outlives_its_pool(void *arg)
{
    open_pool((weft_upstream_config){FIRST});

    weft_lease *lease = acquire();

    use_first(NULL);
    CHECK(library.live == 2);
    weft_upstream_free(upstream);
    CHECK(library.live == 1);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    return 0;
}

static int open_null(void **handle, const char *address, void *arg, weft_time deadline)
{
    *handle = NULL;
    library.live++;
    return 0;
}

static int a_handle_may_be_null_and_is_usable_by_default(void *arg)
{
    const weft_upstream_config config = {FIRST, .arg = &library, .open = open_null,
                                         .close = close_session};

    CHECK(weft_upstream_new(&upstream, &config) == 0);
    weft_lease_release(acquire(), WEFT_LEASE_REUSE);

    weft_lease *lease = acquire();

    CHECK(lease->reused && library.live == 1);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    weft_upstream_free(upstream);
    return 0;
}

static int wrong_configs_are_refused(void *arg)
{
    const weft_upstream_config right = {FIRST, .open = open_session, .close = close_session};
    const weft_upstream_config wrong[] = {
        {FIRST, .open = open_session},
        {FIRST, .close = close_session},
        {FIRST, .is_usable = is_usable},
        {FIRST, .server_name = "db", .open = open_session, .close = close_session},
        {FIRST ",kernel:" FIRST, .open = open_session, .close = close_session},
    };
    weft_client *client;

    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        CHECK(weft_upstream_new(&upstream, &wrong[i]) == -EINVAL);
    CHECK(weft_client_new(&client, &(weft_client_config){.pool = right}) == -EINVAL);
    return 0;
}

struct scenario {
    int (*run)(void *arg);
};

/* Whatever a scenario opened must have been closed. */
TEST(run_scenario)
{
    const struct scenario *scenario = *state;

    library = (struct library){0};
    assert_int_equal(weft_sim_wait(HOST(1, scenario->run), HOUR), 0);
    assert_int_equal(library.live, 0);
}

#define SCENARIO(name)                                                                             \
    {                                                                                              \
#name, run_scenario, begin_sim, end_sim, &(struct scenario)                                \
        {                                                                                          \
            name                                                                                   \
        }                                                                                          \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCENARIO(only_reuse_keeps_a_handle),
        SCENARIO(handles_and_waiters_are_bounded),
        SCENARIO(idle_and_old_handles_are_closed),
        SCENARIO(an_unusable_handle_is_closed_and_never_lent),
        SCENARIO(a_failed_renewal_frees_its_place),
        SCENARIO(a_back_end_that_refuses_is_ejected_for_a_time),
        SCENARIO(a_silent_back_end_has_its_share_of_the_timeout),
        SCENARIO(a_lease_outlives_its_pool),
        SCENARIO(a_handle_may_be_null_and_is_usable_by_default),
        SCENARIO(wrong_configs_are_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
