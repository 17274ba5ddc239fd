/*
 * Stream connections. A connection stays on one reactor, where any fiber may use it; touching it
 * from another reactor aborts the process, so go through weft_call_on.
 *
 * Calls that wait return -ETIMEDOUT at the deadline and -ECANCELED in a cancelled fiber, and then
 * have lost no input. A cancelled fiber's reads fail even if input is buffered, and its writes only
 * when they would wait. Calls return -EBADF when another fiber closes the connection. Once a
 * connection breaks (-ECONNRESET, -EPIPE), reads return what had arrived, and then every call
 * returns that error.
 *
 * When the --memory budget runs out, a connection that has stalled breaks with -ENOBUFS.
 *
 * Unix sockets have no reset: where TCP would send one, the peer sees an end of stream.
 */
#pragma once

#include <sys/uio.h>
#include <weft/address.h>
#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_conn weft_conn;

/* The most bytes that weft_peek can be asked for, and that weft_read_until searches. */
#define WEFT_PEEK_MAX WEFT_CAST(size_t, 128 * 1024)

/*
 * Resolves `address`, connects, and waits for the handshake. Returns 0, after which the caller must
 * close or abort *out.
 */
int weft_connect(weft_conn **out, const char *address, weft_time deadline);

/* The same, to an IP address that is already parsed. */
int weft_connect_to(weft_conn **out, const weft_address *address, weft_time deadline);

/*
 * Waits for input and copies up to `size` bytes. Returns their count, or 0 at end of stream.
 *
 * With a deadline of 0, any read takes only what the reactor has already received, and otherwise
 * returns -ETIMEDOUT at once. If the caller tries again, that call first lets the reactor poll, so
 * a polling loop makes progress.
 */
ssize_t weft_read(weft_conn *conn, void *buf, size_t size, weft_time deadline);

/*
 * Waits for `size` bytes, and reads all of them or none. Returns `size`, 0 at end of stream, or
 * -ENODATA if the stream ends part-way.
 */
ssize_t weft_read_exact(weft_conn *conn, void *buf, size_t size, weft_time deadline);

/*
 * Waits for `delimiter`, and reads up to and including it. A failed call consumes nothing. Returns
 * the count, 0 at end of stream, -ENODATA if the stream ends part-way, or -EMSGSIZE if `size` bytes
 * hold no delimiter.
 */
ssize_t weft_read_until(weft_conn *conn, void *buf, size_t size, const char *delimiter,
                        weft_time deadline);

/*
 * Waits for `at_least` bytes and points *data at them, in one piece, without consuming them. They
 * stay valid until the next consume, read or close. Returns their count, which may be larger, 0 at
 * end of stream, -ENODATA if the stream ends with fewer, or -EMSGSIZE if `at_least` exceeds
 * WEFT_PEEK_MAX.
 */
ssize_t weft_peek(weft_conn *conn, const void **data, size_t at_least, weft_time deadline);

/* How many bytes can be read without waiting. */
size_t weft_available(const weft_conn *conn);

/* Removes `size` peeked bytes from the stream. Does not wait. */
void weft_consume(weft_conn *conn, size_t size);

/*
 * Copies the bytes to the output queue, which is sent by the end of the reactor's turn, and returns
 * `size`. Waits only while 256 KiB are unsent, or 16 KiB when --memory is short. Writes of
 * different fibers never interleave. A write of up to 256 KiB is queued whole or not at all, so it
 * can be retried after a timeout. A larger write that fails part-way resets the connection.
 */
ssize_t weft_write(weft_conn *conn, const void *buf, size_t size, weft_time deadline);
ssize_t weft_writev(weft_conn *conn, const struct iovec *parts, size_t count, weft_time deadline);

/*
 * As weft_write, but never waits or yields, so it is safe in a loop over a list of connections.
 * Returns -EAGAIN where weft_write would wait, and -EMSGSIZE for more than 256 KiB.
 */
ssize_t weft_try_write(weft_conn *conn, const void *buf, size_t size);

/*
 * Moves input from `from` to the output of `to` without copying it. The two may be the same
 * connection. Waits for input, and for room as weft_write does. Returns the count, 0 at end of
 * stream, or the error of either connection.
 */
ssize_t weft_forward(weft_conn *from, weft_conn *to, weft_time deadline);

/*
 * Forwards data and half-closes in both directions, and waits until both streams have ended.
 * Returns 0, -ECANCELED, or the error of the connection that broke. Data received from a broken
 * connection is first delivered to the other, unless delivery makes no progress for 5 s to the
 * client, or for 1 s to the server. The caller still owns both connections, and must abort both
 * after an error.
 */
int weft_relay(weft_conn *client, weft_conn *server);

/* Waits until all that was written has gone to the kernel or the device. Returns 0 or an error. */
int weft_flush(weft_conn *conn, weft_time deadline);

/*
 * How many written bytes the peer has yet to acknowledge. A write can wait while a slow peer reads
 * megabytes, so after -ETIMEDOUT, a falling backlog shows that the peer is slow and has not
 * stopped. The call may cost a system call.
 */
size_t weft_backlog(weft_conn *conn);

/* Half-close: the peer sees end of stream after what is queued. Later writes return -EPIPE. */
int weft_shutdown(weft_conn *conn);

/*
 * Waits as weft_flush does, and ends the stream. If the flush fails, the peer gets a reset and the
 * error is returned. The handle is freed either way, except that the handle passed to a handler
 * stays valid until the handler returns.
 */
int weft_close(weft_conn *conn, weft_time deadline);

/* Drops what is queued, resets the connection, and frees the handle as weft_close does. */
void weft_abort(weft_conn *conn);

/*
 * Sets TCP keep-alive. After `idle` with nothing from the peer, sends a probe every `interval`.
 * When `probes` in a row go unanswered, the connection breaks with -ECONNABORTED, or with a known
 * cause such as -EHOSTUNREACH. Times are rounded up to seconds, and may be up to 9 hours. `probes`
 * is 1 to 127. An `idle` of 0 turns keep-alive off. Default: off. TCP only. Returns 0, -EINVAL for
 * a value out of range, or the connection's error.
 */
int weft_keep_alive(weft_conn *conn, weft_time idle, weft_time interval, unsigned probes);

/*
 * Breaks the connection, with the errors of a failed keep-alive, when for `timeout` the peer
 * accepts none of the pending output or answers no keep-alive probe. `timeout` may be up to 24
 * days. Default: 0, which leaves the decision to TCP. TCP only. Returns 0, -EINVAL for a value out
 * of range, or the connection's error.
 */
int weft_user_timeout(weft_conn *conn, weft_time timeout);

/*
 * Store the address of this end, or of the peer, in *out. With the socket option `proxy_protocol`
 * these are the addresses that the proxy reported. Return 0 or an error.
 */
int weft_local_address(weft_conn *conn, weft_address *out);
int weft_peer_address(weft_conn *conn, weft_address *out);

/*
 * Attaches the application's state to the connection, for weft_state to return. destroy(state),
 * which may be NULL and must not wait, runs once: when the handle is freed, or when the state is
 * replaced.
 */
void weft_set_state(weft_conn *conn, void *state, void (*destroy)(void *state));
void *weft_state(const weft_conn *conn);

WEFT_END_API
