/* A good reply has a status of 2xx, correct framing, and the expected body. */
#include "http.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { MAX_HEAD = 16 * 1024, MAX_INTERIM = 8 };

/* The last short reply that passed every check. One with the same bytes passes them too. */
struct known_reply {
    size_t size;
    int result;
    bool is_to_head;
    char bytes[1024];
};

struct reply {
    struct shard *shard;
    const struct request *request;
    weft_conn *conn;
    weft_time deadline;
    size_t head_size;   /* with those of interim replies */
    uint64_t body_size; /* so far */
    bool body_differs;
};

int http_prepare_reader(struct shard *shard)
{
    shard->state = calloc(1, sizeof(struct known_reply));
    return shard->state ? 0 : -ENOMEM;
}

bool http_body_differs(uint64_t offset, const void *data, size_t size)
{
    const char *expected = http_settings.expected_body;

    return expected &&
           (strnlen(expected + offset, size) < size || memcmp(expected + offset, data, size) != 0);
}

int http_judge(struct tally *tally, const struct request *request, long status, uint64_t body_size,
               bool body_differs)
{
    const char *expected = request->is_head ? NULL : http_settings.expected_body;

    if (status > 299 && !http_settings.any_status)
        return tally_fail(tally, FAILED_STATUS, "a reply has status %ld, for %s %s", status,
                          request->method, request->path);
    if (expected && (body_differs || expected[body_size] != '\0'))
        return tally_fail(tally, FAILED_REPLY, "a reply's body differs from --expect, for %s %s",
                          request->method, request->path);
    return 0;
}

static int malformed(struct reply *reply)
{
    return tally_fail(&reply->shard->tally, FAILED_REPLY, "a reply is not valid HTTP/1.1");
}

/* A `size` of UINT64_MAX reads to the end of the stream. */
static int read_body(struct reply *reply, uint64_t size)
{
    for (uint64_t left = size; left > 0;) {
        const void *data;
        const ssize_t peeked = weft_peek(reply->conn, &data, 1, reply->deadline);

        if (peeked <= 0)
            return peeked == 0 && size == UINT64_MAX
                       ? 0
                       : conns_transfer_failed(&reply->shard->tally, peeked);

        const size_t part = MIN((size_t)peeked, left);

        if (!reply->body_differs)
            reply->body_differs = http_body_differs(reply->body_size, data, part);
        weft_consume(reply->conn, part);
        reply->shard->heard_at = weft_now_coarse();
        reply->body_size += part;
        left -= part;
    }
    return 0;
}

/* Reads up to the delimiter, as a string. Returns its length, or REPLY_FAILED. */
static ssize_t read_text(struct reply *reply, char *text, size_t size, const char *delimiter)
{
    const ssize_t length = weft_read_until(reply->conn, text, size - 1, delimiter, reply->deadline);

    if (length <= 0)
        return length == -EMSGSIZE ? malformed(reply)
                                   : conns_transfer_failed(&reply->shard->tally, length);
    text[length] = '\0';
    return length;
}

static int read_chunks(struct reply *reply)
{
    char line[1024];
    uint64_t size;
    ssize_t length;

    do {
        char *end;

        if (read_text(reply, line, sizeof line, "\r\n") < 0)
            return REPLY_FAILED;
        size = strtoull(line, &end, 16);
        if (end == line || size == UINT64_MAX)
            return malformed(reply);
        if (read_body(reply, size) < 0)
            return REPLY_FAILED;
        /* The line end after the data; after the last chunk, trailers may come before it. */
        do
            length = read_text(reply, line, sizeof line, "\r\n");
        while (length > 2 && size == 0);
        if (length != 2)
            return length < 0 ? REPLY_FAILED : malformed(reply);
    } while (size > 0);
    return 0;
}

/* `name` is as in "\r\nName:". */
static const char *field(const char *head, const char *name)
{
    const char *found = strcasestr(head, name);

    return found ? found + strlen(name) + strspn(found + strlen(name), " \t") : NULL;
}

static bool field_is(const char *head, const char *name, const char *value)
{
    const char *found = field(head, name);

    return found && strncasecmp(found, value, strlen(value)) == 0;
}

/* Returns as http_read_reply does. */
static int read_content(struct reply *reply, const char *head, long status)
{
    const char *length = field(head, "\r\nContent-Length:");
    const bool closes = head[7] == '0' ? !field_is(head, "\r\nConnection:", "keep-alive")
                                       : field_is(head, "\r\nConnection:", "close");
    int result = 0;

    if (reply->request->is_head || status == 204 || status == 304)
        result = 0;
    else if (field_is(head, "\r\nTransfer-Encoding:", "chunked"))
        result = read_chunks(reply);
    else if (!length)
        return read_body(reply, UINT64_MAX) < 0 ? REPLY_FAILED : REPLY_CLOSES;
    else if (*length >= '0' && *length <= '9')
        result = read_body(reply, strtoull(length, NULL, 10));
    else
        result = malformed(reply);
    if (result < 0)
        return REPLY_FAILED;
    return closes ? REPLY_CLOSES : REPLY_KEEPS_OPEN;
}

/* Passes interim replies (RFC 9110, section 15.2). Returns the status, or REPLY_FAILED. */
static long read_final_head(struct reply *reply, char head[MAX_HEAD])
{
    for (unsigned interim = 0; interim <= MAX_INTERIM; interim++) {
        const ssize_t size = read_text(reply, head, MAX_HEAD, "\r\n\r\n");

        if (size < 0)
            return REPLY_FAILED;

        const long status =
            size < 12 || strncmp(head, "HTTP/1.", 7) != 0 ? 0 : strtol(head + 8, NULL, 10);

        reply->head_size += (size_t)size;
        if (status >= 200)
            return status;
        if (status < 100 || status == 101)
            break;
    }
    return malformed(reply);
}

/* `start` holds a copy of the first bytes of the input. */
static int parse_and_check(struct reply *reply, const char *start, size_t start_size)
{
    struct tally *tally = &reply->shard->tally;
    struct known_reply *known = reply->shard->state;
    char head[MAX_HEAD];
    const long status = read_final_head(reply, head);

    if (status == REPLY_FAILED)
        return REPLY_FAILED;

    const int result = read_content(reply, head, status);
    const uint64_t size = reply->head_size + reply->body_size;

    if (result == REPLY_FAILED ||
        http_judge(tally, reply->request, status, reply->body_size, reply->body_differs) < 0)
        return REPLY_FAILED;
    tally->so_far.bytes += size;
    if (size <= start_size && field(head, "\r\nContent-Length:") &&
        !field(head, "\r\nTransfer-Encoding:")) {
        known->size = size;
        known->result = result;
        known->is_to_head = reply->request->is_head;
        memcpy(known->bytes, start, size);
    }
    return result;
}

__attribute__((noinline)) static int read_unknown(struct shard *shard,
                                                  const struct request *request, weft_conn *conn,
                                                  weft_time deadline, const void *data, size_t size)
{
    char start[sizeof((struct known_reply *)NULL)->bytes];

    size = MIN(size, sizeof start);
    return parse_and_check(&(struct reply){shard, request, conn, deadline},
                           memcpy(start, data, size), size);
}

static inline int read_reply_to(struct shard *shard, const struct request *request, weft_conn *conn,
                                weft_time deadline)
{
    const void *data;
    const ssize_t size = weft_peek(conn, &data, 1, deadline);
    const struct known_reply *known = shard->state;
    const size_t known_size = known->size;

    if (size <= 0)
        return conns_transfer_failed(&shard->tally, size);
    if (known_size == 0 || (size_t)size < known_size || known->is_to_head != request->is_head ||
        memcmp(data, known->bytes, known_size) != 0)
        return read_unknown(shard, request, conn, deadline, data, (size_t)size);
    weft_consume(conn, known_size);
    shard->tally.so_far.bytes += known_size;
    return known->result;
}

int http_read_reply(struct shard *shard, weft_conn *conn, const char **request, weft_time deadline)
{
    return read_reply_to(shard, http_settings.requests, conn, deadline);
}

int http_read_mixed_reply(struct shard *shard, weft_conn *conn, const char **request,
                          weft_time deadline)
{
    uint32_t index;

    memcpy(&index, *request + http_settings.list_offset, sizeof index);
    *request += sizeof index;
    return read_reply_to(shard, &http_settings.requests[index], conn, deadline);
}
