/* The mode `http`: the same request again and again, or a mix of requests. */
#include "http.h"

#include "config.h"
#include "report.h"

static const char *parse_handshake(const char *text, void *target)
{
    const bool is_full = strcasecmp(text, "full") == 0;

    *(enum handshake *)target = is_full ? FULL_HANDSHAKE : RESUMED_HANDSHAKE;
    return is_full || strcasecmp(text, "resumed") == 0 ? NULL : "full or resumed";
}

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
    {"method", "METHOD", NULL, "http: by default GET, or POST if there is a body",
     http_parse_method, &http_settings.method},
    {"body", "FILE", NULL, "http: send this file as each request's body", weft_parse_text,
     &http_settings.body_file},
    {"requests", "FILE", NULL,
     "http: send a mix of requests, one a line: [WEIGHT] [METHOD] PATH [BODY-FILE]",
     weft_parse_text, &http_settings.requests_file},
    {"handshake", "KIND", NULL,
     "http: measure full or resumed TLS handshakes, with one for each request", parse_handshake,
     &http_settings.handshake},
    {NULL},
};

static const char *check_http2(const struct load *load)
{
    if (http_settings.http2 && !HAVE_NGHTTP2)
        return "--http2 needs a build with nghttp2";
    if (http_settings.http2 && load->pipeline > 1)
        return "--http2 takes --streams, and not --pipeline";
    if (http_settings.http2 && (load->close || http_settings.handshake))
        return "--close and --handshake do not apply to --http2";
    if (!http_settings.http2 && http_settings.streams > 1)
        return "--streams needs --http2";
    if (http_settings.streams > MAX_STREAMS)
        return "--streams may be at most 1024";
    return NULL;
}

static const char *check(const struct load *load)
{
    const struct http_settings *settings = &http_settings;

    if (settings->body_file && load->size)
        return "--body and --size exclude each other";
    if (settings->requests_file && (settings->method || settings->body_file || load->size))
        return "--requests excludes --method, --body and --size, since its file gives those";
    if (settings->requests_file && *settings->path && strcmp(settings->path, "/") != 0)
        return "with --requests the URL has no path, since the file gives the paths";
    if (settings->handshake && !load->secure)
        return "--handshake needs an https URL";
    return check_http2(load) ?: clients_check(load);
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
    if (http_settings.request_count > 1)
        return clients_drive(shard,
                             &(struct protocol){http_read_mixed_reply, .compose = http_compose});
    return clients_drive(shard, &(struct protocol){http_read_reply});
}

static void add_figures(struct report *report, const struct tally *sum)
{
    const double seconds = (double)sum->elapsed / WEFT_SECOND;
    const uint64_t resumed = sum->in_time.resumptions;
    const uint64_t full = sum->in_time.handshakes - resumed;

    if (!http_settings.handshake)
        return;
    report_figure(report, "full_handshake_rate", "Full handshakes/s", (double)full / seconds, 1);
    report_figure(report, "resumed_handshake_rate", "Resumed handshakes/s",
                  (double)resumed / seconds, 1);
    if (http_settings.handshake == RESUMED_HANDSHAKE && full > resumed)
        weft_log(WEFT_WARNING, "the server resumed few sessions, so most handshakes were full",
                 "fix", "turn on its session tickets or its session cache");
}

const struct mode http_mode = {
    .name = "http",
    .options = options,
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", "header",
                                   "expect", "ca", "http2", "streams", "method", "body", "requests",
                                   "handshake", NULL},
    .parse_target = http_parse_url,
    .check = check,
    .build = http_build,
    .prepare = prepare,
    .drive = drive,
    .report = add_figures,
};
