/* Making a batch, and planning its steps. */
#include <stdlib.h>
#include <sys/param.h>

#include "step.h"

enum { MAX_SPARE_BATCHES = 256 };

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
        reply_drop_shared(&batch->lanes[id].replies);
    }
    bytes_free(&batch->order);
    bytes_free(&batch->requests);
    bytes_free(&batch->seats);
    bytes_free(&batch->out.bytes);
    reply_drop_shared(&batch->out);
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
