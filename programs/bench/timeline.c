/* A run's length is not always known, so a full timeline drops every other sample and slows down.
 */
#include "timeline.h"

#include <sys/param.h>

#include "team.h"

enum { LEAST_SAMPLES = 30 };

#define SHORTEST_INTERVAL (10 * WEFT_MILLISECOND)
#define USUAL_INTERVAL (100 * WEFT_MILLISECOND)

struct reading {
    const struct shard *shards;
    uint64_t total;
    weft_time begin; /* 0 if no clock has started */
    bool has_ended;
};

static int read_own_shard(void *argument)
{
    struct reading *reading = argument;
    const struct shard *shard = &reading->shards[weft_reactor_id()];

    reading->total += shard->tally.so_far.replies;
    reading->begin = MAX(reading->begin, shard->begin);
    reading->has_ended |= shard->begin > 0 && weft_now() > shard->end;
    return 0;
}

static void thin_out(struct timeline *timeline)
{
    timeline->count /= 2;
    for (size_t i = 1; i < timeline->count; i++)
        timeline->samples[i] = timeline->samples[2 * i];
}

static weft_time first_interval(const struct load *load)
{
    return MAX(MIN(load->duration / LEAST_SAMPLES, USUAL_INTERVAL), SHORTEST_INTERVAL);
}

/* Where a mode has a clock, the time that it takes to connect and to drain is left out. */
static int take_samples(void *argument)
{
    struct timeline *timeline = argument;
    weft_time interval = first_interval(timeline->shards->load);
    bool had_begun = false;

    do {
        struct reading reading = {timeline->shards};

        for (unsigned id = 0; id < weft_reactor_count(); id++)
            if (weft_call_on(id, read_own_shard, &reading, NULL, WEFT_FOREVER) < 0)
                return 0;
        if (reading.has_ended)
            return 0;
        if (reading.begin && !had_begun) {
            had_begun = true;
            timeline->origin = reading.begin;
            timeline->count = 0;
            interval = first_interval(timeline->shards->load);
        }
        timeline->samples[timeline->count++] = (struct sample){weft_now(), reading.total};
        if (timeline->count == MAX_SAMPLES) {
            thin_out(timeline);
            interval *= 2;
        }
    } while (weft_sleep(interval) == 0);
    return 0;
}

void timeline_start(struct timeline *timeline, const struct shard *shards)
{
    *timeline = (struct timeline){shards, .origin = weft_now()};
    if (weft_spawn(&timeline->sampler, take_samples, timeline) < 0)
        timeline->sampler = NULL;
}

void timeline_stop(struct timeline *timeline)
{
    if (!timeline->sampler)
        return;
    weft_cancel(timeline->sampler);
    join_regardless(timeline->sampler);
    timeline->sampler = NULL;
}
