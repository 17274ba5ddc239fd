/*
 * Macros that convert a function between blocking style and the callback style of continuation.h.
 * Each takes the name to define, the function to adapt, and the types of that function's one to six
 * arguments.
 */
#pragma once

/*
 * From `void callback_style(A, B, weft_continuation done)`, defines `static int name(A, B)`, which
 * a fiber calls as if it blocked. It returns as weft_await does.
 */
#define WEFT_BLOCKING_VERSION(name, callback_style, ...)                                           \
    struct name##_arguments {                                                                      \
        WEFT_EACH_(WEFT_MEMBER_, WEFT_NOTHING_, __VA_ARGS__)                                       \
    };                                                                                             \
    static void name##_begin(void *packed, weft_continuation done)                                 \
    {                                                                                              \
        const struct name##_arguments *arguments = WEFT_CAST(struct name##_arguments *, packed);   \
        callback_style(WEFT_EACH_(WEFT_UNPACK_, WEFT_COMMA_, __VA_ARGS__), done);                  \
    }                                                                                              \
    static int name(WEFT_EACH_(WEFT_PARAMETER_, WEFT_COMMA_, __VA_ARGS__))                         \
    {                                                                                              \
        struct name##_arguments arguments = {WEFT_EACH_(WEFT_NAME_, WEFT_COMMA_, __VA_ARGS__)};    \
        return weft_await(name##_begin, &arguments);                                               \
    }                                                                                              \
    struct name##_arguments

/*
 * From `int blocking(A, B)`, defines `static void name(A, B, weft_continuation then)`, which runs
 * `blocking` on a fiber, as weft_start does. The arguments are copied, but not what they point to.
 */
#define WEFT_CALLBACK_VERSION(name, blocking, ...)                                                 \
    struct name##_arguments {                                                                      \
        WEFT_EACH_(WEFT_MEMBER_, WEFT_NOTHING_, __VA_ARGS__)                                       \
    };                                                                                             \
    static int name##_run(void *packed)                                                            \
    {                                                                                              \
        const struct name##_arguments *arguments = WEFT_CAST(struct name##_arguments *, packed);   \
        return blocking(WEFT_EACH_(WEFT_UNPACK_, WEFT_COMMA_, __VA_ARGS__));                       \
    }                                                                                              \
    static void name(WEFT_EACH_(WEFT_PARAMETER_, WEFT_COMMA_, __VA_ARGS__),                        \
                     weft_continuation then)                                                       \
    {                                                                                              \
        struct name##_arguments arguments = {WEFT_EACH_(WEFT_NAME_, WEFT_COMMA_, __VA_ARGS__)};    \
        weft_start_with_copy(name##_run, &arguments, sizeof arguments, then);                      \
    }                                                                                              \
    struct name##_arguments

/* The rest is how those two work, and is not part of the API. */

/* NOLINTBEGIN(bugprone-macro-parentheses): these are names and types */
#define WEFT_NAME_(type, name) name
#define WEFT_PARAMETER_(type, name) __typeof__(type) name
#define WEFT_MEMBER_(type, name) __typeof__(type) name;
#define WEFT_UNPACK_(type, name) arguments->name
#define WEFT_COMMA_() ,
#define WEFT_NOTHING_()

#define WEFT_EACH1_(f, gap, type) f(type, weft_1)
#define WEFT_EACH2_(f, gap, type, ...) f(type, weft_2) gap() WEFT_EACH1_(f, gap, __VA_ARGS__)
#define WEFT_EACH3_(f, gap, type, ...) f(type, weft_3) gap() WEFT_EACH2_(f, gap, __VA_ARGS__)
#define WEFT_EACH4_(f, gap, type, ...) f(type, weft_4) gap() WEFT_EACH3_(f, gap, __VA_ARGS__)
#define WEFT_EACH5_(f, gap, type, ...) f(type, weft_5) gap() WEFT_EACH4_(f, gap, __VA_ARGS__)
#define WEFT_EACH6_(f, gap, type, ...) f(type, weft_6) gap() WEFT_EACH5_(f, gap, __VA_ARGS__)
#define WEFT_SEVENTH_(a, b, c, d, e, f, seventh, ...) seventh
#define WEFT_EACH_(f, gap, ...)                                                                    \
    WEFT_SEVENTH_(__VA_ARGS__, WEFT_EACH6_, WEFT_EACH5_, WEFT_EACH4_, WEFT_EACH3_, WEFT_EACH2_,    \
                  WEFT_EACH1_, )                                                                   \
    (f, gap, __VA_ARGS__)
/* NOLINTEND(bugprone-macro-parentheses) */
