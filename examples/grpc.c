/*
 * A gRPC service with a unary and a streaming call. gRPC is HTTP/2 with a five-byte prefix on each
 * message and a status in the trailers. A real service would give the messages to a protobuf
 * library. These are plain bytes:
 *
 *   /demo.Text/Upper   returns its message in upper case
 *   /demo.Text/Words   returns each word of each message, as the messages arrive
 */
#include <weft/http.h>
#include <weft/weft.h>

enum { PREFIX_SIZE = 5, LONGEST_MESSAGE = 64 * 1024 };

enum grpc_status {
    GRPC_OK = 0,
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_INTERNAL = 13,
};

struct message {
    size_t size;
    char bytes[LONGEST_MESSAGE];
};

/* Returns 0 or a negative errno. */
typedef int method(weft_request *request);

static const char *listen_address;

/* Returns 1, 0 if the body ended before the first byte, or an error. */
static int read_whole(weft_request *request, void *buf, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count = weft_http_read(request, (char *)buf + done, size - done);

        if (count <= 0)
            return count == 0 && done > 0 ? -EBADMSG : (int)count;
        done += (size_t)count;
    }
    return 1;
}

/* Returns 1, 0 after the last message, or an error. */
static int read_message(weft_request *request, struct message *message)
{
    uint8_t prefix[PREFIX_SIZE];
    const int result = read_whole(request, prefix, sizeof prefix);

    if (result <= 0)
        return result;
    if (prefix[0] != 0) /* it is compressed */
        return -ENOTSUP;
    message->size =
        (size_t)prefix[1] << 24 | (size_t)prefix[2] << 16 | (size_t)prefix[3] << 8 | prefix[4];
    if (message->size > sizeof message->bytes)
        return -EMSGSIZE;

    const int rest = read_whole(request, message->bytes, message->size);

    return rest == 0 ? -EBADMSG : rest;
}

static int write_message(weft_request *request, const char *bytes, size_t size)
{
    const uint8_t prefix[PREFIX_SIZE] = {0, (uint8_t)(size >> 24), (uint8_t)(size >> 16),
                                         (uint8_t)(size >> 8), (uint8_t)size};
    const int error = weft_http_write(request, prefix, sizeof prefix);

    return error ? error : weft_http_write(request, bytes, size);
}

static int upper(weft_request *request)
{
    struct message message;
    const int result = read_message(request, &message);

    if (result <= 0)
        return result == 0 ? -EBADMSG : result;
    for (size_t i = 0; i < message.size; i++)
        if (message.bytes[i] >= 'a' && message.bytes[i] <= 'z')
            message.bytes[i] -= 'a' - 'A';
    return write_message(request, message.bytes, message.size);
}

static int write_words(weft_request *request, const struct message *message)
{
    int error = 0;

    for (size_t start = 0, end = 0; start < message->size && !error; start = ++end) {
        while (end < message->size && message->bytes[end] != ' ')
            end++;
        if (end > start)
            error = write_message(request, message->bytes + start, end - start);
    }
    return error;
}

static int words(weft_request *request)
{
    struct message message;
    int result;

    while ((result = read_message(request, &message)) > 0 &&
           (result = write_words(request, &message)) == 0) {
    }
    return result;
}

static int unknown(weft_request *request)
{
    return -ENOTSUP;
}

static enum grpc_status status_for(int error)
{
    switch (-error) {
    case 0:
        return GRPC_OK;
    case EBADMSG:
        return GRPC_INVALID_ARGUMENT;
    case ETIMEDOUT:
        return GRPC_DEADLINE_EXCEEDED;
    case EMSGSIZE:
        return GRPC_RESOURCE_EXHAUSTED;
    case ENOTSUP:
        return GRPC_UNIMPLEMENTED;
    default:
        return GRPC_INTERNAL;
    }
}

/* A client that gives up, or whose deadline passes, resets the stream, which cancels this. */
static int call(weft_request *request, void *function)
{
    int error = weft_http_begin(request, 200, "application/grpc", WEFT_HTTP_UNKNOWN_LENGTH);

    if (error)
        return error;
    error = ((method *)function)(request);
    if (error == -ECANCELED) {
        weft_log(WEFT_INFO, "cancelled");
        return error;
    }
    if (error)
        weft_http_add_trailer(request, "grpc-message", weft_strerror(error));
    return weft_http_add_trailer(request, "grpc-status", WEFT_TEXT("%d", status_for(error)));
}

static int start(void *arg)
{
    const weft_route routes[] = {
        {"POST /demo.Text/Upper", call, upper},
        {"POST /demo.Text/Words", call, words},
        {"POST /{method...}", call, unknown},
        {NULL},
    };

    return weft_http_serve_routes(listen_address, routes);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:50051", "Where to serve", weft_parse_addresses,
         &listen_address, .separator = ','},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Serves two gRPC calls.", options, start});
}
