/* Opening, visiting and closing a shard's connections. */
#include "conns.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "team.h"

/* Well within a listener's usual backlog, and a device's ring. */
enum { VISITORS = 128 };

/* A peer whose link has only just come up may refuse for a moment before it listens. */
enum { MAX_REFUSALS = 5 };
#define RETRY_PAUSE (40 * WEFT_MILLISECOND)

struct round {
    struct shard *shard;
    bool (*visit)(struct shard *shard, weft_conn **conn);
    uint64_t next;
    uint64_t failures_in_a_row;
};

static void connect_failed(struct shard *shard, int error)
{
    const char *hint = "";

    if (error == -EMFILE)
        hint = " (raise ulimit -n, or use a bypass driver)";
    if (error == -EADDRNOTAVAIL)
        hint = " (no source port is left; on DPDK, give --ip a larger range)";
    if (error != -ECANCELED)
        tally_fail(&shard->tally, FAILED_CONNECT, "cannot connect to %s: %s%s",
                   shard->load->address, shard->refusal ? shard->refusal : weft_strerror(error),
                   hint);
}

static int try_connect(struct shard *shard, weft_conn **out)
{
    const struct load *load = shard->load;
    const weft_time deadline = weft_now_coarse() + load->timeout;
    weft_conn *conn;
    int error = shard->target.any.sa_family ? weft_connect_to(&conn, &shard->target, deadline)
                                            : weft_connect(&conn, load->address, deadline);

    shard->refusal = NULL;
    if (!error && load->tls &&
        (error = weft_tls_handshake(conn, load->tls, load->tls_host, &shard->refusal, deadline)))
        weft_abort(conn);
    if (!error && load->mode->greet && (error = load->mode->greet(shard, conn, deadline)))
        weft_abort(conn);
    if (!error)
        *out = conn;
    return error;
}

/* Spares the other connections a look-up. A prefix or a path has to be read each time. */
static void note_target(struct shard *shard)
{
    const char *text = shard->load->address;
    weft_address peer;

    if ((text[0] == '[' || strchr(text, ':') == strrchr(text, ':')) &&
        weft_peer_address(shard->conns[0], &peer) == 0 && peer.any.sa_family != AF_UNIX)
        shard->target = peer;
}

int conns_reach_target(struct shard *shard)
{
    const weft_time give_up = weft_after(shard->load->wait);
    unsigned refusals = 0;
    int error;

    shard->conns = calloc(shard->connections, sizeof(weft_conn *));
    if (!shard->conns)
        return -ENOMEM;
    while ((error = try_connect(shard, &shard->conns[0])) < 0) {
        refusals += error != -ETIMEDOUT && error != -EHOSTUNREACH;
        if (refusals == MAX_REFUSALS || weft_now() >= give_up) {
            connect_failed(shard, error);
            break;
        }
        if (weft_sleep(RETRY_PAUSE) < 0)
            return -ECANCELED;
    }
    if (!error)
        note_target(shard);
    return error;
}

bool conns_open(struct shard *shard, weft_conn **conn)
{
    const int error = *conn ? 0 : try_connect(shard, conn);

    if (error)
        connect_failed(shard, error);
    return !error;
}

void conns_abort(weft_conn **conn)
{
    if (*conn)
        weft_abort(*conn);
    *conn = NULL;
}

bool conns_close_after_peer(weft_conn **conn, weft_time deadline)
{
    const ssize_t result = weft_read(*conn, &(char){0}, 1, deadline);

    if (result == 0)
        weft_close(*conn, deadline);
    else
        weft_abort(*conn);
    *conn = NULL;
    return result != -ETIMEDOUT;
}

int conns_transfer_failed(struct tally *tally, ssize_t result)
{
    if (result == -ECANCELED)
        return -1;
    if (result == -ETIMEDOUT)
        return tally_fail(tally, FAILED_TIMEOUT, "no reply within --timeout");
    if (result == 0 || result == -ENODATA)
        return tally_fail(tally, FAILED_TRANSFER, "the server closed the connection early");
    return tally_fail(tally, FAILED_TRANSFER, "a connection broke: %s", strerror((int)-result));
}

static void run_visitor(void *context, uint64_t member)
{
    struct round *round = context;
    struct shard *shard = round->shard;

    while (round->next < shard->connections && round->failures_in_a_row < VISITORS) {
        const bool succeeded = round->visit(shard, &shard->conns[round->next++]);

        round->failures_in_a_row = succeeded ? 0 : round->failures_in_a_row + 1;
    }
}

int64_t conns_visit(struct shard *shard, bool (*visit)(struct shard *shard, weft_conn **conn))
{
    struct round round = {.shard = shard, .visit = visit};
    struct team visitors;
    const int error = team_start(&visitors, MIN(shard->connections, VISITORS), run_visitor, &round);

    if (error)
        return error;
    team_join(&visitors);
    return (int64_t)(shard->connections - round.next);
}

/* Waiting for the peer's answer is what keeps a million FINs from leaving at once. */
static bool close_one(struct shard *shard, weft_conn **conn)
{
    if (weft_stopping())
        return false;
    if (!*conn)
        return true;
    weft_shutdown(*conn);
    return conns_close_after_peer(conn, weft_now_coarse() + shard->load->timeout);
}

int conns_close_all(struct shard *shard)
{
    const int64_t result = conns_visit(shard, close_one);

    for (uint64_t i = 0; i < shard->connections; i++)
        conns_abort(&shard->conns[i]);
    return (int)MIN(result, 0);
}
