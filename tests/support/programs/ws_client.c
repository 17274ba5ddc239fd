/*
 * ws_client URL: sends each message back, and logs how the socket ended. So the server decides
 * what is tried.
 */
#include <weft/websocket.h>
#include <weft/weft.h>

#define SOON weft_after(20 * WEFT_SECOND)

static const char *url;
static weft_tls_config tls_config;
static weft_ws_config config = {.protocols = "first, second"};

static int converse(weft_ws *ws)
{
    weft_span message;
    int result;

    while ((result = weft_ws_receive(ws, &message, SOON)) > 0 && !weft_span_is(message, "close"))
        if ((result = weft_ws_send(ws, result, message.data, message.size, SOON)) < 0)
            break;
    weft_log(WEFT_INFO, "ended", "result", WEFT_TEXT("%d", result), "code",
             WEFT_TEXT("%d", ws->close_code), "reason", ws->close_reason, "protocol", ws->protocol,
             "compressed", ws->compressed ? "yes" : "no");
    return weft_ws_close(ws, 4001, "as asked", SOON);
}

static int start(void *arg)
{
    const char *why = NULL;
    weft_ws *ws;

    if (tls_config.ca_file && weft_tls_client_new(&config.tls, &tls_config) < 0)
        return 1;
    config.why = &why;

    const int error = weft_ws_connect(&ws, url, &config, SOON);

    weft_tls_free(config.tls);
    if (!error)
        return converse(ws);
    weft_log(WEFT_INFO, "refused", "result", WEFT_TEXT("%d", error), "why", why);
    return 0;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"url", "URL", NULL, "The server", weft_parse_text, &url, true},
        {"ca", "FILE", NULL, "Who signed its certificate", weft_parse_text, &tls_config.ca_file},
        {"compress", NULL, NULL, "Offer compression", weft_parse_switch, &config.compress},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"A WebSocket client.", options, start});
}
