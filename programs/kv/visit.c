/* The shards' queues. */
#include "visit.h"

/* It is on the stack of the fiber that queued it, which waits until it is done. */
struct visit {
    STAILQ_ENTRY(visit) link;
    shard_function *fn;
    void *arg;
    bool is_done;
    weft_cond done;
};

/* A call to each of several reactors. */
struct broadcast {
    struct shard_list shards;
    int (*fn)(void *arg);
    void *arg;
};

static struct shard *own_shard(void)
{
    return weft_local_get(cache.own_shard);
}

/* The caller's own reactor gets a plain call. Returns 0, -ECANCELED or -ENOMEM. */
static int call_each(const struct broadcast *broadcast)
{
    const struct shard_list shards = broadcast->shards;
    struct shard *home = own_shard();
    unsigned others[shards.count + 1];
    size_t count = 0;

    for (size_t i = 0; i < shards.count; i++) {
        if (shards.ids[i] == home->id)
            broadcast->fn(broadcast->arg);
        else
            others[count++] = shards.ids[i];
    }
    home->counts.batches += count;
    return count == 0 ? 0
                      : weft_call_on_each(others, count, broadcast->fn, broadcast->arg, NULL,
                                          WEFT_FOREVER);
}

/* For weft_shielded. A queue must not be left with a visit or a hold, so it outlasts -ENOMEM. */
static int call_each_until_done(void *broadcast)
{
    while (call_each(broadcast) < 0)
        weft_sleep(WEFT_MILLISECOND);
    return 0;
}

/* Precondition: the caller has the queue's lock. */
static void enqueue(struct visit_queue *queue, struct visit *visit, shard_function *fn, void *arg)
{
    *visit = (struct visit){.fn = fn, .arg = arg};
    STAILQ_INSERT_TAIL(&queue->visits, visit, link);
    queue->is_in_use = true;
}

static struct visit *dequeue(struct visit_queue *queue)
{
    pthread_mutex_lock(&queue->lock);

    struct visit *visit = STAILQ_FIRST(&queue->visits);

    if (visit)
        STAILQ_REMOVE_HEAD(&queue->visits, link);
    else
        queue->is_in_use = false;
    pthread_mutex_unlock(&queue->lock);
    return visit;
}

/* It stops at a hold, which leaves the queue in use. */
static void run_queue(struct shard *own)
{
    for (struct visit *visit; !own->holder && (visit = dequeue(&own->queue));) {
        shard_set_time(own);
        visit->fn(own, visit->arg);
        visit->is_done = true;
        weft_cond_signal(&visit->done);
    }
}

static int await_done(void *argument)
{
    struct visit *visit = argument;

    return weft_cond_wait(&visit->done, NULL, WEFT_FOREVER);
}

static void finish_visit(struct shard *own, struct visit *visit)
{
    if (!visit->is_done)
        run_queue(own);
    if (!visit->is_done)
        weft_shielded(await_done, visit);
}

void shard_run_queued(struct shard *own, shard_function *fn, void *arg)
{
    struct visit visit;

    pthread_mutex_lock(&own->queue.lock);
    enqueue(&own->queue, &visit, fn, arg);
    pthread_mutex_unlock(&own->queue.lock);
    finish_visit(own, &visit);
}

static int run_on_own_shard(void *argument)
{
    const struct visit *visit = argument;

    shard_run(own_shard(), visit->fn, visit->arg);
    return 0;
}

int shards_visit(struct shard_list shards, shard_function *fn, void *arg)
{
    struct visit visit = {.fn = fn, .arg = arg};

    return call_each(&(struct broadcast){shards, run_on_own_shard, &visit});
}

static int finish_own_visit(void *visits_by_shard)
{
    struct shard *own = own_shard();

    finish_visit(own, (struct visit *)visits_by_shard + own->id);
    return 0;
}

void shards_visit_atomically(struct shard_list shards, shard_function *fn, void *arg)
{
    struct visit visits[cache.shard_count];

    for (size_t i = 0; i < shards.count; i++)
        pthread_mutex_lock(&cache.shards[shards.ids[i]]->queue.lock);
    for (size_t i = 0; i < shards.count; i++)
        enqueue(&cache.shards[shards.ids[i]]->queue, &visits[shards.ids[i]], fn, arg);
    for (size_t i = 0; i < shards.count; i++)
        pthread_mutex_unlock(&cache.shards[shards.ids[i]]->queue.lock);
    weft_shielded(call_each_until_done, &(struct broadcast){shards, finish_own_visit, visits});
}

static void begin_hold(struct shard *shard, void *holder)
{
    shard->holder = holder;
}

void shards_hold(struct shard_list *shards)
{
    shards_visit_atomically(*shards, begin_hold, shards);
}

/* If the call is repeated, the shard may have another holder by then. */
static int end_hold(void *holder)
{
    struct shard *own = own_shard();

    if (own->holder == holder) {
        own->holder = NULL;
        run_queue(own);
    }
    return 0;
}

void shards_release(struct shard_list *shards)
{
    weft_shielded(call_each_until_done, &(struct broadcast){*shards, end_hold, shards});
}
