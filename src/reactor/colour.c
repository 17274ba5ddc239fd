/*
 * Colours. Each reactor has a table of the colours that are at work there, in which the running
 * call stands for its colour, and holds those that came after it.
 */
#include <weft/colour.h>

#include "base/hash.h"
#include "reactor/call.h"

enum { MOST_UNANSWERED = 65536 };

/* Fibonacci hashing, which spreads a run of numbers evenly. */
static uint32_t scatter(uint64_t colour)
{
    return (uint32_t)(colour * GOLDEN_RATIO >> 32);
}

static unsigned home_of(const struct reactor *any, uint64_t colour)
{
    return (unsigned)((uint64_t)scatter(colour) * any->group->count >> 32);
}

/* What points to the colour's first call, or to the NULL where that would go. */
static struct call **find(struct reactor *reactor, uint64_t colour)
{
    /* Not by `scatter`, whose low bits do not depend on a colour's high ones. */
    const uint64_t hash = hash_quick(&(struct hash_key){0}, colour, GOLDEN_RATIO);
    struct call **link = &reactor->colours[hash % COLOUR_BUCKETS];

    while (*link && (*link)->colour != colour)
        link = &(*link)->next_colour;
    return link;
}

static void run_and_pass_on(struct job *job)
{
    struct call *call = container_of(job, struct call, job);
    struct reactor *reactor = reactor_for(__func__);

    call->fiber = reactor->scheduler.running;
    call_run(job);

    struct call **link = find(reactor, call->colour);

    *link = call->next_colour;
    if (list_empty(&call->behind))
        return;

    struct call *next = list_pop(&call->behind, struct call, job.link);

    list_splice(&next->behind, &call->behind);
    next->next_colour = *link;
    *link = next;
    scheduler_post(&reactor->scheduler, &next->job);
}

static void on_request(struct message *request, struct reactor *reactor)
{
    struct call *call = container_of(request, struct call, request);
    struct call **link = find(reactor, call->colour);

    call->job.run = run_and_pass_on;
    list_init(&call->behind);
    if (*link) {
        list_append(&(*link)->behind, &call->job.link);
    } else {
        *link = call;
        scheduler_post(&reactor->scheduler, &call->job);
    }
}

static struct call *begin(struct reactor *origin, uint64_t colour, int (*function)(void *),
                          void *argument, weft_time deadline)
{
    struct call *call = call_new(origin, function, argument, deadline);

    if (call) {
        call->colour = colour;
        call->request.deliver = on_request;
        mailbox_send(origin, home_of(origin, colour), &call->request);
    }
    return call;
}

int weft_colour_call(uint64_t colour, int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct reactor *origin = reactor_for(__func__);
    const struct call *first = *find(origin, colour);

    if (first && first->fiber == origin->scheduler.running)
        return -EDEADLK;

    struct call *call = begin(origin, colour, fn, arg, deadline);

    return call ? call_end(origin, call, result) : -ENOMEM;
}

static void continue_on_reply(struct message *reply, struct reactor *origin)
{
    struct call *call = container_of(reply, struct call, reply);

    weft_continue(call->then, call->expired ? -ETIMEDOUT : call->result);
    call_free(origin, call);
}

void weft_colour_start(uint64_t colour, int (*fn)(void *), void *arg, weft_time deadline,
                       weft_continuation then)
{
    struct reactor *origin = reactor_for(__func__);
    const bool full = origin->calls_out >= MOST_UNANSWERED;
    struct call *call = full ? NULL : begin(origin, colour, fn, arg, deadline);

    if (!call) {
        origin->scheduler.counters.colour_refusals += full;
        weft_continue(then, full ? -EAGAIN : -ENOMEM);
        return;
    }
    call->then = then;
    call->reply.deliver = continue_on_reply;
}

unsigned weft_colour_reactor(uint64_t colour)
{
    return home_of(reactor_for(__func__), colour);
}
