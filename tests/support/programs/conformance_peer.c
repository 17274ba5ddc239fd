/*
 * Weft's side of the conformance suite. The other side's first line is "MODE ENDING SIZE TAG". This
 * echoes SIZE bytes with the calls that MODE names, does ENDING, and logs how its last call ended.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/weft.h>

#define SOON weft_after(20 * WEFT_SECOND)

enum { RECORD = 50 };

static const char *listen_address;

static ssize_t write_back(weft_conn *conn, const void *data, ssize_t size)
{
    return size > 0 ? weft_write(conn, data, (size_t)size, SOON) : size;
}

/* Echoes some of what is left, and returns how much. */
static ssize_t echo_some(weft_conn *conn, const char *mode, size_t left)
{
    char buffer[16384];
    const void *data = buffer;
    ssize_t size;

    if (strcmp(mode, "small") == 0)
        return write_back(conn, buffer, weft_read_until(conn, buffer, sizeof buffer, "\n", SOON));
    if (strcmp(mode, "slow") == 0)
        return write_back(conn, buffer, weft_read(conn, buffer, MIN(left, sizeof buffer), SOON));
    if (strcmp(mode, "pipelined") == 0) {
        const struct iovec halves[] = {{buffer, RECORD / 2}, {buffer + RECORD / 2, RECORD / 2}};

        size = weft_read_exact(conn, buffer, RECORD, SOON);
        return size > 0 ? weft_writev(conn, halves, 2, SOON) : size;
    }
    size = weft_peek(conn, &data, 1, SOON);
    size = write_back(conn, data, MIN(size, (ssize_t)left));
    weft_consume(conn, (size_t)MAX(size, 0));
    return size;
}

static int cancel_later(void *fiber)
{
    weft_sleep(20 * WEFT_MILLISECOND);
    weft_cancel(fiber);
    return 0;
}

static ssize_t end(weft_conn *conn, const char *ending)
{
    char line[64];
    ssize_t result;

    if (strcmp(ending, "close") == 0)
        return 0;
    if (strcmp(ending, "shutdown") == 0)
        weft_shutdown(conn);
    if (strcmp(ending, "cancel") == 0) {
        weft_read(conn, line, 1, SOON); /* the peer has all of the echo */
        weft_spawn(NULL, cancel_later, weft_self());
    }
    result = weft_read(conn, line, sizeof line,
                       strcmp(ending, "timeout") == 0 ? weft_after(20 * WEFT_MILLISECOND) : SOON);
    if (result == 0 || result == -ETIMEDOUT)
        weft_write(conn, "after\n", 6, SOON);
    if (result == -ETIMEDOUT)
        write_back(conn, line, weft_read_until(conn, line, sizeof line, "\n", SOON));
    return result;
}

static int converse(weft_conn *conn);

static int dial(const char *address)
{
    weft_conn *conn;
    const int error = weft_connect(&conn, address, SOON);

    if (error) {
        weft_log(WEFT_INFO, "cannot dial", "result", strerrorname_np(-error));
        return error;
    }
    /* What the runtime does for a handler. */
    if (converse(conn) < 0)
        weft_abort(conn);
    else
        weft_close(conn, SOON);
    return 0;
}

/* The line "dial ADDRESS" makes it connect there, and take the same part on that connection. */
static int converse(weft_conn *conn)
{
    char line[128] = "";
    char *words = line;
    ssize_t result = weft_read_until(conn, line, sizeof line - 1, "\n", SOON);
    const char *mode = strsep(&words, " \n");
    const char *ending = strsep(&words, " \n");

    if (result <= 0 || !words)
        return -EPROTO;
    if (strcmp(mode, "dial") == 0)
        return dial(ending);

    size_t left = strtoul(words, &words, 10);
    const unsigned long tag = strtoul(words, NULL, 10);

    while (left > 0 && (result = echo_some(conn, mode, left)) > 0)
        left -= (size_t)result;
    if (left == 0)
        result = end(conn, ending);
    weft_log(WEFT_INFO, "done", "tag", WEFT_TEXT("%lu", tag), "left", WEFT_TEXT("%zu", left),
             "result", result < 0 ? strerrorname_np((int)-result) : WEFT_TEXT("%zd", result));
    return result == -ECANCELED ? -ECANCELED : 0;
}

static int serve(weft_conn *conn, void *argument)
{
    return converse(conn);
}

static int start(void *argument)
{
    return weft_serve(listen_address, serve, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", ":0", NULL, weft_parse_address, &listen_address}, {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
