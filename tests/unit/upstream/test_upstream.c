/* The connection pool. */
#include "mock.h"

static weft_upstream *upstream;

static void open_pool(weft_upstream_config config)
{
    assert_int_equal(weft_upstream_new(&upstream, &config), 0);
}

static weft_lease *acquire(void)
{
    weft_lease *lease;

    assert_int_equal(weft_upstream_acquire(upstream, &lease, NULL, SOON), 0);
    return lease;
}

static bool leads_to(const weft_lease *lease, const struct mock *mock)
{
    weft_address peer;

    assert_int_equal(weft_peer_address(lease->conn, &peer), 0);
    return weft_address_port(&peer) == weft_address_port(weft_listener_address(mock->listener));
}

static int log_in(weft_conn *conn, void *result, weft_time deadline)
{
    say(conn, "AUTH");
    return *(const int *)result;
}

TEST(a_connection_is_prepared_once_and_lent_again)
{
    const struct mock mock = mock_open();
    int prepared = 0;

    open_pool((weft_upstream_config){mock.address, .prepare = log_in, .arg = &prepared});

    weft_lease *lease = acquire();
    weft_conn *served = mock_accept(&mock);

    assert_false(lease->reused);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    lease = acquire();
    assert_true(lease->reused);
    say(lease->conn, "GET");
    hear(served, "AUTHGET");
    prepared = -EACCES;
    assert_int_equal(weft_lease_renew(lease, NULL, SOON), -EACCES);
    await_end(served, -ECONNRESET);
    weft_upstream_free(upstream);
    weft_listener_close(mock.listener);
}

TEST(each_way_to_release_is_seen_by_the_peer)
{
    const struct mock mock = mock_open();

    open_pool((weft_upstream_config){mock.address, .max_connections = 1});
    for (weft_lease_end end = WEFT_LEASE_CLOSE; end <= WEFT_LEASE_FAILED; end++) {
        weft_lease *lease = acquire();
        weft_conn *served = mock_accept(&mock);

        weft_lease_release(lease, end);
        await_end(served, end == WEFT_LEASE_CLOSE ? 0 : -ECONNRESET);
    }
    weft_upstream_free(upstream);
    mock_close(&mock);
}

static int take_a_turn(void *turns)
{
    weft_lease *lease;
    const int error = weft_upstream_acquire(upstream, &lease, NULL, SOON);

    if (error)
        return error;
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    return ++*(int *)turns;
}

TEST(waiters_are_bounded_and_served_in_order)
{
    const struct mock mock = mock_open();
    const char *why = "";
    weft_fiber *waiters[3];
    weft_lease *other;
    int turns = 0;

    open_pool((weft_upstream_config){mock.address, .max_connections = 1, .max_waiting = 3});

    weft_lease *lease = acquire();
    weft_conn *served = mock_accept(&mock);

    assert_int_equal(weft_upstream_acquire(upstream, &other, &why, BRIEFLY), -ETIMEDOUT);
    assert_string_equal(why, "no connection came free in time");
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        waiters[i] = spawn(take_a_turn, &turns);
        weft_sleep(WEFT_MILLISECOND);
    }
    assert_int_equal(weft_upstream_acquire(upstream, &other, NULL, SOON), -EAGAIN);
    weft_cancel(waiters[1]);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    assert_int_equal(join(waiters[0]), 1);
    assert_int_equal(join(waiters[1]), -ECANCELED);
    assert_int_equal(join(waiters[2]), 2);
    weft_upstream_free(upstream);
    await_end(served, 0);
    mock_close(&mock);
}

TEST(a_connection_that_is_idle_or_old_is_closed)
{
    const struct mock mock = mock_open();
    const weft_time limit = 20 * WEFT_MILLISECOND;

    for (int by_age = 0; by_age <= 1; by_age++) {
        open_pool((weft_upstream_config){mock.address, .idle_timeout = by_age ? 0 : limit,
                                         .max_age = by_age ? limit : 0});

        const weft_time began = weft_now();
        weft_lease *lease = acquire();

        weft_sleep(by_age ? limit : 0);
        weft_lease_release(lease, WEFT_LEASE_REUSE);
        await_end(mock_accept(&mock), 0);
        assert_true(weft_now() - began >= limit);
        weft_upstream_free(upstream);
    }
    mock_close(&mock);
}

TEST(one_whose_peer_closed_or_spoke_while_it_was_idle_is_not_lent)
{
    const struct mock mock = mock_open();

    open_pool((weft_upstream_config){mock.address});
    for (int speaks = 0; speaks <= 1; speaks++) {
        weft_lease *lease = acquire();
        weft_case heard = {.readable = lease->conn};
        weft_conn *served = mock_accept(&mock);

        assert_false(lease->reused);
        weft_lease_release(lease, WEFT_LEASE_REUSE);
        if (speaks)
            say(served, "timed out");
        else
            weft_shutdown(served);
        assert_int_equal(weft_select(&heard, 1, SOON), 0);
        lease = acquire();
        assert_false(lease->reused);
        await_end(served, 0);
        served = mock_accept(&mock);
        weft_lease_release(lease, WEFT_LEASE_CLOSE);
        await_end(served, 0);
    }
    weft_upstream_free(upstream);
    mock_close(&mock);
}

/* Makes new connections, fails those to `failing`, and returns how many went there. */
static unsigned share_of(const struct mock *failing, unsigned count, weft_lease_end end)
{
    unsigned share = 0;

    while (count-- > 0) {
        weft_lease *lease = acquire();
        const bool hit = leads_to(lease, failing);

        share += hit;
        weft_lease_release(lease, hit ? end : WEFT_LEASE_ABANDON);
    }
    return share;
}

TEST(a_back_end_that_fails_is_ejected_but_never_the_last)
{
    const struct mock a = mock_open(), b = mock_open();
    const int64_t ejections = weft_counter("upstream_ejections");

    open_pool((weft_upstream_config){WEFT_TEXT(" %s ,%s", a.address, b.address),
                                     .ejection_time = WEFT_FOREVER});
    assert_int_equal(share_of(&a, 8, WEFT_LEASE_ABANDON), 4);
    assert_int_equal(share_of(&a, 4, WEFT_LEASE_FAILED), 2);
    assert_int_equal(share_of(&a, 2, WEFT_LEASE_CLOSE), 1); /* which clears its record */
    assert_int_equal(share_of(&a, 12, WEFT_LEASE_FAILED), 3);
    assert_int_equal(share_of(&b, 6, WEFT_LEASE_FAILED), 6);
    assert_int_equal(weft_counter("upstream_ejections") - ejections, 1);
    /* With no other left, the ejected one is the last resort. */
    weft_listener_close(b.listener);
    assert_int_equal(share_of(&a, 3, WEFT_LEASE_ABANDON), 3);
    assert_int_equal(weft_counter("upstream_ejections") - ejections, 2);
    weft_upstream_free(upstream);
    weft_listener_close(a.listener);
}

TEST(one_that_refuses_costs_no_error_and_is_tried_again_later)
{
    struct mock a = mock_open();
    const struct mock b = mock_open();
    const int64_t ejections = weft_counter("upstream_ejections");
    const weft_time ejection_time = 30 * WEFT_MILLISECOND;

    weft_listener_close(a.listener);
    open_pool((weft_upstream_config){WEFT_TEXT("%s,%s", a.address, b.address),
                                     .ejection_time = ejection_time});
    assert_int_equal(share_of(&b, 8, WEFT_LEASE_ABANDON), 8);
    assert_true(weft_counter("upstream_ejections") > ejections);
    assert_int_equal(weft_listen(&a.listener, a.address), 0);
    weft_sleep(ejection_time);
    assert_int_equal(share_of(&a, 8, WEFT_LEASE_ABANDON), 4);
    weft_listener_close(a.listener);
    weft_listener_close(b.listener);
    assert_int_equal(take_a_turn(&(int){0}), -ECONNREFUSED);
    weft_upstream_free(upstream);
}

static int borrow_twice(void *unused)
{
    for (int again = 0; again <= 1; again++) {
        weft_lease *lease = acquire();

        assert_int_equal(lease->reused, again);
        weft_lease_release(lease, WEFT_LEASE_REUSE);
    }
    return 0;
}

TEST(each_reactor_has_its_own_and_a_lease_outlives_the_pool)
{
    const struct mock mock = mock_open();

    open_pool((weft_upstream_config){mock.address, .max_connections = 1});
    assert_int_equal(weft_call_on_all(borrow_twice, NULL, NULL, SOON), 0);

    weft_lease *lease = acquire();

    weft_upstream_free(upstream);
    assert_int_equal(weft_flush(lease->conn, SOON), 0);
    weft_lease_release(lease, WEFT_LEASE_REUSE);
    for (unsigned i = 0; i < weft_reactor_count(); i++)
        await_end(mock_accept(&mock), 0);
    mock_close(&mock);
}

TEST(a_wrong_address_is_refused_at_once)
{
    const char *wrong[] = {NULL, " , ", "localhost", "localhost:1,unix:", "localhost:99999"};

    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(weft_upstream_new(&upstream, &(weft_upstream_config){wrong[i]}), -EINVAL);
}

enum { CROWD = 24, CROWD_LIMIT = 4 };

static int jostle(void *lent)
{
    static uint64_t seed = 5;

    for (unsigned round = 0; round < 40; round++) {
        weft_lease *lease;
        const int error = weft_upstream_acquire(upstream, &lease, NULL,
                                                weft_after(random_below(&seed, WEFT_MILLISECOND)));

        if (error == -ETIMEDOUT || error == -EAGAIN || error == -ECANCELED)
            continue;
        assert_int_equal(error, 0);
        assert_in_range(++*(unsigned *)lent, 1, CROWD_LIMIT);
        weft_sleep(random_below(&seed, 100 * WEFT_MICROSECOND));
        --*(unsigned *)lent;
        weft_lease_release(lease, random_below(&seed, 4) ? WEFT_LEASE_REUSE : WEFT_LEASE_FAILED);
    }
    return 0;
}

TEST(timeouts_and_cancels_neither_lose_a_place_nor_add_one)
{
    const struct mock mock = mock_open();
    weft_fiber *crowd[CROWD];
    weft_lease *leases[CROWD_LIMIT + 1];
    unsigned lent = 0;

    open_pool((weft_upstream_config){mock.address, .max_connections = CROWD_LIMIT,
                                     .max_waiting = 16, .idle_timeout = WEFT_MILLISECOND});
    for (size_t i = 0; i < CROWD; i++)
        crowd[i] = spawn(jostle, &lent);
    for (size_t i = 0; i < CROWD; i += 3) {
        weft_sleep(WEFT_MILLISECOND);
        weft_cancel(crowd[i]);
    }
    for (size_t i = 0; i < CROWD; i++)
        join(crowd[i]);
    for (size_t i = 0; i < CROWD_LIMIT; i++)
        leases[i] = acquire();
    assert_int_equal(weft_upstream_acquire(upstream, &leases[CROWD_LIMIT], NULL, BRIEFLY),
                     -ETIMEDOUT);
    for (size_t i = 0; i < CROWD_LIMIT; i++)
        weft_lease_release(leases[i], WEFT_LEASE_ABANDON);
    weft_upstream_free(upstream);
    weft_listener_close(mock.listener);
}

/* The process must still end at once, and cleanly. */
TEST(a_pool_may_be_left_to_shutdown)
{
    const struct mock mock = mock_open();

    open_pool((weft_upstream_config){mock.address, .idle_timeout = WEFT_FOREVER});
    borrow_twice(NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_is_prepared_once_and_lent_again),
        cmocka_unit_test(each_way_to_release_is_seen_by_the_peer),
        cmocka_unit_test(waiters_are_bounded_and_served_in_order),
        cmocka_unit_test(a_connection_that_is_idle_or_old_is_closed),
        cmocka_unit_test(one_whose_peer_closed_or_spoke_while_it_was_idle_is_not_lent),
        cmocka_unit_test(a_back_end_that_fails_is_ejected_but_never_the_last),
        cmocka_unit_test(one_that_refuses_costs_no_error_and_is_tried_again_later),
        cmocka_unit_test(each_reactor_has_its_own_and_a_lease_outlives_the_pool),
        cmocka_unit_test(a_wrong_address_is_refused_at_once),
        cmocka_unit_test(timeouts_and_cancels_neither_lose_a_place_nor_add_one),
        cmocka_unit_test(a_pool_may_be_left_to_shutdown),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
