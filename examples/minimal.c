/* A whole server: it echoes on port 7000, on every driver and every core. */
#include <weft/weft.h>

static int echo(weft_conn *conn, void *arg)
{
    char buf[4096];
    ssize_t n;

    while ((n = weft_read(conn, buf, sizeof buf, weft_after(30 * WEFT_SECOND))) > 0)
        if (weft_write(conn, buf, n, WEFT_FOREVER) < 0)
            break;
    return 0; /* the runtime flushes and closes; a negative result resets */
}

static int start(void *arg)
{
    return weft_serve(":7000", echo, NULL); /* returns once shutdown has drained */
}

int main(int argc, char **argv)
{
    return weft_main(argc, argv, start, NULL); /* reads the options; start runs on reactor 0 */
}
