/* From pages of /metrics to rows. A name that it does not know is passed over. */
#include <math.h>
#include <stdlib.h>
#include <weft/log.h>

#include "os/clock.h"
#include "top.h"

/* Those that share a figure are added up. */
static const struct source {
    const char *name;
    enum figure figure;
} sources[] = {
    {"weft_busy_seconds_total", BUSY},
    {"weft_cpu_seconds_total", CPU_TIME},
    {"weft_http_requests_total", REQUESTS},
    {"weft_program_requests_total", REQUESTS},
    {"weft_accepted_total", ACCEPTS},
    {"weft_bytes_received_total", BYTES_IN},
    {"weft_bytes_sent_total", BYTES_OUT},
    {"weft_frames_received_total", PACKETS},
    {"weft_frames_sent_total", PACKETS},
    {"weft_drops_total", DROPS},
    {"weft_tcp_retransmits_total", RETRANSMITS},
    {"weft_handoffs_total", HANDOFFS},
    {"weft_connections", CONNECTIONS},
    {"weft_fibers", FIBERS},
    {"weft_stalls_total", STALLS},
    {"weft_stalled", STALLED},
    {"weft_turn_age_seconds", TURN_AGE},
    {"weft_reactor_cpu", CPU},
    {"weft_loop_latency_seconds_bucket", LOOP_LATENCY},
    {"weft_queue_delay_seconds_bucket", QUEUE_DELAY},
};

/* Copies a label's value, with `?` for what is not plain ASCII. Returns whether it has one. */
static bool read_label(const char *labels, const char *name, char *value, size_t size)
{
    const char *at = strstr(labels, WEFT_TEXT("%s=\"", name));
    size_t used = 0;

    if (!at)
        return false;
    for (at += strlen(name) + 2; *at && *at != '"' && used + 1 < size; at++) {
        at += at[0] == '\\' && at[1];
        value[used++] = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    value[used] = '\0';
    return true;
}

static void take_for_core(struct reading *reading, enum figure figure, const char *labels,
                          double value)
{
    char text[32];
    const unsigned long id =
        read_label(labels, "reactor", text, sizeof text) ? strtoul(text, NULL, 10) : ULONG_MAX;

    if (id >= COUNT_OF(reading->cores))
        return;
    while (reading->core_count <= id)
        reading->cores[reading->core_count++] = (struct core_reading){0};
    if (figure < SAMPLED) {
        reading->cores[id].figures[figure] += value;
        return;
    }

    struct buckets *buckets = &reading->cores[id].histograms[figure - SAMPLED];

    if (buckets->count < MAX_BUCKETS && read_label(labels, "le", text, sizeof text)) {
        buckets->bounds[buckets->count] = strtod(text, NULL);
        buckets->below[buckets->count++] = value;
    }
}

static void take_for_pool(struct reading *reading, const char *name, const char *labels,
                          double value)
{
    struct pool_reading found = {0};
    struct pool_reading *pool = reading->pools;
    const struct pool_reading *end = pool + reading->pool_count;

    if (!read_label(labels, "pool", found.name, sizeof found.name))
        return;
    while (pool < end && strcmp(pool->name, found.name) != 0)
        pool++;
    if (pool == reading->pools + MAX_POOLS_SHOWN)
        return;
    if (pool == end)
        reading->pools[reading->pool_count++] = found;
    if (strcmp(name, "weft_pool_threads") == 0)
        pool->threads = value;
    else if (strcmp(name, "weft_pool_busy_threads") == 0)
        pool->busy = value;
    else if (strcmp(name, "weft_pool_waiting_tasks") == 0)
        pool->waiting = value;
}

static void take_sample(struct reading *reading, const char *name, const char *labels, double value)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (strcmp(name, sources[i].name) == 0)
            take_for_core(reading, sources[i].figure, labels, value);
    if (strncmp(name, "weft_pool_", strlen("weft_pool_")) == 0) {
        take_for_pool(reading, name, labels, value);
    } else if (strcmp(name, "weft_info") == 0) {
        read_label(labels, "program", reading->program, sizeof reading->program);
        read_label(labels, "driver", reading->driver, sizeof reading->driver);
        reading->is_bypass = !strcmp(reading->driver, "xdp") || !strcmp(reading->driver, "dpdk");
    } else if (strcmp(name, "weft_ready") == 0) {
        reading->ready = value;
    } else if (strcmp(name, "process_start_time_seconds") == 0) {
        reading->started_at = value;
    } else if (strcmp(name, "process_resident_memory_bytes") == 0) {
        reading->memory = value;
    } else if (strcmp(name, "weft_device_drops_total") == 0) {
        reading->device_drops += value;
    }
}

void reading_parse(struct reading *reading, char *page)
{
    memset(reading, 0, offsetof(struct reading, cores));
    for (char *line; (line = strsep(&page, "\n"));) {
        char *value = strrchr(line, ' ');

        if (*line == '#' || !value)
            continue;
        *value++ = '\0';

        const char *name = strsep(&line, "{");

        take_sample(reading, name, line ? line : "", strtod(value, NULL));
    }
}

/* The bound of the bucket that it falls in. */
static double percentile_99(const struct buckets *buckets)
{
    const double total = buckets->count > 1 ? buckets->below[buckets->count - 1] : 0;
    size_t i = 0;

    if (total <= 0)
        return NAN;
    while (buckets->below[i] < 0.99 * total)
        i++;
    return buckets->bounds[i];
}

static void add_change(struct buckets *sum, const struct buckets *now, const struct buckets *before)
{
    sum->count = now->count;
    for (size_t i = 0; i < now->count; i++) {
        sum->bounds[i] = now->bounds[i];
        sum->below[i] += now->below[i] - before->below[i];
    }
}

/* A turn is in the counter only once it is over, and a stall should not look like rest. */
static double figure_of(const struct core_reading *core, enum figure figure)
{
    const bool stalled = figure == BUSY && core->figures[STALLED] > 0;

    return core->figures[figure] + (stalled ? core->figures[TURN_AGE] : 0);
}

/* The row of `count` cores together. */
static void fill_row(struct row *row, const struct top *top, unsigned first, unsigned count)
{
    const double seconds = time_to_seconds(top->now.taken_at - top->before.taken_at);
    struct buckets histograms[FIGURES - SAMPLED] = {0};

    memset(row->figures, 0, sizeof row->figures);
    for (unsigned id = first; id < first + count; id++) {
        const struct core_reading *now = &top->now.cores[id];
        const struct core_reading *before = &top->before.cores[id];

        for (enum figure figure = 0; figure < RATES; figure++) {
            const double rate = (figure_of(now, figure) - figure_of(before, figure)) / seconds;

            row->figures[figure] +=
                figure <= CPU_TIME ? fmin(fmax(rate, 0), 1) / count : fmax(rate, 0);
        }
        for (enum figure figure = RATES; figure < SAMPLED; figure++)
            row->figures[figure] += now->figures[figure];
        for (size_t i = 0; i < COUNT_OF(histograms); i++)
            add_change(&histograms[i], &now->histograms[i], &before->histograms[i]);
    }
    for (size_t i = 0; i < COUNT_OF(histograms); i++)
        row->figures[SAMPLED + i] = percentile_99(&histograms[i]);
    memmove(row->busy, row->busy + 1, (HISTORY - 1) * sizeof *row->busy);
    memmove(row->requests, row->requests + 1, (HISTORY - 1) * sizeof *row->requests);
    row->busy[HISTORY - 1] = (float)row->figures[BUSY];
    row->requests[HISTORY - 1] = (float)row->figures[REQUESTS];
}

void top_advance(struct top *top)
{
    for (unsigned id = 0; id < top->now.core_count; id++)
        fill_row(&top->rows[id], top, id, 1);
    fill_row(&top->all, top, 0, top->now.core_count);
    top->all.figures[CPU] = -1;
    top->ticks++;
}
