/*
 * The mode `hold`: one HTTP request on each connection, which then stays open and silent. A held
 * connection costs one pointer here, and no fiber. The rate and the latency are those of opening.
 */
#include <inttypes.h>

#include "http.h"
#include "report.h"

enum { HELD };

static int build(struct load *load)
{
    /* A bare address names no page, so a 404 is as good an answer as any. */
    http_settings.any_status = !*http_settings.path;
    return http_build(load);
}

static bool open_and_ask(struct shard *shard, weft_conn **conn)
{
    const struct load *load = shard->load;
    const weft_time start = weft_now_coarse();

    if (weft_stopping() || !conns_open(shard, conn))
        return false;

    const weft_time deadline = weft_now_coarse() + load->timeout;
    const ssize_t written = weft_write(*conn, load->batch, load->batch_size, deadline);
    const int result = written < 0 ? conns_transfer_failed(&shard->tally, written)
                                   : http_read_reply(shard, *conn, NULL, deadline);

    if (result == REPLY_KEEPS_OPEN) {
        shard_count_reply(shard, start);
        return true;
    }
    if (result == REPLY_CLOSES)
        tally_fail(&shard->tally, FAILED_REPLY, "the server does not keep connections open");
    conns_abort(conn);
    return false;
}

static int prepare(struct shard *shard)
{
    struct tally *tally = &shard->tally;
    int error = http_prepare_reader(shard);

    if (!error)
        error = conns_reach_target(shard);
    if (error)
        return error;

    const weft_time begin = weft_now();
    const int64_t untried = conns_visit(shard, open_and_ask);

    if (untried < 0)
        return (int)untried;
    tally->failures[FAILED_CONNECT] += (uint64_t)untried;
    tally->in_time = tally->so_far;
    tally->elapsed = weft_now() - begin;
    return tally->so_far.replies > 0 ? 0 : -ENOTCONN;
}

static void announce(const struct tally *sum)
{
    weft_log(WEFT_INFO, "holding", "connections", WEFT_TEXT("%" PRIu64, sum->so_far.replies),
             "failed", WEFT_TEXT("%" PRIu64, tally_errors(sum)));
}

static bool check_still_open(struct shard *shard, weft_conn **conn)
{
    if (!*conn)
        return true;

    const ssize_t result = weft_read(*conn, &(char){0}, 1, weft_now_coarse());

    if (result == -ETIMEDOUT || result == -ECANCELED) {
        shard->tally.counts[HELD]++;
    } else {
        tally_fail(&shard->tally, FAILED_LOST, "the server %s a connection that was being held",
                   result > 0 ? "wrote to" : "ended");
        conns_abort(conn);
    }
    return true;
}

static int drive(struct shard *shard)
{
    weft_sleep(shard->load->duration);

    const int64_t result = conns_visit(shard, check_still_open);

    return result < 0 ? (int)result : conns_close_all(shard);
}

static void add_figures(struct report *report, const struct tally *sum)
{
    report_figure(report, "held", "Held to the end", (double)sum->counts[HELD], 0);
    report_figure(report, "lost", "Lost", (double)sum->failures[FAILED_LOST], 0);
}

const struct mode hold_mode = {
    .name = "hold",
    .takes = (const char *const[]){"connections", "header", "expect", "ca", NULL},
    .parse_target = http_parse_url,
    .build = build,
    .prepare = prepare,
    .announce = announce,
    .drive = drive,
    .report = add_figures,
};
