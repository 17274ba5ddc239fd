/* weft-echo: echoes TCP and UDP on the same addresses, on every core. */
#include <string.h>
#include <weft/weft.h>

#define PATIENCE (60 * WEFT_SECOND)

enum { MAX_ADDRESSES = 16 };

static const char *addresses[MAX_ADDRESSES];
static size_t address_count;
static weft_server *servers[2 * MAX_ADDRESSES];
static size_t server_count;

/* It holds no fiber while the client is silent. */
static int echo_stream(weft_conn *conn, void *arg)
{
    while (weft_available(conn) > 0)
        if (weft_forward(conn, conn, weft_now_coarse() + PATIENCE) < 0)
            return -EIO;
    return weft_idle(conn, weft_now_coarse() + PATIENCE);
}

static int echo_datagrams(weft_udp *udp, void *arg)
{
    weft_datagram batch[WEFT_UDP_BATCH];
    ssize_t count;

    while ((count = weft_udp_receive(udp, batch, WEFT_UDP_BATCH, WEFT_FOREVER)) > 0)
        for (ssize_t i = 0; i < count; i++)
            weft_udp_reply(udp, &batch[i], batch[i].data, batch[i].size, WEFT_FOREVER);
    return (int)count;
}

/* Adds the servers for one address to `servers`. */
static int start_on(const char *address)
{
    int error = weft_server_start(&servers[server_count], address, echo_stream, NULL);

    if (error)
        return error;

    /* A Unix socket has no UDP twin, and port 0 has to become the one that TCP was given. */
    const unsigned port = weft_address_port(weft_server_address(servers[server_count++]));
    const int host_size = (int)(strrchr(address, ':') - address);

    if (port == 0)
        return 0;
    error =
        weft_server_start_udp(&servers[server_count],
                              WEFT_TEXT("%.*s:%u", host_size, address, port), echo_datagrams, NULL);
    server_count += !error;
    return error;
}

static int start(void *arg)
{
    int error = 0;

    for (size_t i = 0; i < address_count && !error; i++)
        error = start_on(addresses[i]);
    for (size_t i = 0; i < server_count; i++) {
        if (error)
            weft_server_stop(servers[i]);

        const int result = weft_server_wait(servers[i]);

        error = error ? error : result;
    }
    return error;
}

/* Each address is kept apart from the others, since each has its own UDP twin. */
static const char *add_address(const char *text, void *target)
{
    if (address_count == MAX_ADDRESSES)
        return "at most 16 addresses";
    return weft_parse_address(text, &addresses[address_count++]);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:7000",
         "host:port, [v6]:port, :port or unix:PATH. May be repeated", add_address},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Echoes TCP and UDP.", options, start});
}
