/* The register switch, in switch_<architecture>.S, and what the sanitizers are told about it. */
#pragma once

#include "base/compiler.h"

#if WITH_ASAN
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#elif WITH_TSAN
#include <sanitizer/tsan_interface.h>
#endif

struct context {
    void *saved; /* the stack pointer while it is not running */
#if WITH_ASAN
    const void *stack_bottom;
    size_t stack_size;
    struct context *resumed_from;
#elif WITH_TSAN
    void *shadow;
    void *ended; /* the shadow of the context that left for this one for good */
#endif
};

/*
 * Lays out a stack, so that switching to the result calls entry(argument), which must not return.
 */
void *context_frame(void *stack_top, void (*entry)(void *), void *argument);

/*
 * Saves the callee-saved registers and the floating-point modes, and loads those at `to`, where the
 * call returns `result`.
 */
int context_jump(void **from, void *to, int result);

/* The last user's frames never returned, so their red zones are still marked. */
static inline void context_clear_stack(char *stack, size_t size)
{
#if WITH_ASAN
    ASAN_UNPOISON_MEMORY_REGION(stack, size);
#endif
}

#if WITH_ASAN

static inline void context_init(struct context *context, char *bottom, char *top,
                                void (*entry)(void *), void *argument)
{
    context->stack_bottom = bottom;
    context->stack_size = (size_t)(top - bottom);

    context->saved = context_frame(top, entry, argument);
}

/* The first call of a new context. This is also how the thread's own stack becomes known. */
static inline void context_arrive(struct context *context, void *fake_stack)
{
    struct context *previous = context->resumed_from;

    __sanitizer_finish_switch_fiber(fake_stack, &previous->stack_bottom, &previous->stack_size);
}

static inline int context_switch_stack(struct context *from, struct context *to, int result,
                                       bool for_good)
{
    void *fake_stack = NULL;

    to->resumed_from = from;
    __sanitizer_start_switch_fiber(for_good ? NULL : &fake_stack, to->stack_bottom, to->stack_size);
    result = context_jump(&from->saved, to->saved, result);
    context_arrive(from, fake_stack);
    return result;
}

#elif WITH_TSAN

static inline void context_init(struct context *context, char *bottom, char *top,
                                void (*entry)(void *), void *argument)
{
    *context = (struct context){context_frame(top, entry, argument), __tsan_create_fiber(0)};
}

static inline void context_arrive(struct context *context, void *fake_stack)
{
    if (context->ended)
        __tsan_destroy_fiber(context->ended);
}

static inline int context_switch_stack(struct context *from, struct context *to, int result,
                                       bool for_good)
{
    void *const saved = to->saved;

    from->shadow = __tsan_get_current_fiber();
    to->ended = for_good ? from->shadow : NULL;
    __tsan_switch_to_fiber(to->shadow, 0);
    result = context_jump(&from->saved, saved, result);
    context_arrive(from, NULL);
    return result;
}

#else

static inline void context_init(struct context *context, char *bottom, char *top,
                                void (*entry)(void *), void *argument)
{
    context->saved = context_frame(top, entry, argument);
}

static inline void context_arrive(struct context *context, void *fake_stack)
{
}

static inline int context_switch_stack(struct context *from, struct context *to, int result,
                                       bool for_good)
{
    return context_jump(&from->saved, to->saved, result);
}

#endif

/*
 * The C++ runtime's record of a thread's exceptions (Itanium C++ ABI, section 2.2.2). The function
 * is NULL in a program that is not linked with such a runtime.
 */
struct exception_state {
    void *caught;
    unsigned uncaught;
};

struct exception_state *thread_exceptions(void) __asm__("__cxa_get_globals") __attribute__((weak));

/* They wait on the context's own stack. The thread is left with none, as a new context expects. */
__attribute__((noinline, unused)) static int
context_switch_with_exceptions(struct context *from, struct context *to, int result, bool for_good)
{
    struct exception_state *const thread = thread_exceptions();
    const struct exception_state own = *thread;

    *thread = (struct exception_state){0};
    result = context_switch_stack(from, to, result, for_good);
    /* Not `thread`: another may be stepping a simulation by now. */
    *thread_exceptions() = own;
    return result;
}

/* Returns the `result` of the switch that resumes `from`. None does if this one is `for_good`. */
static inline int context_switch(struct context *from, struct context *to, int result,
                                 bool for_good)
{
    if (unlikely(thread_exceptions))
        return context_switch_with_exceptions(from, to, result, for_good);
    return context_switch_stack(from, to, result, for_good);
}
