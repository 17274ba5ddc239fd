/* Making a crossing in one process, and mapping it in the other. */
#include "bypass/takeover/shared_rings.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct crossing *crossing_new(unsigned lane_count, uint32_t frame_capacity)
{
    struct crossing *crossing = malloc(sizeof *crossing + lane_count * sizeof *crossing->bells);

    if (!crossing)
        return NULL;
    *crossing = (struct crossing){
        .references = 1,
        .lane_count = lane_count,
        .frame_capacity = frame_capacity,
        .slot_size = roundup(sizeof(struct enclosure) + frame_capacity, CACHE_LINE),
    };
    for (unsigned lane = 0; lane < lane_count; lane++)
        crossing->bells[lane][HOST] = crossing->bells[lane][GUEST] = -1;
    return crossing;
}

struct crossing *crossing_lend(unsigned lane_count, uint32_t frame_capacity, struct loan *loan)
{
    struct crossing *crossing = crossing_new(lane_count, frame_capacity);
    struct problem ignored;

    if (!crossing) {
        loan->error = -ENOMEM;
        return NULL;
    }

    const size_t lane_size = sizeof(struct lane) + crossing->slot_size * 2 * LANE_SLOTS;

    if (!loan->error)
        loan->error =
            pages_map_file(&crossing->pages, sizeof *crossing->memory + lane_count * lane_size,
                           HUGEPAGES_OFF, &ignored);
    crossing->memory = (struct crossing_memory *)crossing->pages.base;
    loan_add(loan, crossing->pages.file);
    for (unsigned i = 0; i < 2 * lane_count && !loan->error; i++) {
        const int bell = crossing->bells[i / 2][i % 2] = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

        loan->error = bell < 0 ? -errno : 0;
        loan_add(loan, bell);
    }
    if (!loan->error)
        return crossing;
    crossing_unref(crossing);
    return NULL;
}

struct crossing *crossing_borrow(unsigned lane_count, uint32_t frame_capacity, struct loan *loan,
                                 unsigned first)
{
    struct crossing *crossing = crossing_new(lane_count, frame_capacity);

    if (!crossing || loan_map(loan, first, &crossing->pages) < 0) {
        free(crossing);
        return NULL;
    }
    crossing->memory = (struct crossing_memory *)crossing->pages.base;
    for (unsigned i = 0; i < 2 * lane_count; i++)
        crossing->bells[i / 2][i % 2] = loan_take(loan, first + 1 + i);
    return crossing;
}

void crossing_unref(struct crossing *crossing)
{
    if (!crossing || --crossing->references > 0)
        return;
    for (unsigned i = 0; i < 2 * crossing->lane_count; i++)
        if (crossing->bells[i / 2][i % 2] >= 0)
            close(crossing->bells[i / 2][i % 2]);
    pages_unmap(&crossing->pages);
    free(crossing);
}
