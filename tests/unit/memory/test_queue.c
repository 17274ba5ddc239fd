/* Byte queues, fed from a driver's pool and from the heap, against a counter of positions. */
#include "memory/buffer.h"
#include "support/support.h"

enum { LENDABLE = 4, MAX_PIECE = 100000 };

static struct heap heap;
static struct buffer_pool pool;
static unsigned lent;
static uint8_t scratch[MAX_PIECE];

static void release(struct buffer_pool *from, struct buffer *buffer)
{
    from->lendable++;
    lent--;
    free(buffer);
}

static void adopt(struct queue *queue, uint64_t position, size_t size)
{
    struct buffer *buffer = malloc(sizeof *buffer + size);

    REQUIRE(buffer);
    *buffer = (struct buffer){.data = pattern_fill((uint8_t *)(buffer + 1), position, size),
                              .size = (uint32_t)size,
                              .pool = &pool};
    lent++;
    assert_true(queue_adopt(queue, &heap, buffer));
}

static void gather(struct queue *queue, uint64_t position, size_t size)
{
    const struct buffer peeked = *queue->head;
    struct buffer *retired = NULL;

    if (peeked.size >= size)
        return;
    assert_true(queue_gather(queue, &heap, size, &retired));
    assert_true(queue->head->size >= size);
    pattern_check(queue->head->data, position, queue->head->size);
    pattern_check(peeked.data, position, peeked.size);
    buffer_release_all(retired);
}

TEST(a_queue_keeps_the_stream_and_never_drains_the_pool)
{
    struct queue queue = {0};
    uint64_t head = 1 << 30;
    uint64_t seed = 7;

    heap_init(&heap);
    pool = (struct buffer_pool){release, LENDABLE};
    for (unsigned step = 0; step < 20000; step++) {
        const size_t size = 1 + random_below(&seed, step % 16 ? 600 : MAX_PIECE);
        const size_t held = MIN(size, queue.bytes);
        const unsigned action = random_below(&seed, 8);

        if (action == 0) {
            assert_true(
                queue_append(&queue, &heap, pattern_fill(scratch, head + queue.bytes, size), size));
        } else if (action == 1) {
            adopt(&queue, head + queue.bytes, size);
        } else if (action == 2) {
            head -= size;
            assert_true(queue_prepend(&queue, &heap, pattern_fill(scratch, head, size), size));
        } else if (action == 3 && held > 0) {
            gather(&queue, head, held);
        } else {
            cursor_read(&(struct cursor){.buffer = queue.head}, scratch, held);
            pattern_check(scratch, head, held);
            queue_drop(&queue, held);
            head += held;
        }
        assert_true(lent <= LENDABLE);
    }
    queue_clear(&queue);
    assert_int_equal(lent, 0);
    assert_int_equal(pool.lendable, LENDABLE);
    heap_destroy(&heap);
}

static size_t count_blocks(struct slab *slab)
{
    size_t count = 0;

    list_for_each (node, &slab->blocks)
        count++;
    return count;
}

TEST(a_slab_never_overlaps_objects_and_gives_its_blocks_back)
{
    enum { COUNT = 50000, SIZE = 1000 };
    static uint8_t *objects[COUNT];
    struct slab slab;
    uint64_t seed = 1;

    slab_init(&slab, SIZE);
    for (size_t step = 0; step < 4 * (size_t)COUNT; step++) {
        const size_t i = step < COUNT ? step : random_below(&seed, COUNT);

        if (objects[i]) {
            pattern_check(objects[i], i, 16);
            pattern_check(objects[i] + SIZE - 16, i, 16);
            slab_free(&slab, objects[i]);
            objects[i] = NULL;
        } else {
            REQUIRE((objects[i] = slab_alloc(&slab)) &&
                    (WITH_ASAN || (uintptr_t)objects[i] % CACHE_LINE == 0));
            pattern_fill(pattern_fill(objects[i], i, 16) + SIZE - 16, i, 16);
        }
    }
    assert_int_equal(count_blocks(&slab), WITH_ASAN ? 0 : 25);
    for (size_t i = 0; i < COUNT; i++)
        if (objects[i])
            slab_free(&slab, objects[i]);
    slab_free_slowly(&slab, slab_alloc(&slab));
    assert_int_equal(count_blocks(&slab), WITH_ASAN ? 0 : 8);
    slab_destroy(&slab);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_queue_keeps_the_stream_and_never_drains_the_pool),
        cmocka_unit_test(a_slab_never_overlaps_objects_and_gives_its_blocks_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
