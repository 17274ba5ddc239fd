/* The runtime's part of /metrics. A reactor does nothing for it, so a stalled one is seen too. */

#include "admin/exposition.h"
#include "inspect/stall.h"
#include "net/net.h"
#include "pool/pools.h"

/* The bits of nanoseconds that get a bucket: from about 1 µs to about 4 s. */
enum { FIRST_BIT = 9, BOUND_COUNT = 23 };

/* One reactor's figures. */
struct reading {
    char label[24];
    struct counters counters;
    struct durations busy_turns;
    struct durations queue_delays;
    struct replies replies;
    double busy_seconds;
    double cpu_seconds;
    double turn_seconds;
    double stalled;
    double stalls;
    double fibers;
    double connections;
    double memory;
    double cpu;
};

struct readings {
    unsigned count;
    struct reading of[];
};

struct described {
    const char *name;
    const char *help;
    size_t offset;
};

#define FIGURE(name, field, help)                                                                  \
    {                                                                                              \
        name, help, offsetof(struct reading, field)                                                \
    }
#define COUNTER(name) {#name, NULL, offsetof(struct counters, name)},

static const struct described figures[] = {
    FIGURE("weft_busy_seconds_total", busy_seconds, "Time in turns of the loop that found work."),
    FIGURE("weft_cpu_seconds_total", cpu_seconds, "The reactor's CPU time, with its spinning."),
    FIGURE("weft_turn_age_seconds", turn_seconds, "Time since it polled, or 0 while it sleeps."),
    FIGURE("weft_stalled", stalled, "Whether it has not polled for --stall."),
    FIGURE("weft_stalls_total", stalls, "Times that it has not polled for --stall."),
    FIGURE("weft_fibers", fibers, "Fibers that have not ended."),
    FIGURE("weft_connections", connections, "Connections, with those that are opening or closing."),
    FIGURE("weft_memory_used_bytes", memory, "What the reactor counts against --memory."),
    FIGURE("weft_reactor_cpu", cpu, "The CPU that it is pinned to, or -1."),
};

static const struct described counters[] = {FOR_EACH_COUNTER(COUNTER)};

/* These are reasons of weft_drops_total, and have no family of their own. */
static const struct described drops[] = {
    /* clang-format off */
    COUNTER(shed) COUNTER(connections_refused) COUNTER(accept_overflows)
    COUNTER(memory_evictions)
    COUNTER(udp_overflows) COUNTER(udp_send_errors) COUNTER(udp_no_port)
    COUNTER(frames_malformed) COUNTER(frames_bad_checksum) COUNTER(frames_not_ours)
    COUNTER(frames_unsupported) COUNTER(frames_unroutable) COUNTER(raw_overflows)
    COUNTER(reassembly_timeouts) COUNTER(reassembly_overflows) COUNTER(neighbor_overflows)
    COUNTER(handoff_overflows) COUNTER(tcp_reassembly_overflows) COUNTER(tcp_unacceptable)
    COUNTER(tcp_table_overflows) COUNTER(tcp_cookies_refused) COUNTER(relay_overflows)
    /* clang-format on */
};

static const struct described explained[] = {
    {"http_requests", "HTTP requests."},
    {"program_requests", "Requests that the program has counted with weft_count_requests."},
    {"accepted", "Connections accepted."},
    {"connected", "Connections made to other hosts."},
    {"bytes_received", "Payload received, by TCP and UDP."},
    {"bytes_sent", "Payload sent, by TCP and UDP."},
    {"frames_received", "Packets that a bypass driver has received."},
    {"frames_sent", "Packets that a bypass driver has sent."},
    {"tcp_retransmits", "Segments that Weft's own TCP has sent again."},
    {"handoffs", "Packets passed to the reactor that owns their flow."},
};

/*
 * The owner updates each word with a plain store, which on the supported machines is seen whole.
 * Making those atomic would only stop the compiler from adding in place.
 */
__attribute__((no_sanitize("thread"))) static void copy_words(void *to, const void *from,
                                                              size_t size)
{
    for (size_t i = 0; i < size / sizeof(uint64_t); i++)
        ((uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

static void read_reactor(struct reading *reading, const struct reactor *reactor, weft_time stall)
{
    const struct scheduler *scheduler = &reactor->scheduler;
    const struct counters *counts = &reading->counters;
    const weft_time now = weft_now();
    const weft_time turn_began = scheduler->slice.turn_began;
    const weft_time turn_age = MAX(now - turn_began, 0);
    size_t fibers;
    size_t memory;

    weft_format(reading->label, sizeof reading->label, "reactor=\"%u\"", reactor->id);
    copy_words(&reading->counters, &scheduler->counters, sizeof reading->counters);
    copy_words(&reading->busy_turns, &reactor->busy_turns, sizeof reading->busy_turns);
    copy_words(&reading->queue_delays, &scheduler->queue_delays, sizeof reading->queue_delays);
    copy_words(&reading->replies, &reactor->replies, sizeof reading->replies);
    copy_words(&fibers, &scheduler->live, sizeof fibers);
    copy_words(&memory, &reactor->net->memory.used, sizeof memory);
    reading->busy_seconds = time_to_seconds((weft_time)reading->busy_turns.total_ns);
    reading->cpu_seconds = time_to_seconds(clock_read(reactor->cpu_clock));
    reading->turn_seconds = time_to_seconds(turn_age);
    reading->stalled = stall > 0 && turn_age >= stall;
    reading->stalls = (double)stalls_count(reactor->id);
    reading->fibers = (double)fibers;
    reading->connections =
        (double)MAX((int64_t)(counts->connections_made - counts->connections_freed), 0);
    reading->memory = (double)memory;
    reading->cpu = reactor->cpu;
}

static void begin_family(FILE *out, const char *name, const char *help)
{
    write_family(out, name, strcmp(strrchr(name, '_'), "_total") ? "gauge" : "counter", help);
}

static void write_one(FILE *out, const char *name, const char *help, double value)
{
    begin_family(out, name, help);
    write_sample(out, name, "", value);
}

static void write_figures(FILE *out, const struct readings *readings)
{
    for (const struct described *row = figures; row < figures + COUNT_OF(figures); row++) {
        begin_family(out, row->name, row->help);
        for (const struct reading *at = readings->of; at < readings->of + readings->count; at++)
            write_sample(out, row->name, at->label,
                         *(const double *)((const char *)at + row->offset));
    }
}

static void write_durations(FILE *out, const struct readings *readings, struct described row)
{
    double bounds[BOUND_COUNT];

    for (int i = 0; i < BOUND_COUNT; i++)
        bounds[i] = time_to_seconds(INT64_C(2) << (FIRST_BIT + i));
    write_family(out, row.name, "histogram", row.help);
    for (const struct reading *at = readings->of; at < readings->of + readings->count; at++) {
        const struct durations *times = (const struct durations *)((const char *)at + row.offset);
        double counts[BOUND_COUNT + 1] = {0};

        for (int bit = 0; bit < (int)COUNT_OF(times->counts); bit++)
            counts[MIN(MAX(bit - FIRST_BIT, 0), BOUND_COUNT)] += (double)times->counts[bit];
        write_histogram(out, row.name, at->label, bounds, BOUND_COUNT, counts,
                        time_to_seconds((weft_time)times->total_ns));
    }
}

static const struct described *find(const struct described *table, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(table[i].name, name) == 0)
            return &table[i];
    return NULL;
}

static double count_at(const struct reading *reading, const struct described *counter)
{
    return (double)*(const uint64_t *)((const char *)&reading->counters + counter->offset);
}

static void write_counters(FILE *out, const struct readings *readings)
{
    const struct reading *end = readings->of + readings->count;
    char name[128];

    begin_family(out, "weft_drops_total", "Packets, connections and requests that were let go.");
    for (const struct reading *at = readings->of; at < end; at++)
        for (const struct described *row = drops; row < drops + COUNT_OF(drops); row++)
            write_sample(out, "weft_drops_total",
                         WEFT_TEXT("%s,reason=\"%s\"", at->label, row->name), count_at(at, row));
    for (const struct described *row = counters; row < counters + COUNT_OF(counters); row++) {
        const struct described *about = find(explained, COUNT_OF(explained), row->name);

        if (find(drops, COUNT_OF(drops), row->name))
            continue;
        begin_family(out, weft_format(name, sizeof name, "weft_%s_total", row->name),
                     about ? about->help : WEFT_TEXT("See %s in Weft's manual.", row->name));
        for (const struct reading *at = readings->of; at < end; at++)
            write_sample(out, name, at->label, count_at(at, row));
    }
}

static void write_replies(FILE *out, const struct readings *readings)
{
    static const char name[] = "weft_http_replies_total";

    begin_family(out, name, "HTTP replies, by the class of their status.");
    for (const struct reading *at = readings->of; at < readings->of + readings->count; at++)
        for (int i = 0; i < STATUS_CLASSES; i++)
            write_sample(out, name, WEFT_TEXT("%s,class=\"%dxx\"", at->label, i + 1),
                         (double)at->replies.by_class[i]);
    write_durations(
        out, readings,
        (struct described)FIGURE("weft_http_request_seconds", replies.times,
                                 "From a request's arrival to the end of its handler."));
}

enum { POOL_FIGURES = 7 };

static const struct described pool_figures[POOL_FIGURES] = {
    {"weft_pool_threads", "Threads that the pool has."},
    {"weft_pool_busy_threads", "Those that are running a task."},
    {"weft_pool_waiting_tasks", "Tasks that have not started."},
    {"weft_pool_tasks_total", "Tasks that have ended."},
    {"weft_pool_overflows_total", "Tasks that found the queue full."},
    {"weft_pool_steals_total", "Times that a thread took from another's run queue."},
    {"weft_pool_hand_overs_total", "Times that a blocked thread's run queue went to a spare."},
};

static double pool_figure(weft_pool *pool, size_t index)
{
    const weft_pool_stats stats = weft_pool_read(pool);
    uint64_t busy = 0;
    uint64_t ended = 0;

    for (unsigned i = 0; i < pool->config.max_threads; i++) {
        const uint64_t steps = pool->threads[i].steps;

        busy += steps % 2;
        ended += steps / 2;
    }
    return (double)(const uint64_t[POOL_FIGURES]){stats.threads,   busy,
                                                  stats.waiting,   ended,
                                                  stats.overflows, stats.steals,
                                                  stats.hand_overs}[index];
}

static void write_pools(FILE *out)
{
    for (size_t figure = 0; figure < POOL_FIGURES; figure++) {
        weft_pool *pool;

        begin_family(out, pool_figures[figure].name, pool_figures[figure].help);
        for (unsigned i = 0; (pool = pools_at(i)); i++) {
            /* Another may have taken its name. */
            if (pool->stopping)
                continue;
            fprintf(out, "%s{", pool_figures[figure].name);
            write_label(out, "pool", pool->name);
            fprintf(out, "} %.0f\n", pool_figure(pool, figure));
        }
    }
}

static void write_device(FILE *out, struct packet_device *device)
{
    static const char name[] = "weft_device_drops_total";
    weft_device state = {.link_up = true};
    uint64_t in_queues = 0;

    if (bypass_read_device(device, &state) < 0)
        return;
    for (size_t queue = 0; queue < COUNT_OF(state.drops.by_queue); queue++)
        in_queues += state.drops.by_queue[queue];
    write_one(out, "weft_device_up", "Whether the bypass device has a link.", state.link_up);
    begin_family(out, name, "What the bypass device has dropped. Reasons may overlap.");
    write_sample(out, name, "reason=\"missed\"", (double)state.drops.missed);
    write_sample(out, name, "reason=\"no_buffer\"", (double)state.drops.no_buffer);
    write_sample(out, name, "reason=\"receive_errors\"", (double)state.drops.receive_errors);
    write_sample(out, name, "reason=\"send_errors\"", (double)state.drops.send_errors);
    write_sample(out, name, "reason=\"queues\"", (double)in_queues);
}

/* The kernel keeps reserved hugepages out of the resident set, though they are as resident. */
static void write_memory(FILE *out, const struct admin_config *config)
{
    FILE *status = fopen("/proc/self/status", "re");
    char line[256];
    double ordinary_kib = 0;
    double huge_kib = 0;

    write_one(out, "weft_memory_budget_bytes", "The value of --memory.",
              (double)config->group->memory.limit);
    write_one(out, "weft_memory_shared_bytes", "Shared buffers that count against --memory.",
              (double)config->group->memory.shared);
    if (!status)
        return;
    while (fgets(line, sizeof line, status)) {
        char *value = line;
        const char *name = strsep(&value, ":");

        if (strcmp(name, "VmRSS") == 0)
            ordinary_kib = strtod(value, NULL);
        else if (strcmp(name, "HugetlbPages") == 0)
            huge_kib = strtod(value, NULL);
    }
    fclose(status);
    write_one(out, "process_resident_memory_bytes", "Resident memory, with hugepages.",
              (ordinary_kib + huge_kib) * KIB);
    write_one(out, "weft_hugepage_bytes", "The part of that on reserved hugepages.",
              huge_kib * KIB);
}

static void write_process(FILE *out, const struct admin_config *config)
{
    begin_family(out, "weft_info", "What is running.");
    fputs("weft_info{", out);
    write_label(out, "program", program_invocation_short_name);
    fprintf(out, ",driver=\"%s\",version=\"" WEFT_VERSION "\"} 1\n", config->driver);
    write_one(out, "weft_ready", "Whether /readyz passes.", config->is_ready());
    write_one(out, "weft_log_drops_total", "Lines of the log that were lost.",
              (double)weft_log_drops());
    write_one(out, "process_start_time_seconds", "When the runtime started, since the epoch.",
              time_to_seconds(config->started_at));
    write_one(out, "process_cpu_seconds_total", "CPU time of all threads.",
              time_to_seconds(clock_read(CLOCK_PROCESS_CPUTIME_ID)));
    write_memory(out, config);
}

int write_runtime_metrics(FILE *out, const struct admin_config *config)
{
    const unsigned count = config->group->count;
    struct readings *readings = malloc(sizeof *readings + count * sizeof *readings->of);

    if (!readings)
        return -ENOMEM;
    readings->count = count;
    for (unsigned id = 0; id < count; id++)
        read_reactor(&readings->of[id], config->group->reactors[id], config->stall);
    write_process(out, config);
    write_figures(out, readings);
    write_durations(out, readings,
                    (struct described)FIGURE("weft_loop_latency_seconds", busy_turns,
                                             "From a poll that found work to the next poll."));
    write_durations(
        out, readings,
        (struct described)FIGURE("weft_queue_delay_seconds", queue_delays,
                                 "Samples of how long the oldest ready work had waited."));
    write_replies(out, readings);
    write_counters(out, readings);
    write_pools(out);
    if (config->bypass)
        write_device(out, config->bypass->device);
    free(readings);
    return 0;
}
