/*
 * A feed handler: multicast in, and TCP out to any number of subscribers on all cores.
 *
 * A subscriber gets frames, each a 16-bit big-endian size and that many bytes. The first frame is
 * the group's address, and each later one is a datagram. A subscriber that falls behind is reset.
 *
 * Datagrams are framed once, in a shared buffer. Each reactor queues that on its own subscribers.
 */
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { FRAME_HEADER = 2 };

/* One reactor's. A subscriber's state is its index here. */
struct subscribers {
    weft_conn **conns;
    int *results;
    size_t count;
    size_t capacity;
};

static const char *listen_address;
static const char *group;
static const char *interface;
static uint64_t max_lag;
static weft_local *own_subscribers;

static uint8_t *put_frame(uint8_t *at, const void *data, size_t size)
{
    at[0] = (uint8_t)(size >> 8);
    at[1] = (uint8_t)size;
    memcpy(at + FRAME_HEADER, data, size);
    return at + FRAME_HEADER + size;
}

/* An abort moves the last subscriber into the gap, so the loop runs backwards. */
static int deliver_here(void *arg)
{
    const struct subscribers *all = weft_local_get(own_subscribers);
    weft_buffer *frames = arg;
    const ssize_t skipped =
        weft_broadcast(all->conns, all->count, frames, 0, frames->size, max_lag, all->results);

    for (size_t i = all->count; skipped > 0 && i-- > 0;)
        if (all->results[i] < 0)
            weft_abort(all->conns[i]);
    return skipped < 0 ? (int)skipped : 0;
}

/* It waits for the reactors, and never for a subscriber. */
static int publish(const weft_datagram *batch, size_t count)
{
    weft_buffer *frames;
    size_t size = 0;
    int result = 0;

    for (size_t i = 0; i < count; i++)
        size += FRAME_HEADER + batch[i].size;

    int error = weft_buffer_new(&frames, size);

    if (error)
        return error;

    uint8_t *at = frames->data;

    for (size_t i = 0; i < count; i++)
        at = put_frame(at, batch[i].data, batch[i].size);
    error = weft_call_on_all(deliver_here, frames, &result, WEFT_FOREVER);
    weft_buffer_release(frames);
    return error ? error : result;
}

/* Subscribers must not see a gap in silence, so a failure stops the program. */
static int relay_feed(void *udp)
{
    weft_datagram batch[WEFT_UDP_BATCH];
    ssize_t result;

    while ((result = weft_udp_receive(udp, batch, WEFT_UDP_BATCH, WEFT_FOREVER)) > 0 &&
           (result = publish(batch, (size_t)result)) == 0) {
    }
    weft_stop();
    return result == -ECANCELED ? 0 : (int)result;
}

static void unsubscribe(void *state)
{
    struct subscribers *all = weft_local_get(own_subscribers);
    size_t *index = state;
    weft_conn *last = all->conns[--all->count];

    if (*index < all->count) {
        all->conns[*index] = last;
        *(size_t *)weft_state(last) = *index;
    }
    free(index);
}

static bool grow(struct subscribers *all)
{
    const size_t capacity = 2 * all->capacity + 64;
    weft_conn **conns = realloc(all->conns, capacity * sizeof(weft_conn *));

    if (!conns)
        return false;
    all->conns = conns;

    int *results = realloc(all->results, capacity * sizeof *results);

    if (!results)
        return false;
    all->results = results;
    all->capacity = capacity;
    return true;
}

static int subscribe(weft_conn *conn)
{
    struct subscribers *all = weft_local_get(own_subscribers);
    size_t *index = all->count < all->capacity || grow(all) ? malloc(sizeof *index) : NULL;
    const uint8_t header[FRAME_HEADER] = {0, (uint8_t)strlen(group)};

    if (!index)
        return -ENOMEM;
    *index = all->count++;
    all->conns[*index] = conn;
    weft_set_state(conn, index, unsubscribe);
    weft_try_write(conn, header, sizeof header);
    weft_try_write(conn, group, strlen(group));
    return 0;
}

/* A subscriber has no fiber. It has nothing to say, so any input or an end of stream ends it. */
static int serve(weft_conn *conn, void *arg)
{
    if (weft_state(conn))
        return 0;

    const int error = subscribe(conn);

    return error ? error : weft_idle(conn, WEFT_FOREVER);
}

static void free_subscribers(void *state, void *arg)
{
    struct subscribers *all = state;

    free(all->conns);
    free(all->results);
}

static int serve_feed(weft_udp *udp)
{
    weft_fiber *relay;
    int result = 0;
    int error = weft_udp_join(udp, group, NULL, interface);

    if (error || (error = weft_spawn(&relay, relay_feed, udp)) < 0)
        return error;
    error = weft_serve(listen_address, serve, NULL);
    weft_cancel(relay);
    weft_join(relay, &result, WEFT_FOREVER);
    weft_log(WEFT_INFO, "the feed has ended", "lost",
             WEFT_TEXT("%llu", (unsigned long long)weft_udp_drops(udp)));
    return error ? error : result;
}

static int start(void *arg)
{
    weft_udp *udp;
    int error =
        weft_local_new(&own_subscribers, sizeof(struct subscribers), NULL, free_subscribers, NULL);

    if (error || (error = weft_udp_open(&udp, ":0")) < 0)
        return error;
    error = serve_feed(udp);
    weft_udp_close(udp);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:7000", "host:port, [v6]:port or :port",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"group", "ADDRESS", "239.1.1.1:5000", "The multicast group and its port", weft_parse_text,
         &group},
        {"interface", "NAME", NULL, "Where to join: a name, or an address of this host",
         weft_parse_text, &interface},
        {"max-lag", "SIZE", "256KiB", "A subscriber with this much unsent is reset",
         weft_parse_size, &max_lag},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"Relays a multicast feed to TCP subscribers.", options, start});
}
