/* Runs one case, and prints its CPU time and memory for each item as a JSON object. */
#include <time.h>

#include "growth.h"

const char *any_port;
uint64_t count;
uint64_t items_a_round;

static const char *name;
static weft_time duration;
static weft_time began;
static uint64_t rounds;
static weft_time spent;
static long bytes;

void give_up(const char *condition)
{
    fprintf(stderr, "%s of %lu: this does not hold: %s\n", name, count, condition);
    abort();
}

void *allocate(size_t items, size_t size)
{
    void *memory = calloc(items, size);

    REQUIRE(memory);
    explicit_bzero(memory, items * size);
    return memory;
}

/* Of every thread, in the kernel too. */
static weft_time cpu_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * WEFT_SECOND + time.tv_nsec;
}

/* getrusage would give the parent's peak, if that is higher. */
static long peak_bytes(void)
{
    FILE *status = fopen("/proc/self/status", "re");
    char line[256] = "";

    REQUIRE(status);
    while (strncmp(line, "VmHWM:", strlen("VmHWM:")) != 0)
        REQUIRE(fgets(line, sizeof line, status));
    fclose(status);
    return strtol(line + strlen("VmHWM:"), NULL, 10) * 1024;
}

static const struct growth_case *find_case(void)
{
    const struct growth_case *const tables[] = {connection_cases, datagram_cases, http_cases,
                                                inspection_cases, work_cases,     NULL};

    for (const struct growth_case *const *table = tables; *table; table++)
        for (const struct growth_case *one = *table; one->name; one++)
            if (strcmp(one->name, name) == 0)
                return one;
    give_up("there is such a case");
}

/* The first round shows the memory. It also pays for touching that, so later ones show the time. */
static int start(void *arg)
{
    const struct growth_case *chosen = find_case();

    items_a_round = count;
    if (chosen->prepare)
        chosen->prepare();
    if (chosen->round) {
        const long before = peak_bytes();

        chosen->round();
        bytes = peak_bytes() - before;
    }
    began = cpu_time();
    for (; chosen->round && spent <= duration; rounds++) {
        chosen->round();
        spent = cpu_time() - began;
    }
    return 0;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"case", "CASE", NULL, "what to measure", weft_parse_text, &name, true},
        {"seconds", "TIME", NULL, "the least CPU time", weft_parse_duration, &duration, true},
        {"count", "COUNT", NULL, "how many items", weft_parse_count, &count, true},
        {"listen", "ADDRESS", "127.0.0.1:0", "where its servers are", weft_parse_address,
         &any_port},
        {0},
    };
    const int status = weft_run(
        argc, argv, &(weft_program){"What a feature costs for each item.", options, start});
    const double ns = rounds ? (double)spent / (double)rounds : (double)(cpu_time() - began);

    if (status == 0)
        printf("{\"ns_each\": %.2f, \"bytes_each\": %.2f}\n", ns / (double)items_a_round,
               (double)bytes / (double)items_a_round);
    return status;
}
