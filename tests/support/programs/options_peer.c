/*
 * Weft's side of the tests of socket options. It answers on TCP and on UDP port 5000, with the
 * options that it was given. A line "dial ADDRESS" makes it connect there with them too, and
 * reply with the result. Any other line takes the connection's DSCP back to 0.
 */
#include <string.h>
#include <weft/weft.h>

static const char *listen_address;
static const char *source;
static const char *interface;
static uint64_t dscp;
static uint64_t ttl;
static uint64_t mss;

static weft_socket_options common_options(void)
{
    return (weft_socket_options){
        .interface = interface, .dscp = (unsigned)dscp, .ttl = (unsigned)ttl};
}

/* The connection stays open until shutdown. */
static int dial(const char *address)
{
    weft_socket_options options = common_options();
    weft_conn *conn;

    options.source = source;
    options.mss = (unsigned)mss;
    return weft_connect_with(&conn, address, &options, weft_after(5 * WEFT_SECOND));
}

static int obey(weft_conn *conn, void *arg)
{
    const weft_socket_options unmarked = {.dscp = WEFT_DSCP_ZERO};
    char line[128];
    ssize_t size;

    while ((size = weft_read_until(conn, line, sizeof line, "\n", WEFT_FOREVER)) > 0) {
        line[size - 1] = '\0';

        const int result =
            strncmp(line, "dial ", 5) == 0 ? dial(line + 5) : weft_conn_configure(conn, &unmarked);

        weft_write(conn, &(uint8_t){(uint8_t)-result}, 1, WEFT_FOREVER);
    }
    return 0;
}

static int echo_datagrams(weft_udp *udp, void *arg)
{
    weft_datagram datagram;

    while (weft_udp_receive(udp, &datagram, 1, WEFT_FOREVER) > 0)
        weft_udp_reply(udp, &datagram, datagram.data, datagram.size, WEFT_FOREVER);
    return 0;
}

static int start(void *arg)
{
    weft_socket_options options = common_options();
    weft_server *tcp;
    weft_server *udp;
    int error = weft_server_start_udp_with(&udp, ":5000", &options, echo_datagrams, NULL);

    options.mss = (unsigned)mss;
    if (error || (error = weft_server_start_with(&tcp, listen_address, &options, obey, NULL)) < 0)
        return error;
    weft_ready();
    weft_log(WEFT_INFO, "serving", "port",
             WEFT_TEXT("%u", weft_address_port(weft_server_address(tcp))));
    error = weft_server_wait(tcp);
    return weft_server_wait(udp) ?: error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", ":0", NULL, weft_parse_address, &listen_address},
        {"source", "ADDRESS", NULL, NULL, weft_parse_text, &source},
        {"interface", "NAME", NULL, NULL, weft_parse_text, &interface},
        {"dscp", "COUNT", NULL, NULL, weft_parse_count, &dscp},
        {"ttl", "COUNT", NULL, NULL, weft_parse_count, &ttl},
        {"mss", "COUNT", NULL, NULL, weft_parse_count, &mss},
        {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
