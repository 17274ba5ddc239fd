/* stream-weft: serves bulk transfers on Weft, or asks for one. stream-linux is its twin. */
#include <weft/weft.h>

#include "transfer.h"

static const char *address;
static weft_time request_duration;

static ssize_t read_conn(void *conn, void *buf, size_t size)
{
    return weft_read(conn, buf, size, WEFT_FOREVER);
}

static ssize_t write_conn(void *conn, const void *buf, size_t size)
{
    return weft_write(conn, buf, size, WEFT_FOREVER);
}

static int serve(weft_conn *conn, void *arg)
{
    return stream_serve(&(struct stream){read_conn, write_conn, conn});
}

static int request(void)
{
    weft_conn *conn;
    int error = weft_connect(&conn, address, weft_after(10 * WEFT_SECOND));

    if (error)
        return error;
    error = stream_request(&(struct stream){read_conn, write_conn, conn},
                           &(struct stream_order){true, UINT64_MAX, request_duration});
    weft_close(conn, WEFT_FOREVER);
    return error;
}

static int start(void *arg)
{
    stream_prepare();
    return request_duration ? request() : weft_serve(address, serve, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"address", "ADDRESS", NULL, "Where the server listens", weft_parse_address, &address,
         true},
        {"receive", "TIME", NULL, "Be the client, and receive one stream for this long",
         weft_parse_duration, &request_duration},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Carries checked bulk streams.", options, start});
}
