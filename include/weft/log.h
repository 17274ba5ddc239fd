/*
 * Logging: one logfmt line on standard error. Values are escaped, so any text is safe in one. Any
 * thread may log, and while the runtime runs, logging never blocks: lines that standard error will
 * not take at once are queued, and are dropped once 1 MiB is queued. A later line says how many
 * were dropped.
 */
#pragma once

#include <weft/api.h>

WEFT_BEGIN_API

typedef enum weft_log_level { WEFT_DEBUG, WEFT_INFO, WEFT_WARNING, WEFT_ERROR } weft_log_level;

/* Returns whether --log-level lets lines of this level through. */
bool weft_log_enabled(weft_log_level level);

/*
 * weft_log(WEFT_INFO, "accepted", "peer", text, "count", WEFT_TEXT("%d", count));
 * The message is not a format. Pairs of a key and a value follow it, all of them strings, and any
 * other call does not compile. Below --log-level, the fields are not evaluated.
 */
#define weft_log(level, ...)                                                                       \
    (WEFT_CHECK_LOG_FIELDS(__VA_ARGS__),                                                           \
     weft_log_enabled(level) ? WEFT_LOG_FIELDS(level, __VA_ARGS__) : WEFT_CAST(void, 0))

/*
 * Formats a value of up to 255 bytes, as printf does. In C the text lives until the end of the
 * enclosing block, and in C++ until the end of the statement.
 */
#define WEFT_TEXT(...) weft_format(WEFT_TEXT_BUFFER, 256, __VA_ARGS__)

/*
 * Logs one line. `fields` holds alternating keys and values, and ends with a NULL key. A NULL value
 * is left out. In a key, a character that would need quotes becomes `_`. A line is cut at 4 KiB.
 */
void weft_log_fields(weft_log_level level, const char *const *fields);

/*
 * Blocks the thread until what is queued has been written, or nothing could be written for a
 * second. It is for a program that calls _exit or exec, and is safe in a signal handler. A return
 * from weft_run, exit, abort and a crash flush the log themselves.
 */
void weft_log_flush(void);

/* How many lines the process has lost to a full queue or a failed write. */
uint64_t weft_log_drops(void);

/* snprintf that returns `text`. */
const char *weft_format(char *text, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The rest is how those two macros work. The check of the arguments evaluates none of them. */

/* clang-format off */
#ifdef __cplusplus
extern "C++" {
struct weft_text_buffer {
    char text[256];
    char *get() { return text; }
};

template <typename... Texts>
char (&weft_count_texts(const Texts &...))[sizeof...(Texts)];

template <size_t count>
inline void weft_check_log_fields()
{
    static_assert(count % 2 == 1, "weft_log takes a message, and then pairs of a key and a value. "
                                  "To format text, use WEFT_TEXT");
}

template <size_t count>
inline void weft_log_array(weft_log_level level, const char *const (&fields)[count])
{
    weft_log_fields(level, fields);
}
}

#define WEFT_TEXT_BUFFER weft_text_buffer().get()
#define WEFT_LOG_FIELDS(level, ...) weft_log_array((level), {"msg", __VA_ARGS__, nullptr})
#define WEFT_CHECK_LOG_FIELDS(...) weft_check_log_fields<sizeof weft_count_texts(__VA_ARGS__)>()
#else
#define WEFT_TEXT_BUFFER (char[256]){0}
#define WEFT_LOG_FIELDS(level, ...)                                                                \
    weft_log_fields((level), (const char *const[]){"msg", __VA_ARGS__, NULL})
#define WEFT_CHECK_LOG_FIELDS(...)                                                                 \
    __extension__({                                                                                \
        _Pragma("GCC diagnostic push")                                                             \
        _Pragma("GCC diagnostic error \"-Wint-conversion\"")                                       \
        _Pragma("GCC diagnostic error \"-Wincompatible-pointer-types\"")                           \
        _Static_assert(sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *) % 2 == 1,       \
                       "weft_log takes a message, and then pairs of a key and a value. "           \
                       "To format text, use WEFT_TEXT");                                           \
        _Pragma("GCC diagnostic pop")                                                              \
        (void)0;                                                                                   \
    })
#endif
/* clang-format on */

WEFT_END_API
