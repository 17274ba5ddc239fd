/*
 * The values of a program's metrics. Each reactor has one array of cells for all of them, which it
 * alone writes, so an update is a load and a store to a line that no other core writes.
 */
#include "admin/metric.h"

#include <math.h>
#include <sys/mman.h>

#include "admin/exposition.h"

typedef _Atomic double cell;

/* By reactor, and mapped on first use. Only pages that are touched take memory. */
static _Atomic(cell *) shares[CPU_SETSIZE];
static _Atomic unsigned share_limit;

/* For other threads, and for a reactor whose own could not be mapped. */
static cell common_share[MAX_CELLS];

SLOW_PATH static cell *map_share(unsigned id)
{
    cell *share = mmap(NULL, sizeof common_share, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    for (unsigned limit = share_limit;
         limit <= id && !atomic_compare_exchange_weak(&share_limit, &limit, id + 1);) {
    }
    if (share == MAP_FAILED)
        return common_share;
    shares[id] = share;
    return share;
}

static inline cell *own_share(void)
{
    if (unlikely(!current_scheduler))
        return common_share;

    const unsigned id = container_of(current_scheduler, struct reactor, scheduler)->id;
    cell *share = atomic_load_explicit(&shares[id], memory_order_relaxed);

    return likely(share) ? share : map_share(id);
}

SLOW_PATH static void add_in_common(cell *target, double amount)
{
    for (double old = *target; !atomic_compare_exchange_weak(target, &old, old + amount);) {
    }
}

static inline void add(cell *share, size_t index, double amount)
{
    if (unlikely(share == common_share))
        add_in_common(&share[index], amount);
    else
        atomic_store_explicit(&share[index],
                              atomic_load_explicit(&share[index], memory_order_relaxed) + amount,
                              memory_order_relaxed);
}

void weft_metric_add(weft_metric *metric, double amount)
{
    if (unlikely(metric->kind == WEFT_HISTOGRAM))
        log_misuse(__func__, "was given a histogram");
    if (likely(amount >= 0) || (amount < 0 && metric->kind == WEFT_GAUGE))
        add(own_share(), metric->cell, amount);
}

void weft_metric_set(weft_metric *gauge, double value)
{
    if (unlikely(gauge->kind != WEFT_GAUGE))
        log_misuse(__func__, "was given a metric that is not a gauge");
    atomic_store_explicit(&own_share()[gauge->cell], value, memory_order_relaxed);
}

void weft_metric_observe(weft_metric *histogram, double value)
{
    size_t bucket = 0;

    if (unlikely(histogram->kind != WEFT_HISTOGRAM))
        log_misuse(__func__, "was given a metric that is not a histogram");
    if (unlikely(isnan(value)))
        return;
    while (bucket < histogram->bound_count && value > histogram->bounds[bucket])
        bucket++;

    cell *share = own_share();

    add(share, histogram->cell, value);
    add(share, histogram->cell + 1 + bucket, 1);
}

void weft_count_requests(uint64_t count)
{
    scheduler_for(__func__)->counters.program_requests += count;
}

static double sum_of(size_t index)
{
    double sum = common_share[index];

    for (unsigned id = 0; id < share_limit; id++)
        if (shares[id])
            sum += shares[id][index];
    return sum;
}

double weft_metric_read(const weft_metric *metric)
{
    double count = 0;

    if (metric->kind != WEFT_HISTOGRAM)
        return sum_of(metric->cell);
    for (size_t bucket = 0; bucket <= metric->bound_count; bucket++)
        count += sum_of(metric->cell + 1 + bucket);
    return count;
}

static void write_series(FILE *out, const weft_metric *metric)
{
    double counts[MAX_BOUNDS + 1];

    if (metric->kind != WEFT_HISTOGRAM) {
        write_sample(out, metric->name, metric->labels, sum_of(metric->cell));
        return;
    }
    for (size_t bucket = 0; bucket <= metric->bound_count; bucket++)
        counts[bucket] = sum_of(metric->cell + 1 + bucket);
    write_histogram(out, metric->name, metric->labels, metric->bounds, metric->bound_count, counts,
                    sum_of(metric->cell));
}

void write_program_metrics(FILE *out)
{
    static const char *const types[] = {"counter", "gauge", "histogram"};
    const char *family = "";

    for (const weft_metric *metric = all_metrics; metric; metric = metric->next) {
        if (strcmp(metric->name, family) != 0)
            write_family(out, family = metric->name, types[metric->kind], metric->help);
        write_series(out, metric);
    }
}
