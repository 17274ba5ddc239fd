/*
 * broadcast: sends 64 KiB messages to many connections as fast as they take them, or is those
 * subscribers. It also builds against a Weft that has no shared buffers, and then can only copy.
 */
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { MESSAGE_SIZE = 64 * 1024, MOST_CONNECTIONS = 10000 };

#define PATIENCE (10 * WEFT_SECOND)
#define WARM_UP WEFT_SECOND
#define RETRY_INTERVAL (100 * WEFT_MICROSECOND) /* far less than full queues take to drain */

static const char *address;
static uint64_t connections;
static bool copies;
static weft_time duration;

static weft_conn *conns[MOST_CONNECTIONS];
static weft_conn *pending[MOST_CONNECTIONS];
static int results[MOST_CONNECTIONS];

/* Every byte of a message is its number. Both ways of sending build it afresh. */
static int offer(size_t count, uint8_t number, bool is_new)
{
    static uint8_t bytes[MESSAGE_SIZE];

#ifdef WEFT_BUFFER_MAX
    static weft_buffer *buffer;

    if (!copies) {
        if (is_new) {
            weft_buffer_release(buffer);
            if (weft_buffer_new(&buffer, MESSAGE_SIZE) < 0)
                return -ENOMEM;
            memset(buffer->data, number, MESSAGE_SIZE);
        }
        return weft_broadcast(pending, count, buffer, 0, MESSAGE_SIZE, 0, results) < 0 ? -ENOMEM
                                                                                       : 0;
    }
#endif
    if (is_new)
        memset(bytes, number, MESSAGE_SIZE);
    for (size_t i = 0; i < count; i++)
        results[i] = (int)weft_try_write(pending[i], bytes, MESSAGE_SIZE);
    return 0;
}

/* No subscriber is dropped: a slow one is offered the message again. */
static int send_to_all(uint8_t number)
{
    size_t count = connections;

    memcpy(pending, conns, count * sizeof(weft_conn *));

    int error = offer(count, number, true);

    while (!error) {
        size_t slow = 0;

        for (size_t i = 0; i < count; i++) {
            if (results[i] == -EAGAIN || results[i] == -ENOBUFS)
                pending[slow++] = pending[i];
            else if (results[i] < 0)
                return results[i];
        }
        if ((count = slow) == 0)
            return 0;
        error = weft_sleep(RETRY_INTERVAL);
        if (!error)
            error = offer(count, number, false);
    }
    return error;
}

static int publish(void)
{
    weft_listener *listener;
    int error = weft_listen(&listener, address);

    weft_ready();
    for (size_t i = 0; i < connections && !error; i++)
        error = weft_accept(listener, &conns[i], WEFT_FOREVER);
    if (error)
        return error;
    for (uint8_t number = 0; send_to_all(number) == 0; number++) {
    }
    /* The subscribers have left. */
    return weft_select(&(weft_case){.stopping = true}, 1, WEFT_FOREVER);
}

static uint64_t received[MOST_CONNECTIONS];
static bool has_failed;

/* It checks both ends of each piece. */
static int take(weft_conn *conn, void *arg)
{
    uint64_t *position = arg;
    const void *data;
    ssize_t size;

    while ((size = weft_peek(conn, &data, 1, 0)) > 0) {
        const uint8_t *bytes = data;

        has_failed |= bytes[0] != (uint8_t)(*position / MESSAGE_SIZE);
        *position += (uint64_t)size;
        has_failed |= bytes[size - 1] != (uint8_t)((*position - 1) / MESSAGE_SIZE);
        weft_consume(conn, (size_t)size);
    }
    has_failed |= size != -ETIMEDOUT;
    return weft_stopping() || size != -ETIMEDOUT ? -ECANCELED : weft_idle(conn, WEFT_FOREVER);
}

static uint64_t total_received(void)
{
    uint64_t total = 0;

    for (size_t i = 0; i < connections; i++)
        total += received[i];
    return total;
}

static int subscribe(void)
{
    int error = 0;

    for (size_t i = 0; i < connections && !error; i++) {
        error = weft_connect(&conns[i], address, weft_after(PATIENCE));
        if (!error)
            error = weft_attend(conns[i], take, &received[i]);
    }
    if (error || (error = weft_sleep(WARM_UP)) < 0)
        return error;

    const uint64_t before = total_received();
    const weft_time began = weft_now();

    weft_sleep(duration);
    if (has_failed)
        return -EPROTO;

    const double microseconds = (double)(weft_now() - began) / WEFT_MICROSECOND;

    weft_log(WEFT_INFO, "received", "mbit_s",
             WEFT_TEXT("%.1f", (double)(total_received() - before) * 8 / microseconds));
    for (size_t i = 0; i < connections; i++)
        weft_abort(conns[i]);
    return 0;
}

static int start(void *arg)
{
    if (connections > MOST_CONNECTIONS)
        return -EINVAL;
    return duration ? subscribe() : publish();
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"address", "ADDRESS", NULL, "Where the publisher listens", weft_parse_address, &address,
         true},
        {"connections", "COUNT", "1000", "How many subscribers, up to 10,000", weft_parse_count,
         &connections},
        {"copy", "on|off", "off", "Send with weft_try_write", weft_parse_switch, &copies},
        {"receive", "TIME", NULL, "Be the subscribers, and measure for this long",
         weft_parse_duration, &duration},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Measures a broadcast.", options, start});
}
