/* weft-bench: a load generator on the public API, so that it runs on every driver. */
#include <stdlib.h>
#include <string.h>

#include "report.h"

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

static int apply_load(const struct mode *mode, struct shard *shards, struct tally *sum)
{
    weft_fiber *live = live_start(shards);
    int error = take_step_on_all(mode->prepare, shards, sum);

    if (!error && weft_stopping())
        error = -ECANCELED;
    if (!error && mode->announce)
        mode->announce(sum);
    if (!error)
        error = take_step_on_all(mode->drive, shards, sum);
    live_stop(live);
    return error;
}

/* A rate of zero would look like a result, so only the reason is printed. */
static void explain_no_result(const struct load *load, const struct tally *sum, int error)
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
}

static int conclude(const struct load *load, const struct tally *sum, int error)
{
    if (error || sum->in_time.replies == 0) {
        explain_no_result(load, sum, error);
        return EXIT_FAILURE;
    }
    report_print(load, sum);
    if (tally_errors(sum) == 0)
        return EXIT_SUCCESS;
    weft_log(WEFT_ERROR, "some requests failed", "first", sum->first_failure);
    return EXIT_FAILURE;
}

static int take_steps(struct load *load, struct shard *shards)
{
    static struct tally sum;
    int error = load->mode->build(load);

    /* The library has said what is wrong with the certificates. */
    if (error == EXPLAINED || (error && error != -ECANCELED && load->secure && !load->tls))
        return EXIT_FAILURE;
    if (!error) {
        weft_ready();
        error = apply_load(load->mode, shards, &sum);
    }
    return conclude(load, &sum, error);
}

static int start(struct load *load)
{
    const unsigned count = weft_reactor_count();
    struct shard *shards = calloc(count, sizeof *shards);

    if (!shards)
        return -ENOMEM;
    for (unsigned id = 0; id < count; id++) {
        shards[id].load = load;
        shards[id].connections = load->connections / count + (id < load->connections % count);
    }

    const int status = load->mode->run ? load->mode->run(load, shards) : take_steps(load, shards);

    for (unsigned id = 0; id < count; id++) {
        free(shards[id].state);
        free(shards[id].conns);
    }
    free(shards);
    free(load->batch);
    weft_tls_free(load->tls);
    return status;
}

int main(int argc, char **argv)
{
    return command_line_run(argc, argv, start);
}
