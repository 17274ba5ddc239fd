/* Connecting, to one address or to the first of several that answers (RFC 8305, section 5). */
#include <unistd.h>

#include "fiber/wait.h"
#include "net/bound.h"
#include "net/inherited.h"
#include "net/resolve.h"
#include "os/abi.h"

#define ATTEMPT_DELAY (250 * WEFT_MILLISECOND)

struct race {
    struct net *net;
    struct endpoint *to; /* what the next attempt uses */
    const weft_address *addresses;
    size_t count;
    size_t tried;
    weft_time next_attempt;
    int error;
    bool error_is_local; /* it came before anything was sent, as for a family with no route */
    size_t running;
    weft_conn **attempts;
};

/* A Unix socket whose backlog is full refuses at once, and nothing says when it has room. */
static int begin_connect(struct stream_driver *driver, const struct endpoint *to, weft_conn **out,
                         weft_time deadline)
{
    int error;

    while ((error = driver->conn_ops->connect(driver, to, out)) == -EAGAIN) {
        if (weft_now() >= deadline)
            return -ETIMEDOUT;
        if (weft_sleep(WEFT_MILLISECOND) < 0)
            return -ECANCELED;
    }
    return error;
}

static void note_failure(struct race *race, int error, bool is_local)
{
    /* A failed allocation was noted where it failed. */
    if (error != -ENOMEM)
        net_note_shortage(race->net, error);
    if (!race->error || (race->error_is_local && !is_local)) {
        race->error = error;
        race->error_is_local = is_local;
    }
    race->next_attempt = 0;
}

static void begin_attempt(struct race *race, weft_time deadline)
{
    struct net *net = race->net;
    weft_conn *conn;

    if (race->addresses)
        race->to->ip = race->addresses[race->tried];
    net->scheduler->counters.connect_fallbacks += race->tried++ > 0;

    struct stream_driver *driver = net->drivers[route_to(net, &race->to->ip, race->to->path)];
    const int error = driver ? begin_connect(driver, race->to, &conn, deadline) : -ENETUNREACH;

    if (error) {
        note_failure(race, error, true);
        return;
    }
    conn_await_handshake(conn);
    conn->output_limit_bits = race->to->options ? race->to->options->send_queue_bits : 0;
    race->attempts[race->running++] = conn;
    race->next_attempt = net->scheduler->now + ATTEMPT_DELAY;
}

/* Drops the attempts that have failed, and takes out and returns the first to connect, or NULL. */
static weft_conn *take_winner(struct race *race)
{
    weft_conn *winner = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < race->running; i++) {
        weft_conn *conn = race->attempts[i];

        if (!conn->connecting && !winner) {
            winner = conn;
        } else if (conn->error) {
            note_failure(race, conn->error, false);
            conn_release(conn, true);
        } else {
            race->attempts[kept++] = conn;
        }
    }
    race->running = kept;
    return winner;
}

/* Returns 0 when an attempt has ended or another is due. */
static int await_attempts(const struct race *race, weft_time deadline)
{
    struct scheduler *scheduler = race->net->scheduler;
    const weft_time until =
        race->tried < race->count ? MIN(race->next_attempt, deadline) : deadline;
    struct clause clauses[WEFT_RESOLVE_MAX];

    for (size_t i = 0; i < race->running; i++)
        wait_add(scheduler, &clauses[i], &race->attempts[i]->writers, 0);

    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): waking unlinks them */
    const int error = wait_park(scheduler, "a handshake", until);

    return error == -ETIMEDOUT && until < deadline ? 0 : error;
}

/* With `addresses` NULL, the one address is `to` as it is. */
static int connect_first(weft_conn **out, struct net *net, struct endpoint *to,
                         const weft_address *addresses, size_t count, weft_time deadline)
{
    weft_conn *attempts[WEFT_RESOLVE_MAX];
    struct race race = {net, to, addresses, count, .attempts = attempts};
    weft_conn *winner = NULL;
    int error = 0;

    while (!winner && !error) {
        if (race.tried < count && race.next_attempt <= net->scheduler->now)
            begin_attempt(&race, deadline);
        else
            error = race.running > 0 ? await_attempts(&race, deadline) : race.error;
        winner = take_winner(&race);
    }
    while (race.running > 0)
        conn_release(race.attempts[--race.running], true);
    if (!winner)
        return error;
    net->scheduler->counters.connected++;
    *out = winner;
    return 0;
}

static int take_options(struct endpoint *to, struct socket_options *checked,
                        const weft_socket_options *given, const struct net *net)
{
    struct problem problem;
    int error = socket_options_check(checked, given, USE_CONNECT, net, &problem);

    if (!error)
        error = socket_options_choose_path(checked, net, to, &problem);
    if (error)
        log_problem(WEFT_WARNING, &problem);
    to->options = checked;
    return error;
}

int weft_connect_with_sized(weft_conn **out, const char *address,
                            const weft_socket_options *options, weft_time deadline,
                            size_t options_size)
{
    struct net *net = reactor_for("weft_connect")->net;
    struct socket_options checked;
    weft_address addresses[WEFT_RESOLVE_MAX];
    struct endpoint to;

    if (endpoint_parse(&to, address))
        return -EINVAL;

    const int error =
        options
            ? take_options(&to, &checked, IMPORT(weft_socket_options, options, options_size), net)
            : 0;

    if (error)
        return error;
    if (to.ip.any.sa_family == AF_UNIX)
        return connect_first(out, net, &to, NULL, 1, deadline);

    const ssize_t count = endpoint_resolve(&to, addresses, COUNT_OF(addresses), deadline);

    return count < 0 ? (int)count
                     : connect_first(out, net, &to, addresses, (size_t)count, deadline);
}

int weft_connect(weft_conn **out, const char *address, weft_time deadline)
{
    return weft_connect_with(out, address, NULL, deadline);
}

/* The driver waits for it as for a connect, which it may still be. */
int weft_adopt(weft_conn **out, int fd, weft_time deadline)
{
    struct net *net = reactor_for(__func__)->net;
    struct endpoint to = {.path = PATH_KERNEL, .is_adopted = true, .fd = fd};
    const int error = net->drivers[KERNEL] ? inherited_check_connection(fd) : -ENOTSUP;

    if (!error)
        return connect_first(out, net, &to, NULL, 1, deadline);
    close(fd);
    return error;
}

int weft_connect_any(weft_conn **out, const weft_address *addresses, size_t count,
                     weft_time deadline)
{
    struct endpoint to = {.path = PATH_BY_ROUTE};

    if (count == 0 || count > WEFT_RESOLVE_MAX)
        return -EINVAL;
    for (size_t i = 0; i < count; i++)
        if (addresses[i].any.sa_family != AF_INET && addresses[i].any.sa_family != AF_INET6)
            return -EAFNOSUPPORT;
    return connect_first(out, reactor_for(__func__)->net, &to, addresses, count, deadline);
}

int weft_connect_to(weft_conn **out, const weft_address *address, weft_time deadline)
{
    return weft_connect_any(out, address, 1, deadline);
}
