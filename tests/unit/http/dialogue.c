#include "dialogue.h"

#include "os/date.h"

weft_conn *dial(weft_http_config *config)
{
    const struct pair pair = pair_open();

    assert_int_equal(weft_attend(pair.server, weft_http_connection, config), 0);
    return pair.client;
}

const char *transcript(weft_conn *client)
{
    static const char own[] = "Server: weft\r\nDate: ";
    static char text[256 * KIB];
    const size_t own_size = sizeof own - 1 + DATE_SIZE + 2;
    size_t size = 0;
    ssize_t count;

    while ((count = weft_read(client, text + size, sizeof text - 16 - size, SOON)) > 0)
        size += (size_t)count;
    assert_true(count == 0 || count == -ECONNRESET);
    snprintf(text + size, 16, "%s", count ? "<reset>" : "");
    for (char *at = text; (at = strstr(at, own));)
        memmove(at, at + own_size, strlen(at + own_size) + 1);
    weft_abort(client);
    return text;
}

const char *ask(weft_http_handler *handler, void *arg, const char *requests)
{
    weft_http_config config = {handler, arg};
    weft_conn *client = dial(&config);

    say(client, requests);
    weft_shutdown(client);
    return transcript(client);
}

void hear_head(weft_conn *client, const char *start)
{
    char head[1024] = "";

    assert_true(weft_read_until(client, head, sizeof head - 1, "\r\n\r\n", SOON) > 0);
    head[strlen(start)] = '\0';
    assert_string_equal(head, start);
}

int reply_text(weft_request *request, const char *text)
{
    return weft_http_reply(request, 200, NULL, text, strlen(text));
}
