/* Closed-loop HTTP load: a fiber for each connection, which sends again when its replies are in. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "http_reply.h"

/* Keeps a target that refuses connections from being hammered. */
#define RECONNECT_PAUSE (100 * WEFT_MILLISECOND)

const char *http_parse_url(const char *text, void *target)
{
    static const char *const expected =
        "a URL such as http://127.0.0.1:8080/plaintext, with a numeric host or localhost";
    struct load *load = target;
    weft_address address;

    if (strncasecmp(text, "http://", 7) == 0)
        text += 7;

    const int size = (int)strcspn(text, "/?");
    const char *colon = memrchr(text, ':', (size_t)size);
    const bool has_port = colon && !memchr(colon, ']', (size_t)(text + size - colon));

    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ')
            return expected;
    weft_format(load->host, sizeof load->host, "%.*s", size, text);
    weft_format(load->address, sizeof load->address, "%s%s", load->host, has_port ? "" : ":80");
    load->path = text + size;
    return size > 0 && weft_address_parse(&address, load->address) == 0 ? NULL : expected;
}

int http_prepare(struct load *load)
{
    FILE *text = open_memstream(&load->requests, &load->requests_size);

    if (!text)
        return -ENOMEM;
    for (uint64_t copy = 0; copy < load->pipeline; copy++) {
        fprintf(text, "%s %s%s HTTP/1.1\r\nHost: %s\r\n", load->body_size ? "POST" : "GET",
                *load->path == '/' ? "" : "/", load->path, load->host);
        if (load->close && copy + 1 == load->pipeline)
            fputs("Connection: close\r\n", text);
        if (load->body_size)
            fprintf(text, "Content-Length: %" PRIu64 "\r\n", load->body_size);
        fputs("\r\n", text);
        for (uint64_t i = 0; i < load->body_size; i++)
            fputc('a' + (int)(i % 26), text);
    }
    return fclose(text) == 0 ? 0 : -ENOMEM;
}

/* Latency counts from `start`, so a new connection's first includes its handshake. */
static int converse(struct reply_reader *reader, weft_conn *conn, weft_time start)
{
    const struct load *load = reader->load;
    struct tally *tally = reader->tally;
    int result = REPLY_KEEPS_OPEN;

    while (result == REPLY_KEEPS_OPEN && start < reader->end) {
        const weft_time deadline = start + load->timeout;
        const ssize_t written = weft_write(conn, load->requests, load->requests_size, deadline);
        weft_time now = start;

        if (written < 0)
            return transfer_failed(tally, written);
        for (uint64_t i = 0; i < load->pipeline && result == REPLY_KEEPS_OPEN; i++) {
            result = reply_read(reader, conn, deadline);
            if (result == REPLY_FAILED)
                return result;
            now = weft_now();
            histogram_add(&tally->latency, now - start);
            tally->replies += now <= reader->end;
        }
        start = now;
    }
    return result;
}

static int run_client(void *argument)
{
    struct reply_reader *reader = argument;
    const struct load *load = reader->load;

    while (weft_yield() == 0 && weft_now() < reader->end) {
        const weft_time start = weft_now();
        weft_conn *conn;
        const int error = weft_connect(&conn, load->address, start + load->timeout);

        if (error == -ECANCELED)
            break;
        if (error) {
            tally_fail(reader->tally, FAILED_CONNECT,
                       WEFT_TEXT("cannot connect to %s: %s", load->address, strerror(-error)));
            weft_sleep(RECONNECT_PAUSE);
        } else if (converse(reader, conn, start) != REPLY_CLOSES) {
            weft_abort(conn);
        } else {
            /*
             * The side that closes first keeps the TIME-WAIT, and a client would run out of ports.
             */
            weft_read(conn, &(char){0}, 1, start + load->timeout);
            weft_close(conn, start + load->timeout);
        }
    }
    return 0;
}

int http_drive(const struct load *load, uint64_t connections, struct tally *tally)
{
    struct reply_reader reader = {.load = load, .tally = tally};
    weft_fiber **clients = calloc(connections + 1, sizeof(weft_fiber *));
    uint64_t started = 0;
    int error = clients ? 0 : -ENOMEM;

    while (!error && started < connections) {
        error = weft_spawn(&clients[started], run_client, &reader);
        started += !error;
    }

    const weft_time start = weft_now();

    reader.end = error ? start : start + load->duration;
    weft_sleep(reader.end - start);
    reader.end = MIN(reader.end, weft_now());
    tally->elapsed = reader.end - start;
    /* A request that is still out is waited for, or a server that hung near the end would pass. */
    for (uint64_t i = 0; i < started; i++)
        while (weft_join(clients[i], NULL, WEFT_FOREVER) < 0) /* Ctrl-C has cancelled them all */
            weft_yield();
    free(clients);
    return error;
}
