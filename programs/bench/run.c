/* The steps of a mode, on every reactor, and the sum of what they measured. */
#include "run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct step {
    int (*function)(struct shard *shard);
    struct shard *shards; /* by reactor */
};

static int take_step(void *argument)
{
    const struct step *step = argument;
    struct shard *shard = &step->shards[weft_reactor_id()];

    return shard->connections > 0 ? step->function(shard) : 0;
}

/* Takes a step on every reactor, and then adds up their tallies. */
static int take_step_on_all(int (*function)(struct shard *shard), struct shard *shards,
                            struct tally *sum)
{
    int result = 0;
    const int error =
        weft_call_on_all(take_step, &(struct step){function, shards}, &result, WEFT_FOREVER);

    memset(sum, 0, sizeof *sum);
    for (unsigned id = 0; id < weft_reactor_count(); id++)
        tally_merge(sum, &shards[id].tally);
    return error ? error : result;
}

static void start_afresh(struct shard *shard)
{
    const struct load *load = shard->load;
    const uint64_t connections = shard->connections;

    free(shard->state);
    free(shard->conns);
    memset(shard, 0, sizeof *shard);
    shard->load = load;
    shard->connections = connections;
}

static void leave_out_warm_up(struct shard *shards, struct tally *sum)
{
    const char *first = "";
    uint64_t errors = 0;

    memset(sum, 0, sizeof *sum);
    for (struct shard *shard = shards; shard < shards + weft_reactor_count(); shard++) {
        tally_subtract(&shard->tally, &shard->warm_up);
        tally_merge(sum, &shard->tally);
        errors += tally_errors(&shard->warm_up);
        first = *first ? first : shard->warm_up.first_failure;
    }
    if (errors > 0 && sum->in_time.replies > 0)
        weft_log(WEFT_WARNING, "some requests failed in the warm-up, which is not in the figures",
                 "errors", WEFT_TEXT("%" PRIu64, errors), "first", first);
}

int run_once(const struct load *load, struct shard *shards, struct tally *sum)
{
    const struct mode *mode = load->mode;

    for (unsigned id = 0; id < weft_reactor_count(); id++)
        start_afresh(&shards[id]);

    weft_fiber *live = live_start(shards);
    int error = take_step_on_all(mode->prepare, shards, sum);

    if (!error && weft_stopping())
        error = -ECANCELED;
    if (!error && mode->announce)
        mode->announce(sum);
    if (!error)
        error = take_step_on_all(mode->drive, shards, sum);
    live_stop(live);
    if (!error)
        leave_out_warm_up(shards, sum);
    return error;
}

/* A rate of zero would look like a result, so only the reason is printed. */
int run_explain(const struct load *load, const struct tally *sum, int error)
{
    if (sum->first_failure[0])
        weft_log(WEFT_ERROR, sum->first_failure, "fix",
                 "check the target, and that its server is running and can take this load");
    else if (weft_stopping())
        weft_log(WEFT_ERROR, "interrupted before there was a result");
    else if (error)
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot apply the load: %s", strerror(-error)), "fix",
                 "use fewer --connections, or a smaller --size");
    else
        weft_log(WEFT_ERROR, WEFT_TEXT("no reply from %s within --duration", load->address), "fix",
                 "run for longer");
    return EXIT_FAILURE;
}

int run_and_report(const struct load *load, struct shard *shards)
{
    static struct tally sum;
    const int error = run_once(load, shards, &sum);

    if (error || sum.in_time.replies == 0)
        return run_explain(load, &sum, error);

    struct report report = report_begin(load, report_generator_was_limit(load, &sum));

    report_run(&report, load, &sum);
    report_end(&report);
    report_warn(load, &sum);
    if (tally_errors(&sum) == 0)
        return EXIT_SUCCESS;
    weft_log(WEFT_ERROR, "some requests failed", "first", sum.first_failure);
    return EXIT_FAILURE;
}
