/*
 * Stream connections. A connection stays on one reactor, where any fiber may use it; touching it
 * from another aborts the process, so go through weft_call_on.
 *
 * Calls that wait return -ETIMEDOUT at the deadline and -ECANCELED in a cancelled fiber, and then
 * have lost no input. A cancelled fiber's reads fail even with input at hand, and its writes only
 * when they would wait. Calls return -EBADF when another fiber closes the connection. Once it
 * breaks (-ECONNRESET, -EPIPE), reads return what had arrived, and then every call returns that
 * error.
 *
 * A connection that is stalled when --memory runs out breaks with -ENOBUFS.
 *
 * Unix sockets have no reset: where TCP would send one, the peer sees an end of stream.
 */
#pragma once

#include <sys/uio.h>
#include <weft/address.h>
#include <weft/time.h>

WEFT_BEGIN_API

typedef struct weft_conn weft_conn;

/* The most that weft_peek can be asked for, and that weft_read_until searches. */
#define WEFT_PEEK_MAX WEFT_CAST(size_t, 128 * 1024)

/* Waits for the handshake. The caller must close or abort *out. */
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
 * Reads all of `size` bytes or none. Returns `size`, 0 at end of stream, or -ENODATA if the stream
 * ends part-way.
 */
ssize_t weft_read_exact(weft_conn *conn, void *buf, size_t size, weft_time deadline);

/*
 * Reads up to and including `delimiter`, or nothing. Returns the count, 0 at end of stream,
 * -ENODATA if the stream ends part-way, or -EMSGSIZE if `size` bytes hold no delimiter.
 */
ssize_t weft_read_until(weft_conn *conn, void *buf, size_t size, const char *delimiter,
                        weft_time deadline);

/*
 * Waits for `at_least` bytes and lends them in one piece, without taking them from the stream. They
 * stay valid until the next consume, read or close. Returns their count, which may be larger, 0 at
 * end of stream, -ENODATA if the stream ends with fewer, or -EMSGSIZE past WEFT_PEEK_MAX.
 */
ssize_t weft_peek(weft_conn *conn, const void **data, size_t at_least, weft_time deadline);

/* How many bytes can be read without waiting. */
size_t weft_available(const weft_conn *conn);

/* Takes `size` peeked bytes from the stream. */
void weft_consume(weft_conn *conn, size_t size);

/*
 * Takes the bytes, which are sent by the end of the reactor's turn, and returns `size`.
 * Waits only while 256 KiB are unsent, or 16 KiB when --memory is short. Writes of different fibers
 * never interleave. A write of up to 256 KiB is queued whole or not at all, so it can be retried
 * after a timeout. A larger one that fails part-way resets the connection.
 */
ssize_t weft_write(weft_conn *conn, const void *buf, size_t size, weft_time deadline);
ssize_t weft_writev(weft_conn *conn, const struct iovec *parts, size_t count, weft_time deadline);

/*
 * The same, but no other fiber runs meanwhile, so it suits a loop over a list of connections.
 * Returns -EAGAIN where weft_write would wait, and -EMSGSIZE for more than 256 KiB.
 */
ssize_t weft_try_write(weft_conn *conn, const void *buf, size_t size);

/*
 * Waits for input on `from`, and as a write does on `to`, which may be the same, and passes the
 * input on without copying it. Returns the count, 0 at end of stream, or either's error.
 */
ssize_t weft_forward(weft_conn *from, weft_conn *to, weft_time deadline);

/*
 * Passes input both ways, and half-closes too, until both streams have ended. Returns 0,
 * -ECANCELED, or the error of the connection that broke. What that one had sent is delivered first,
 * unless the client takes nothing for 5 s, or the server for 1 s. After an error, abort both.
 */
int weft_relay(weft_conn *client, weft_conn *server);

/* Waits until all that was written has gone to the kernel or the device. */
int weft_flush(weft_conn *conn, weft_time deadline);

/*
 * How many written bytes the peer has yet to acknowledge. A write can wait while a slow peer reads
 * megabytes, so after -ETIMEDOUT, a fall in this tells such a peer from one that has stopped. It
 * may cost a system call.
 */
size_t weft_backlog(weft_conn *conn);

/* Half-close: the peer sees end of stream after what is queued. Later writes return -EPIPE. */
int weft_shutdown(weft_conn *conn);

/*
 * Waits for the flush, and ends the stream. If the flush fails the peer gets a reset, and the error
 * is returned. The handle is freed either way; a handler's own stays valid until it returns.
 */
int weft_close(weft_conn *conn, weft_time deadline);

/* Drops what is queued, resets the connection, and frees the handle as weft_close does. */
void weft_abort(weft_conn *conn);

/*
 * After `idle` with nothing from the peer, probes it every `interval`, and breaks the connection
 * with -ECONNABORTED, or a known cause such as -EHOSTUNREACH, when `probes` in a row go unanswered.
 * Times are rounded up to seconds, and may be 9 hours; `probes` is 1 to 127. An `idle` of 0 turns
 * it off, as it is at first. TCP only.
 */
int weft_keep_alive(weft_conn *conn, weft_time idle, weft_time interval, unsigned probes);

/*
 * Breaks the connection in the same way when the peer takes nothing for this long while output
 * waits, or answers no keep-alive. It may be 24 days. 0 leaves that to TCP, as at first. TCP only.
 */
int weft_user_timeout(weft_conn *conn, weft_time timeout);

int weft_local_address(weft_conn *conn, weft_address *out);
int weft_peer_address(weft_conn *conn, weft_address *out);

/*
 * Attaches the application's state. destroy(state), which may be NULL and must not wait, runs once:
 * when the handle is freed, or when the state is replaced.
 */
void weft_set_state(weft_conn *conn, void *state, void (*destroy)(void *state));
void *weft_state(const weft_conn *conn);

WEFT_END_API
