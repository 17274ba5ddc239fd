/* The mode `http`: the same request again and again. */
#include "http.h"

static const weft_option options[] = {
    {"header", "FIELD", NULL, "http, ws, hold: add a field, such as 'Accept: */*'. May be repeated",
     http_parse_header, &http_settings},
    {"expect", "TEXT", NULL, "http, hold: the body that every reply must have", weft_parse_text,
     &http_settings.expected_body},
    {"ca", "FILE", NULL,
     "http, ws, hold: who signed a TLS server's certificate, if not the system's CAs",
     weft_parse_text, &http_settings.ca_file},
    {NULL},
};

static int prepare(struct shard *shard)
{
    const int error = http_prepare_reader(shard);

    return error ? error : clients_prepare(shard);
}

static int drive(struct shard *shard)
{
    return clients_drive(shard, &(struct protocol){http_read_reply});
}

const struct mode http_mode = {
    .name = "http",
    .options = options,
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", "header",
                                   "expect", "ca", NULL},
    .parse_target = http_parse_url,
    .check = clients_check,
    .build = http_build,
    .prepare = prepare,
    .drive = drive,
};
