/* Calls between reactors. */
#include "reactor/call.h"

#include <stdlib.h>

#include "fiber/wait.h"

void call_free(struct reactor *origin, struct call *call)
{
    origin->calls_out--;
    free(call);
}

static void on_reply(struct message *reply, struct reactor *origin)
{
    struct call *call = container_of(reply, struct call, reply);

    if (call->state == CALL_WITHDRAWN) {
        call_free(origin, call);
        return;
    }
    call->answered = true;
    wake_all(&call->waiter);
}

static bool leave_pending(struct call *call, enum call_state state)
{
    enum call_state expected = CALL_PENDING;

    return atomic_compare_exchange_strong(&call->state, &expected, state);
}

static bool is_late(struct scheduler *scheduler, weft_time deadline)
{
    const bool late = deadline != WEFT_FOREVER && scheduler_read_clock(scheduler) > deadline;

    scheduler->counters.expired += late;
    return late;
}

void call_run(struct job *job)
{
    struct call *call = container_of(job, struct call, job);
    struct reactor *target = reactor_for(__func__);

    if (leave_pending(call, CALL_STARTED) &&
        !(call->expired = is_late(&target->scheduler, call->deadline))) {
        target->scheduler.running->name = "call";
        target->scheduler.running->spared = call->spared;
        call->result = call->function(call->argument);
        fiber_end_values(target->scheduler.running);
    }
    mailbox_send(target, call->origin, &call->reply);
}

static void on_request(struct message *request, struct reactor *target)
{
    scheduler_post(&target->scheduler, &container_of(request, struct call, request)->job);
}

struct call *call_new(struct reactor *origin, int (*function)(void *), void *argument,
                      weft_time deadline)
{
    struct call *call = malloc(sizeof *call);

    if (!call)
        return NULL;
    *call = (struct call){
        .function = function,
        .argument = argument,
        .deadline = deadline,
        .origin = origin->id,
        .spared = origin->scheduler.running->spared,
        .job.run = call_run,
        .reply.deliver = on_reply,
        .request.deliver = on_request,
    };
    list_init(&call->waiter);
    origin->calls_out++;
    return call;
}

static struct call *call_begin(struct reactor *origin, unsigned target, int (*function)(void *),
                               void *argument, weft_time deadline)
{
    struct call *call = call_new(origin, function, argument, deadline);

    if (call)
        mailbox_send(origin, target, &call->request);
    return call;
}

int call_end(struct reactor *origin, struct call *call, int *result)
{
    const int error = call->answered ? 0
                                     : wait_on(&origin->scheduler, "another reactor", &call->waiter,
                                               call->deadline);

    if (error && leave_pending(call, CALL_WITHDRAWN)) {
        /* One that never left is freed now, so that calls to a stuck reactor do not pile up. */
        if (list_linked(&call->request.link)) {
            list_remove(&call->request.link);
            call_free(origin, call);
        }
        return error;
    }
    if (!call->answered)
        wait_shielded(&origin->scheduler, "another reactor", &call->waiter);

    const bool expired = call->expired;

    if (result && !expired)
        *result = call->result;
    call_free(origin, call);
    return expired ? -ETIMEDOUT : 0;
}

int weft_call_on(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct reactor *origin = reactor_for(__func__);

    if (reactor >= origin->group->count)
        return -EINVAL;

    struct call *call = call_begin(origin, reactor, fn, arg, deadline);

    return call ? call_end(origin, call, result) : -ENOMEM;
}

/* With no list of `reactors`, it calls the first `count`. */
static int call_on_several(struct reactor *origin, const unsigned *reactors, size_t count,
                           int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct call *calls[count + 1];
    int first_error = 0;
    int first_result = 0;

    for (unsigned i = 0; i < count; i++)
        calls[i] = call_begin(origin, reactors ? reactors[i] : i, fn, arg, deadline);
    for (unsigned i = 0; i < count; i++) {
        int own_result = 0;
        const int error = calls[i] ? call_end(origin, calls[i], &own_result) : -ENOMEM;

        first_error = first_error ? first_error : error;
        first_result = first_result ? first_result : own_result;
    }
    if (result)
        *result = first_result;
    return first_error;
}

int weft_call_on_all(int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct reactor *origin = reactor_for(__func__);

    return call_on_several(origin, NULL, origin->group->count, fn, arg, result, deadline);
}

int weft_call_on_each(const unsigned *reactors, size_t count, int (*fn)(void *), void *arg,
                      int *result, weft_time deadline)
{
    struct reactor *origin = reactor_for(__func__);

    for (size_t i = 0; i < count; i++)
        if (MAX(i, reactors[i]) >= origin->group->count)
            return -EINVAL;
    return call_on_several(origin, reactors, count, fn, arg, result, deadline);
}

struct request {
    int (*function)(void *);
    void *argument;
};

static int run_on_all(void *argument)
{
    const struct request *request = argument;
    int result;
    const int error = weft_call_on_all(request->function, request->argument, &result, WEFT_FOREVER);

    return error ? error : result;
}

int call_on_all_shielded(int (*fn)(void *), void *arg)
{
    return weft_shielded(run_on_all, &(struct request){fn, arg});
}
