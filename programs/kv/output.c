/* Replies on their way to a client that may be slow, and waiting for room in --all-buffers. */
#include <sys/param.h>

#include "client.h"

/* What weft_write takes whole or not at all. */
enum { MAX_WRITE = 256 << 10 };

/* While --all-buffers is full, a client that reads nothing for this long loses its share. */
#define STALL_WHEN_FULL (2 * WEFT_SECOND)

/* How often a waiting writer looks whether its client has read anything. */
enum { CHECKS_IN_TIMEOUT = 4 };

#define ROOM_CHECK_INTERVAL (5 * WEFT_MILLISECOND)

static _Atomic unsigned waiting_for_room; /* clients, on all reactors */

/* The last eighth counts as full, so that replies leave room for requests. */
static bool buffers_are_full(void)
{
    return waiting_for_room > 0 || !buffers_have_room(cache.all_buffers / 8);
}

static inline size_t unsent_size(const struct client *client)
{
    return client->unsent.size - client->unsent_start;
}

/* Returns how many bytes the connection had room for, or its error. */
static inline ssize_t write_some(weft_conn *conn, struct text text, size_t most)
{
    size_t done = 0;

    while (done < MIN(text.size, most)) {
        const ssize_t written =
            weft_try_write(conn, text.data + done, MIN(text.size - done, MAX_WRITE));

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

/* The line end finds the connection full, so the client's handler waits and --timeout applies. */
bool output_offer_shared(struct client *client, struct shared_string string)
{
    const size_t offset = (size_t)(string.text.data - (const char *)string.buffer->data);
    const bool is_queued =
        client->unsent.size == 0 && weft_broadcast(&client->conn, 1, string.buffer, offset,
                                                   string.text.size, SIZE_MAX, NULL) == 0;

    return (is_queued || output_offer(client, string.text)) &&
           output_offer(client, text_of("\r\n"));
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
    weft_case cases[] = {{.writable = client->conn}, {.readable = or_input ? client->conn : NULL}};
    const weft_time interval = MIN(cache.timeout, STALL_WHEN_FULL) / CHECKS_IN_TIMEOUT;
    weft_time read_at = 0;
    size_t backlog = SIZE_MAX;
    int chosen;

    while ((chosen = weft_select(cases, 2, weft_after(interval))) == -ETIMEDOUT) {
        const size_t backlog_before = backlog;

        backlog = weft_backlog(client->conn);
        if (backlog < backlog_before)
            read_at = weft_now();
        if (weft_now() - read_at >= cache.timeout)
            return -ETIMEDOUT;
        if (weft_now() - read_at >= STALL_WHEN_FULL && client->unsent.capacity > SMALL_BUFFER &&
            buffers_are_full()) {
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
           unsent_size(client) > (buffers_are_full() ? replies_due() : cache.client_buffer))
        error = output_await_reader(client, false);
    return error;
}

void output_send(struct batch *batch)
{
    struct client *client = batch->client;
    struct bytes *replies = &batch->out.bytes;
    const size_t size = replies->size;

    if (replies->failed)
        return;
    /* Large ones are moved, so that they are not held twice. */
    if (size > 2 * (size_t)SMALL_BUFFER && client->unsent.size == 0) {
        client->unsent = *replies;
        *replies = (struct bytes){0};
    } else {
        replies->failed = !output_offer(client, bytes_text(replies));
        replies->size = 0;
    }
    if (batch->out.shared.buffer && !replies->failed)
        replies->failed = !output_offer_shared(client, batch->out.shared);
    reply_drop_shared(&batch->out);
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
