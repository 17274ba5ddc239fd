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
enum { REPLIES_DUE = 256 << 10 };

struct lane {
    alignas(64) struct bytes steps; /* of struct step, in batch.c */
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

    /* Until it is cleared, what is planned runs on each shard with nothing in between. */
    bool in_transaction;
    uint32_t group; /* steps of one command, or one transaction, have the same */

    struct bytes order; /* of struct part, in batch.c */
    size_t parts_merged;
    bool needs_merging; /* or else the home lane's replies are right as they come */

    /* In a batch that clients share: their requests, and a pointer to the client of each. */
    struct bytes requests;
    struct bytes seats;

    struct lane lanes[];
};

/* An empty one, or NULL without memory. The caller gives it back once it has run. */
struct batch *batch_take(struct shard *home, struct client *client);
void batch_give_back(struct batch *batch);
void batch_free_spares(struct shard *shard);

/*
 * Plans the command whose words are the parser's last, from `first_word`. What they point to must
 * stay until it has run. Returns false if it is one to run at home, and then has planned nothing.
 */
bool batch_plan(struct batch *batch, const struct command *command, size_t first_word);

static inline bool batch_has_steps(const struct batch *batch)
{
    return batch->order.size > 0;
}

/*
 * Runs steps, and adds their replies to batch->out. It stops early, between commands, once replies
 * are due. It waits only for other reactors. A failure shows in batch->out.bytes.failed.
 */
void batch_run(struct batch *batch);

/*
 * Runs all steps, and hands over the reply of each, in order. After a failure their data is NULL.
 * Precondition: every command is for ONE_KEY.
 */
void batch_run_apart(struct batch *batch,
                     void (*deliver)(struct batch *batch, size_t index, struct text reply));
