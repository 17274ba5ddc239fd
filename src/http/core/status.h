/* Status codes and their reasons: RFC 9110, section 15, and RFCs 6585, 4918 and 7725. */
#pragma once

#include "http/core/compose.h"

/* clang-format off */
#define FOR_EACH_STATUS(X) \
    X(101, "Switching Protocols") \
    X(200, "OK") \
    X(201, "Created") \
    X(202, "Accepted") \
    X(203, "Non-Authoritative Information") \
    X(204, "No Content") \
    X(205, "Reset Content") \
    X(206, "Partial Content") \
    X(207, "Multi-Status") \
    X(300, "Multiple Choices") \
    X(301, "Moved Permanently") \
    X(302, "Found") \
    X(303, "See Other") \
    X(304, "Not Modified") \
    X(307, "Temporary Redirect") \
    X(308, "Permanent Redirect") \
    X(400, "Bad Request") \
    X(401, "Unauthorized") \
    X(402, "Payment Required") \
    X(403, "Forbidden") \
    X(404, "Not Found") \
    X(405, "Method Not Allowed") \
    X(406, "Not Acceptable") \
    X(407, "Proxy Authentication Required") \
    X(408, "Request Timeout") \
    X(409, "Conflict") \
    X(410, "Gone") \
    X(411, "Length Required") \
    X(412, "Precondition Failed") \
    X(413, "Content Too Large") \
    X(414, "URI Too Long") \
    X(415, "Unsupported Media Type") \
    X(416, "Range Not Satisfiable") \
    X(417, "Expectation Failed") \
    X(421, "Misdirected Request") \
    X(422, "Unprocessable Content") \
    X(423, "Locked") \
    X(424, "Failed Dependency") \
    X(426, "Upgrade Required") \
    X(428, "Precondition Required") \
    X(429, "Too Many Requests") \
    X(431, "Request Header Fields Too Large") \
    X(451, "Unavailable For Legal Reasons") \
    X(500, "Internal Server Error") \
    X(501, "Not Implemented") \
    X(502, "Bad Gateway") \
    X(503, "Service Unavailable") \
    X(504, "Gateway Timeout") \
    X(505, "HTTP Version Not Supported") \
    X(507, "Insufficient Storage") \
    X(511, "Network Authentication Required")
/* clang-format on */

enum { MAX_STATUS_SIZE = sizeof "431 Request Header Fields Too Large" - 1 };

/* The code and its reason, which may be empty (RFC 9112, section 4). */
HOT_PATH char *put_status(char *at, int status)
{
    switch (status) {
#define STATUS_CASE(code, reason)                                                                  \
    case code:                                                                                     \
        return put_text(at, #code " " reason);
        FOR_EACH_STATUS(STATUS_CASE)
#undef STATUS_CASE
    default:
        return put_text(put_number(at, (uint64_t)status), " ");
    }
}

static inline bool status_has_content(int status)
{
    return status >= 200 && status != 204 && status != 304;
}
