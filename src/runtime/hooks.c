/* The table of hooks, and the monitor's watch on the one that runs. */
#include "runtime/hooks.h"

#include <pthread.h>
#include <string.h>

#include "os/log.h"
#include "os/monitor.h"
#include "runtime/exit.h"

enum { MAX_HOOKS = 64 };

static const char *const phase_names[] = {"starting",  "started",  "ready",
                                          "not ready", "draining", "cancelling",
                                          "finishing", "stopping", "stopped"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hook {
    weft_phase phase;
    int (*function)(void *);
    void *argument;
} hooks[MAX_HOOKS];
static unsigned count;
static unsigned phases_begun;

struct overseer {
    struct watchdog watchdog;
    weft_phase phase;
    weft_time deadline;
};

int weft_on_phase(weft_phase phase, int (*hook)(void *arg), void *arg)
{
    if ((unsigned)phase > WEFT_PHASE_STOPPED || !hook)
        return -EINVAL;
    pthread_mutex_lock(&lock);

    const int error = phase < phases_begun ? -EALREADY : count == MAX_HOOKS ? -ENOSPC : 0;

    if (!error)
        hooks[count++] = (struct hook){phase, hook, arg};
    pthread_mutex_unlock(&lock);
    return error;
}

static weft_time oversee(struct watchdog *watchdog, weft_time now)
{
    const struct overseer *overseer = container_of(watchdog, struct overseer, watchdog);

    if (now < overseer->deadline)
        return overseer->deadline;
    weft_log(WEFT_ERROR, "shutdown ran out of time", "hook", phase_names[overseer->phase], "fix",
             "make it return sooner, or raise --drain");
    exit_at_once();
}

int hooks_run(weft_phase phase, weft_time deadline)
{
    const bool starting = phase <= WEFT_PHASE_READY;
    struct overseer overseer = {{.check = oversee}, phase, deadline};
    int first_error = 0;

    pthread_mutex_lock(&lock);
    phases_begun = phase + 1;

    const unsigned known = count;

    pthread_mutex_unlock(&lock);
    if (deadline != WEFT_FOREVER)
        monitor_add(&overseer.watchdog);
    for (unsigned i = 0; i < known && !(starting && first_error); i++) {
        const struct hook *hook = &hooks[starting ? i : known - 1 - i];
        const int result = hook->phase == phase ? hook->function(hook->argument) : 0;

        if (result >= 0)
            continue;
        weft_log(WEFT_ERROR, WEFT_TEXT("a hook failed: %s", strerror(-result)), "phase",
                 phase_names[phase]);
        first_error = first_error ? first_error : result;
    }
    if (deadline != WEFT_FOREVER)
        monitor_remove(&overseer.watchdog);
    return first_error;
}

void hooks_clear(void)
{
    pthread_mutex_lock(&lock);
    count = phases_begun = 0;
    pthread_mutex_unlock(&lock);
}
