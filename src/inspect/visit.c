/* A visit is a continuation on the reactor's schedule. */
#include "inspect/visit.h"

#include <string.h>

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
    const int error = foreign_await(id, (weft_continuation){arrive, &visit}, &visit.ended,
                                    weft_after(ANSWER_TIME));

    return error ? error : visit.result;
}

const char *visit_explain(int error)
{
    return error == -ETIMEDOUT   ? "it does not answer; see weft fibers"
           : error == -ESHUTDOWN ? "it is shutting down"
                                 : strerrordesc_np(-error);
}
