/* The library's own use of the log. Any thread may call these. */
#pragma once

#include <weft/log.h>
#include <weft/time.h>

#include "base/problem.h"

/* By level, and then NULL. */
extern const char *const log_level_names[];

void log_set_level(weft_log_level level);

/* weft_log for a line that scripts wait for. Neither --log-level nor a flood holds it back. */
#define log_vital(level, ...)                                                                      \
    (WEFT_CHECK_LOG_FIELDS(__VA_ARGS__),                                                           \
     log_vital_fields((level), (const char *const[]){"msg", __VA_ARGS__, NULL}))

void log_vital_fields(weft_log_level level, const char *const *fields);

void log_problem(weft_log_level level, const struct problem *problem);

/* How many errors the process has logged. */
uint64_t log_error_count(void);

/* Lets a recurring message through once in ten seconds. *next starts at 0. */
bool log_is_due(weft_time *next, weft_time now);

/* Says what the program did wrong, and aborts. */
_Noreturn void log_misuse(const char *call, const char *mistake);
