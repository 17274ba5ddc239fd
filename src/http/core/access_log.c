/* A client's text is cut short and made printable ASCII here, and the log quotes it. */
#include "http/core/access_log.h"

#include <weft/log.h>

#include "http/core/compose.h"
#include "http/core/target.h"

enum { OWN_FIELDS = 12, NUMBER_SIZE = sizeof "18446744073709551615" };

struct access access_begin(const struct exchange *exchange)
{
    struct access access = {.start = weft_now()};

    access.has_peer = weft_peer_address(exchange->head.request.conn, &access.peer) == 0;
    return access;
}

/* NULL, which leaves the field out, for no text. */
static const char *ascii_of(weft_span text, char *out, size_t size)
{
    const char *last = out + size - sizeof "%FF...";
    char *at = out;
    size_t done = 0;

    for (; done < text.size && at <= last; done++) {
        if (text.data[done] >= ' ' && text.data[done] <= '~')
            *at++ = text.data[done];
        else
            at = put_escape(at, text.data[done]);
    }
    if (done < text.size)
        at = put_text(at, "...");
    *at = '\0';
    return text.size > 0 ? out : NULL;
}

static const char *decimal_of(uint64_t number, char out[NUMBER_SIZE])
{
    *put_number(out, number) = '\0';
    return out;
}

/* Oldest first, which is last in the list. Returns where they end. */
static const char **put_added(const char **at, const struct named_value *field)
{
    if (!field)
        return at;
    at = put_added(at, field->next);
    at[0] = field->name;
    at[1] = field->value;
    return at + 2;
}

void access_log(const struct access *access, const struct exchange *exchange)
{
    const weft_request *request = &exchange->head.request;
    const weft_time elapsed = weft_now() - access->start;
    char peer[WEFT_ADDRESS_TEXT_SIZE];
    char status[NUMBER_SIZE], bytes[NUMBER_SIZE], time_us[NUMBER_SIZE];
    char method[32], target[1024], host[256], referer[256], agent[256];

    if (!weft_log_enabled(WEFT_INFO))
        return;

    /* clang-format off */
    const char *fields[2 * (OWN_FIELDS + ACCESS_LOG_ADDED_FIELDS) + 1] = {
        "msg", "request",
        "peer", access->has_peer ? weft_address_format(&access->peer, peer) : NULL,
        "status", decimal_of((uint64_t)request->reply_status, status),
        "bytes", decimal_of(request->reply_size, bytes),
        "time_us", decimal_of((uint64_t)(elapsed / WEFT_MICROSECOND), time_us),
        "error", exchange->reply_error ? strerrorname_np(-exchange->reply_error) : NULL,
        "http", exchange->stream ? "2" : NULL,
        "method", ascii_of(request->method, method, sizeof method),
        "target", ascii_of(exchange->head.target, target, sizeof target),
        "host", ascii_of(weft_http_header(request, "Host"), host, sizeof host),
        "referer", ascii_of(weft_http_header(request, "Referer"), referer, sizeof referer),
        "agent", ascii_of(weft_http_header(request, "User-Agent"), agent, sizeof agent)};
    /* clang-format on */

    if (exchange->has_extras)
        put_added(&fields[2 * (size_t)OWN_FIELDS], exchange->extras.log_fields);
    weft_log_fields(WEFT_INFO, fields);
}
