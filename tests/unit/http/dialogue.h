/* Talking to an HTTP handler over a real connection. */
#pragma once

#include <weft/http.h>

#include "support/in_runtime.h"

#define FIELDS " HTTP/1.1\r\nHost: a\r\n"
#define GET(target) "GET " target FIELDS "\r\n"
#define OK "HTTP/1.1 200 OK\r\n"

/* The client's end of a connection that is served by `config`. */
weft_conn *dial(weft_http_config *config);

/*
 * Reads to the end of the stream, and frees the connection. The text lasts until the next call. The
 * server's own Server and Date are left out, and a reset is shown as `<reset>`.
 */
const char *transcript(weft_conn *client);

/* The transcript of the answer to these requests. */
const char *ask(weft_http_handler *handler, void *arg, const char *requests);

/* Reads a reply's head, and checks how it begins. */
void hear_head(weft_conn *client, const char *start);

int reply_text(weft_request *request, const char *text);
