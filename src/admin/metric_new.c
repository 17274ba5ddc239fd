/* Making a series. Whatever Prometheus would refuse is refused here, where it can be explained. */
#include <math.h>
#include <pthread.h>
#include <search.h>

#include "admin/exposition.h"
#include "admin/metric.h"
#include "os/abi.h"

enum { MAX_LABELS = 16 };

struct label {
    const char *name;
    const char *value;
};

_Atomic(weft_metric *) all_metrics;

static pthread_mutex_t making = PTHREAD_MUTEX_INITIALIZER;
static void *series_tree;
static size_t series_count;
static uint32_t cells_used;

static const double usual_bounds[] = {1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                      0.05, 0.1,    0.25, 0.5,  1,      2.5,  5,    10};

static bool is_name(const char *text)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

    return text && *text && !strchr("0123456789", *text) && !text[strspn(text, allowed)];
}

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Each of these returns what is wrong, or NULL. */

static const char *check_name(const weft_metric_config *config)
{
    if (!is_name(config->name))
        return "a name has only letters, digits and _, and does not begin with a digit";
    if (begins(config->name, "weft_") || begins(config->name, "process_"))
        return "names that begin with weft_ or process_ are the runtime's";

    const char *ending = strrchr(config->name, '_');

    ending = ending ? ending : "";
    if ((config->kind == WEFT_COUNTER) != (strcmp(ending, "_total") == 0))
        return "a counter's name ends in _total, and no other's does";
    if (!strcmp(ending, "_bucket") || !strcmp(ending, "_sum") || !strcmp(ending, "_count"))
        return "_bucket, _sum and _count end only the names that Weft gives a histogram's parts";
    return NULL;
}

static const char *check(const weft_metric_config *config)
{
    if ((unsigned)config->kind > WEFT_HISTOGRAM)
        return "there is no such kind";
    if (!config->help || !*config->help)
        return "it has no help";
    if (config->bounds && config->kind != WEFT_HISTOGRAM)
        return "only a histogram has bounds";
    if (!config->bounds != !config->bound_count || config->bound_count > MAX_BOUNDS)
        return "give 1 to 64 bounds with their count, or neither";
    for (size_t i = 0; i < config->bound_count; i++)
        if (!isfinite(config->bounds[i]) || (i > 0 && config->bounds[i] <= config->bounds[i - 1]))
            return "bounds must be finite, and rise";
    return check_name(config);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct label *)a)->name, ((const struct label *)b)->name);
}

/* In one order, and without the empty ones, since Prometheus sees no difference. */
static const char *write_labels(FILE *out, const char *const *given)
{
    struct label labels[MAX_LABELS];
    const char *comma = "";
    size_t count = 0;

    for (; given && given[0]; given += 2) {
        if (count == MAX_LABELS)
            return "it has more than 16 labels";
        if (!is_name(given[0]) || begins(given[0], "__") || strcmp(given[0], "le") == 0)
            return "a label's name is like a metric's, does not begin with __, and is not le";
        if (!given[1])
            return "a label has no value";
        labels[count++] = (struct label){given[0], given[1]};
    }
    qsort(labels, count, sizeof *labels, by_name);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && by_name(&labels[i - 1], &labels[i]) == 0)
            return "two labels have one name";
        if (!*labels[i].value)
            continue;
        fputs(comma, out);
        write_label(out, labels[i].name, labels[i].value);
        comma = ",";
    }
    return NULL;
}

static int refuse(const char *name, const char *mistake)
{
    weft_log(WEFT_ERROR, "cannot make a metric", "name", name, "cause", mistake);
    return -EINVAL;
}

static int fill_in(weft_metric *metric, const weft_metric_config *config)
{
    size_t size;
    FILE *labels = open_memstream(&metric->labels, &size);

    if (!labels)
        return -ENOMEM;

    const char *mistake = write_labels(labels, config->labels);

    if (ferror(labels) | fclose(labels))
        return -ENOMEM;
    if (mistake)
        return refuse(config->name, mistake);
    metric->kind = config->kind;
    metric->name = strdup(config->name);
    metric->help = strdup(config->help);
    memcpy(metric->bounds, config->bounds ? config->bounds : usual_bounds,
           metric->bound_count * sizeof(double));
    return metric->name && metric->help ? 0 : -ENOMEM;
}

static int by_family(const void *a, const void *b)
{
    return strcmp(((const weft_metric *)a)->name, ((const weft_metric *)b)->name);
}

static int by_series(const void *a, const void *b)
{
    return by_family(a, b)
               ?: strcmp(((const weft_metric *)a)->labels, ((const weft_metric *)b)->labels);
}

/* After the rest of its name, or with no `kin`, at the end. */
static void link_in(weft_metric *metric, const weft_metric *kin)
{
    static weft_metric *last_family;
    _Atomic(weft_metric *) *link = &all_metrics;

    if (kin) {
        link = &kin->eldest->youngest->next;
        metric->eldest = kin->eldest;
    } else {
        if (last_family)
            link = &last_family->youngest->next;
        metric->eldest = last_family = metric;
    }
    metric->eldest->youngest = metric;
    metric->next = *link;
    *link = metric;
}

/* Stores `metric`, now in the list, or its twin that was there. */
static int enrol(weft_metric **out, weft_metric *metric)
{
    weft_metric *const *found = tfind(metric, &series_tree, by_family);
    const weft_metric *kin = found ? *found : NULL;

    if (kin && (kin->kind != metric->kind || kin->bound_count != metric->bound_count ||
                memcmp(kin->bounds, metric->bounds, kin->bound_count * sizeof(double)) != 0))
        return refuse(metric->name, "one of that name has another kind, or other bounds");
    if ((found = tfind(metric, &series_tree, by_series))) {
        *out = *found;
        return 0;
    }
    if (series_count == MAX_SERIES)
        return -ENOSPC;
    if (!tsearch(metric, &series_tree, by_series))
        return -ENOMEM;
    series_count++;
    metric->cell = cells_used;
    cells_used += metric->kind == WEFT_HISTOGRAM ? (uint32_t)metric->bound_count + 2 : 1;
    link_in(metric, kin);
    *out = metric;
    return 0;
}

int weft_metric_new_sized(weft_metric **out, const weft_metric_config *config, size_t config_size)
{
    config = IMPORT(weft_metric_config, config, config_size);

    const char *mistake = check(config);

    if (mistake)
        return refuse(config->name, mistake);

    const size_t bound_count = config->kind == WEFT_HISTOGRAM && !config->bounds
                                   ? COUNT_OF(usual_bounds)
                                   : config->bound_count;
    weft_metric *metric = calloc(1, sizeof *metric + bound_count * sizeof(double));

    if (!metric)
        return -ENOMEM;
    metric->bound_count = bound_count;

    int error = fill_in(metric, config);

    pthread_mutex_lock(&making);
    if (!error)
        error = enrol(out, metric);
    pthread_mutex_unlock(&making);
    if (error || *out != metric) {
        free(metric->name);
        free(metric->help);
        free(metric->labels);
        free(metric);
    }
    return error;
}
