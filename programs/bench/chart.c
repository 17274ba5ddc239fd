/* Scales, ticks and lines. */
#include "chart.h"

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>
#include <weft/log.h>

/* The plot's edges within the picture. */
enum { WIDTH = 480, HEIGHT = 270, LEFT = 62, RIGHT = 456, TOP = 12, BOTTOM = 226 };
enum { COLOURS = 8, MOST_STEPS = 6, MOST_DOTS = 20 };

/* From values to positions. On a logarithmic axis, its numbers are exponents. */
struct ruler {
    enum scale scale;
    double low;
    double step;
    int steps;
    double from;
    double to;
};

void chart_add_line(struct chart *chart, const char *name)
{
    if (chart->line_count == MAX_LINES)
        return;

    struct line *line = &chart->lines[chart->line_count++];

    *line = (struct line){.first = chart->point_count};
    weft_format(line->name, sizeof line->name, "%s", name);
}

void chart_add_point(struct chart *chart, double x, double y)
{
    if (chart->point_count == MAX_POINTS || !isfinite(x) || !isfinite(y) ||
        (chart->y.scale == LOGARITHMIC && y <= 0))
        return;
    chart->points[chart->point_count++] = (struct point){x, y};
    chart->lines[chart->line_count - 1].count++;
}

/* The least of 1, 2 and 5 times a power of ten that is at least `least`. */
static double round_step(double least)
{
    const double power = pow(10, floor(log10(least)));

    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static struct ruler make_ruler(enum scale scale, double least, double most, double from, double to)
{
    struct ruler ruler = {scale, .step = 1, .from = from, .to = to};

    if (scale == LOGARITHMIC) {
        ruler.low = floor(log10(least));
        most = log10(most);
    } else if (scale == LINEAR && most > 0) {
        ruler.step = round_step(most / MOST_STEPS);
    }
    ruler.steps = MAX((int)ceil((most - ruler.low) / ruler.step), 1);
    return ruler;
}

static double tick_position(const struct ruler *ruler, double tick)
{
    return ruler->from + (ruler->to - ruler->from) * tick / ruler->steps;
}

static double position(const struct ruler *ruler, double value)
{
    const double along = ruler->scale == LOGARITHMIC ? log10(value) : value;

    return tick_position(ruler, (along - ruler->low) / ruler->step);
}

static void print_tick(FILE *page, const struct ruler *ruler, int tick)
{
    static const char *const prefixes[] = {"", "k", "M", "G"};
    const double along = ruler->low + tick * ruler->step;
    double value = ruler->scale == LOGARITHMIC ? pow(10, along) : along;
    size_t prefix = 0;

    for (; value >= 1000 && prefix < 3 && (prefix > 0 || ruler->step >= 1000 || value >= 1e4);
         prefix++)
        value /= 1000;
    if (ruler->scale == NINES)
        fprintf(page, "%.*f%%", MAX(tick - 2, 0), 100 - 100 * pow(10, -along));
    else
        fprintf(page, "%g%s", value, prefixes[prefix]);
    fputs("</text>\n", page);
}

static void print_axes(FILE *page, const struct chart *chart, const struct ruler *x,
                       const struct ruler *y)
{
    for (int tick = 0; tick <= x->steps; tick++) {
        const double at = tick_position(x, tick);

        fprintf(page, "<path class='grid' d='M%.1f %dV%d'/><text x='%.1f' y='%d'>", at, TOP, BOTTOM,
                at, BOTTOM + 16);
        print_tick(page, x, tick);
    }
    for (int tick = 0; tick <= y->steps; tick++) {
        const double at = tick_position(y, tick);

        fprintf(page, "<path class='grid' d='M%d %.1fH%d'/><text class='y' x='%d' y='%.1f'>", LEFT,
                at, RIGHT, LEFT - 6, at + 4);
        print_tick(page, y, tick);
    }
    fprintf(page, "<text x='%d' y='%d'>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 6,
            chart->x.title);
    fprintf(page, "<text transform='translate(12 %d) rotate(-90)'>%s</text>\n", (TOP + BOTTOM) / 2,
            chart->y.title);
}

static int by_x(const void *a, const void *b)
{
    const double left = ((const struct point *)a)->x;
    const double right = ((const struct point *)b)->x;

    return (left > right) - (left < right);
}

static void print_line(FILE *page, struct chart *chart, unsigned index, const struct ruler *x,
                       const struct ruler *y)
{
    const struct line *line = &chart->lines[index];
    struct point *points = chart->points + line->first;

    qsort(points, line->count, sizeof *points, by_x);
    fprintf(page, "<g class='c%u'><polyline points='", index % COLOURS);
    for (unsigned i = 0; i < line->count; i++)
        fprintf(page, "%.1f,%.1f ", position(x, points[i].x), position(y, points[i].y));
    fputs("'/>\n", page);
    for (unsigned i = 0; i < line->count && line->count <= MOST_DOTS; i++)
        fprintf(page, "<circle cx='%.1f' cy='%.1f' r='3'><title>%.10g</title></circle>\n",
                position(x, points[i].x), position(y, points[i].y), round(100 * points[i].y) / 100);
    fputs("</g>\n", page);
}

static void print_plot(FILE *page, struct chart *chart)
{
    struct point least = chart->points[0];
    struct point most = least;

    for (unsigned i = 1; i < chart->point_count; i++) {
        least = (struct point){MIN(least.x, chart->points[i].x), MIN(least.y, chart->points[i].y)};
        most = (struct point){MAX(most.x, chart->points[i].x), MAX(most.y, chart->points[i].y)};
    }

    const struct ruler x = make_ruler(chart->x.scale, least.x, most.x, LEFT, RIGHT);
    const struct ruler y = make_ruler(chart->y.scale, least.y, most.y, BOTTOM, TOP);

    if (chart->warm_up > 0)
        fprintf(page,
                "<path class='shade' d='M%d %dH%.1fV%dH%d'/>"
                "<text class='start' x='%d' y='%d'>warm-up</text>\n",
                LEFT, TOP, MIN(position(&x, chart->warm_up), RIGHT), BOTTOM, LEFT, LEFT + 4,
                BOTTOM - 6);
    print_axes(page, chart, &x, &y);
    for (unsigned i = 0; i < chart->line_count; i++)
        print_line(page, chart, i, &x, &y);
}

void chart_print(struct chart *chart, FILE *page)
{
    if (chart->point_count == 0)
        return;
    fprintf(page, "<figure><h2>%s</h2>\n<svg role='img' aria-label='%s' viewBox='0 0 %d %d'>\n",
            chart->title, chart->title, WIDTH, HEIGHT);
    print_plot(page, chart);
    fputs("</svg><figcaption>", page);
    for (unsigned i = 0; i < chart->line_count && chart->line_count > 1; i++)
        fprintf(page, "<span><i class='c%u'></i>%s</span> ", i % COLOURS, chart->lines[i].name);
    fputs("</figcaption></figure>\n", page);
}
