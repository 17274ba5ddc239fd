/*
 * Why something could not start, and what to do about it. The layer that knows the cause fills one
 * in, and the layer that gives up logs it, so that a failure makes exactly one message.
 */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

struct problem {
    char cause[512];
    const char *fix; /* static text, or NULL */
};

/* Returns `error`. Inline, because a driver module cannot call into the library. */
__attribute__((format(printf, 4, 5))) static inline int
problem_set(struct problem *problem, int error, const char *fix, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem->cause, sizeof problem->cause, format, arguments);
    va_end(arguments);
    problem->fix = fix;
    return error;
}

static inline int problem_no_memory(struct problem *problem)
{
    problem_set(problem, -ENOMEM, "raise the memory limit", "out of memory");
    return -ENOMEM;
}
