/* Running a batch's lanes, and merging their replies. */
#include <sys/param.h>

#include "step.h"

/*
 * A look-up misses the cache for its slot, and then for its entry. Both are fetched this many steps
 * ahead, and a few keys at a time, so that the translations of their addresses overlap too.
 */
enum { SLOT_LEAD = 48, ENTRY_LEAD = 24, FETCH_GROUP = 8 };

static inline void run_step(struct step *step, const struct text *words, struct call *call)
{
    const size_t size_before = call->out->bytes.size;

    call->out->resp3 = step->resp3;
    if (step->command) {
        call->command = step->command;
        call->args = words + step->first_arg;
        call->count = step->count;
        call->key = (struct key){call->args[0], step->hash};
        step->command->run(call);
    } else {
        reply_array(call->out, step->count);
    }
    step->reply_size = (uint32_t)(call->out->bytes.size - size_before);
}

/* Takes back the replies of the group that has the step before `at`. Returns its first step. */
static size_t take_back_group(const struct step *steps, size_t at, struct replies *out)
{
    const uint32_t group = steps[at - 1].group;

    while (at > 0 && steps[at - 1].group == group)
        out->bytes.size -= (size_t)steps[--at].reply_size;
    return at;
}

/*
 * Replies that are ahead of their turn get only half of --all-buffers. Otherwise clients could fill
 * it with those, while each waited for room for the reply that it must send first.
 */
static void run_lane(const struct batch *batch, struct lane *lane, struct shard *shard,
                     struct replies *out)
{
    const bool is_due_next = batch->in_transaction || batch->is_atomic || lane == batch->starved;
    const size_t enough = is_due_next ? 0 : replies_due();
    const struct text *words = parser_words(&batch->parser);
    struct step *const steps = steps_of(lane);
    const size_t end = step_count(lane);
    size_t at = lane->steps_run;
    size_t slots_fetched = at;
    size_t entries_fetched = at;
    struct call call = {.shard = shard, .out = out};

    out->budget = is_due_next ? cache.all_buffers : cache.all_buffers / 2;
    out->shortfall = 0;
    out->may_share = !batch->in_transaction;
    do {
        if (at % FETCH_GROUP == 0) {
            while (slots_fetched < MIN(end, at + SLOT_LEAD))
                table_prefetch_slot(&shard->store.table, steps[slots_fetched++].hash);
            while (entries_fetched < MIN(end, at + ENTRY_LEAD))
                table_prefetch_entry(&shard->store.table, steps[entries_fetched++].hash);
        }
        run_step(&steps[at++], words, &call);
        if (__builtin_expect(out->shortfall > 0, 0) && !batch->in_transaction) {
            at = take_back_group(steps, at, out);
            break;
        }
    } while (at < end && !out->shared.buffer &&
             (out->bytes.size < enough || steps[at].group == steps[at - 1].group));
    lane->steps_run = at;
    out->budget = cache.all_buffers;
}

static void run_lane_into_batch(struct shard *shard, void *argument)
{
    struct batch *batch = argument;

    run_lane(batch, &batch->lanes[shard->id], shard, &batch->out);
}

static void run_lane_apart(struct shard *shard, void *argument)
{
    struct batch *batch = argument;
    struct lane *lane = &batch->lanes[shard->id];

    lane->replies.bytes.size = 0;
    lane->replies.limit = batch->out.limit;
    lane->bytes_merged = 0;
    run_lane(batch, lane, shard, &lane->replies);
}

/* Runs each lane that has steps left and no reply waiting. Returns whether all went well. */
static bool run_lanes(struct batch *batch)
{
    unsigned ids[cache.shard_count];
    struct shard_list shards = {ids, 0};
    bool *const failed = &batch->out.bytes.failed;

    for (unsigned id = 0; id < cache.shard_count; id++) {
        const struct lane *lane = &batch->lanes[id];

        if (lane->steps_run < step_count(lane) && lane->steps_merged == lane->steps_run)
            ids[shards.count++] = id;
    }
    if (batch->held.count > 0)
        for (size_t i = 0; i < shards.count; i++)
            run_lane_apart(cache.shards[ids[i]], batch);
    else if (shards.count == 1 && ids[0] == batch->home->id)
        shard_run(batch->home, run_lane_apart, batch);
    else if (shards.count > 1 && (batch->is_atomic || batch->in_transaction))
        shards_visit_atomically(shards, run_lane_apart, batch);
    else if (shards.count > 0)
        *failed |= shards_visit(shards, run_lane_apart, batch) < 0;
    for (size_t i = 0; i < shards.count; i++)
        *failed |= batch->lanes[ids[i]].replies.bytes.failed;
    return !*failed;
}

static inline struct lane *lane_of(struct batch *batch, size_t part)
{
    return &batch->lanes[parts_of(batch)[part].lane];
}

static inline struct text take_reply(struct batch *batch)
{
    struct lane *lane = lane_of(batch, batch->parts_merged++);
    const struct text reply = {lane->replies.bytes.data + lane->bytes_merged,
                               steps_of(lane)[lane->steps_merged++].reply_size};

    lane->bytes_merged += reply.size;
    if (__builtin_expect(lane->replies.shared.buffer != NULL, 0) &&
        lane->steps_merged == lane->steps_run) {
        batch->out.shared = lane->replies.shared;
        lane->replies.shared = (struct shared_string){0};
    }
    return reply;
}

/* Each part is OK, 0, 1 or an error. The first error stands for them all. */
static void join_replies(struct batch *batch, size_t count, enum join join)
{
    struct text error = {NULL};
    int64_t sum = 0;

    while (count-- > 0) {
        const struct text reply = take_reply(batch);

        sum += reply.data[1] == '1';
        if (reply.data[0] == '-' && !error.data)
            error = reply;
    }
    if (error.data)
        bytes_append(&batch->out.bytes, error.data, error.size);
    else if (join == JOIN_SUM)
        reply_integer(&batch->out, sum);
    else
        reply_ok(&batch->out);
}

static inline bool has_run(struct batch *batch, size_t part)
{
    return lane_of(batch, part)->steps_merged < lane_of(batch, part)->steps_run;
}

/* A lane stops only between groups, so it has run all of a command's steps or none. */
static bool is_ready_to_merge(struct batch *batch, size_t first, size_t count)
{
    for (size_t part = first; part < first + count; part++)
        if (!has_run(batch, part))
            return false;
    return true;
}

static void merge_replies(struct batch *batch)
{
    while (batch->parts_merged < part_count(batch) && has_run(batch, batch->parts_merged) &&
           !batch->out.shared.buffer) {
        const size_t joined = parts_of(batch)[batch->parts_merged].joined;
        const struct lane *lane = lane_of(batch, batch->parts_merged);

        if (joined == 0) {
            const struct text reply = take_reply(batch);

            bytes_append(&batch->out.bytes, reply.data, reply.size);
        } else if (is_ready_to_merge(batch, batch->parts_merged, joined)) {
            join_replies(batch, joined, steps_of(lane)[lane->steps_merged].command->join);
        } else {
            return;
        }
    }
}

/* If a shard has refused its part of an atomic read, drops the others. Returns the shortfall. */
static size_t take_back_atomic(struct batch *batch)
{
    size_t shortfall = 0;
    size_t taken = 0;

    for (struct lane *lane = batch->lanes; lane < batch->lanes + cache.shard_count; lane++) {
        if (lane->steps_run < step_count(lane))
            shortfall = MAX(shortfall, lane->replies.shortfall);
        else
            taken += lane->replies.bytes.size;
    }
    if (shortfall == 0)
        return 0;
    for (struct lane *lane = batch->lanes; lane < batch->lanes + cache.shard_count; lane++) {
        lane->steps_run = 0;
        bytes_clear(&lane->replies.bytes);
    }
    return shortfall == OVER_LIMIT ? OVER_LIMIT : shortfall + taken;
}

static void clear_steps(struct batch *batch)
{
    const unsigned home = batch->home->id;
    const unsigned end = batch->needs_merging ? cache.shard_count : home + 1;

    for (unsigned id = batch->needs_merging ? 0 : home; id < end; id++) {
        struct lane *lane = &batch->lanes[id];

        bytes_clear(&lane->steps);
        bytes_clear(&lane->replies.bytes);
        lane->steps_run = lane->steps_merged = 0;
    }
    bytes_clear(&batch->order);
    batch->parts_merged = 0;
    batch->needs_merging = batch->is_atomic = false;
}

static size_t run_at_home_only(struct batch *batch)
{
    const size_t steps_before = batch->parts_merged;

    if (batch->held.count > 0)
        run_lane_into_batch(batch->home, batch);
    else
        shard_run(batch->home, run_lane_into_batch, batch);
    batch->parts_merged = batch->lanes[batch->home->id].steps_run;
    return batch->parts_merged == steps_before ? batch->out.shortfall : 0;
}

/* What lanes have handed over is freed, since the client may now keep the batch waiting. */
static size_t run_and_merge(struct batch *batch)
{
    const size_t first = batch->parts_merged;

    if (!run_lanes(batch))
        return 0;

    const size_t shortfall = batch->is_atomic        ? take_back_atomic(batch)
                             : has_run(batch, first) ? 0
                                                     : lane_of(batch, first)->replies.shortfall;

    merge_replies(batch);
    if (batch->parts_merged < part_count(batch))
        for (struct lane *lane = batch->lanes; lane < batch->lanes + cache.shard_count; lane++)
            if (lane->steps_merged == lane->steps_run)
                bytes_clear(&lane->replies.bytes);
    return shortfall;
}

size_t batch_run(struct batch *batch)
{
    const size_t shortfall = batch->needs_merging ? run_and_merge(batch) : run_at_home_only(batch);

    batch->starved = shortfall ? lane_of(batch, batch->parts_merged) : NULL;
    if (batch->parts_merged == part_count(batch))
        clear_steps(batch);
    return shortfall;
}

static inline uint32_t next_group(struct batch *batch)
{
    const struct lane *lane = lane_of(batch, batch->parts_merged);

    return steps_of(lane)[lane->steps_run].group;
}

static void skip_step(struct batch *batch)
{
    struct lane *lane = lane_of(batch, batch->parts_merged++);

    lane->steps_merged = ++lane->steps_run;
}

void batch_skip(struct batch *batch)
{
    const uint32_t group = next_group(batch);

    do
        skip_step(batch);
    while (batch->parts_merged < part_count(batch) && !has_run(batch, batch->parts_merged) &&
           next_group(batch) == group);
    batch->starved = NULL;
    if (batch->parts_merged == part_count(batch))
        clear_steps(batch);
}

void batch_run_apart(struct batch *batch, size_t count,
                     void (*deliver)(struct batch *batch, size_t index, struct text reply))
{
    for (size_t index = 0; index < count; index++) {
        struct text reply = {NULL};

        if (!batch->out.bytes.failed && (has_run(batch, index) || run_lanes(batch))) {
            if (has_run(batch, index))
                reply = take_reply(batch);
            else
                skip_step(batch);
        }
        deliver(batch, index, reply);
        reply_drop_shared(&batch->out);
    }
    clear_steps(batch);
}
