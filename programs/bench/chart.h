/* Line charts, as inline SVG for the page's style sheet. No text in one comes from a user. */
#pragma once

#include <stdio.h>

enum { MAX_POINTS = 512, MAX_LINES = 32 };

enum scale {
    LINEAR,      /* from 0 */
    LOGARITHMIC, /* values must be above 0 */
    NINES,       /* a value of 2 is shown as 99%, and 3 as 99.9% */
};

struct axis {
    const char *title;
    enum scale scale;
};

struct chart {
    const char *title;
    struct axis x;
    struct axis y;
    double warm_up; /* the x up to which it is shaded */
    unsigned line_count;
    struct line {
        char name[40]; /* for the legend, which a lone line does not get */
        unsigned first;
        unsigned count;
    } lines[MAX_LINES];
    unsigned point_count;
    struct point {
        double x;
        double y;
    } points[MAX_POINTS];
};

/* Later points belong to this line, in any order. Lines and points past the limits are left out. */
void chart_add_line(struct chart *chart, const char *name);
void chart_add_point(struct chart *chart, double x, double y);

/* Prints nothing for a chart with no point. */
void chart_print(struct chart *chart, FILE *page);
