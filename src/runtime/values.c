/* The parsers of option values that programs can use too. */
#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "net/endpoint.h"
#include "runtime/options.h"

struct unit {
    const char *names[6];
    double scale;
};

/*
 * A number that is not negative, with perhaps a space and a unit. `units` ends with a scale of 0.
 */
static bool parse_quantity(const char *text, const struct unit *units, double *value)
{
    const size_t length = strspn(text, "0123456789.");
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char *end;
    const double number = strtod_l(text, &end, plain);

    freelocale(plain);
    if (length == 0 || end != text + length)
        return false;
    end += strspn(end, " ");
    for (const struct unit *unit = units; unit->scale > 0; unit++) {
        if (option_choose(end, unit->names) >= 0) {
            *value = number * unit->scale;
            return *value < 0x1p62;
        }
    }
    return false;
}

/* The tolerance is for the likes of 1.1k, which binary fractions miss by a hair. */
static bool parse_whole(const char *text, const struct unit *units, uint64_t *out)
{
    double value;

    if (!parse_quantity(text, units, &value))
        return false;
    *out = (uint64_t)(value + 0.5);
    return (double)*out - value < 1e-3 && value - (double)*out < 1e-3;
}

const char *weft_parse_text(const char *text, void *target)
{
    *(const char **)target = text;
    return NULL;
}

const char *weft_parse_address(const char *text, void *target)
{
    weft_parse_text(text, target);
    return endpoint_check(text, true);
}

const char *weft_parse_addresses(const char *text, void *target)
{
    weft_parse_text(text, target);
    return endpoint_check_list(text, true);
}

const char *weft_parse_switch(const char *text, void *target)
{
    static const char *const names[] = {"off", "on", "no", "yes", "false", "true", "0", "1", NULL};
    const int choice = option_choose(text, names);

    *(bool *)target = choice % 2 == 1;
    return choice < 0 ? "on or off" : NULL;
}

const char *weft_parse_count(const char *text, void *target)
{
    static const struct unit units[] = {{{""}, 1}, {{"k"}, 1e3}, {{"M"}, 1e6}, {{NULL}, 0}};
    uint64_t *count = target;

    return parse_whole(text, units, count) && *count > 0
               ? NULL
               : "a whole number from 1, such as 128 or 10k";
}

const char *weft_parse_size(const char *text, void *target)
{
    static const struct unit units[] = {
        {{"", "B"}, 1},
        {{"k", "kB", "KiB"}, 0x1p10},
        {{"M", "MB", "MiB"}, 0x1p20},
        {{"G", "GB", "GiB"}, 0x1p30},
        {{NULL}, 0},
    };

    return parse_whole(text, units, target) ? NULL : "a size such as 512, 64k or 4MiB";
}

const char *weft_parse_duration(const char *text, void *target)
{
    static const struct unit units[] = {
        {{"ns"}, 1},
        {{"us", "µs"}, 1e3},
        {{"ms"}, 1e6},
        {{"", "s", "sec", "second", "seconds"}, 1e9},
        {{"m", "min", "minute", "minutes"}, 60e9},
        {{"h", "hour", "hours"}, 3600e9},
        {{NULL}, 0},
    };
    double value;

    if (!parse_quantity(text, units, &value))
        return "a duration such as 200us, 1.5s or 2m";
    *(weft_time *)target = (weft_time)(value + 0.5);
    return NULL;
}
