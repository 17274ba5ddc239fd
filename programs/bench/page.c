/* The page's frame, its warnings and its tables. */
#include "page.h"

#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>\n"
    "<meta http-equiv='Content-Security-Policy' "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<style>\n"
    ":root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }\n"
    "body { max-width: 66rem; margin: 1.5rem auto; padding: 0 1rem }\n"
    "h1 { font-size: 1.5rem; overflow-wrap: anywhere }\n"
    "h2 { font-size: 1.05rem; margin: 0 0 .4rem }\n"
    "main { display: grid; gap: 1.5rem 2.5rem;\n"
    "  grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)) }\n"
    "figure { margin: 0 }\n"
    ".wide { grid-column: 1 / -1; overflow-x: auto }\n"
    ".warning { padding: .6rem .9rem; border-left: 4px solid #d97706; background: #d9770622;\n"
    "  overflow-wrap: anywhere }\n"
    ".headline { display: flex; flex-wrap: wrap; gap: .5rem 3rem; margin: 1rem 0 1.5rem }\n"
    ".headline b { display: block; font-size: 1.6rem }\n"
    "table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }\n"
    "th, td { padding: .15rem .5rem; border-bottom: 1px solid #8883; text-align: right }\n"
    ".figures th, .setup th { text-align: left; font-weight: normal; white-space: pre;\n"
    "  vertical-align: top }\n"
    ".setup td { text-align: left; overflow-wrap: anywhere }\n"
    "svg text { font-size: 12px; fill: currentColor; text-anchor: middle }\n"
    "svg .y { text-anchor: end } svg .start { text-anchor: start }\n"
    ".grid { stroke: #8884 } .shade { fill: #8882 }\n"
    "polyline { fill: none; stroke: currentColor; stroke-width: 2; stroke-linejoin: round }\n"
    "circle { fill: currentColor }\n"
    "figcaption { text-align: center; font-size: .85rem }\n"
    "figcaption span { white-space: nowrap; margin: 0 .4rem }\n"
    "figcaption i { display: inline-block; width: 1rem; margin-right: .3rem;\n"
    "  border-top: 3px solid; vertical-align: middle }\n"
    ".c0 { color: #2b7bd6 } .c1 { color: #e07b00 } .c2 { color: #1a9c6b } .c3 { color: #d6455d }\n"
    ".c4 { color: #9061d9 } .c5 { color: #17a2b8 } .c6 { color: #a08a1e } .c7 { color: #888 }\n"
    "</style>\n";

void page_print_text(FILE *page, const char *text)
{
    for (; *text; text++) {
        if (strchr("&<>\"'", *text))
            fprintf(page, "&#%d;", *text);
        else if ((unsigned char)*text < ' ')
            fprintf(page, "&#%d;", 0x2400 + *text); /* Unicode's picture of a control character */
        else
            fputc(*text, page);
    }
}

static void print_title(FILE *page, const char *element, const struct load *load)
{
    fprintf(page, "<%s>weft-bench %s ", element, load->mode->name);
    page_print_text(page, load->address);
    fprintf(page, "</%s>\n", element);
}

/* With a comma between thousands. */
static void print_number(FILE *page, const struct figure *figure)
{
    const char *text = WEFT_TEXT("%.*f", figure->decimals, figure->value);

    for (size_t digits = strspn(text, "0123456789"); digits > 0; digits--)
        fprintf(page, "%c%s", *text++, digits > 1 && digits % 3 == 1 ? "," : "");
    fputs(text, page);
}

static void print_warnings(FILE *page)
{
    if (result.generator_limited)
        fputs("<p class='warning'><b>The generator was the limit.</b> What it tested may be faster "
              "than these figures show. Give weft-bench more CPUs, which nothing else uses.</p>\n",
              page);
    if (result_value(NULL, 0, "noisy") > 0)
        fputs("<p class='warning'><b>The machine was too noisy.</b> A result may be over 2% "
              "off.</p>\n",
              page);
    if (result_value(NULL, 0, "errors") > 0) {
        fputs("<p class='warning'><b>There were errors.</b> ", page);
        if (*result.first_failure)
            fputs("The first: ", page);
        page_print_text(page, *result.first_failure ? result.first_failure : "Frames were lost");
        fputs(".</p>\n", page);
    }
}

static void print_headline(FILE *page)
{
    static const struct {
        const char *key;
        const char *label; /* NULL for its own */
    } shown[] = {
        {"rate"}, {"mbit_s"}, {"p50_us", "Median latency, us"}, {"p99_us", "p99 latency, us"}};

    fputs("<div class='headline'>\n", page);
    for (size_t i = 0; i < sizeof shown / sizeof *shown; i++) {
        const struct figure *figure = result_find(NULL, 0, shown[i].key);

        if (!figure || figure->value == 0)
            continue;
        fputs("<div><b>", page);
        print_number(page, figure);
        fprintf(page, "</b>%s</div>\n", shown[i].label ?: figure->label);
    }
    fputs("</div>\n", page);
}

static void print_figures(FILE *page)
{
    fputs("<section><h2>Figures</h2><table class='figures'>\n", page);
    for (unsigned i = 0; i < result.figure_count; i++) {
        const struct figure *figure = &result.figures[i];

        if (figure->table || !*figure->label)
            continue;
        fprintf(page, "<tr><th>%s<td>", figure->label);
        print_number(page, figure);
        fputs("\n", page);
    }
    fputs("</table></section>\n", page);
}

static bool is_in(const struct figure *figure, const char *table)
{
    return figure->table && strcmp(figure->table, table) == 0 && *figure->label;
}

static void print_table(FILE *page, const char *table, const char *title)
{
    const struct figure *const end = result.figures + result.figure_count;
    const struct figure *first = result.figures;
    unsigned rows = 0;

    while (first < end && !is_in(first, table))
        first++;
    if (first == end)
        return;
    fprintf(page, "<section class='wide'><h2>%s</h2><table>\n<tr>", title);
    for (const struct figure *figure = first; figure < end; figure++)
        if (is_in(figure, table) && figure->row == 0)
            fprintf(page, "<th>%s", figure->label);
    for (const struct figure *figure = first; figure < end; figure++) {
        if (!is_in(figure, table))
            continue;
        fputs(figure->row == rows ? "\n<tr><td>" : "<td>", page);
        rows = figure->row + 1;
        print_number(page, figure);
    }
    fputs("\n</table></section>\n", page);
}

static void print_page(FILE *page, const struct load *load)
{
    fputs(head, page);
    print_title(page, "title", load);
    print_title(page, "h1", load);
    print_warnings(page);
    print_headline(page);
    fputs("<main>\n", page);
    print_table(page, "sweep", "RFC 2544, by frame size");
    page_print_charts(page, load);
    print_figures(page);
    page_print_setup(page, load);
    print_table(page, "search", "Trials");
    print_table(page, "frame_loss", "Frame loss, by size and rate");
    fputs("</main></html>\n", page);
}

static bool cannot_write(const char *path, int cause)
{
    weft_log(WEFT_ERROR, WEFT_TEXT("cannot write %s: %s", path, strerror(cause)), "fix",
             "give --report a file in a directory that this user may write to");
    return false;
}

bool page_can_be_written(const char *path)
{
    char copy[PATH_MAX];
    struct stat status;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return cannot_write(path, EISDIR);
    if (eaccess(path, W_OK) == 0)
        return true;
    if (errno != ENOENT || !*path)
        return cannot_write(path, errno);
    weft_format(copy, sizeof copy, "%s", path);
    return eaccess(dirname(copy), W_OK | X_OK) == 0 || cannot_write(path, errno);
}

bool page_write(const struct load *load)
{
    FILE *page = fopen(load->page_file, "we");

    if (!page)
        return cannot_write(load->page_file, errno);
    print_page(page, load);

    const bool failed = ferror(page);

    return (fclose(page) == 0 && !failed) || cannot_write(load->page_file, errno);
}
