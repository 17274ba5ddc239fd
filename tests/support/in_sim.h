/* What the tests in a simulation share. A check that fails in a fiber aborts, and logs the seed. */
#pragma once

#include <weft/sim.h>
#include <weft/weft.h>

#include "support.h"

#define MINUTE (60 * WEFT_SECOND)
#define HOUR (60 * MINUTE)

#define SERVER "10.0.0.1"

/* cmocka's own would jump out of the fiber. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);                        \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

static weft_sim *sim;

static inline int begin_sim(void **state)
{
    return weft_sim_new(&sim, 1);
}

static inline int end_sim(void **state)
{
    return sim ? weft_sim_end(sim) : 0;
}

#define SIM_TEST(name) cmocka_unit_test_setup_teardown(name, begin_sim, end_sim)

/* For a test that expects a failure. */
static inline int end_now(void)
{
    const int failure = weft_sim_end(sim);

    sim = NULL;
    return failure;
}

/* Host 1 is the server. */
static inline weft_sim_host *add_host(unsigned number, weft_sim_config config)
{
    weft_sim_host *host;

    config.ip = WEFT_TEXT("10.0.0.%u/16, fd00::%u/64", number, number);
    CHECK(weft_sim_add(sim, &host, &config) == 0);
    return host;
}

#define HOST(number, ...) add_host(number, (weft_sim_config){.start = __VA_ARGS__})

static inline void set_links(weft_sim_link link)
{
    CHECK(weft_sim_set_link(sim, NULL, NULL, &link) == 0);
}

static inline int echo(weft_conn *conn, void *arg)
{
    char bytes[4096];
    ssize_t size;

    while ((size = weft_read(conn, bytes, sizeof bytes, WEFT_FOREVER)) > 0)
        weft_write(conn, bytes, (size_t)size, WEFT_FOREVER);
    return 0;
}

static inline int serve_echo(void *arg)
{
    return weft_serve(":7", echo, NULL);
}

static inline weft_conn *dial(void)
{
    weft_conn *conn;

    CHECK(weft_connect(&conn, SERVER ":7", WEFT_FOREVER) == 0);
    return conn;
}

/* Returns 0 if a byte came back, or the error. */
static inline int ping(weft_conn *conn)
{
    char byte = 0;

    weft_write(conn, "x", 1, WEFT_FOREVER);

    const ssize_t size = weft_read(conn, &byte, 1, WEFT_FOREVER);

    return size < 0 ? (int)size : byte == 'x' ? 0 : -EPROTO;
}

static inline int ping_once(void *arg)
{
    weft_conn *conn = dial();

    CHECK(ping(conn) == 0);
    return weft_close(conn, WEFT_FOREVER);
}

static inline bool is_about(weft_time time, weft_time least, weft_time slack)
{
    return time >= least && time <= least + slack;
}
