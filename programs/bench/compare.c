/* `weft-bench compare`: the figures of two results of --json, side by side. It starts no runtime.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "config.h"
#include "load.h"

#if HAVE_JANSSON
#include <jansson.h>

#define ROW "%-34s%16s%16s%11s\n"

static const char *mode_of(const json_t *result)
{
    return json_string_value(json_object_get(result, "mode"));
}

/* Returns NULL after logging the cause. */
static json_t *read_result(const char *path)
{
    static const char fix[] = "give it a file that holds the standard output of weft-bench --json";
    FILE *file = fopen(path, "re");
    json_error_t error;
    json_t *result = file ? json_loadf(file, JSON_DECODE_INT_AS_REAL, &error) : NULL;

    if (!file || ferror(file))
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot read %s: %s", path, strerror(errno)), "fix", fix);
    else if (!result)
        weft_log(WEFT_ERROR,
                 WEFT_TEXT("%s is not JSON, at line %d: %s", path, error.line, error.text), "fix",
                 fix);
    else if (!mode_of(result))
        weft_log(WEFT_ERROR, WEFT_TEXT("%s is not a result of weft-bench", path), "fix", fix);
    if (file)
        fclose(file);
    if (mode_of(result))
        return result;
    json_decref(result);
    return NULL;
}

static bool is_plain(const char *key)
{
    return key[strspn(key, "abcdefghijklmnopqrstuvwxyz0123456789_")] == '\0';
}

/* A figure that is 0 or missing in both is left out. */
static void print_figure(const char *indent, const char *key, const json_t *before,
                         const json_t *after)
{
    const double from = json_number_value(before);
    const double to = json_number_value(after);
    const bool has_change = from != 0 && json_is_number(after) && from != to;

    if ((from != 0 || to != 0) && is_plain(key))
        printf(ROW, WEFT_TEXT("%s%s", indent, key),
               json_is_number(before) ? WEFT_TEXT("%.15g", from) : "-",
               json_is_number(after) ? WEFT_TEXT("%.15g", to) : "-",
               has_change ? WEFT_TEXT("%+.1f%%", 100 * (to - from) / from) : "");
}

/* The keys that name a row of a sweep. */
static bool names_row(const char *key)
{
    return strcmp(key, "frame_size") == 0 || strcmp(key, "offered_percent") == 0;
}

/* Either may be NULL. */
static void print_figures(const char *indent, json_t *before, json_t *after)
{
    const char *key;
    json_t *value;

    json_object_foreach(before, key, value)
    {
        if (!names_row(key))
            print_figure(indent, key, value, json_object_get(after, key));
    }
    json_object_foreach(after, key, value)
    {
        if (!names_row(key) && !json_object_get(before, key))
            print_figure(indent, key, NULL, value);
    }
}

static double number_at(const json_t *row, const char *key)
{
    return json_number_value(json_object_get(row, key));
}

static json_t *same_row(const json_t *table, const json_t *row)
{
    for (size_t i = 0; i < json_array_size(table); i++) {
        json_t *other = json_array_get(table, i);

        if (number_at(other, "frame_size") == number_at(row, "frame_size") &&
            number_at(other, "offered_percent") == number_at(row, "offered_percent"))
            return other;
    }
    return NULL;
}

static void print_row(json_t *before, json_t *after)
{
    const json_t *row = before ? before : after;
    const double offered = number_at(row, "offered_percent");

    if (offered > 0) {
        print_figure(WEFT_TEXT("%g bytes at %g%%: ", number_at(row, "frame_size"), offered),
                     "loss_percent", json_object_get(before, "loss_percent"),
                     json_object_get(after, "loss_percent"));
    } else {
        printf("%g bytes\n", number_at(row, "frame_size"));
        print_figures("  ", before, after);
    }
}

static void print_rows(const json_t *before, const json_t *after)
{
    for (size_t i = 0; i < json_array_size(before); i++)
        print_row(json_array_get(before, i), same_row(after, json_array_get(before, i)));
    for (size_t i = 0; i < json_array_size(after); i++)
        if (!same_row(before, json_array_get(after, i)))
            print_row(NULL, json_array_get(after, i));
}

static void warn_of_doubts(const char *path, const json_t *result)
{
    if (json_is_true(json_object_get(result, "generator_limited")))
        weft_log(WEFT_WARNING, "the generator was the limit, which may hide a change", "file",
                 path);
    if (number_at(result, "noisy") > 0)
        weft_log(WEFT_WARNING, "the machine was too noisy, which may look like a change", "file",
                 path);
}

static int compare(char **paths, json_t *before, json_t *after)
{
    if (strcmp(mode_of(before), mode_of(after)) != 0) {
        weft_log(WEFT_ERROR, "the results are of different modes", "before", mode_of(before),
                 "after", mode_of(after), "fix", "compare two results of one mode");
        return EXIT_FAILURE;
    }
    printf(ROW, "", "Before", "After", "Change");
    print_figures("", before, after);
    print_rows(json_object_get(before, "sweep"), json_object_get(after, "sweep"));
    print_rows(json_object_get(before, "frame_loss"), json_object_get(after, "frame_loss"));
    fflush(stdout);
    warn_of_doubts(paths[0], before);
    warn_of_doubts(paths[1], after);
    return EXIT_SUCCESS;
}

static int compare_files(char **paths)
{
    json_t *before = read_result(paths[0]);
    json_t *after = before ? read_result(paths[1]) : NULL;
    const int status = after ? compare(paths, before, after) : EXIT_FAILURE;

    json_decref(before);
    json_decref(after);
    return status;
}
#else
static int compare_files(char **paths)
{
    weft_log(WEFT_ERROR, "compare needs a build with Jansson", "fix",
             "install Jansson, and build Weft again");
    return EXIT_FAILURE;
}
#endif

int compare_run(int count, char **words)
{
    if (count == 1 && (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0)) {
        puts("Usage: weft-bench compare BEFORE AFTER\n"
             "Prints the figures of two results of --json, and the change in each.");
        return EXIT_SUCCESS;
    }
    if (count == 2)
        return compare_files(words);
    weft_log(WEFT_ERROR, "compare takes two files, and no options", "fix",
             "weft-bench compare before.json after.json");
    return EXIT_USAGE;
}
