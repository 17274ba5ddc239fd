/*
 * curl-example URLS: downloads with libcurl, from fibers. It prints each URL's status and size.
 *
 * libcurl's multi interface says which sockets and timeouts it needs, and wants to hear of them.
 * One fiber waits for those in weft_poll. Any number of others call `perform`, which looks
 * blocking.
 */
#include <curl/curl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/weft.h>

enum { MAX_CONNECTIONS = 64, MAX_SOCKETS = 4 * MAX_CONNECTIONS /* with races and look-ups */ };

/* One reactor's. */
static struct {
    CURLM *multi;
    weft_time timeout_at;
    int changed; /* an eventfd, which tells the driver that libcurl's wishes have */
    size_t count;
    struct pollfd sockets[1 + MAX_SOCKETS]; /* `changed` comes first */
} curl;

static const char *urls;
static weft_time timeout;
static bool failed;

static int on_socket(CURL *easy, curl_socket_t fd, int what, void *user, void *socket_user)
{
    size_t at = 1;

    while (at < curl.count && curl.sockets[at].fd != fd)
        at++;
    if (what == CURL_POLL_REMOVE) {
        if (at < curl.count)
            curl.sockets[at] = curl.sockets[--curl.count];
    } else if (at > MAX_SOCKETS) {
        return -1;
    } else {
        curl.count += at == curl.count;
        curl.sockets[at] = (struct pollfd){
            fd, (short)((what & CURL_POLL_IN ? POLLIN : 0) | (what & CURL_POLL_OUT ? POLLOUT : 0))};
    }
    return 0;
}

static int on_timer(CURLM *multi, long timeout_ms, void *user)
{
    curl.timeout_at = timeout_ms < 0 ? WEFT_FOREVER : weft_after(timeout_ms * WEFT_MILLISECOND);
    return 0;
}

static CURLMcode act(curl_socket_t fd, int events)
{
    return curl_multi_socket_action(curl.multi, fd,
                                    (events & (POLLIN | POLLHUP) ? CURL_CSELECT_IN : 0) |
                                        (events & POLLOUT ? CURL_CSELECT_OUT : 0) |
                                        (events & POLLERR ? CURL_CSELECT_ERR : 0),
                                    &(int){0});
}

static void announce_results(void)
{
    const CURLMsg *message;

    while ((message = curl_multi_info_read(curl.multi, &(int){0}))) {
        const CURLcode result = message->data.result;
        void *done;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &done);
        weft_chan_send(done, &result, WEFT_FOREVER);
    }
}

/* Runs until it is cancelled. */
static int drive(void *argument)
{
    for (CURLMcode code = CURLM_OK; code == CURLM_OK; announce_results()) {
        /* A copy, since the table changes during the wait and under `act`. */
        struct pollfd ready[1 + MAX_SOCKETS];
        const size_t count = curl.count;
        const int result =
            weft_poll(memcpy(ready, curl.sockets, count * sizeof *ready), count, curl.timeout_at);

        if (result < 0 && result != -ETIMEDOUT)
            return result;
        if (result > 0 && ready[0].revents)
            eventfd_read(curl.changed, &(eventfd_t){0});
        for (size_t i = 1; i < count && result > 0 && code == CURLM_OK; i++)
            if (ready[i].revents)
                code = act(ready[i].fd, ready[i].revents);
        if (weft_now() >= curl.timeout_at && code == CURLM_OK) {
            curl.timeout_at = WEFT_FOREVER;
            code = act(CURL_SOCKET_TIMEOUT, 0);
        }
    }
    return -EIO;
}

/* curl_easy_perform, but only the calling fiber waits. */
static CURLcode perform(CURL *easy)
{
    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    weft_chan *done;

    if (weft_chan_new(&done, sizeof result, 1) < 0)
        return CURLE_OUT_OF_MEMORY;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, done);
    if (curl_multi_add_handle(curl.multi, easy) == CURLM_OK) {
        eventfd_write(curl.changed, 1);
        weft_chan_recv(done, &result, WEFT_FOREVER);
        curl_multi_remove_handle(curl.multi, easy);
        eventfd_write(curl.changed, 1);
    }
    weft_chan_free(done);
    return result;
}

static size_t discard(char *data, size_t size, size_t count, void *user)
{
    return size * count;
}

static int fetch(void *url)
{
    CURL *easy = curl_easy_init();
    curl_off_t size = 0;
    long status = 0;

    if (!easy)
        return -ENOMEM;
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)(timeout / WEFT_MILLISECOND));

    const CURLcode result = perform(easy);

    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(easy, CURLINFO_SIZE_DOWNLOAD_T, &size);
    curl_easy_cleanup(easy);
    if (result == CURLE_OK)
        printf("%ld %" CURL_FORMAT_CURL_OFF_T " %s\n", status, size, (const char *)url);
    else
        weft_log(WEFT_ERROR, "cannot fetch", "url", url, "cause", curl_easy_strerror(result));
    failed |= result != CURLE_OK;
    return 0;
}

static int fetch_each(weft_scope *scope, void *list)
{
    int error = 0;

    for (char *url, *rest = list; !error && (url = strtok_r(rest, " \t\r\n", &rest));)
        error = weft_scope_spawn(scope, fetch, url);
    return error;
}

/* If the driver fails, its scope cancels this, and with it each fetch. */
static int fetch_while_driving(weft_scope *scope, void *list)
{
    int error = weft_scope_spawn(scope, drive, NULL);

    if (!error)
        error = weft_scope_run(fetch_each, list, WEFT_FOREVER);
    if (!error)
        weft_scope_cancel(scope);
    return error;
}

static int start(void *argument)
{
    char *list = strdup(urls);
    int error = -ENOMEM;

    curl.multi = curl_multi_init();
    curl.timeout_at = WEFT_FOREVER;
    curl.changed = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    curl.sockets[curl.count++] = (struct pollfd){curl.changed, POLLIN};
    if (list && curl.multi && curl.changed >= 0) {
        curl_multi_setopt(curl.multi, CURLMOPT_SOCKETFUNCTION, on_socket);
        curl_multi_setopt(curl.multi, CURLMOPT_TIMERFUNCTION, on_timer);
        curl_multi_setopt(curl.multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, (long)MAX_CONNECTIONS);
        error = weft_scope_run(fetch_while_driving, list, WEFT_FOREVER);
    }
    curl_multi_cleanup(curl.multi);
    close(curl.changed);
    free(list);
    return error ? error : failed;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"urls", "URLS", NULL, "One, or several with spaces in one argument", weft_parse_text,
         &urls, true},
        {"timeout", "TIME", "30s", "How long each may take", weft_parse_duration, &timeout},
        {NULL},
    };

    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return EXIT_FAILURE;

    const int status =
        weft_run(argc, argv, &(weft_program){"Fetches URLs at once with libcurl.", options, start});

    curl_global_cleanup();
    return status;
}
