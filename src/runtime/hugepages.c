/* The verdict on hugepages, and what is said when they run out. */
#include "runtime/hugepages.h"

#include <stdatomic.h>

#include "fiber/scheduler.h"
#include "os/file.h"
#include "os/log.h"

static _Atomic bool has_run_out;

static void note_shortage(void)
{
    static const char fix[] = HUGEPAGES_FIX;

    if (current_scheduler)
        current_scheduler->counters.hugepage_shortages++;
    if (!atomic_exchange(&has_run_out, true))
        weft_log(WEFT_WARNING, "hugepages ran out", "effect",
                 "more connections and buffers take ordinary pages", "fix", fix);
}

void hugepages_begin(struct hugepage_plan *plan, enum hugepages wanted, unsigned reactor_count)
{
    *plan = (struct hugepage_plan){
        .wanted = wanted,
        .room = reactor_count * HUGEPAGE_ROOM,
        .reactors_to_come = reactor_count,
        .outcome = "off",
    };
    pages_demand = 0;
    pages_on_shortage = NULL;
    has_run_out = false;
}

static int describe_shortage(const struct hugepage_plan *plan, struct problem *problem)
{
    const size_t count = howmany(pages_demand + plan->room, HUGEPAGE_SIZE);

    return problem_set(problem, -ENOMEM, HUGEPAGES_FIX,
                       "cannot get %zu hugepages of 2 MiB, %zu MiB in all", count,
                       count * HUGEPAGE_SIZE / MIB);
}

int hugepages_foresee(const struct hugepage_plan *plan, size_t size, bool *granted,
                      struct problem *problem)
{
    pages_demand += size;
    *granted = plan->wanted != HUGEPAGES_OFF &&
               (pages_available(size, HUGEPAGE_SIZE) || pages_available(size, GIGANTIC_PAGE_SIZE));
    return *granted || plan->wanted != HUGEPAGES_ON ? 0 : describe_shortage(plan, problem);
}

/* Where nobody has reserved any, going without is no news. */
static bool machine_has_hugepages(void)
{
    char count[32];

    return file_read("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages", count,
                     sizeof count) &&
           count[0] != '0';
}

int hugepages_report(struct hugepage_plan *plan, bool driver_has_them, struct problem *problem)
{
    if (!driver_has_them)
        plan->driver_is_short = true;
    if (--plan->reactors_to_come > 0 || plan->wanted == HUGEPAGES_OFF)
        return 0;
    if (!plan->driver_is_short && pages_available(plan->room, HUGEPAGE_SIZE)) {
        plan->outcome = "on";
        pages_on_shortage = note_shortage;
        return 0;
    }

    const int error = describe_shortage(plan, problem);

    if (plan->wanted == HUGEPAGES_ON)
        return error;
    if (!plan->driver_is_short)
        plan->outcome = "partly";
    if (machine_has_hugepages())
        weft_log(WEFT_WARNING, problem->cause, "effect",
                 plan->driver_is_short ? "buffers and connections take ordinary pages"
                                       : "connections take ordinary pages",
                 "fix", problem->fix);
    return 0;
}
