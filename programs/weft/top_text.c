/* The columns of `weft top`, and its figures as text. */
#include <math.h>
#include <time.h>
#include <weft/log.h>

#include "top.h"

/* Three digits and a unit. */
static const char *format_scaled(char text[CELL_SIZE], double value, const char *const *units)
{
    const char *const *unit = units;

    for (; value >= 999.5 && unit[1]; unit++)
        value /= 1000;

    const bool whole =
        value >= 99.95 || (unit == units && (value >= 9.95 || value == floor(value)));
    const int decimals = whole ? 0 : value >= 9.995 || unit == units ? 1 : 2;

    return weft_format(text, CELL_SIZE, "%.*f%s", decimals, value, *unit);
}

const char *format_count(char text[CELL_SIZE], double value)
{
    return format_scaled(text, value, (const char *const[]){"", "k", "M", "G", "T", NULL});
}

const char *format_percent(char text[CELL_SIZE], double value)
{
    return weft_format(text, CELL_SIZE, "%.0f%%", 100 * value);
}

static const char *format_time(char text[CELL_SIZE], double seconds)
{
    if (!isfinite(seconds))
        return isnan(seconds) ? "-" : ">4s";
    return format_scaled(text, round(seconds * 1e6), (const char *const[]){"us", "ms", "s", NULL});
}

static const char *format_cpu(char text[CELL_SIZE], double cpu)
{
    return cpu < 0 ? "-" : weft_format(text, CELL_SIZE, "%.0f", cpu);
}

const struct column columns[] = {
    {"CPU", format_cpu, CPU, 5, 13},
    {"BUSY", format_percent, BUSY, 6, 0},
    {"USED", format_percent, CPU_TIME, 5, 12},
    {"REQ/s", format_count, REQUESTS, 7, 1},
    {"CONNS", format_count, CONNECTIONS, 6, 2},
    {"NEW/s", format_count, ACCEPTS, 6, 10},
    {"FIBERS", format_count, FIBERS, 7, 6},
    {"IN B/s", format_count, BYTES_IN, 7, 7},
    {"OUT B/s", format_count, BYTES_OUT, 8, 7},
    {"PKT/s", format_count, PACKETS, 6, 9, true},
    {"LOOP", format_time, LOOP_LATENCY, 7, 3},
    {"QUEUE", format_time, QUEUE_DELAY, 7, 5},
    {"DROP/s", format_count, DROPS, 7, 4},
    {"RETR/s", format_count, RETRANSMITS, 7, 11, true},
    {"HAND/s", format_count, HANDOFFS, 7, 14, true},
    {"STALLS", format_count, STALLS, 7, 8},
    {NULL},
};

bool column_is_shown(const struct top *top, const struct column *column, int ranks)
{
    return column->rank < ranks && (top->now.is_bypass || !column->is_bypass_only);
}

const char *format_cell(char text[CELL_SIZE], const struct column *column, const struct row *row)
{
    if (column->figure == BUSY && row->figures[STALLED] > 0)
        return "STALL";
    return column->format(text, row->figures[column->figure]);
}

const char *format_heading(char *text, size_t size, const struct top *top)
{
    const struct reading *now = &top->now;
    const long up = MAX(time(NULL) - (long)now->started_at, 0);
    char memory[CELL_SIZE];
    char drops[CELL_SIZE];

    return weft_format(
        text, size, "%s %d  %s  %s  up %s%ld:%02ld:%02ld  memory %sB%s", now->program,
        top->instance.id, now->driver, now->ready > 0 ? "ready" : "NOT READY",
        up >= 86400 ? WEFT_TEXT("%ldd ", up / 86400) : "", up / 3600 % 24, up / 60 % 60, up % 60,
        format_count(memory, now->memory),
        now->is_bypass ? WEFT_TEXT("  device drops %s", format_count(drops, now->device_drops))
                       : "");
}

const char *format_pools(char *text, size_t size, const struct top *top)
{
    size_t used = 0;

    *text = '\0';
    for (const struct pool_reading *pool = top->now.pools;
         pool < top->now.pools + top->now.pool_count && used < size; pool++)
        if (pool->threads > 0)
            used += (size_t)snprintf(
                text + used, size - used, "%s %s: %.0f of %.0f threads busy, %.0f waiting",
                used ? ";" : "Pool", pool->name, pool->busy, pool->threads, pool->waiting);
    return text;
}

/* With no row, the titles. */
static void print_row(const struct top *top, const char *name, const struct row *row)
{
    char text[CELL_SIZE];

    printf("%*s", NAME_WIDTH, name);
    for (const struct column *column = columns; column->title; column++)
        if (column_is_shown(top, column, RANKS))
            printf(" %*s", column->width, row ? format_cell(text, column, row) : column->title);
    putchar('\n');
}

void top_print(const struct top *top)
{
    char line[1024];

    puts(format_heading(line, sizeof line, top));
    if (*format_pools(line, sizeof line, top))
        puts(line);
    print_row(top, "CORE", NULL);
    print_row(top, "all", &top->all);
    for (unsigned id = 0; id < top->now.core_count; id++)
        print_row(top, WEFT_TEXT("%u", id), &top->rows[id]);
}
