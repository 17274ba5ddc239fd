/*
 * One client's pipelined commands, or the lone ones of several. They are planned as steps, in a
 * lane for each shard. Then the lanes run at once, each in one call to its reactor, and their
 * replies are put back in order. A batch belongs to the client's reactor. During that call, a lane
 * belongs to its shard.
 */
#pragma once

#include <stdalign.h>

#include "command.h"
#include "request.h"

/* Replies are passed on when there are this many bytes, unless that would split a command. */
enum { REPLIES_DUE = 256 << 10, REPLIES_DUE_WHEN_FULL = 8 << 10 };

/* Once --all-buffers is full, a pipeline is answered less far ahead. */
static inline size_t replies_due(void)
{
    return buffers_have_room(0) ? REPLIES_DUE : REPLIES_DUE_WHEN_FULL;
}

struct lane {
    alignas(64) struct bytes steps; /* of struct step */
    size_t steps_run;
    size_t steps_merged;
    size_t bytes_merged;
    struct replies replies;
};

struct batch {
    struct shard *home;
    struct client *client; /* NULL if it is shared */
    struct batch *next_spare;
    struct parser parser;
    struct replies out; /* in order, and not yet sent */

    bool in_transaction;
    bool is_atomic; /* its steps are one command's, on several shards */
    uint32_t group; /* steps of one command, or one transaction, have the same */

    struct shard_list held; /* empty, unless it holds shards. The ids follow the lanes */

    const struct lane
        *starved; /* its next command has lacked room, and may use all that there is */

    struct bytes order; /* of struct part */
    size_t parts_merged;
    bool needs_merging; /* or else the home lane's replies are right as they come */

    /* In a batch that clients share: their requests, and a struct seat for each. */
    struct bytes requests;
    struct bytes seats;

    struct lane lanes[];
};

/* An empty one, or NULL without memory. The caller gives it back once it has run. */
struct batch *batch_take(struct shard *home, struct client *client);
void batch_give_back(struct batch *batch);
void batch_free_spares(struct shard *shard);

/* A request's words, which are the parser's last. What they point to stays until it has run. */
struct request {
    const struct command *command;
    size_t first_arg;
    size_t count; /* of arguments */
};

/* Precondition: the command has keys. */
bool batch_spans_shards(const struct batch *batch, const struct request *request);

/* Precondition: the command has keys, and they have one shard unless it is for EACH_KEY. */
void batch_plan(struct batch *batch, const struct request *request);

/* Holds the shards of the request's keys, or with NULL, all. Precondition: it holds none. */
void batch_hold(struct batch *batch, const struct request *request);

/* Releases any that it holds. */
void batch_release(struct batch *batch);

static inline bool batch_has_steps(const struct batch *batch)
{
    return batch->order.size > 0;
}

/*
 * Runs steps, and adds their replies to batch->out. It stops early, between commands, once replies
 * are due or end in a shared string. It waits only for other reactors. A failure shows in
 * batch->out.bytes.failed.
 *
 * Outside a transaction, a command whose reply is refused is not run. If that is the next one, this
 * returns its shortfall, and otherwise 0.
 */
size_t batch_run(struct batch *batch);

/* Drops the command for which batch_run has returned a shortfall. */
void batch_skip(struct batch *batch);

/*
 * Runs all steps, and hands over the reply of each, in order. One that was refused, or that follows
 * a failure, has no data. One may go on in batch->out.shared. Precondition: it has `count`
 * commands, and each is for ONE_KEY.
 */
void batch_run_apart(struct batch *batch, size_t count,
                     void (*deliver)(struct batch *batch, size_t index, struct text reply));
