/* The line each second. Reactors are asked for their tallies, so a request shares no cache line. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "result.h"
#include "team.h"

struct live {
    const struct shard *shards;
    struct tally sum;
    struct tally before;
    struct histogram latency; /* since then */
};

static int add_own_tally(void *argument)
{
    struct live *live = argument;

    tally_merge(&live->sum, &live->shards[weft_reactor_id()].tally);
    return 0;
}

static int collect(struct live *live)
{
    int error = 0;

    live->before = live->sum;
    live->sum = (struct tally){0};
    for (unsigned id = 0; id < weft_reactor_count() && !error; id++)
        error = weft_call_on(id, add_own_tally, live, NULL, WEFT_FOREVER);
    live->latency = live->sum.latency;
    histogram_subtract(&live->latency, &live->before.latency);
    return error;
}

static void print_line(const struct live *live, weft_time elapsed, weft_time interval)
{
    const uint64_t replies = live->sum.so_far.replies - live->before.so_far.replies;

    fprintf(stderr, "%4" PRId64 " s %10.0f a second", elapsed / WEFT_SECOND,
            (double)replies * WEFT_SECOND / (double)interval);
    if (replies > 0)
        fprintf(stderr, "  p50 %.1f us  p99 %.1f us",
                (double)histogram_percentile(&live->latency, 0.5) / WEFT_MICROSECOND,
                (double)histogram_percentile(&live->latency, 0.99) / WEFT_MICROSECOND);
    fprintf(stderr, "  total %" PRIu64 "  errors %" PRIu64 "\n", live->sum.so_far.replies,
            tally_errors(&live->sum));
}

static int print_lines(void *shards)
{
    struct live *live = calloc(1, sizeof *live);
    const weft_time begin = weft_now();
    weft_time last = begin;

    if (!live)
        return -ENOMEM;
    live->shards = shards;
    while (weft_sleep(WEFT_SECOND - (last - begin) % WEFT_SECOND) == 0 && collect(live) == 0) {
        const weft_time now = weft_now();

        print_line(live, now - begin, now - last);
        last = now;
    }
    free(live);
    return 0;
}

weft_fiber *live_start(struct shard *shards)
{
    weft_fiber *live;

    if (shards->load->page_file)
        timeline_start(&result.timeline, shards);
    return isatty(STDERR_FILENO) && weft_spawn(&live, print_lines, shards) == 0 ? live : NULL;
}

void live_stop(weft_fiber *live)
{
    timeline_stop(&result.timeline);
    if (!live)
        return;
    weft_cancel(live);
    join_regardless(live);
}
