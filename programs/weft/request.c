/* The control socket speaks HTTP/1.1, with one request for each connection. */
#include "request.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>
#include <weft/log.h>

#include "os/runtime_dir.h"

static void set_message(struct reply *reply, const char *text)
{
    weft_format(reply->message, sizeof reply->message, "%.*s", (int)strcspn(text, "\r\n"), text);
}

static void set_patience(int fd, weft_time patience)
{
    const struct timeval limit = {patience / WEFT_SECOND, 0};

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

/* Reads up to a blank line, and returns the size, or 0 if there is none. */
static size_t read_section(FILE *in, char *text, size_t capacity)
{
    for (size_t size = 0; capacity - size > 1 && fgets(text + size, (int)(capacity - size), in);) {
        const bool blank = strcmp(text + size, "\r\n") == 0;

        size += strlen(text + size);
        if (blank)
            return size;
    }
    return 0;
}

static bool read_head(struct reply *reply)
{
    struct http_reply_head head;
    char text[1024];
    const size_t size = read_section(reply->in, text, sizeof text);

    if (size == 0 || http_parse_reply_head(&head, text, size) != HTTP_COMPLETE) {
        set_message(reply, ferror(reply->in) && errno == EAGAIN ? "it does not answer"
                                                                : "it ended without an answer");
        return false;
    }
    if (head.status != 200)
        set_message(reply, fgets(text, sizeof text, reply->in) ? text : "it refused");
    reply->status = head.status;
    reply->chunked = head.chunked;
    reply->length = head.content_length;
    return head.status == 200;
}

bool instance_ask(const struct instance *instance, const char *target, weft_time patience,
                  struct reply *reply)
{
    static char request[HTTP_MAX_HEAD];
    struct problem problem;
    const int fd = runtime_dir_connect(instance->socket_name, NULL, &problem);

    *reply = (struct reply){.in = fd < 0 ? NULL : fdopen(fd, "r")};
    if (!reply->in) {
        set_message(reply, fd == -ENOENT ? "it has ended"
                           : fd < 0      ? problem.cause
                                         : "out of memory");
        if (fd >= 0)
            close(fd);
        return false;
    }
    fcntl(fd, F_SETFL, 0);
    set_patience(fd, patience);
    weft_format(request, sizeof request, "GET %s HTTP/1.1\r\nHost: weft\r\n\r\n", target);
    send(fd, request, strlen(request), MSG_NOSIGNAL);
    if (!read_head(reply)) {
        fclose(reply->in);
        return false;
    }
    set_patience(fd, 0);
    return true;
}

static int cut_short(struct reply *reply)
{
    set_message(reply, "its answer was cut short");
    return -EIO;
}

static int copy_bytes(struct reply *reply, uint64_t left, FILE *out)
{
    static char bytes[64 * 1024];

    for (size_t size; left > 0; left -= size) {
        size = fread(bytes, 1, MIN(left, sizeof bytes), reply->in);
        if (size == 0)
            return cut_short(reply);
        if (fwrite(bytes, 1, size, out) < size || fflush(out) != 0) {
            const int error = errno;

            set_message(reply, WEFT_TEXT("cannot write its answer: %s", strerror(error)));
            return error == EPIPE ? -EPIPE : -EIO;
        }
    }
    return 0;
}

static int read_trailer(struct reply *reply)
{
    weft_http_field fields[HTTP_MAX_FIELDS];
    char text[1024];
    const weft_span section = {text, read_section(reply->in, text, sizeof text)};
    size_t count = 0;

    if (http_parse_trailers(fields, &count, section) <= 0 || count != 1)
        return cut_short(reply);
    set_message(reply, fields->value.data);
    return http_find_field(fields, count, "Weft-Error").data ? -EIO : 0;
}

static int copy_chunks(struct reply *reply, FILE *out)
{
    char line[32];
    uint64_t size;

    while (fgets(line, sizeof line, reply->in) &&
           http_parse_chunk_size((weft_span){line, strcspn(line, "\r")}, &size)) {
        if (size == 0)
            return read_trailer(reply);

        const int error = copy_bytes(reply, size, out);

        if (error)
            return error;
        if (!fgets(line, sizeof line, reply->in))
            break;
    }
    return cut_short(reply);
}

int reply_copy(struct reply *reply, FILE *out)
{
    const int error =
        reply->chunked ? copy_chunks(reply, out) : copy_bytes(reply, reply->length, out);

    fclose(reply->in);
    return error;
}
