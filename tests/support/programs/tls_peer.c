/* A TLS client for other servers: sends a line, and prints what comes back and how that ended. */
#include <stdio.h>
#include <string.h>
#include <weft/tls.h>
#include <weft/weft.h>

static const char *address;
static weft_tls_config config;

static int visit(weft_tls *tls)
{
    const weft_time deadline = weft_after(20 * WEFT_SECOND);
    const char *why;
    weft_conn *conn;
    weft_tls_info info;
    char line[64] = "";

    if (weft_tls_connect(&conn, tls, address, &why, deadline) < 0) {
        printf("refused: %s\n", why);
        return 1;
    }
    weft_write(conn, "olleh\nCLOSE\n", strlen("olleh\nCLOSE\n"), deadline);
    weft_read_until(conn, line, sizeof line - 1, "\n", deadline);

    const ssize_t end = weft_read(conn, &(char){0}, 1, deadline);

    weft_tls_describe(conn, &info);
    printf("%s %s %s %s", info.version, info.resumed ? "resumed" : "new",
           end < 0 ? strerrorname_np((int)-end) : "clean", line);
    weft_close(conn, deadline);
    return 0;
}

static int start(void *arg)
{
    weft_tls *tls = NULL;
    int result = weft_tls_client_new(&tls, &config);

    weft_ready();
    for (int i = 0; i < 2 && result == 0; i++)
        result = visit(tls);
    weft_tls_free(tls);
    return result;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"address", "ADDRESS", NULL, "The server", weft_parse_address, &address, true},
        {"cert", "FILE", NULL, "Its own", weft_parse_text, &config.identity.certificate_file},
        {"key", "FILE", NULL, "Its own", weft_parse_text, &config.identity.key_file},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
