/* The page's account of the run: the command, its settings and the machine. */
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>
#include <weft/version.h>

#include "page.h"

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

/* A page is passed around, so it leaves out the value of a field that may be a credential. */
static bool is_secret(const char *field)
{
    static const char *const parts[] = {"auth", "cookie", "key", "pass", "secret", "token", NULL};
    const char *colon = strchr(field, ':');

    for (const char *const *part = parts; colon && *part; part++) {
        const char *found = strcasestr(field, *part);

        if (found && found < colon)
            return true;
    }
    return false;
}

/* As a shell would take it. */
static void print_word(FILE *page, const char *word, bool is_field)
{
    const bool hides = is_field && is_secret(word);
    const char *quote = !hides && *word && word[strspn(word, PLAIN)] == '\0' ? "" : "'";
    const size_t size = hides ? strcspn(word, ":") : strlen(word);

    fputs(quote, page);
    for (size_t i = 0; i < size; i++)
        page_print_text(page, word[i] == '\'' ? "'\\''" : (const char[]){word[i], '\0'});
    fprintf(page, "%s%s", hides ? ": (hidden)" : "", quote);
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

static void print_command(FILE *page, char **arguments)
{
    fputs("<tr><th>Command<td><code>", page);
    for (char **setting = environ; *setting; setting++) {
        const char *equals = strchr(*setting, '=');

        if (!starts_with(*setting, "WEFT_") || !equals)
            continue;
        page_print_text(page, WEFT_TEXT("%.*s", (int)(equals + 1 - *setting), *setting));
        print_word(page, equals + 1, starts_with(*setting, "WEFT_HEADER="));
        fputs(" ", page);
    }
    fputs("weft-bench", page);
    for (char **word = arguments + 1; *word; word++) {
        fputs(" ", page);
        print_word(page, *word,
                   starts_with(word[-1], "--header") || starts_with(*word, "--header="));
    }
    fputs("</code>\n", page);
}

static void print_row(FILE *page, const char *name, const char *value)
{
    fprintf(page, "<tr><th>%s<td>", name);
    page_print_text(page, value);
    fputs("\n", page);
}

/* Some architectures give no name. */
static void print_processor(FILE *page)
{
    FILE *info = fopen("/proc/cpuinfo", "re");
    char line[256];

    if (!info)
        return;
    while (fgets(line, sizeof line, info)) {
        if (starts_with(line, "model name") && strstr(line, ": ")) {
            line[strcspn(line, "\n")] = '\0';
            print_row(page, "CPU", strstr(line, ": ") + 2);
            break;
        }
    }
    fclose(info);
}

void page_print_setup(FILE *page, const struct load *load)
{
    const time_t now = time(NULL);
    struct utsname system = {0};
    char date[32];

    strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S UTC", gmtime_r(&now, &(struct tm){0}));
    uname(&system);
    fputs("<section><h2>Set-up</h2><table class='setup'>\n", page);
    print_command(page, load->arguments);
    if (result_find(NULL, 0, "connections"))
        print_row(page, "Connections", WEFT_TEXT("%.0f", (double)load->connections));
    print_row(page, "Reactors", WEFT_TEXT("%u", weft_reactor_count()));
    print_row(page, "Host", system.nodename);
    print_processor(page);
    print_row(page, "Kernel",
              WEFT_TEXT("%s %s, %s", system.sysname, system.release, system.machine));
    print_row(page, "Weft", WEFT_VERSION);
    print_row(page, "Finished", date);
    fputs("</table></section>\n", page);
}
