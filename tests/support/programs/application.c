/* An HTTP server whose routes do what a program may: start threads and children, upgrade, fetch. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/client.h>
#include <weft/http.h>
#include <weft/tls.h>
#include <weft/weft.h>

static const char *listen_address;
static const char *command;
static weft_tls_config tls_config = {.protocols = "h3, h2, http/1.1"};

static int reply(weft_request *request, const char *text)
{
    return weft_http_reply(request, 200, "text/plain", text, strlen(text));
}

static int own_cpu_count(void)
{
    cpu_set_t cpus;

    return sched_getaffinity(0, sizeof cpus, &cpus) < 0 ? -1 : CPU_COUNT(&cpus);
}

static void *count_cpus(void *count)
{
    *(int *)count = own_cpu_count();
    return NULL;
}

/* The CPUs of a new thread, and then of the reactor. */
static int start_thread(weft_request *request, void *arg)
{
    pthread_t thread;
    int count = 0;

    if (pthread_create(&thread, NULL, count_cpus, &count) || pthread_join(thread, NULL))
        return -EIO;
    return reply(request, WEFT_TEXT("%d %d", count, own_cpu_count()));
}

/* A forked child's CPUs and limit on files, and the signal that ends it when it is sent SIGTERM. */
static int fork_child(weft_request *request, void *arg)
{
    long facts[2] = {0};
    int channel[2];
    int status = 0;

    if (pipe(channel) < 0)
        return -errno;

    const pid_t child = fork();

    if (child == 0) {
        struct rlimit files;

        getrlimit(RLIMIT_NOFILE, &files);
        if (write(channel[1], (long[]){own_cpu_count(), (long)files.rlim_cur}, sizeof facts) > 0)
            raise(SIGTERM);
        _exit(0);
    }
    close(channel[1]);

    const bool told = read(channel[0], facts, sizeof facts) == sizeof facts;

    close(channel[0]);
    if (!told || waitpid(child, &status, 0) < 0)
        return -EIO;
    return reply(request, WEFT_TEXT("%ld %ld %d", facts[0], facts[1], WTERMSIG(status)));
}

static int run_command(weft_request *request, void *arg)
{
    return reply(request, WEFT_TEXT("%d", system(command))); /* NOLINT(cert-env33-c) */
}

/* Echoes. At shutdown it says goodbye, and ends once the client has answered that. */
static int converse(weft_conn *conn, void *arg)
{
    if (weft_available(conn) > 0 && weft_forward(conn, conn, WEFT_FOREVER) > 0 && weft_state(conn))
        return 0;
    if (weft_stopping() && !weft_state(conn)) {
        weft_set_state(conn, conn, NULL);
        weft_write(conn, "bye", 3, WEFT_FOREVER);
    }
    return weft_idle(conn, WEFT_FOREVER);
}

static int upgrade(weft_request *request, void *arg)
{
    return weft_http_upgrade(request, "echo", converse, NULL);
}

/* From this reply on, the client has a second to acknowledge what it is sent. */
static int be_impatient(weft_request *request, void *arg)
{
    return weft_user_timeout(request->conn, WEFT_SECOND) ?: reply(request, "hurry");
}

/* The status that ?url= gives a client whose config prefers HTTP/2, or the error. */
static int fetch(weft_request *request, void *arg)
{
    const weft_tls_config config = {.protocols = "h3, h2, http/1.1",
                                    .verify = WEFT_TLS_VERIFY_NOTHING};
    weft_tls *tls = NULL;
    weft_client *client = NULL;
    weft_fetch *response = NULL;
    int result = weft_tls_client_new(&tls, &config);

    if (!result)
        result = weft_client_new(&client, &(weft_client_config){.pool.tls = tls});
    if (!result)
        result = weft_client_fetch(client, &response,
                                   &(weft_fetch_request){weft_http_query(request, "url")},
                                   weft_after(10 * WEFT_SECOND));
    if (!result) {
        result = response->status;
        weft_fetch_free(response);
    }
    weft_client_free(client);
    weft_tls_free(tls);
    return reply(request, WEFT_TEXT("%d", result));
}

static int start(void *arg)
{
    static const weft_route routes[] = {
        {"/thread", start_thread},
        {"/fork", fork_child},
        {"/command", run_command},
        {"/upgrade", upgrade},
        {"/impatient", be_impatient},
        {"/fetch", fetch},
        {NULL},
    };
    weft_router *router = NULL;
    weft_tls *tls = NULL;
    int error = weft_router_new(&router, routes);
    weft_http_config config = {.handler = weft_http_route, .arg = router};

    if (!error && tls_config.identity.certificate_file)
        error = weft_tls_server_new(&tls, &tls_config);
    if (!error)
        error = tls ? weft_tls_serve(listen_address, tls, weft_http_connection, &config)
                    : weft_serve(listen_address, weft_http_connection, &config);
    weft_tls_free(tls);
    weft_router_free(router);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:0", NULL, weft_parse_address, &listen_address},
        {"command", "TEXT", "true", "For /command", weft_parse_text, &command},
        {"tls-cert", "FILE", NULL, NULL, weft_parse_text, &tls_config.identity.certificate_file},
        {"tls-key", "FILE", NULL, NULL, weft_parse_text, &tls_config.identity.key_file},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){NULL, options, start});
}
