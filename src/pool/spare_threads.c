/* The monitor's round of a work-stealing pool: it gives a stuck thread's run queue to a spare. */
#include "os/thread.h"
#include "pool/stealing.h"

/* Rounds are close together while they find stuck threads, since more are then likely. */
#define SHORTEST_INTERVAL (50 * WEFT_MICROSECOND)
#define LONGEST_INTERVAL WEFT_MILLISECOND
#define LONG_TASK (10 * WEFT_MILLISECOND)

/* Staying on for a while spares a steady load from waking the monitor for each task. */
enum { QUIET_ROUNDS = 16 };

/* It grows with the threads that already compute without a queue, as more only share the CPUs. */
static weft_time patience(const struct stealing *mode)
{
    const weft_pool_config *config = &mode->pool->config;
    unsigned computing = 0;

    for (unsigned i = 0; i < config->max_threads; i++)
        computing += mode->thieves[i].computes;
    return LONG_TASK << MIN(computing / config->threads, 7);
}

static bool hand_over(struct stealing *mode, struct task_run_queue *queue, weft_time now)
{
    weft_pool *pool = mode->pool;
    struct thief *holder = queue->holder;

    if (!holder)
        return false;

    const uint64_t steps = holder->thread->steps;

    if (steps != holder->steps_seen) {
        holder->steps_seen = steps;
        holder->seen_at = now;
    }
    if (steps % 2 == 0)
        return false;

    const bool blocks = thread_is_blocked(holder->thread->id);
    const weft_time running_for = now - holder->seen_at;

    /* Subtasks alone are no reason: they would finish no sooner on CPUs that are all in use. */
    if (!blocks && (pool->waiting == 0 || running_for < LONG_TASK || running_for < patience(mode)))
        return false;
    pool_lock(pool);

    const bool handed_over = queue->holder == holder && holder->thread->steps == steps &&
                             stealing_hand_to_spare(mode, queue);

    if (handed_over) {
        holder->blocks = blocks;
        holder->computes = !blocks;
        pool->hand_overs++;
    }
    pool_unlock(pool);
    return handed_over;
}

weft_time stealing_hand_over(struct watchdog *watchdog, weft_time now)
{
    struct stealing *mode = container_of(watchdog, struct stealing, watchdog);
    bool handed_over = false;

    if (!mode->patrolled)
        return WEFT_FOREVER;
    if (now < mode->next_round)
        return mode->next_round;
    if (stealing_has_work(mode)) {
        mode->quiet_rounds = 0;
        stealing_wake_thief(mode);
        for (unsigned i = 0; i < mode->pool->config.threads; i++)
            handed_over |= hand_over(mode, &mode->queues[i], now);
    } else if (++mode->quiet_rounds >= QUIET_ROUNDS) {
        mode->quiet_rounds = 0;
        mode->patrolled = false;
        /* Whoever added work just now may have seen that it was still on watchdog. */
        if (!stealing_has_work(mode))
            return WEFT_FOREVER;
        mode->patrolled = true;
    }
    mode->interval = handed_over ? SHORTEST_INTERVAL
                                 : MIN(2 * mode->interval + SHORTEST_INTERVAL, LONGEST_INTERVAL);
    return mode->next_round = now + mode->interval;
}
