/* Collecting findings, and printing them. */
#include <ctype.h>
#include <string.h>

#include "doctor.h"

/* A device's name must not start a line of its own, or steer the terminal. */
static void format_line(char *line, size_t size, const char *format, va_list arguments)
{
    vsnprintf(line, size, format, arguments);
    for (; *line; line++)
        if (iscntrl((unsigned char)*line))
            *line = '?';
}

void report(struct exam *exam, enum severity severity, const char *format, ...)
{
    va_list arguments;

    /* With no room left, the last place goes to the latest, and keeps the worst verdict. */
    exam->count = MIN(exam->count + 1, MAX_FINDINGS);

    struct finding *finding = &exam->findings[exam->count - 1];

    finding->severity = MAX(finding->severity, severity);
    finding->fixes[0] = '\0';
    va_start(arguments, format);
    format_line(finding->cause, sizeof finding->cause, format, arguments);
    va_end(arguments);
}

void suggest(struct exam *exam, enum place place, const char *format, ...)
{
    static const char *const labels[] = {"fix:", "as root:", "option:", "docker:", "systemd:"};
    struct finding *finding = &exam->findings[exam->count - 1];
    const size_t used = strlen(finding->fixes);
    char line[512];
    va_list arguments;

    va_start(arguments, format);
    format_line(line, sizeof line, format, arguments);
    va_end(arguments);
    snprintf(finding->fixes + used, sizeof finding->fixes - used, "    %-9s%s\n", labels[place],
             line);
}

void report_problem(struct exam *exam, enum severity severity, const struct problem *problem)
{
    report(exam, severity, "%s", problem->cause);
    if (problem->fix)
        suggest(exam, ADVICE, "%s", problem->fix);
}

bool exam_passed(const struct exam *exam)
{
    for (unsigned i = 0; i < exam->count; i++)
        if (exam->findings[i].severity == PROBLEM)
            return false;
    return true;
}

static bool is_among(const struct finding *finding, const struct exam *exams, size_t count)
{
    for (const struct exam *exam = exams; exam < exams + count; exam++)
        for (unsigned i = 0; i < exam->count; i++)
            if (!strcmp(exam->findings[i].cause, finding->cause) &&
                !strcmp(exam->findings[i].fixes, finding->fixes))
                return true;
    return false;
}

void exam_print(const struct exam *exam, const struct exam *earlier, size_t earlier_count)
{
    static const char *const labels[] = {"note", "warning", "problem"};

    for (int severity = PROBLEM; severity >= NOTE; severity--) {
        for (unsigned i = 0; i < exam->count; i++) {
            const struct finding *finding = &exam->findings[i];

            if ((int)finding->severity != severity)
                continue;

            const bool repeated = finding->fixes[0] && is_among(finding, earlier, earlier_count);

            printf("  %s: %s%s\n%s", labels[severity], finding->cause,
                   repeated ? " (see above)" : "", repeated ? "" : finding->fixes);
        }
    }
}

const char *shell_quote(char *word, size_t size, const char *text)
{
    static const char escaped_quote[] = "'\\''";
    size_t plain = 0;
    size_t used = 0;

    while (text[plain] && (isalnum((unsigned char)text[plain]) || strchr("_-.,:=/", text[plain])))
        plain++;
    if (plain > 0 && !text[plain])
        return weft_format(word, size, "%s", text);
    word[used++] = '\'';
    for (; *text && used + sizeof escaped_quote + 1 <= size; text++) {
        if (*text == '\'')
            used = (size_t)(stpcpy(word + used, escaped_quote) - word);
        else
            word[used++] = *text;
    }
    memcpy(word + used, "'", 2);
    return word;
}
