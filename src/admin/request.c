/* Reading a request's query, and writing its reply. */
#include "admin/request.h"

#include <poll.h>

#include "http/core/status.h"
#include "http/core/target.h"

bool admin_is_local(const struct admin_request *request)
{
    weft_address peer = {0};

    if (getpeername(request->fd, &peer.any, &(socklen_t){sizeof peer}) < 0)
        return false;
    address_unmap(&peer);
    if (peer.any.sa_family == AF_INET)
        return ntohl(peer.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return peer.any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&peer.v6.sin6_addr);
}

weft_span admin_query(const struct admin_request *request, const char *name)
{
    weft_span query = request->head.request.query;

    for (weft_http_field pair; take_raw_pair(&query, &pair);)
        if (weft_span_is(pair.name, name))
            return pair.value;
    return (weft_span){0};
}

uint64_t admin_number(const struct admin_request *request, const char *name, uint64_t otherwise)
{
    const weft_span text = admin_query(request, name);
    uint64_t number;

    return text.data && http_parse_decimal(text, &number) ? number : otherwise;
}

enum readiness { NOT_YET, READY, GIVE_UP };

static enum readiness await(const struct admin_request *request, short events, weft_time wait)
{
    const struct timespec timeout = time_to_timespec(wait);
    struct pollfd waits[] = {{request->fd, events}, {request->stopping, POLLIN}};

    ppoll(waits, COUNT_OF(waits), &timeout, NULL);
    return waits[1].revents ? GIVE_UP : waits[0].revents ? READY : NOT_YET;
}

bool admin_is_done(const struct admin_request *request, weft_time wait)
{
    return await(request, POLLRDHUP, wait) != NOT_YET;
}

/* A failure ends the stream, so that nothing later is sent after a gap. */
static bool send_all(const struct admin_request *request, weft_span rest, bool more)
{
    while (rest.size > 0) {
        const ssize_t sent =
            send(request->fd, rest.data, rest.size, MSG_NOSIGNAL | (more ? MSG_MORE : 0));

        if (sent >= 0) {
            rest = (weft_span){rest.data + sent, rest.size - (size_t)sent};
            continue;
        }

        const weft_time left = errno == EAGAIN ? request->deadline - weft_now() : 0;

        if (left <= 0 || await(request, POLLOUT, left) == GIVE_UP) {
            shutdown(request->fd, SHUT_WR);
            return false;
        }
    }
    return true;
}

static bool send_head(const struct admin_request *request, int status, const char *type,
                      const char *framing, bool more)
{
    char status_text[MAX_STATUS_SIZE + 1];
    char head[512];

    *put_status(status_text, status) = '\0';
    weft_format(head, sizeof head,
                "HTTP/1.1 %s\r\nContent-Type: %s\r\n%s\r\n%sCache-Control: no-store\r\n"
                "X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
                status_text, type, framing, status == 405 ? "Allow: GET, HEAD\r\n" : "");
    return send_all(request, span_of(head), more);
}

void admin_reply(struct admin_request *request, int status, const char *type, weft_span body)
{
    const bool has_body = !request->head.is_head && body.size > 0;

    if (send_head(request, status, type, WEFT_TEXT("Content-Length: %zu", body.size), has_body) &&
        has_body)
        send_all(request, body, false);
}

void admin_say(struct admin_request *request, int status, const char *line)
{
    admin_reply(request, status, PLAIN_TEXT, span_of(WEFT_TEXT("%s\n", line)));
}

bool admin_begin(struct admin_request *request, const char *type)
{
    return send_head(request, 200, type, "Transfer-Encoding: chunked", false) &&
           !request->head.is_head;
}

bool admin_send(struct admin_request *request, const void *data, size_t size)
{
    return size == 0 || (send_all(request, span_of(WEFT_TEXT("%zx\r\n", size)), true) &&
                         send_all(request, (weft_span){data, size}, true) &&
                         send_all(request, span_of("\r\n"), false));
}

void admin_end(struct admin_request *request, bool failed, const char *summary)
{
    send_all(request,
             span_of(WEFT_TEXT("0\r\nWeft-%s: %s\r\n\r\n", failed ? "Error" : "Summary", summary)),
             false);
}
