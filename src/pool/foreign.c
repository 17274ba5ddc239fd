/* Calls into a reactor from other threads. Each is a continuation on that reactor's schedule. */
#include <weft/foreign.h>

#include "os/thread.h"
#include "pool/pools.h"

/* On the caller's stack. */
struct visit {
    int (*function)(void *);
    void *argument;
    weft_time deadline;
    int result;
    int error;
    sem_t ended;
};

static int run_visit(void *argument)
{
    struct visit *visit = argument;

    if (visit->deadline <= weft_now())
        return -ETIMEDOUT;
    weft_set_name(weft_self(), "call");
    visit->result = visit->function(visit->argument);
    return 0;
}

static void end_visit(void *argument, int error)
{
    struct visit *visit = argument;

    visit->error = error;
    sem_post(&visit->ended);
}

static void begin_visit(void *visit, int result)
{
    /* Shutdown may already have counted this reactor's fibers. */
    if (pools.of_reactors.closed)
        end_visit(visit, -ESHUTDOWN);
    else
        weft_start(run_visit, visit, weft_then(end_visit, visit, NULL));
}

int foreign_await(unsigned reactor, weft_continuation then, sem_t *ended, weft_time deadline)
{
    weft_ticket ticket;

    sem_init(ended, 0, 0);

    const int error = affinity_schedule_on_reactor(&ticket, reactor, then);

    if (error || thread_await(ended, deadline))
        return error;
    if (weft_unschedule(ticket))
        return -ETIMEDOUT;
    thread_await(ended, WEFT_FOREVER);
    return 0;
}

int weft_call_in(unsigned reactor, int (*fn)(void *), void *arg, int *result, weft_time deadline)
{
    struct visit visit = {fn, arg, deadline};

    if (current_scheduler)
        log_misuse(__func__, "would block a reactor, which should use weft_call_on");

    const int error =
        foreign_await(reactor, (weft_continuation){begin_visit, &visit}, &visit.ended, deadline);

    if (error)
        return error;
    if (!visit.error && result)
        *result = visit.result;
    return visit.error;
}

int weft_post(unsigned reactor, weft_continuation then)
{
    return affinity_schedule_on_reactor(NULL, reactor, then);
}
