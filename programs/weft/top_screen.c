/* The screen of `weft top`: a heading, a row for each core, and graphs in what room is left. */
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <weft/log.h>

#include "top.h"

enum { CALM = 1, WARM, HOT, PLAIN_GRAPH };

enum {
    TITLES_LINE = 2,
    FIRST_CORE_LINE = 4,
    LEAST_TRAIL = 9, /* a row's own graph, with the space before it */
    LEAST_GRAPH = 3,
    TALLEST_GRAPH = 12,
    AXIS_WIDTH = 7,
    EIGHTHS = 8,
};

static SCREEN *screen;
static const char *const *levels;
static int first_shown;

bool screen_open(void)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    static const char *const letters[] = {" ", "_", ".", ".", ":", ":", "=", "=", "#"};
    const char *no_colour = getenv("NO_COLOR");

    setlocale(LC_CTYPE, "");
    levels = strcmp(nl_langinfo(CODESET), "UTF-8") == 0 ? blocks : letters;
    screen = newterm(NULL, stdout, stdin);
    if (!screen)
        return false;
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    if ((no_colour && *no_colour) || start_color() == ERR)
        return true;
    use_default_colors();
    init_pair(CALM, COLOR_GREEN, -1);
    init_pair(WARM, COLOR_YELLOW, -1);
    init_pair(HOT, COLOR_RED, -1);
    init_pair(PLAIN_GRAPH, COLOR_CYAN, -1);
    return true;
}

void screen_close(void)
{
    endwin();
    delscreen(screen);
}

/* ASCII, which is cut at the edge and never wraps. */
static void put(int y, int x, attr_t look, const char *text)
{
    attrset(look);
    if (x < COLS)
        mvaddnstr(y, x, text, COLS - x);
}

static attr_t look_of_load(double busy)
{
    return COLOR_PAIR(busy >= 0.9 ? HOT : busy >= 0.7 ? WARM : CALM);
}

static attr_t look_of_cell(const struct column *column, const struct row *row)
{
    const double value = row->figures[column->figure];

    if (column->figure == BUSY)
        return row->figures[STALLED] > 0 ? COLOR_PAIR(HOT) | A_REVERSE : look_of_load(value);
    if (column->figure == DROPS || column->figure == STALLS || column->figure == RETRANSMITS)
        return value > 0 ? COLOR_PAIR(WARM) : A_NORMAL;
    return A_NORMAL;
}

struct graph {
    const float *history;
    double peak;
    bool is_load;
    int bottom;
    int height;
    int left; /* it reaches to the right edge, where the present is */
};

static int span_of_graph(const struct top *top, int left)
{
    return MAX(MIN(COLS - left, (int)MIN(top->ticks, HISTORY)), 0);
}

static void draw_graph(const struct top *top, struct graph graph)
{
    for (int age = 1; age <= span_of_graph(top, graph.left); age++) {
        const double value = graph.history[HISTORY - age];
        /* Even nothing has the lowest mark, so that it differs from no reading. */
        int eighths = MAX((int)lround(value / graph.peak * graph.height * EIGHTHS), 1);

        attrset(graph.is_load ? look_of_load(value) : COLOR_PAIR(PLAIN_GRAPH));
        for (int y = graph.bottom; eighths > 0; y--, eighths -= EIGHTHS)
            mvaddstr(y, COLS - age, levels[MIN(eighths, EIGHTHS)]);
    }
}

static int table_width(const struct top *top, int ranks)
{
    int width = NAME_WIDTH;

    for (const struct column *column = columns; column->title; column++)
        width += column_is_shown(top, column, ranks) ? column->width : 0;
    return width;
}

static void draw_row(const struct top *top, int y, int ranks, const char *name,
                     const struct row *row)
{
    const attr_t weight = row == &top->all ? A_BOLD : A_NORMAL;
    int x = NAME_WIDTH;
    char text[CELL_SIZE];

    put(y, 0, weight, WEFT_TEXT("%*s", NAME_WIDTH, name));
    for (const struct column *column = columns; column->title; column++) {
        if (!column_is_shown(top, column, ranks))
            continue;

        const char *cell = format_cell(text, column, row);

        x += column->width;
        put(y, x - (int)strlen(cell), weight | look_of_cell(column, row), cell);
    }
    draw_graph(top, (struct graph){row->busy, 1, true, y, 1, x + 1});
}

static void draw_titles(const struct top *top, int ranks)
{
    int x = NAME_WIDTH;

    mvhline(TITLES_LINE, 0, ' ' | A_REVERSE, COLS);
    put(TITLES_LINE, 0, A_REVERSE, "CORE");
    for (const struct column *column = columns; column->title; column++) {
        if (column_is_shown(top, column, ranks)) {
            put(TITLES_LINE, x, A_REVERSE, WEFT_TEXT("%*s", column->width, column->title));
            x += column->width;
        }
    }
    if (COLS - x >= LEAST_TRAIL)
        put(TITLES_LINE, COLS - (int)strlen("HISTORY"), A_REVERSE, "HISTORY");
}

/* Its title is on line `y`, and `height` lines follow. */
static void draw_panel(const struct top *top, int y, int height, bool is_load)
{
    const float *history = is_load ? top->all.busy : top->all.requests;
    const char *(*format)(char *, double) = is_load ? format_percent : format_count;
    double peak = 1;
    char text[CELL_SIZE];

    for (int age = 1; age <= span_of_graph(top, AXIS_WIDTH); age++)
        peak = fmax(peak, history[HISTORY - age]);
    put(y, AXIS_WIDTH, A_BOLD, is_load ? "Busy, all cores" : "Requests a second");
    put(y + 1, 0, A_DIM, WEFT_TEXT("%*s", AXIS_WIDTH - 1, format(text, peak)));
    put(y + height, 0, A_DIM, WEFT_TEXT("%*s", AXIS_WIDTH - 1, "0"));
    draw_graph(top, (struct graph){history, peak, is_load, y + height, height, AXIS_WIDTH});
}

/* Each takes a blank line and a title too. */
static void draw_panels(const struct top *top, int y, int room)
{
    const int count = MIN(room / (LEAST_GRAPH + 2), 2);

    for (int i = 0; i < count; i++) {
        const int height = MIN(room / count - 2, TALLEST_GRAPH);

        draw_panel(top, y + 1 + i * (height + 2), height, i == 1);
    }
}

static int rows_that_fit(void)
{
    return MAX(LINES - FIRST_CORE_LINE - 1, 1);
}

static void draw(const struct top *top)
{
    const int count = (int)top->now.core_count;
    const int shown = MIN(count, rows_that_fit());
    int ranks = RANKS;
    char line[1024];

    while (ranks > 2 && table_width(top, ranks) + LEAST_TRAIL > COLS)
        ranks--;
    first_shown = MAX(MIN(first_shown, count - shown), 0);
    erase();
    put(0, 0, A_BOLD, format_heading(line, sizeof line, top));
    if (*top->trouble)
        put(1, 0, COLOR_PAIR(HOT) | A_BOLD, top->trouble);
    else
        put(1, 0, A_NORMAL, format_pools(line, sizeof line, top));
    draw_titles(top, ranks);
    draw_row(top, TITLES_LINE + 1, ranks, "all", &top->all);
    for (int id = first_shown; id < first_shown + shown; id++)
        draw_row(top, FIRST_CORE_LINE + id - first_shown, ranks, WEFT_TEXT("%d", id),
                 &top->rows[id]);
    draw_panels(top, FIRST_CORE_LINE + shown, rows_that_fit() - shown);
    if (LINES > FIRST_CORE_LINE + shown)
        put(LINES - 1, 0, A_DIM,
            shown < count ? WEFT_TEXT("q quits. Arrows scroll: cores %d to %d of %d", first_shown,
                                      first_shown + shown - 1, count)
                          : "q quits. LOOP and QUEUE are 99th percentiles");
    refresh();
}

/* Returns false to quit. */
static bool follow_keys(void)
{
    for (int key; (key = getch()) != ERR;) {
        if (key == 'q' || key == 'Q')
            return false;
        first_shown += (key == KEY_DOWN || key == 'j') - (key == KEY_UP || key == 'k');
        first_shown += ((key == KEY_NPAGE) - (key == KEY_PPAGE)) * rows_that_fit();
    }
    return true;
}

bool screen_show(const struct top *top, weft_time deadline)
{
    while (follow_keys()) {
        struct pollfd keys = {STDIN_FILENO, POLLIN};
        const weft_time left = deadline - weft_now();

        draw(top);
        if (left <= 0)
            return true;
        /* A change of size interrupts it. */
        poll(&keys, 1, (int)howmany(left, WEFT_MILLISECOND));
        if (keys.revents & ~POLLIN)
            break;
    }
    return false;
}
