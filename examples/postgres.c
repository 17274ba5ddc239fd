/*
 * postgres-example: a JSON API for notes, which PostgreSQL stores.
 *
 *     curl -d '{"text": "Buy milk"}' localhost:8080/notes
 *     curl localhost:8080/notes/1
 *
 * A weft_upstream holds libpq's connections, and a fiber waits for libpq's socket in weft_wait_fd.
 * When a request's time is up, or its client leaves, the query is cancelled on the server too.
 */
#include <libpq-fe.h>
#include <weft/http.h>
#include <weft/upstream.h>
#include <weft/weft.h>

enum { CANCEL_ATTEMPTS = 8, BINARY_FORMAT = 1 };

#define CANCEL_INTERVAL (500 * WEFT_MILLISECOND)

/* Its result is one JSON value, or no row for a 404. Its $1, if it has one, is text. */
struct statement {
    const char *sql;
    enum { NO_PARAMETER, FROM_PATH, FROM_BODY } parameter;
    int status;
};

static struct statement list_notes = {
    "SELECT coalesce(json_agg(newest ORDER BY id DESC), '[]') "
    "FROM (SELECT * FROM notes ORDER BY id DESC LIMIT 100) AS newest",
    NO_PARAMETER, 200};
static struct statement get_note = {"SELECT to_json(notes) FROM notes WHERE id = $1::text::bigint",
                                    FROM_PATH, 200};
static struct statement add_note = {
    "INSERT INTO notes (text) VALUES ($1::text::json ->> 'text') RETURNING to_json(notes)",
    FROM_BODY, 201};
static struct statement delete_note = {
    "DELETE FROM notes WHERE id = $1::text::bigint RETURNING to_json(notes)", FROM_PATH, 200};

static const char *listen_address;
static const char *database_address;
static const char *conninfo;
static uint64_t max_connections;
static weft_time timeout;
static weft_upstream *database;

/* libpq's text may have several lines, of which the first names the cause. */
static void log_failure(const char *message, const char *cause)
{
    weft_log(WEFT_WARNING, message, "cause", WEFT_TEXT("%.*s", (int)strcspn(cause, "\n"), cause));
}

/* libpq takes a port, with an IP address or with the directory of a socket `.s.PGSQL.PORT`. */
static PGconn *begin_connecting(const char *address)
{
    const bool is_unix = strncmp(address, "unix:", strlen("unix:")) == 0;
    const bool is_v6 = address[0] == '[';
    const char *host = address + (is_unix ? strlen("unix:") : is_v6);
    const char *host_end = strrchr(host, is_unix ? '/' : is_v6 ? ']' : ':') ?: host;
    const char *port = strrchr(host_end, is_unix ? '.' : ':');
    /* With `hostaddr` libpq looks up no name, which would block. */
    const char *const keys[] = {
        "fallback_application_name", "dbname", is_unix ? "host" : "hostaddr", "port",
        "client_encoding",           NULL};
    const char *const values[] = {
        "postgres-example",     conninfo, WEFT_TEXT("%.*s", (int)(host_end - host), host),
        port ? port + 1 : NULL, "UTF8",   NULL};

    return PQconnectStartParams(keys, values, true);
}

static int finish_connecting(PGconn *pg, weft_time deadline)
{
    for (PostgresPollingStatusType step = PGRES_POLLING_WRITING; step != PGRES_POLLING_OK;
         step = PQconnectPoll(pg)) {
        if (PQstatus(pg) == CONNECTION_BAD) {
            log_failure("cannot connect to PostgreSQL", PQerrorMessage(pg));
            return -ECONNREFUSED;
        }

        const int ready =
            weft_wait_fd(PQsocket(pg), step == PGRES_POLLING_READING ? POLLIN : POLLOUT, deadline);

        if (ready < 0)
            return ready;
    }
    return PQsetnonblocking(pg, true) == 0 ? 0 : -EIO;
}

/* libpq would print it, which could block. */
static void log_notice(void *arg, const char *notice)
{
    weft_log(WEFT_DEBUG, "a notice from PostgreSQL", "text", notice);
}

static int open_connection(void **handle, const char *address, void *arg, weft_time deadline)
{
    PGconn *pg = begin_connecting(address);

    if (!pg)
        return -ENOMEM;
    PQsetNoticeProcessor(pg, log_notice, NULL);

    const int error = finish_connecting(pg, deadline);

    if (error)
        PQfinish(pg);
    else
        *handle = pg;
    return error;
}

static void close_connection(void *pg, void *arg)
{
    PQfinish(pg);
}

/* Between queries, input means that the server is ending the session. */
static bool is_usable(void *pg, void *arg)
{
    return PQtransactionStatus(pg) == PQTRANS_IDLE &&
           poll(&(struct pollfd){PQsocket(pg), POLLIN}, 1, 0) == 0;
}

/* Sends what libpq has queued, and receives until PQgetResult would not block. */
static int await_result(PGconn *pg, weft_time deadline)
{
    int unsent;

    while ((unsent = PQflush(pg)) > 0 || (unsent == 0 && PQisBusy(pg))) {
        const int ready = weft_wait_fd(PQsocket(pg), unsent ? POLLIN | POLLOUT : POLLIN, deadline);

        if (ready < 0)
            return ready;
        if (!PQconsumeInput(pg))
            return -ECONNRESET;
    }
    return unsent < 0 ? -ECONNRESET : 0;
}

/* Waits for the query to end. *last, which the caller must clear, becomes its last result. */
static int await_end(PGconn *pg, PGresult **last, weft_time deadline)
{
    PGresult *next;
    int error;

    while (!(error = await_result(pg, deadline)) && (next = PQgetResult(pg))) {
        PQclear(*last);
        *last = next;
    }
    return error ?: PQstatus(pg) == CONNECTION_OK ? 0 : -ECONNRESET;
}

/* In binary format a parameter has a length, so it needs no NUL, and one inside it is refused. */
static int query(PGconn *pg, const char *sql, const weft_span *parameter, PGresult **result,
                 weft_time deadline)
{
    const weft_span value = parameter ? *parameter : (weft_span){0};

    if (!PQsendQueryParams(pg, sql, parameter != NULL, NULL, &value.data, &(int){(int)value.size},
                           &(int){BINARY_FORMAT}, 0))
        return -ECONNRESET;
    return await_end(pg, result, deadline);
}

/* On a pool's thread, since PQcancel makes a connection of its own, and blocks. */
static int send_cancel(void *cancel)
{
    char cause[256];

    if (PQcancel(cancel, cause, sizeof cause))
        return 0;
    log_failure("cannot cancel a query", cause);
    return -EIO;
}

/*
 * Closing would not do: the server notices that only when it next writes. It also ignores a cancel
 * that overtakes its query, so this repeats until the query has ended.
 */
static int cancel_query(void *pg)
{
    PGcancel *cancel = PQgetCancel(pg);
    PGresult *result = NULL;
    int error = cancel ? -ETIMEDOUT : -ENOMEM;

    for (int attempt = 0; attempt < CANCEL_ATTEMPTS && error == -ETIMEDOUT; attempt++) {
        int sent = 0;

        error = weft_offload(send_cancel, cancel, &sent, weft_after(CANCEL_INTERVAL));
        if (!error)
            error = sent ?: await_end(pg, &result, weft_after(CANCEL_INTERVAL));
    }
    PQclear(result);
    PQfreeCancel(cancel);
    return error;
}

/* `error` is the query's. The lease is held until the query ends, so the pool bounds queries too.
 */
static void release(weft_lease *lease, int error)
{
    if (error == -ETIMEDOUT || error == -ECANCELED)
        error = weft_shielded(cancel_query, lease->handle);
    weft_lease_release(lease, error ? WEFT_LEASE_FAILED : WEFT_LEASE_REUSE);
}

static int reply_json(weft_request *request, int status, const char *json)
{
    return weft_http_reply(request, status, "application/json", json, strlen(json));
}

/* `cause` must need no escaping. */
static int reply_error(weft_request *request, int status, const char *cause)
{
    return reply_json(request, status, WEFT_TEXT("{\"error\":\"%s\"}", cause));
}

static int reply_result(weft_request *request, const PGresult *result, int status)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE) ?: "";

    if (PQresultStatus(result) == PGRES_TUPLES_OK)
        return PQntuples(result) > 0 ? reply_json(request, status, PQgetvalue(result, 0, 0))
                                     : reply_error(request, 404, "there is no such note");
    /* The classes of SQLSTATE for bad data, and for a violated constraint. */
    if (strncmp(state, "22", 2) == 0 || strncmp(state, "23", 2) == 0)
        return reply_error(request, 400,
                           weft_http_param(request, "id") ? "the id must be an integer"
                                                          : "the body must be JSON with a text");
    log_failure("a query failed", PQresultErrorMessage(result));
    return reply_error(request, 500, "the query failed");
}

/* The reply is queued before the release, so the client does not wait for a cancel. */
static int answer(weft_request *request, const struct statement *statement,
                  const weft_span *parameter)
{
    const weft_time deadline = weft_after(timeout);
    PGresult *result = NULL;
    weft_lease *lease;
    const char *why;

    if (weft_upstream_acquire(database, &lease, &why, deadline) < 0)
        return reply_error(request, 503, why);

    const int error = query(lease->handle, statement->sql, parameter, &result, deadline);
    int replied = error;

    if (!error)
        replied = reply_result(request, result, statement->status);
    else if (error == -ETIMEDOUT)
        replied = reply_error(request, 504, "the query did not end in time");
    else if (error != -ECANCELED)
        replied = reply_error(request, 503, "the connection to the database was lost");
    PQclear(result);
    release(lease, error);
    return replied;
}

static int handle(weft_request *request, void *arg)
{
    const struct statement *statement = arg;
    const char *id = weft_http_param(request, "id");
    weft_span parameter = {id, id ? strlen(id) : 0};
    int error = statement->parameter == FROM_BODY ? weft_http_body(request, &parameter) : 0;

    if (!error)
        error = weft_http_cancel_on_leave(request);
    if (error)
        return error;
    return answer(request, statement, statement->parameter == NO_PARAMETER ? NULL : &parameter);
}

static int create_table(void)
{
    static const char sql[] = "CREATE TABLE IF NOT EXISTS notes ("
                              "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "
                              "text text NOT NULL)";
    const weft_time deadline = weft_after(30 * WEFT_SECOND);
    PGresult *result = NULL;
    weft_lease *lease;
    const char *why;
    int error = weft_upstream_acquire(database, &lease, &why, deadline);

    if (error) {
        weft_log(WEFT_ERROR, "cannot reach the database", "address", database_address, "cause", why,
                 "fix", "check --database and --conninfo");
        return error;
    }
    error = query(lease->handle, sql, NULL, &result, deadline);
    release(lease, error);
    if (!error && PQresultStatus(result) != PGRES_COMMAND_OK) {
        log_failure("cannot create the table", PQresultErrorMessage(result));
        error = -EIO;
    }
    PQclear(result);
    return error;
}

static int start(void *arg)
{
    const weft_upstream_config config = {database_address, .max_connections = max_connections,
                                         .open = open_connection, .close = close_connection,
                                         .is_usable = is_usable};
    const weft_route routes[] = {
        {"GET /notes", handle, &list_notes},
        {"POST /notes", handle, &add_note},
        {"GET /notes/{id}", handle, &get_note},
        {"DELETE /notes/{id}", handle, &delete_note},
        {NULL},
    };
    int error = weft_upstream_new(&database, &config);

    if (!error)
        error = create_table();
    if (!error)
        error = weft_http_serve_routes(listen_address, routes);
    weft_upstream_free(database);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:8080", "Where to serve", weft_parse_addresses,
         &listen_address, .separator = ','},
        {"database", "ADDRESS", "127.0.0.1:5432", "host:port, or unix:DIR/.s.PGSQL.PORT",
         weft_parse_addresses, &database_address, .separator = ','},
        {"conninfo", "TEXT", NULL, "libpq's other settings, as in 'dbname=notes user=me'",
         weft_parse_text, &conninfo},
        {"connections", "N", "8", "The most connections of each reactor to the database",
         weft_parse_count, &max_connections, .positive = true},
        {"timeout", "TIME", "5s", "How long a request may wait for the database",
         weft_parse_duration, &timeout, .positive = true},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"Serves notes from PostgreSQL.", options, start});
}
