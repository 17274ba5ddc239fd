/* Reference-counted buffers, and a reactor's holds on them. */
#include "memory/shared.h"

#include <stdalign.h>
#include <stdatomic.h>

struct shared {
    weft_buffer public;
    _Atomic size_t references; /* the program's, and one for each hold */
    _Atomic size_t holds;      /* against `budget` */
    _Atomic(struct budget *) budget;
    alignas(max_align_t) uint8_t bytes[];
};

_Static_assert(MAX(sizeof(struct hold), sizeof(struct buffer)) <= HEAP_RECORD_SIZE, "one slab");

static struct shared *shared_of(const weft_buffer *buffer)
{
    return container_of((weft_buffer *)buffer, struct shared, public);
}

int weft_buffer_new(weft_buffer **out, size_t size)
{
    if (size > WEFT_BUFFER_MAX)
        return -EMSGSIZE;

    struct shared *shared = malloc(sizeof *shared + size);

    if (!shared)
        return -ENOMEM;
    *shared = (struct shared){.public = {shared->bytes, size}, .references = 1};
    *out = &shared->public;
    return 0;
}

weft_buffer *weft_buffer_retain(weft_buffer *buffer)
{
    atomic_fetch_add_explicit(&shared_of(buffer)->references, 1, memory_order_relaxed);
    return buffer;
}

/* This and weft_buffer_is_shared order each holder's reads before a free or a rewrite. */
void weft_buffer_release(weft_buffer *buffer)
{
    if (buffer &&
        atomic_fetch_sub_explicit(&shared_of(buffer)->references, 1, memory_order_acq_rel) == 1)
        free(shared_of(buffer));
}

bool weft_buffer_is_shared(const weft_buffer *buffer)
{
    return atomic_load_explicit(&shared_of(buffer)->references, memory_order_acquire) > 1;
}

bool shared_is_counted(const weft_buffer *buffer)
{
    return shared_of(buffer)->holds > 0;
}

static ssize_t footprint(const struct shared *shared)
{
    return (ssize_t)(sizeof *shared + shared->public.size);
}

struct hold *hold_take(struct heap *heap, weft_buffer *buffer, size_t offset, size_t size)
{
    struct budget_share *share = heap->records.budget;
    struct hold *hold = slab_alloc(&heap->records);

    if (!hold)
        return NULL;

    struct shared *shared = shared_of(weft_buffer_retain(buffer));

    if (shared->holds == 0)
        shared->budget = share->budget;
    *hold = (struct hold){
        .pool.release = slice_release,
        .slab = &heap->records,
        .shared = shared,
        .data = shared->bytes + offset,
        .size = (uint32_t)size,
        .users = 1,
        .counts_alone = shared->budget != share->budget,
    };
    budget_hold(share, footprint(shared), hold->counts_alone || shared->holds++ == 0);
    return hold;
}

void hold_drop(struct hold *hold)
{
    struct shared *shared = hold->shared;

    if (--hold->users > 0)
        return;
    if (hold->device_copy)
        hold->device_copy->release(hold->device_copy);
    budget_hold(hold->slab->budget, -footprint(shared), hold->counts_alone || --shared->holds == 0);
    slab_free(hold->slab, hold);
    weft_buffer_release(&shared->public);
}

struct buffer *hold_slice(struct hold *hold)
{
    struct buffer *slice = slab_alloc(hold->slab);

    if (likely(slice)) {
        *slice = (struct buffer){.pool = &hold->pool, .data = hold->data, .size = hold->size};
        hold->users++;
    }
    return slice;
}

struct hold *slice_keep(const struct buffer *slice)
{
    hold_of(slice)->users++;
    return hold_of(slice);
}

void slice_release(struct buffer_pool *pool, struct buffer *slice)
{
    struct hold *hold = container_of(pool, struct hold, pool);

    slab_free(hold->slab, slice);
    hold_drop(hold);
}

static size_t slice_weight(const struct buffer *slice)
{
    const struct hold *hold = hold_of(slice);
    const size_t holds = hold->shared->holds;

    return HEAP_RECORD_SIZE + (size_t)footprint(hold->shared) / hold->users / MAX(holds, 1);
}

size_t queue_weight(const struct queue *queue)
{
    enum { SAMPLED_BUFFERS = 8 }; /* the rest are taken to be like these */
    const struct buffer *buffer = queue->head;
    size_t bytes = 0;
    size_t weight = 0;

    for (unsigned seen = 0; buffer && seen < SAMPLED_BUFFERS; seen++, buffer = buffer->next) {
        bytes += buffer->size;
        weight += buffer_is_slice(buffer) ? slice_weight(buffer) : buffer->size;
    }
    return bytes == 0 ? 0 : (size_t)((double)weight / (double)bytes * (double)queue->bytes);
}
