/* A connection's state. Only its reactor touches it, and it is freed with the connection. */
#pragma once

#include "batch.h"

struct client {
    struct shard *home;
    weft_conn *conn;
    bool resp3;
    bool quitting; /* no more is read, and it is closed once its replies have gone */
    bool queuing;  /* after MULTI */
    bool queue_is_bad;
    bool is_shed;    /* the reactor is overloaded, so the commands now being read are refused */
    bool must_retry; /* a shared batch has put its whole request back in `unfinished` */
    struct progress progress;
    struct bytes unfinished; /* a request whose end has not come */
    struct bytes unsent;     /* replies for which the connection had no room */
    size_t unsent_start;
    size_t request_memory; /* of `unfinished` and `queue`, when it was last checked */

    struct client **seat; /* in the shared batch that has its command, if one has */
    weft_cond answered;

    struct bytes queue; /* of requests */
    size_t queued_commands;
    size_t queued_words;
    uint64_t id;
    struct bytes name;
    const struct command *last_command;
    weft_time connected_at;
    weft_time heard_at;
    TAILQ_ENTRY(client) link; /* among its shard's `clients` */
};

/* client.c */

weft_handler client_serve;

/* client_list.c */

command_function client_info, client_list;

/* execute.c */

/* Runs all of the batch's steps. It sends replies, and so may wait, only if some are due. */
void client_catch_up(struct batch *batch);

/* For a command that is not for ONE_KEY. */
void execute_other(struct batch *batch, const struct request *request);

/* Plans or runs the command whose words are the parser's last, from `first_word`. */
static inline void client_execute(struct batch *batch, const struct command *command,
                                  size_t first_word)
{
    const struct request request = {command, first_word + 1,
                                    parser_word_count(&batch->parser) - first_word - 1};

    batch->home->counts.commands++;
    if (command->routing == ONE_KEY)
        batch_plan(batch, &request);
    else
        execute_other(batch, &request);
}

/* output.c */

/* Lets others run, if so long a reply may have used the slice. Looking costs a clock reading. */
static inline void checkpoint_after(size_t reply_size)
{
    enum { LONG_REPLY = 16 << 10 };

    if (reply_size >= LONG_REPLY)
        weft_checkpoint();
}

/* Writes what there is room for, and keeps the rest as unsent. No other fiber runs meanwhile. */
bool output_offer(struct client *client, struct text replies);

/* The same for a shared string and its line end. It is copied only if it must wait its turn. */
bool output_offer_shared(struct client *client, struct shared_string string);

/* The same for batch->out, which it empties or marks as failed. It waits while too much is unsent.
 */
void output_send(struct batch *batch);

/* Waits until the client has read some more, or has sent some, and writes what it can. */
int output_await_reader(struct client *client, bool or_input);

/* Waits for room in --all-buffers. After any error but -ETIMEDOUT, the client must be closed. */
int output_await_room(struct client *client, size_t size, weft_time deadline);

/* gather.c */

/*
 * If the input is one command on one key, copies it to a batch that several clients share, and
 * returns true. The client then has a seat until its reply has been sent.
 */
bool gather(struct client *client, struct text input);

/* transaction.c */

/* Queues a request, and replies. Precondition: the batch has no steps. */
void transaction_queue(struct batch *batch, const struct text *words, size_t count);
void transaction_discard(struct client *client);
