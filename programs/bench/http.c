/* The mode `http`: the same request again and again. */
#include "http.h"

#include "config.h"

static const weft_option options[] = {
    {"header", "FIELD", NULL, "http, ws, hold: add a field, such as 'Accept: */*'. May be repeated",
     http_parse_header, &http_settings},
    {"expect", "TEXT", NULL, "http, hold: the body that every reply must have", weft_parse_text,
     &http_settings.expected_body},
    {"ca", "FILE", NULL,
     "http, ws, hold: who signed a TLS server's certificate, if not the system's CAs",
     weft_parse_text, &http_settings.ca_file},
    {"http2", NULL, NULL, "http: use HTTP/2, by prior knowledge or for https by ALPN",
     weft_parse_switch, &http_settings.http2},
    {"streams", "COUNT", "1", "http: requests in flight on each HTTP/2 connection",
     weft_parse_count, &http_settings.streams},
    {NULL},
};

static const char *check(const struct load *load)
{
    if (http_settings.http2 && !HAVE_NGHTTP2)
        return "--http2 needs a build with nghttp2";
    if (http_settings.http2 && load->pipeline > 1)
        return "--http2 takes --streams, and not --pipeline";
    if (http_settings.http2 && load->close)
        return "--close does not apply to --http2";
    if (!http_settings.http2 && http_settings.streams > 1)
        return "--streams needs --http2";
    if (http_settings.streams > MAX_STREAMS)
        return "--streams may be at most 1024";
    return clients_check(load);
}

static int prepare(struct shard *shard)
{
    const int error = http_prepare_reader(shard);

    return error ? error : clients_prepare(shard);
}

static int drive(struct shard *shard)
{
#if HAVE_NGHTTP2
    if (http_settings.http2)
        return http2_drive(shard);
#endif
    return clients_drive(shard, &(struct protocol){http_read_reply});
}

const struct mode http_mode = {
    .name = "http",
    .options = options,
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", "header",
                                   "expect", "ca", "http2", "streams", NULL},
    .parse_target = http_parse_url,
    .check = check,
    .build = http_build,
    .prepare = prepare,
    .drive = drive,
};
