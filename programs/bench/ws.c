/*
 * The mode `ws`: binary WebSocket messages, each of which must come back byte for byte. It makes
 * its own frames, so that it shares no mistake with Weft's server.
 */
#include <strings.h>

#include "http.h"

enum { FIN = 0x80, MASKED = 0x80, CONTINUATION = 0, BINARY = 2, CLOSE = 8, PING = 9, PONG = 10 };
enum { LENGTH_16 = 126, LENGTH_64 = 127, MASK_SIZE = 4, MAX_HEAD = 8192 };

/* The example in RFC 6455, section 1.3. */
#define KEY "dGhlIHNhbXBsZSBub25jZQ=="
#define ACCEPT "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

struct frame {
    unsigned first_byte;
    uint64_t size;
};

static const char *parse_target(const char *text, void *target)
{
    static char as_http[4096];
    const bool has_scheme =
        strncasecmp(text, "ws://", 5) == 0 || strncasecmp(text, "wss://", 6) == 0;

    weft_format(as_http, sizeof as_http, "http%s", has_scheme ? text + 2 : "");
    if (!has_scheme || strlen(text) + 2 >= sizeof as_http || http_parse_url(as_http, target))
        return "a URL such as ws://127.0.0.1:8080/ws";
    return NULL;
}

static const char *check(const struct load *load)
{
    return load->size == 0 ? "--size must be at least 1 for ws" : clients_check(load);
}

static size_t length_bytes_for(uint64_t size)
{
    return size < LENGTH_16 ? 0 : size <= UINT16_MAX ? 2 : 8;
}

static size_t header_size(const struct load *load)
{
    return 2 + length_bytes_for(load->size) + MASK_SIZE;
}

/* load->batch is the pattern that the messages are cut from. */
static int build(struct load *load)
{
    const weft_tls_config config = {.ca_file = http_settings.ca_file};
    int error = load->secure ? weft_tls_client_new(&load->tls, &config) : 0;

    error = error ? error : pattern_build(load, load->size);
    load->batch_size = (header_size(load) + load->size) * load->pipeline;
    return error;
}

static ssize_t send_handshake(weft_conn *conn, weft_time deadline)
{
    const struct http_settings *settings = &http_settings;
    const char *host = settings->host;
    char head[MAX_HEAD];

    weft_format(head, sizeof head,
                "GET %s%.*s HTTP/1.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " KEY "\r\n",
                *settings->path == '/' ? "" : "/", (int)strcspn(settings->path, "#"),
                settings->path);
    /* A failure lasts, so the last write reports it. */
    weft_write(conn, head, strlen(head), deadline);
    for (size_t i = 0; i < settings->header_count; i++) {
        if (strncasecmp(settings->headers[i], "Host:", 5) == 0)
            host = NULL;
        weft_write(conn, settings->headers[i], strlen(settings->headers[i]), deadline);
        weft_write(conn, "\r\n", 2, deadline);
    }
    weft_format(head, sizeof head, "%s%s%s\r\n", host ? "Host: " : "", host ? host : "",
                host ? "\r\n" : "");
    return weft_write(conn, head, strlen(head), deadline);
}

static int greet(struct shard *shard, weft_conn *conn, weft_time deadline)
{
    char head[MAX_HEAD];
    ssize_t size = send_handshake(conn, deadline);

    if (size > 0)
        size = weft_read_until(conn, head, sizeof head - 1, "\r\n\r\n", deadline);
    if (size <= 0)
        return size < 0 ? (int)size : -ECONNRESET;
    head[size] = '\0';
    if (strncmp(head, "HTTP/1.1 101", 12) == 0 && strstr(head, ACCEPT))
        return 0;
    shard->refusal = "the server did not accept the WebSocket handshake";
    return -EPROTO;
}

static void copy_masked(uint8_t *to, const uint8_t *from, size_t size, const uint8_t *mask)
{
    uint64_t twice;
    size_t done = 0;

    memcpy(mempcpy(&twice, mask, MASK_SIZE), mask, MASK_SIZE);
    for (uint64_t word; size - done >= sizeof word; done += sizeof word) {
        memcpy(&word, from + done, sizeof word);
        word ^= twice;
        memcpy(to + done, &word, sizeof word);
    }
    for (; done < size; done++)
        to[done] = from[done] ^ mask[done % MASK_SIZE];
}

/* A mask's first byte is the message's offset in the pattern, which is how read_echo finds it. */
static size_t compose(struct shard *shard, char *batch)
{
    const struct load *load = shard->load;
    const size_t length_bytes = length_bytes_for(load->size);
    const uint64_t length = !length_bytes ? load->size : length_bytes == 2 ? LENGTH_16 : LENGTH_64;
    uint8_t *at = (uint8_t *)batch;

    for (uint64_t i = 0; i < load->pipeline; i++, at += load->size) {
        const uint8_t mask[MASK_SIZE] = {shard->tally.counts[0]++ % PATTERN_OFFSETS, 0x5a, 0xc3,
                                         0x7e};

        *at++ = FIN | BINARY;
        *at++ = (uint8_t)(MASKED | length);
        for (size_t byte = length_bytes; byte > 0; byte--)
            *at++ = (uint8_t)(load->size >> (byte - 1) * 8);
        at = mempcpy(at, mask, MASK_SIZE);
        copy_masked(at, (const uint8_t *)load->batch + mask[0], load->size, mask);
    }
    return load->batch_size;
}

static int read_header(struct shard *shard, weft_conn *conn, struct frame *frame,
                       weft_time deadline)
{
    const uint8_t *bytes;
    ssize_t peeked = weft_peek(conn, (const void **)&bytes, 2, deadline);

    if (peeked <= 0)
        return conns_transfer_failed(&shard->tally, peeked);
    if (bytes[1] & MASKED)
        return tally_fail(&shard->tally, FAILED_REPLY, "the server masked a frame");

    const size_t size = bytes[1] < LENGTH_16 ? 2 : bytes[1] == LENGTH_16 ? 4 : 10;

    if ((size_t)peeked < size &&
        (peeked = weft_peek(conn, (const void **)&bytes, size, deadline)) <= 0)
        return conns_transfer_failed(&shard->tally, peeked);
    *frame = (struct frame){bytes[0], size == 2 ? bytes[1] : 0};
    for (size_t i = 2; i < size; i++)
        frame->size = frame->size << 8 | bytes[i];
    weft_consume(conn, size);
    return 0;
}

static int take_control(struct shard *shard, weft_conn *conn, struct frame frame,
                        weft_time deadline)
{
    uint8_t pong[2 + MASK_SIZE + LENGTH_16] = {FIN | PONG, (uint8_t)(MASKED | frame.size)};
    uint8_t *payload = pong + 2 + MASK_SIZE;
    ssize_t result = 1;

    if (frame.size >= LENGTH_16)
        return tally_fail(&shard->tally, FAILED_REPLY, "a control frame is too long");
    if (frame.size > 0)
        result = weft_read_exact(conn, payload, frame.size, deadline);
    if (result > 0 && frame.first_byte == (FIN | CLOSE))
        return tally_fail(&shard->tally, FAILED_TRANSFER, "the server closed with code %d",
                          payload[0] << 8 | payload[1]);
    if (result > 0 && frame.first_byte == (FIN | PING))
        result = weft_write(conn, pong, 2 + MASK_SIZE + frame.size, deadline);
    return result > 0 ? 0 : conns_transfer_failed(&shard->tally, result);
}

static int differs(struct shard *shard)
{
    return tally_fail(&shard->tally, FAILED_REPLY, "an echo differs from what was sent");
}

/* The server may cut the echo into fragments as it likes. */
static int read_echo(struct shard *shard, weft_conn *conn, const char **request, weft_time deadline)
{
    const struct load *load = shard->load;
    char *expected = load->batch + (uint8_t)(*request)[header_size(load) - MASK_SIZE];
    uint64_t left = load->size;
    struct frame frame = {0};

    *request += header_size(load) + load->size;
    for (unsigned opcode = BINARY;;) {
        if (read_header(shard, conn, &frame, deadline) < 0)
            return REPLY_FAILED;
        if (frame.first_byte & CLOSE) {
            if (take_control(shard, conn, frame, deadline) < 0)
                return REPLY_FAILED;
            continue;
        }
        if ((frame.first_byte & ~FIN) != opcode || frame.size > left)
            return differs(shard);

        const struct iovec part = {expected + load->size - left, frame.size};
        const int result = clients_expect(shard, conn, &part, frame.size > 0, deadline);

        if (result != REPLY_KEEPS_OPEN)
            return result == REPLY_DIFFERS ? differs(shard) : result;
        left -= frame.size;
        if (frame.first_byte & FIN)
            return left == 0 ? REPLY_KEEPS_OPEN : differs(shard);
        opcode = CONTINUATION;
    }
}

static int drive(struct shard *shard)
{
    return clients_drive(shard, &(struct protocol){read_echo, .compose = compose});
}

const struct mode ws_mode = {
    .name = "ws",
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", "header",
                                   "ca", NULL},
    .default_size = 64,
    .parse_target = parse_target,
    .check = check,
    .build = build,
    .greet = greet,
    .prepare = clients_prepare,
    .drive = drive,
};
