/* The HTML page of --report, made from `result`. It has no script, and refers to no other file. */
#pragma once

#include <stdio.h>

#include "result.h"

/* page.c. Both log the cause before they return false. */

/* For a check before the run, which leaves the file as it is. */
bool page_can_be_written(const char *path);
bool page_write(const struct load *load);

/* Prints any text so that a browser shows it and does nothing else. */
void page_print_text(FILE *page, const char *text);

/* page_charts.c */

void page_print_charts(FILE *page, const struct load *load);

/* page_setup.c */

void page_print_setup(FILE *page, const struct load *load);
