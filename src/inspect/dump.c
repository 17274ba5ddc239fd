/* The dump of fibers. Each reactor copies its own in one step, and another thread writes text. */
#include "inspect/dump.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/dump.h>
#include <weft/pool.h>

#include "inspect/stall.h"
#include "inspect/unwinder.h"
#include "inspect/visit.h"

struct fiber_copy {
    struct weft_fiber record; /* whose pointers must not be followed */
    bool running;
    char name[NAME_SIZE];
    const weft_group *group;
    size_t stack_size;
    size_t stack_peak;
    struct snapshot snapshot;
};

struct reactor_copy {
    bool answered;
    weft_time now;
    size_t total;
    size_t count; /* that were copied */
    struct fiber_copy *fibers;
    char *queues; /* as text */
    size_t queues_size;
};

struct dump {
    FILE *out;
    unsigned count;
    size_t most_fibers; /* of each reactor */
    struct reactor_copy reactors[];
};

static const char *name_of(const weft_group *group)
{
    return !group ? "default" : group->name ? group->name : "unnamed";
}

/* Pages are committed by touch, so the lowest that is resident is as far as the stack has been. */
static size_t peak_of(const struct weft_fiber *fiber)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    const size_t size = fiber->pool->size;
    unsigned char resident[64];

    for (size_t at = 0; at < size; at += page) {
        const size_t index = at / page % sizeof resident;

        if (index == 0 &&
            mincore(fiber->stack + at, MIN(size - at, sizeof resident * page), resident) < 0)
            break;
        if (resident[index] & 1)
            return size - at;
    }
    return 0;
}

static int copy_fiber(struct fiber_copy *copy, const struct weft_fiber *fiber)
{
    *copy = (struct fiber_copy){*fiber,
                                fiber == fiber->scheduler->running,
                                "",
                                fiber->queue->group,
                                fiber->pool->size,
                                peak_of(fiber)};
    name_copy(copy->name, fiber->name);
    if (fiber->state == FIBER_ENDED)
        return 0;
    if (copy->running) {
        ucontext_t here = {0};

        getcontext(&here);
        snapshot_of_ucontext(&copy->snapshot, &here);
    } else {
        snapshot_of_switch(&copy->snapshot, &fiber->context);
    }

    const size_t size = MIN((uintptr_t)fiber - copy->snapshot.sp, SNAPSHOT_MOST_STACK);
    char *buffer = malloc(size + 1);

    if (!buffer)
        return -ENOMEM;
    snapshot_copy_stack(&copy->snapshot, buffer, size);
    return 0;
}

static size_t length_of(const struct list *list)
{
    size_t length = 0;

    list_for_each (node, list)
        length++;
    return length;
}

static int copy_queues(struct reactor_copy *copy, const struct scheduler *scheduler)
{
    FILE *text = open_memstream(&copy->queues, &copy->queues_size);

    if (!text)
        return -ENOMEM;
    for (const struct run_queue *queue = scheduler->queues;
         queue < scheduler->queues + scheduler->queue_count; queue++) {
        fprintf(text, "  run queue %s:", name_of(queue->group));
        list_for_each (node, &queue->fibers)
            fprintf(text, " %" PRIu64, container_of(node, struct weft_fiber, turn)->id);
        fputs(list_empty(&queue->fibers) ? " empty\n" : "\n", text);
    }
    fprintf(text, "  yet to start: %zu handlers and calls, %zu continuations\n",
            length_of(&scheduler->jobs) + length_of(&scheduler->batch),
            length_of(&scheduler->continuations.due));
    return fclose(text) == 0 ? 0 : -ENOMEM;
}

static int copy_reactor(struct dump *dump, const struct weft_fiber *left_out)
{
    struct reactor *reactor = reactor_for(__func__);
    struct scheduler *scheduler = &reactor->scheduler;
    struct reactor_copy *copy = &dump->reactors[reactor->id];

    copy->answered = true;
    copy->now = scheduler_read_clock(scheduler);
    copy->total = length_of(&scheduler->fibers) - (left_out != NULL);
    copy->fibers = calloc(MAX(MIN(copy->total, dump->most_fibers), 1), sizeof *copy->fibers);

    int error = copy->fibers ? copy_queues(copy, scheduler) : -ENOMEM;

    list_for_each (node, &scheduler->fibers) {
        const struct weft_fiber *fiber = container_of(node, struct weft_fiber, link);

        if (error || copy->count == dump->most_fibers)
            break;
        if (fiber != left_out)
            error = copy_fiber(&copy->fibers[copy->count++], fiber);
    }
    return error;
}

static int copy_other_reactor(void *argument)
{
    struct dump *dump = argument;

    return dump->reactors[weft_reactor_id()].answered ? 0 : copy_reactor(dump, weft_self());
}

static void write_backtrace(FILE *out, struct unwinder *unwinder, const struct snapshot *snapshot)
{
    uint64_t places[MOST_FRAMES];
    const size_t count = unwinder_walk(unwinder, snapshot, places);

    for (size_t i = 0; i < count; i++)
        fprintf(out, "    %s\n", unwinder_describe(unwinder, places[i]));
}

static void write_fiber(FILE *out, struct unwinder *unwinder, const struct fiber_copy *copy,
                        weft_time now)
{
    const struct weft_fiber *fiber = &copy->record;

    fprintf(out, "fiber %" PRIu64 " \"%s\": ", fiber->id, copy->name);
    if (copy->running)
        fputs("running", out);
    else if (fiber->state == FIBER_ENDED)
        fputs("ended, and not yet joined", out);
    else if (fiber->state == FIBER_PARKED)
        fprintf(out, "waits for %s, since %.3f s ago", fiber->waits_for,
                time_to_seconds(now - fiber->since));
    else
        fprintf(out, "runnable, since %.3f s ago", time_to_seconds(now - fiber->since));
    if (timer_running(&fiber->timeout))
        fprintf(out, ", deadline in %.3f s", time_to_seconds(fiber->timeout.deadline - now));
    fprintf(out, "%s\n  group %s, stack peak %zu of %zu KiB, spawned %s%s\n",
            fiber->cancelled ? ", cancelled" : "", name_of(copy->group), copy->stack_peak / KIB,
            copy->stack_size / KIB, fiber->spawned_at ? "at " : "by the reactor",
            fiber->spawned_at ? unwinder_describe(unwinder, (uintptr_t)fiber->spawned_at - 1) : "");
    write_backtrace(out, unwinder, &copy->snapshot);
}

static void write_silent_reactor(FILE *out, struct unwinder *unwinder, unsigned id)
{
    struct stall *stall = malloc(sizeof *stall);

    fprintf(out, "reactor %u: did not answer\n", id);
    if (stall && stall_find(id, stall)) {
        fprintf(out, "fiber %" PRIu64 " \"%s\": %s, since %.3f s ago\n", stall->fiber_id,
                stall->fiber_name, stall->blocked ? "blocked" : "computing",
                time_to_seconds(weft_now() - stall->began));
        write_backtrace(out, unwinder, &stall->snapshot);
    }
    free(stall);
}

static int write_dump(void *argument)
{
    const struct dump *dump = argument;
    struct unwinder *unwinder = unwinder_new();

    if (!unwinder)
        return -ENOMEM;
    for (unsigned id = 0; id < dump->count; id++) {
        const struct reactor_copy *copy = &dump->reactors[id];

        if (copy->answered)
            fprintf(dump->out, "reactor %u: %zu fibers\n%s", id, copy->total, copy->queues);
        else
            write_silent_reactor(dump->out, unwinder, id);
        for (size_t i = 0; i < copy->count; i++)
            write_fiber(dump->out, unwinder, &copy->fibers[i], copy->now);
        if (copy->count < copy->total)
            fprintf(dump->out, "and %zu more fibers\n", copy->total - copy->count);
    }
    unwinder_free(unwinder);
    if (fflush(dump->out) != 0)
        return -errno;
    return ferror(dump->out) ? -EIO : 0;
}

static void dump_free(struct dump *dump)
{
    for (struct reactor_copy *copy = dump->reactors; copy < dump->reactors + dump->count; copy++) {
        for (size_t i = 0; i < copy->count; i++)
            free(copy->fibers[i].snapshot.stack);
        free(copy->fibers);
        free(copy->queues);
    }
    free(dump);
}

static struct dump *dump_new(FILE *out, unsigned count, size_t most_fibers)
{
    struct dump *dump = calloc(1, sizeof *dump + count * sizeof *dump->reactors);

    if (dump)
        *dump = (struct dump){out, count, most_fibers};
    return dump;
}

static int copy_from_loop(struct reactor *reactor, void *dump)
{
    return copy_reactor(dump, NULL);
}

int dump_from_outside(FILE *out, unsigned reactor_count, size_t most_fibers)
{
    struct dump *dump = dump_new(out, reactor_count, most_fibers);
    int error = 0;

    if (!dump)
        return -ENOMEM;
    for (unsigned id = 0; id < reactor_count && !error; id++) {
        error = visit_reactor(id, copy_from_loop, dump);
        if (!dump->reactors[id].answered)
            error = 0;
    }
    if (!error)
        error = write_dump(dump);
    dump_free(dump);
    return error;
}

int weft_dump_fibers(FILE *out)
{
    fiber_for(__func__);

    const unsigned count = weft_reactor_count();
    struct dump *dump = dump_new(out, count, SIZE_MAX);

    if (!dump)
        return -ENOMEM;

    int result = copy_reactor(dump, NULL);

    /* A reactor that is not reached is said to be so in the dump. */
    if (!result && count > 1)
        weft_call_on_all(copy_other_reactor, dump, &result, weft_after(ANSWER_TIME));

    const int error = result ? result : weft_offload(write_dump, dump, &result, WEFT_FOREVER);

    dump_free(dump);
    return error ? error : result;
}
