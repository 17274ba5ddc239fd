/* weft-bench: a load generator on the public API, so that it runs on every driver. */
#include <stdlib.h>
#include <string.h>

#include "page.h"
#include "run.h"

static int take_steps(struct load *load, struct shard *shards)
{
    static struct tally nothing;
    const int error = load->mode->build(load);

    /* The library has said what is wrong with the certificates. */
    if (error == EXPLAINED || (error && error != -ECANCELED && load->secure && !load->tls))
        return EXIT_FAILURE;
    if (error)
        return run_explain(load, &nothing, error);
    weft_ready();
    return load->latency_limit ? search_and_report(load, shards) : run_and_report(load, shards);
}

static int start(struct load *load)
{
    if (load->page_file && !page_can_be_written(load->page_file))
        return EXIT_FAILURE;

    const unsigned count = weft_reactor_count();
    struct shard *shards = calloc(count, sizeof *shards);

    if (!shards)
        return -ENOMEM;
    for (unsigned id = 0; id < count; id++) {
        shards[id].load = load;
        shards[id].connections = load->connections / count + (id < load->connections % count);
    }

    int status = load->mode->run ? load->mode->run(load, shards) : take_steps(load, shards);

    if (load->page_file && result.figure_count > 0 && !page_write(load))
        status = EXIT_FAILURE;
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
    if (argc > 1 && strcasecmp(argv[1], "compare") == 0)
        return compare_run(argc - 2, argv + 2);
    return command_line_run(argc, argv, start);
}
