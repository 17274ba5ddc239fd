/* A visit is a booking on the reactor's agenda. */
#include "inspect/visit.h"

#include <string.h>

#include "base/thread.h"
#include "pool/pools.h"

/* On the caller's stack. */
struct visit {
    int (*look)(struct reactor *reactor, void *argument);
    void *argument;
    int result;
    sem_t ended;
};

static void arrive(void *argument, int error)
{
    struct visit *visit = argument;

    visit->result = error ? error : visit->look(reactor_for(__func__), visit->argument);
    sem_post(&visit->ended);
}

int visit_reactor(unsigned id, int (*look)(struct reactor *reactor, void *argument), void *argument)
{
    struct visit visit = {look, argument};
    weft_booking booking;

    sem_init(&visit.ended, 0, 0);

    const int error = affinity_book_on_reactor(&booking, id, (weft_continuation){arrive, &visit});

    if (error)
        return error;
    if (thread_await(&visit.ended, weft_after(ANSWER_TIME)))
        return visit.result;
    if (weft_booking_cancel(booking))
        return -ETIMEDOUT;
    thread_await(&visit.ended, WEFT_FOREVER);
    return visit.result;
}

const char *visit_explain(int error)
{
    return error == -ETIMEDOUT   ? "it does not answer; see weft fibers"
           : error == -ESHUTDOWN ? "it is shutting down"
                                 : strerrordesc_np(-error);
}
