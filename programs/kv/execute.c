/* Where and when a client's command runs: in a lane, as one atomic step, or at home. */
#include <sys/param.h>

#include "client.h"

/* The next command's reply has been refused. It waits for room, or else gets an error. */
__attribute__((cold)) static void make_room(struct batch *batch, size_t shortfall,
                                            weft_time deadline)
{
    int error = -ETIMEDOUT;

    /* Without the replies before it, it may be small enough. */
    if (batch->out.bytes.size > 0) {
        output_send(batch);
        return;
    }
    bytes_clear(&batch->out.bytes);
    /* The rest of the reply is of unknown size, so asking for double keeps the tries few. */
    if (shortfall <= cache.all_buffers && weft_now() < deadline)
        error = output_await_room(
            batch->client, MAX(shortfall, MIN(2 * shortfall, cache.all_buffers / 2)), deadline);
    if (error == -ETIMEDOUT) {
        batch_skip(batch);
        reply_shortfall(&batch->out, shortfall);
    } else if (error) {
        batch->out.bytes.failed = true;
    }
}

void client_catch_up(struct batch *batch)
{
    weft_time deadline = 0;

    while (batch_has_steps(batch) && !batch->out.bytes.failed) {
        const bool may_use_all = batch->starved || batch->is_atomic;
        const size_t shortfall = batch_run(batch);

        if (shortfall && may_use_all) {
            deadline = deadline ? deadline : weft_after(cache.timeout);
            make_room(batch, shortfall, deadline);
        } else if (!shortfall) {
            deadline = 0;
        }
        if (batch->out.shared.buffer ||
            (batch->out.bytes.size >= replies_due() && !batch->in_transaction))
            output_send(batch);
    }
}

/* What keeps MSET or MSETNX from setting all of its keys. It is `count` if there is nothing. */
static size_t first_bad_pair(const struct text *args, size_t count)
{
    size_t at = 0;

    while (at + 1 < count &&
           store_could_take(cache.max_memory / cache.shard_count, args[at].size, args[at + 1].size))
        at += 2;
    return at;
}

static inline const struct text *args_of(const struct batch *batch, const struct request *request)
{
    return parser_words(&batch->parser) + request->first_arg;
}

static inline bool has_bad_pair(const struct batch *batch, const struct request *request)
{
    return request->command->key_stride == 2 &&
           first_bad_pair(args_of(batch, request), request->count) < request->count;
}

static void run_at_home(struct batch *batch, const struct request *request)
{
    const struct command *command = request->command;
    const struct text *args = args_of(batch, request);
    struct replies *out = &batch->out;
    const size_t start = out->bytes.size;

    if (!has_bad_pair(batch, request))
        command->run(&(struct call){.command = command,
                                    .args = args,
                                    .count = request->count,
                                    .shard = batch->home,
                                    .out = out,
                                    .batch = batch});
    else if (request->count % 2 != 0)
        reply_wrong_arity(out, command);
    else
        reply_not_stored(out, args[first_bad_pair(args, request->count)]);
    /* A transaction holds all its replies, and a short command such as INFO may have a long one. */
    if (batch->in_transaction && out->bytes.size > out->limit && !command->writes) {
        out->bytes.size = start;
        reply_error(out, REPLY_TOO_LARGE);
    }
}

/* A transaction has run nothing so far, unless it holds the shards already. */
static void execute_at_home(struct batch *batch, const struct request *request)
{
    const enum routing routing = request->command->routing;
    const bool holds_by_itself =
        !batch->in_transaction && (routing == ALL_KEYS || routing == TOGETHER);

    if (batch->in_transaction && batch->held.count == 0)
        batch_hold(batch, NULL);
    client_catch_up(batch);
    if (batch->out.bytes.failed)
        return;
    if (holds_by_itself)
        batch_hold(batch, routing == TOGETHER ? request : NULL);
    run_at_home(batch, request);
    if (holds_by_itself)
        batch_release(batch);
}

/* A lane may stop between any two commands, so one that must run on all at once runs alone. */
static void execute_atomically(struct batch *batch, const struct request *request)
{
    client_catch_up(batch);
    batch_plan(batch, request);
    batch->is_atomic = true;
    client_catch_up(batch);
}

static void execute_on_several_keys(struct batch *batch, const struct request *request)
{
    const bool spans = batch_spans_shards(batch, request);

    if (has_bad_pair(batch, request) || (spans && request->command->routing == TOGETHER))
        execute_at_home(batch, request);
    else if (spans && !batch->in_transaction)
        execute_atomically(batch, request);
    else
        batch_plan(batch, request);
}

void execute_other(struct batch *batch, const struct request *request)
{
    if (command_has_keys(request->command))
        execute_on_several_keys(batch, request);
    else
        execute_at_home(batch, request);
}
