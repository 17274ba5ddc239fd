/* One bad byte or number would make Prometheus refuse the whole page. */
#include "admin/exposition.h"

#include <inttypes.h>
#include <math.h>

/* How many bytes the first character has, or 0 if it is not UTF-8 (RFC 3629, section 4). */
static size_t character_size(const uint8_t *text)
{
    const uint8_t first = text[0];

    if (first < 0x80)
        return 1;

    const size_t size = first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
    const uint8_t least = first == 0xe0 ? 0xa0 : first == 0xf0 ? 0x90 : 0x80;
    const uint8_t most = first == 0xed ? 0x9f : first == 0xf4 ? 0x8f : 0xbf;

    if (first < 0xc2 || first > 0xf4 || text[1] < least || text[1] > most)
        return 0;
    for (size_t i = 2; i < size; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return size;
}

static void write_escaped(FILE *out, const char *text, bool quoted)
{
    for (size_t size; *text; text += MAX(size, 1)) {
        size = character_size((const uint8_t *)text);
        if (size == 0)
            fputs("\xef\xbf\xbd", out);
        else if (*text == '\n' || *text == '\\' || (*text == '"' && quoted))
            fprintf(out, "\\%c", *text == '\n' ? 'n' : *text);
        else
            fwrite(text, 1, size, out);
    }
}

/* The shorter of two forms that reads back as the same number. */
static void write_number(FILE *out, double value)
{
    char text[32];

    if (!isfinite(value))
        fputs(isnan(value) ? "NaN" : value > 0 ? "+Inf" : "-Inf", out);
    else if (fabs(value) < 0x1p63 && value == trunc(value))
        fprintf(out, "%" PRId64, (int64_t)value);
    else if (strtod(weft_format(text, sizeof text, "%.15g", value), NULL) == value)
        fputs(text, out);
    else
        fprintf(out, "%.17g", value);
}

void write_family(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP %s ", name);
    write_escaped(out, help, false);
    fprintf(out, "\n# TYPE %s %s\n", name, type);
}

void write_label(FILE *out, const char *name, const char *value)
{
    fprintf(out, "%s=\"", name);
    write_escaped(out, value, true);
    fputc('"', out);
}

static void write_part(FILE *out, const char *name, const char *suffix, const char *labels,
                       double value)
{
    fprintf(out, *labels ? "%s%s{%s} " : "%s%s%s ", name, suffix, labels);
    write_number(out, value);
    fputc('\n', out);
}

void write_sample(FILE *out, const char *name, const char *labels, double value)
{
    write_part(out, name, "", labels, value);
}

void write_histogram(FILE *out, const char *name, const char *labels, const double *bounds,
                     size_t bound_count, const double *counts, double sum)
{
    double total = 0;

    for (size_t i = 0; i <= bound_count; i++) {
        total += counts[i];
        fprintf(out, "%s_bucket{%s%sle=\"", name, labels, *labels ? "," : "");
        write_number(out, i < bound_count ? bounds[i] : INFINITY);
        fputs("\"} ", out);
        write_number(out, total);
        fputc('\n', out);
    }
    write_part(out, name, "_sum", labels, sum);
    write_part(out, name, "_count", labels, total);
}
