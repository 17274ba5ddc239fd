/* Figures in rows: a table under a line of labels, or in JSON an array of objects. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "report.h"

enum { LEAST_WIDTH = 9 };

static int width_of(const struct report_cell *cell)
{
    return MAX((int)strlen(cell->label), LEAST_WIDTH);
}

static void print_object(const struct report_cell *cells)
{
    for (const struct report_cell *cell = cells; cell->key; cell++)
        printf("%s\"%s\": %.*f", cell == cells ? "{" : ", ", cell->key, cell->decimals,
               cell->value);
    printf("}");
}

static void print_line(const struct report_cell *cells, bool of_labels)
{
    for (const struct report_cell *cell = cells; cell->key; cell++) {
        const char *gap = cell == cells ? "" : "  ";

        if (cell->label && of_labels)
            printf("%s%*s", gap, width_of(cell), cell->label);
        else if (cell->label)
            printf("%s%*.*f", gap, width_of(cell), cell->decimals, cell->value);
    }
    printf("\n");
}

void report_row(struct report *report, const char *key, unsigned row,
                const struct report_cell *cells)
{
    if (report->json) {
        printf(", ");
        if (row == 0)
            printf("\"%s\": [", key);
        print_object(cells);
        return;
    }
    if (row == 0)
        print_line(cells, true);
    print_line(cells, false);
}

void report_end_rows(struct report *report)
{
    printf(report->json ? "]" : "\n");
}
