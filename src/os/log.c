/* logfmt lines. Each leaves in one write, so the lines of different threads do not mix. */
#include "os/log.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "os/log_output.h"

struct line {
    size_t size;
    char text[PIPE_BUF];
};

const char *const log_level_names[] = {"debug", "info", "warning", "error", NULL};

static _Atomic weft_log_level least_level = WEFT_INFO;
static _Atomic uint64_t error_count;

static void put(struct line *line, const char *text, size_t size)
{
    /* Keeps room for a closing quote and the line end. */
    if (line->size + size + 2 > sizeof line->text)
        return;
    memcpy(line->text + line->size, text, size);
    line->size += size;
}

static bool is_control(char c)
{
    return (unsigned char)c < ' ' || c == 0x7f;
}

static bool is_special(char c)
{
    return is_control(c) || c == ' ' || c == '=' || c == '"' || c == '\\';
}

static bool needs_quotes(const char *value)
{
    for (const char *at = value; *at; at++)
        if (is_special(*at))
            return true;
    return *value == '\0';
}

static void put_quoted(struct line *line, const char *value)
{
    put(line, "\"", 1);
    for (const char *at = value; *at; at++) {
        char escape[8];

        if (is_control(*at))
            put(line, weft_format(escape, sizeof escape, "\\u%04x", (unsigned)*at), 6);
        else if (*at == '"' || *at == '\\')
            put(line, weft_format(escape, sizeof escape, "\\%c", *at), 2);
        else
            put(line, at, 1);
    }
    line->text[line->size++] = '"';
}

/* logfmt has no quoted keys. */
static void put_key(struct line *line, const char *key)
{
    for (const char *at = *key ? key : "_"; *at; at++)
        put(line, is_special(*at) ? "_" : at, 1);
}

static void put_field(struct line *line, const char *key, const char *value)
{
    if (line->size + strlen(key) + 8 > sizeof line->text)
        return;
    put(line, " ", line->size > 0);
    put_key(line, key);
    put(line, "=", 1);
    if (needs_quotes(value))
        put_quoted(line, value);
    else
        put(line, value, strnlen(value, sizeof line->text - line->size - 2));
}

static void write_line(weft_log_level level, const char *const *fields, bool is_vital)
{
    const int caller_errno = errno;
    struct line line;

    line.size = 0;
    level = MIN(level, WEFT_ERROR);
    if (level == WEFT_ERROR)
        error_count++;
    put_field(&line, "level", log_level_names[level]);
    for (; fields[0]; fields += 2)
        if (fields[1])
            put_field(&line, fields[0], fields[1]);
    line.text[line.size++] = '\n';
    log_output(line.text, line.size, is_vital);
    errno = caller_errno;
}

void log_vital_fields(weft_log_level level, const char *const *fields)
{
    write_line(level, fields, true);
}

void log_set_level(weft_log_level level)
{
    least_level = level;
}

bool weft_log_enabled(weft_log_level level)
{
    return level >= least_level;
}

void weft_log_fields(weft_log_level level, const char *const *fields)
{
    if (weft_log_enabled(level))
        write_line(level, fields, level >= WEFT_ERROR);
}

const char *weft_format(char *text, size_t size, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void log_problem(weft_log_level level, const struct problem *problem)
{
    weft_log(level, problem->cause, "fix", problem->fix);
}

uint64_t log_error_count(void)
{
    return error_count;
}

bool log_is_due(weft_time *next, weft_time now)
{
    if (now < *next)
        return false;
    *next = now + 10 * WEFT_SECOND;
    return true;
}

void log_misuse(const char *call, const char *mistake)
{
    const char *suffix = strstr(call, "_sized"); /* the program called an inline wrapper */

    weft_log(WEFT_ERROR,
             WEFT_TEXT("%.*s %s", suffix ? (int)(suffix - call) : INT_MAX, call, mistake));
    weft_log_flush();
    abort();
}
