/*
 * How lines reach standard error. While the runtime runs, no thread that logs waits for it: a line
 * that it will not take at once is queued for a thread that does. Any thread may make these calls.
 */
#pragma once

#include "base/compiler.h"
#include "base/problem.h"

/* The line ends with a line feed, holds no NUL, and has at most PIPE_BUF bytes. */
void log_output(const char *line, size_t size, bool is_vital);

/* Precondition: thread_set_aside_cpus has been called. Handlers flush the log at a crash. */
int log_output_start(bool may_set_handlers, struct problem *problem);

/* Waits for the queue. Returns false if standard error has stopped taking it. */
bool log_output_finish(void);
