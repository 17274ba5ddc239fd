/* Making the shared rings in one process, and mapping them in the other. */
#include "bypass/takeover/shared_rings.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static struct shared_rings *shared_rings_new(unsigned ring_pair_count, uint32_t frame_capacity)
{
    struct shared_rings *shared_rings =
        malloc(sizeof *shared_rings + ring_pair_count * sizeof *shared_rings->doorbells);

    if (!shared_rings)
        return NULL;
    *shared_rings = (struct shared_rings){
        .references = 1,
        .ring_pair_count = ring_pair_count,
        .frame_capacity = frame_capacity,
        .slot_size = roundup(sizeof(struct frame_copy) + frame_capacity, CACHE_LINE),
    };
    for (unsigned ring_pair = 0; ring_pair < ring_pair_count; ring_pair++)
        shared_rings->doorbells[ring_pair][PREDECESSOR] =
            shared_rings->doorbells[ring_pair][SUCCESSOR] = -1;
    return shared_rings;
}

struct shared_rings *shared_rings_lend(unsigned ring_pair_count, uint32_t frame_capacity,
                                       struct loan *loan)
{
    struct shared_rings *shared_rings = shared_rings_new(ring_pair_count, frame_capacity);
    struct problem ignored;

    if (!shared_rings) {
        loan->error = -ENOMEM;
        return NULL;
    }

    const size_t ring_pair_size =
        sizeof(struct ring_pair) + shared_rings->slot_size * 2 * SHARED_RING_SLOTS;

    if (!loan->error)
        loan->error = pages_map_file(
            &shared_rings->pages, sizeof *shared_rings->memory + ring_pair_count * ring_pair_size,
            HUGEPAGES_OFF, &ignored);
    shared_rings->memory = (struct shared_layout *)shared_rings->pages.base;
    loan_add(loan, shared_rings->pages.file);
    for (unsigned i = 0; i < 2 * ring_pair_count && !loan->error; i++) {
        const int doorbell = shared_rings->doorbells[i / 2][i % 2] =
            eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

        loan->error = doorbell < 0 ? -errno : 0;
        loan_add(loan, doorbell);
    }
    if (!loan->error)
        return shared_rings;
    shared_rings_unref(shared_rings);
    return NULL;
}

struct shared_rings *shared_rings_borrow(unsigned ring_pair_count, uint32_t frame_capacity,
                                         struct loan *loan, unsigned first)
{
    struct shared_rings *shared_rings = shared_rings_new(ring_pair_count, frame_capacity);

    if (!shared_rings || loan_map(loan, first, &shared_rings->pages) < 0) {
        free(shared_rings);
        return NULL;
    }
    shared_rings->memory = (struct shared_layout *)shared_rings->pages.base;
    for (unsigned i = 0; i < 2 * ring_pair_count; i++)
        shared_rings->doorbells[i / 2][i % 2] = loan_take(loan, first + 1 + i);
    return shared_rings;
}

void shared_rings_unref(struct shared_rings *shared_rings)
{
    if (!shared_rings || --shared_rings->references > 0)
        return;
    for (unsigned i = 0; i < 2 * shared_rings->ring_pair_count; i++)
        if (shared_rings->doorbells[i / 2][i % 2] >= 0)
            close(shared_rings->doorbells[i / 2][i % 2]);
    pages_unmap(&shared_rings->pages);
    free(shared_rings);
}
