/* Keeping and finding the figures of a result. */
#include "result.h"

#include <string.h>

struct result result;

void result_add(const char *table, unsigned row, const struct report_cell *cell)
{
    if (result.figure_count == MAX_FIGURES)
        return;

    struct figure *figure = &result.figures[result.figure_count++];

    *figure = (struct figure){table, row, .value = cell->value, .decimals = cell->decimals};
    weft_format(figure->key, sizeof figure->key, "%s", cell->key);
    weft_format(figure->label, sizeof figure->label, "%s", cell->label ?: "");
}

const struct figure *result_find(const char *table, unsigned row, const char *key)
{
    for (const struct figure *figure = result.figures;
         figure < result.figures + result.figure_count; figure++)
        if (figure->row == row && strcmp(figure->table ?: "", table ?: "") == 0 &&
            strcmp(figure->key, key) == 0)
            return figure;
    return NULL;
}

double result_value(const char *table, unsigned row, const char *key)
{
    const struct figure *figure = result_find(table, row, key);

    return figure ? figure->value : 0;
}
