/* A schedule's blocks of records. */
#include "fiber/schedule.h"

#include <stdalign.h>
#include <stdlib.h>

enum { RECORDS_IN_A_BLOCK = 128 };

struct record_block {
    struct record_block *older;
    alignas(max_align_t) char records[];
};

static struct scheduled *record_at(const struct schedule *schedule, struct record_block *block,
                                   size_t index)
{
    return (struct scheduled *)(block->records + index * schedule->record_size);
}

static void on_due(struct timer *timer)
{
    scheduled_make_due(container_of(timer, struct scheduled, timer));
}

void schedule_init(struct schedule *schedule)
{
    list_init(&schedule->due);
    list_init(&schedule->unused);
    schedule->blocks = NULL;
}

void schedule_destroy(struct schedule *schedule)
{
    for (struct record_block *block = schedule->blocks, *older; block; block = older) {
        older = block->older;
        free(block);
    }
}

SLOW_PATH bool schedule_grow(struct schedule *schedule)
{
    struct record_block *block =
        calloc(1, sizeof *block + RECORDS_IN_A_BLOCK * schedule->record_size);

    if (!block)
        return false;
    block->older = schedule->blocks;
    schedule->blocks = block;
    for (size_t i = 0; i < RECORDS_IN_A_BLOCK; i++) {
        struct scheduled *record = record_at(schedule, block, i);

        record->schedule = schedule;
        timer_init(&record->timer, on_due);
        schedule->init_record(record);
        list_append(&schedule->unused, &record->job.link);
    }
    return true;
}

void schedule_for_each_cancellable(struct schedule *schedule,
                                   void (*visit)(struct scheduled *record))
{
    for (struct record_block *block = schedule->blocks; block; block = block->older)
        for (size_t i = 0; i < RECORDS_IN_A_BLOCK; i++)
            if (record_at(schedule, block, i)->cancellable)
                visit(record_at(schedule, block, i));
}
