/* Prometheus's text format, version 0.0.4. Numbers need the "C" locale. */
#pragma once

#include "admin/admin.h"

/* runtime_metrics.c. It reads the reactors' memory, and asks nothing of them. 0 or -ENOMEM. */
int write_runtime_metrics(FILE *out, const struct admin_config *config);

/* metric.c */
void write_program_metrics(FILE *out);

/* The rest are in exposition.c. `labels` is what goes between the braces, and may be empty. */

void write_family(FILE *out, const char *name, const char *type, const char *help);

/* name="value", for any value. What is not UTF-8 becomes U+FFFD. */
void write_label(FILE *out, const char *name, const char *value);

void write_sample(FILE *out, const char *name, const char *labels, double value);

/* `counts` are not cumulative, and have one more for what is past the last bound. */
void write_histogram(FILE *out, const char *name, const char *labels, const double *bounds,
                     size_t bound_count, const double *counts, double sum);
