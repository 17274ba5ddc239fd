/* A server that the test itself plays, one step at a time. */
#pragma once

#include <weft/client.h>

#include "support/in_runtime.h"

struct mock {
    weft_listener *listener;
    char address[WEFT_ADDRESS_TEXT_SIZE];
};

static inline struct mock mock_open(void)
{
    struct mock mock;

    assert_int_equal(weft_listen(&mock.listener, any_port), 0);
    weft_address_format(weft_listener_address(mock.listener), mock.address);
    return mock;
}

static inline weft_conn *mock_accept(const struct mock *mock)
{
    weft_conn *conn;

    assert_int_equal(weft_accept(mock->listener, &conn, SOON), 0);
    return conn;
}

/* It fails if a connection came that the test did not expect. */
static inline void mock_close(const struct mock *mock)
{
    weft_conn *conn;

    assert_int_equal(weft_accept(mock->listener, &conn, BRIEFLY), -ETIMEDOUT);
    weft_listener_close(mock->listener);
}

/* Waits until the other side has closed (0) or reset, and frees the connection. */
static inline void await_end(weft_conn *conn, int result)
{
    char byte;

    assert_int_equal(weft_read(conn, &byte, 1, SOON), result);
    weft_abort(conn);
}
