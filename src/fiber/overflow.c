/* The SIGSEGV handler. */
#include "fiber/overflow.h"

#include <inttypes.h>
#include <signal.h>

#include "fiber/scheduler.h"

static struct sigaction previous;

static const struct weft_fiber *fiber_guarded_at(const char *address)
{
    if (!current_scheduler)
        return NULL;
    /* Not only the running one: a switch names the next fiber before it has left the last stack. */
    list_for_each (node, &current_scheduler->fibers) {
        const struct weft_fiber *fiber = container_of(node, struct weft_fiber, link);

        if (address < fiber->stack && address >= fiber->stack - stack_guard_size())
            return fiber;
    }
    return NULL;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
    const struct weft_fiber *fiber = fiber_guarded_at(info->si_addr);

    if (fiber) {
        weft_log(WEFT_ERROR, "stack overflow", "fiber", fiber->name, "id",
                 WEFT_TEXT("%" PRIu64, fiber->id), "fix",
                 WEFT_TEXT("it has %zu KiB of stack: recurse less, move large arrays to the heap, "
                           "or set stack_size in weft_spawn_with",
                           fiber->pool->size / KIB));
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
        return;
    } else if (previous.sa_handler != SIG_DFL && previous.sa_handler != SIG_IGN) {
        previous.sa_handler(number);
        return;
    }
    weft_log_flush();
    /* It is delivered when this handler returns, so a core dump shows the faulting frame. */
    signal(number, SIG_DFL);
    raise(number);
}

void overflow_handler_install(void)
{
    const struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};

    sigaction(SIGSEGV, &action, &previous);
}

void overflow_handler_remove(void)
{
    sigaction(SIGSEGV, &previous, NULL);
}

void overflow_use_stack(struct signal_stack *stack)
{
    const stack_t alternate = {
        .ss_sp = stack,
        .ss_size = sizeof *stack,
        .ss_flags = stack ? 0 : SS_DISABLE,
    };

    /* ASan gives each thread one already, and unmaps whichever it finds when the thread ends. */
    if (!WITH_ASAN)
        sigaltstack(&alternate, NULL);
}
