/* Counters by name. */
#include "os/counters.h"

#include <inttypes.h>
#include <string.h>

#include "os/log.h"

static const struct {
    const char *name;
    size_t offset;
} table[] = {
#define COUNTER_ROW(name) {#name, offsetof(struct counters, name)},
    FOR_EACH_COUNTER(COUNTER_ROW)
#undef COUNTER_ROW
};

static uint64_t value_of(const struct counters *counters, size_t row)
{
    return *(const uint64_t *)((const char *)counters + table[row].offset);
}

int64_t counters_find(const struct counters *counters, const char *name)
{
    for (size_t row = 0; row < COUNT_OF(table); row++)
        if (strcmp(table[row].name, name) == 0)
            return (int64_t)value_of(counters, row);
    return -ENOENT;
}

void counters_add(struct counters *sum, const struct counters *counters)
{
    for (size_t row = 0; row < COUNT_OF(table); row++)
        *(uint64_t *)((char *)sum + table[row].offset) += value_of(counters, row);
}

void counters_log(const struct counters *counters, const char *message)
{
    const char *fields[2 * COUNT_OF(table) + 3] = {"msg", message};
    char values[COUNT_OF(table)][24];
    size_t used = 2;

    for (size_t row = 0; row < COUNT_OF(table); row++) {
        const uint64_t value = value_of(counters, row);

        if (value == 0)
            continue;
        fields[used++] = table[row].name;
        fields[used++] = weft_format(values[row], sizeof values[row], "%" PRIu64, value);
    }
    if (weft_log_enabled(WEFT_INFO))
        log_vital_fields(WEFT_INFO, fields);
}
