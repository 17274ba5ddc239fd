/* Planning a batch, running its lanes, and merging their replies. */
#include "batch.h"

#include <stdlib.h>
#include <sys/param.h>

enum { MAX_SPARE_BATCHES = 256 };

/*
 * A look-up misses the cache for its slot, and then for its entry. Both are fetched this many steps
 * ahead, and a few keys at a time, so that the translations of their addresses overlap too.
 */
enum { SLOT_LEAD = 48, ENTRY_LEAD = 24, FETCH_GROUP = 8 };

/* A call, by index, since the parser's words move as they grow. */
struct step {
    const struct command *command; /* NULL for the head of an array of `count` */
    uint64_t hash;
    uint32_t first_arg;
    uint32_t count;
    uint32_t group;
    uint32_t reply_size : 31;
    uint32_t resp3 : 1;
};

/* A step's place among the replies. */
struct part {
    uint32_t lane;
    uint32_t joined; /* in the first of several that become one reply: how many they are */
};

static inline struct step *steps_of(const struct lane *lane)
{
    return (struct step *)(void *)lane->steps.data;
}

static inline size_t step_count(const struct lane *lane)
{
    return lane->steps.size / sizeof(struct step);
}

static inline struct part *parts_of(const struct batch *batch)
{
    return (struct part *)(void *)batch->order.data;
}

static inline size_t part_count(const struct batch *batch)
{
    return batch->order.size / sizeof(struct part);
}

static struct batch *batch_new(struct shard *home)
{
    const size_t size =
        roundup(sizeof(struct batch) + cache.shard_count * (sizeof(struct lane) + sizeof(unsigned)),
                alignof(struct batch));
    struct batch *batch = aligned_alloc(alignof(struct batch), size);

    if (!batch)
        return NULL;
    memset(batch, 0, size);
    batch->home = home;
    batch->parser.limit = cache.client_buffer;
    /* The longest value must fit behind replies that are not quite due. */
    batch->out.limit = cache.client_buffer + (size_t)2 * REPLIES_DUE;
    batch->out.budget = cache.all_buffers;
    return batch;
}

static void batch_free(struct batch *batch)
{
    for (unsigned id = 0; id < cache.shard_count; id++) {
        bytes_free(&batch->lanes[id].steps);
        bytes_free(&batch->lanes[id].replies.bytes);
    }
    bytes_free(&batch->order);
    bytes_free(&batch->requests);
    bytes_free(&batch->seats);
    bytes_free(&batch->out.bytes);
    parser_free(&batch->parser);
    free(batch);
}

static struct batch *take_spare(struct shard *shard)
{
    struct batch *batch = shard->spare_batches;

    shard->spare_batches = batch->next_spare;
    shard->spare_batch_count--;
    return batch;
}

struct batch *batch_take(struct shard *home, struct client *client)
{
    struct batch *batch = home->spare_batches ? take_spare(home) : batch_new(home);

    if (batch)
        batch->client = client;
    return batch;
}

void batch_give_back(struct batch *batch)
{
    struct shard *home = batch->home;

    if (batch->out.bytes.failed || home->spare_batch_count == MAX_SPARE_BATCHES) {
        batch_free(batch);
        return;
    }
    bytes_clear(&batch->parser.words);
    bytes_clear(&batch->out.bytes);
    batch->next_spare = home->spare_batches;
    home->spare_batches = batch;
    home->spare_batch_count++;
}

void batch_free_spares(struct shard *shard)
{
    while (shard->spare_batches)
        batch_free(take_spare(shard));
}

static inline void add_step(struct batch *batch, unsigned owner, const struct command *command,
                            uint64_t hash, size_t first_arg, size_t count, size_t joined)
{
    struct step *step = bytes_extend(&batch->lanes[owner].steps, sizeof *step);
    struct part *part = bytes_extend(&batch->order, sizeof *part);

    if (!step || !part) {
        batch->out.bytes.failed = true;
        return;
    }
    *step = (struct step){command,         hash,         (uint32_t)first_arg,
                          (uint32_t)count, batch->group, .resp3 = batch->out.resp3};
    *part = (struct part){owner, (uint32_t)joined};
    batch->needs_merging |= joined > 0 || owner != batch->home->id;
}

static inline struct key key_in(const struct batch *batch, size_t word)
{
    return key_make(&cache.secret, parser_words(&batch->parser)[word]);
}

/* Without a stride, the keys are the first two arguments. */
static inline size_t key_step(const struct request *request)
{
    return request->command->key_stride ? request->command->key_stride : 1;
}

static inline size_t keys_end(const struct request *request)
{
    return request->first_arg + (request->command->key_stride ? request->count : 2);
}

static inline unsigned owner_of(const struct batch *batch, size_t word)
{
    const struct key key = key_in(batch, word);

    return shard_owner(&key);
}

bool batch_spans_shards(const struct batch *batch, const struct request *request)
{
    const size_t second = request->first_arg + key_step(request);

    if (cache.shard_count == 1 || second >= keys_end(request))
        return false;

    const unsigned owner = owner_of(batch, request->first_arg);

    for (size_t word = second; word < keys_end(request); word += key_step(request))
        if (owner_of(batch, word) != owner)
            return true;
    return false;
}

static void plan_each_key(struct batch *batch, const struct request *request)
{
    const struct command *command = request->command;
    const uint32_t stride = command->key_stride;
    const size_t keys = request->count / stride;

    for (size_t i = 0; i < request->count; i += stride) {
        const struct key key = key_in(batch, request->first_arg + i);
        const unsigned owner = shard_owner(&key);
        const bool starts_join = i == 0 && keys > 1 && command->join != JOIN_ARRAY;

        if (i == 0 && command->join == JOIN_ARRAY)
            add_step(batch, owner, NULL, 0, 0, keys, 0);
        add_step(batch, owner, command, key.hash, request->first_arg + i, stride,
                 starts_join ? keys : 0);
    }
}

void batch_plan(struct batch *batch, const struct request *request)
{
    batch->group += !batch->in_transaction;
    if (request->command->routing == EACH_KEY) {
        plan_each_key(batch, request);
        return;
    }

    const struct key key = key_in(batch, request->first_arg);

    add_step(batch, shard_owner(&key), request->command, key.hash, request->first_arg,
             request->count, 0);
}

void batch_hold(struct batch *batch, const struct request *request)
{
    unsigned *const ids = (unsigned *)(void *)&batch->lanes[cache.shard_count];
    bool is_needed[cache.shard_count];
    size_t count = 0;

    memset(is_needed, !request, sizeof is_needed);
    if (request)
        for (size_t word = request->first_arg; word < keys_end(request); word += key_step(request))
            is_needed[owner_of(batch, word)] = true;
    for (unsigned id = 0; id < cache.shard_count; id++)
        if (is_needed[id])
            ids[count++] = id;
    batch->held = (struct shard_list){ids, count};
    shards_hold(&batch->held);
}

void batch_release(struct batch *batch)
{
    if (batch->held.count > 0)
        shards_release(&batch->held);
    batch->held.count = 0;
}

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
    const size_t enough = is_due_next ? 0 : REPLIES_DUE;
    const struct text *words = parser_words(&batch->parser);
    struct step *const steps = steps_of(lane);
    const size_t end = step_count(lane);
    size_t at = lane->steps_run;
    size_t slots_fetched = at;
    size_t entries_fetched = at;
    struct call call = {.shard = shard, .out = out};

    out->budget = is_due_next ? cache.all_buffers : cache.all_buffers / 2;
    out->shortfall = 0;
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
    } while (at < end && (out->bytes.size < enough || steps[at].group == steps[at - 1].group));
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
    else if (shards.count > 1 && (batch->is_atomic || batch->in_transaction))
        shards_visit_atomically(shards, run_lane_apart, batch);
    else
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
    while (batch->parts_merged < part_count(batch) && has_run(batch, batch->parts_merged)) {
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
    }
    clear_steps(batch);
}
