/* Replies on their way to a client that may be slow, and waiting for room in --all-buffers. */
#include <sys/param.h>

#include "client.h"

/* A client shows that it reads by making room for one more. It fits in one large TCP segment. */
enum { WRITE_SIZE = 60 << 10 };

/* While --all-buffers is full, a client that reads nothing for this long loses its share. */
#define STALL_WHEN_FULL (2 * WEFT_SECOND)

#define ROOM_CHECK_INTERVAL (5 * WEFT_MILLISECOND)

static _Atomic unsigned waiting_for_room; /* clients, on all reactors */

static bool buffers_are_full(void)
{
    return waiting_for_room > 0 || !buffers_have_room(0);
}

static inline size_t unsent_size(const struct client *client)
{
    return client->unsent.size - client->unsent_start;
}

/* Returns how many bytes the connection had room for, or its error. */
static ssize_t write_some(weft_conn *conn, struct text text, size_t most)
{
    size_t done = 0;

    while (done < MIN(text.size, most)) {
        const ssize_t written =
            weft_try_write(conn, text.data + done, MIN(text.size - done, WRITE_SIZE));

        if (written == -EAGAIN)
            break;
        if (written < 0)
            return written;
        done += (size_t)written;
    }
    return (ssize_t)done;
}

bool output_offer(struct client *client, struct text replies)
{
    const ssize_t written =
        client->unsent.size > 0 ? 0 : write_some(client->conn, replies, SIZE_MAX);

    if (written >= 0 && (size_t)written < replies.size)
        bytes_append(&client->unsent, replies.data + written, replies.size - (size_t)written);
    return written >= 0 && !client->unsent.failed;
}

/* Writes what there is room for. */
static int write_unsent(struct client *client)
{
    ssize_t written;

    do {
        const struct text rest = {client->unsent.data + client->unsent_start, unsent_size(client)};

        written = write_some(client->conn, rest, REPLIES_DUE);
        if (written < 0)
            return (int)written;
        client->unsent_start += (size_t)written;
    } while (written >= REPLIES_DUE && weft_checkpoint() == 0);
    if (client->unsent_start >= unsent_size(client)) {
        bytes_shift(&client->unsent, client->unsent_start);
        client->unsent_start = 0;
    }
    return 0;
}

int output_await_reader(struct client *client, bool or_input)
{
    const weft_time deadline = weft_after(cache.timeout);
    weft_case cases[] = {{.writable = client->conn}, {.readable = or_input ? client->conn : NULL}};
    int chosen;

    /* Only room for many writes ends a wait. Room for one is found by looking again. */
    while ((chosen = weft_select(cases, 2, MIN(deadline, weft_after(STALL_WHEN_FULL)))) ==
               -ETIMEDOUT &&
           (chosen = weft_select(cases, 2, 0)) == -ETIMEDOUT && weft_now() < deadline) {
        if (client->unsent.capacity > SMALL_BUFFER && buffers_are_full()) {
            client->home->counts.evicted_clients++;
            return -ENOBUFS;
        }
    }
    if (chosen < 0)
        return chosen;
    client->quitting |= cases[chosen].readable && weft_available(client->conn) == 0;
    return write_unsent(client);
}

/*
 * Many clients send a whole pipeline before they read. Waiting for them would then wait for ever,
 * so as far as the limits allow, replies are kept while the reading goes on.
 */
static int keep_within_limits(struct client *client)
{
    int error = write_unsent(client);

    while (!error &&
           unsent_size(client) > (buffers_are_full() ? SMALL_BUFFER : cache.client_buffer))
        error = output_await_reader(client, false);
    return error;
}

void output_send(struct client *client, struct bytes *replies)
{
    const size_t size = replies->size;

    if (replies->failed)
        return;
    if (size > 2 * (size_t)SMALL_BUFFER && client->unsent.size == 0) {
        client->unsent = *replies;
        *replies = (struct bytes){0};
    } else {
        replies->failed = !output_offer(client, bytes_text(replies));
        replies->size = 0;
    }
    if (client->unsent.size > 0 && !replies->failed) {
        bytes_clear(replies);
        replies->failed = keep_within_limits(client) < 0;
    }
    checkpoint_after(size);
}

int output_await_room(struct client *client, size_t size, weft_time deadline)
{
    int error = 0;

    waiting_for_room++;
    while (!error && !buffers_have_room(size)) {
        if (client->unsent.size > 0)
            error = output_await_reader(client, false) < 0 ? -EIO : 0;
        else
            error = weft_now() < deadline ? weft_sleep(ROOM_CHECK_INTERVAL) : -ETIMEDOUT;
    }
    waiting_for_room--;
    return error;
}
