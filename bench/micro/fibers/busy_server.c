/* An HTTP server whose every reply takes a fixed time of its core, for measuring overload. */
#include <weft/http.h>
#include <weft/weft.h>

static const char *listen_address;
static weft_time work;

static int compute(weft_request *request, void *arg)
{
    static const char text[] = "Hello, World!";

    for (const weft_time until = weft_after(work); weft_now() < until;) {
    }
    return weft_http_reply(request, 200, "text/plain", text, strlen(text));
}

static int start(void *arg)
{
    return weft_http_serve(listen_address, compute, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "Where", weft_parse_address, &listen_address},
        {"work", "TIME", "500us", "For each request", weft_parse_duration, &work},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Serves slowly.", options, start});
}
