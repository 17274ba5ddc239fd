/* --csv: a sweep as RFC 4180 has it, with a row for each frame size as soon as that is done. */
#include <stdlib.h>

#include "packets.h"

int csv_refuse(void)
{
    weft_log(WEFT_ERROR, WEFT_TEXT("cannot write the CSV file: %s", strerror(errno)), "file",
             plan.csv, "fix", "check --csv, and the space on its disk");
    return EXIT_FAILURE;
}

static void write_header(FILE *file, const struct report_cell *cells)
{
    for (const struct report_cell *cell = cells; cell->key; cell++)
        fprintf(file, "%s%s", cell == cells ? "" : ",", cell->key);
    for (unsigned step = 0; step < LOSS_STEPS; step++)
        fprintf(file, ",loss_percent_at_%.0f", 100 * loss_step_share(step));
    fputs("\r\n", file);
}

int csv_write_row(FILE *file, const struct load *load, const struct rfc2544 *result, unsigned row)
{
    const struct size_row figures = packets_size_row(load, result);

    if (row == 0)
        write_header(file, figures.cells);
    for (const struct report_cell *cell = figures.cells; cell->key; cell++)
        fprintf(file, "%s%.*f", cell == figures.cells ? "" : ",", cell->decimals, cell->value);
    for (unsigned step = 0; step < LOSS_STEPS; step++) {
        fputc(',', file);
        if (step < result->loss_count)
            fprintf(file, "%.4f", result->loss_percent[step]);
    }
    fputs("\r\n", file);
    return fflush(file) == 0 ? EXIT_SUCCESS : csv_refuse();
}
