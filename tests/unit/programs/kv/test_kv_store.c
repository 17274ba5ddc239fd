/* weft-kv's store against a plain model: growth, shrinking, scans, expiry, eviction and flushes. */
#include <sys/mman.h>

#include "kv/store.h"
#include "support/support.h"

enum { KEYS = 20000 };

static const weft_hash_key secret = {{UINT64_C(0x0706050403020100), UINT64_C(0x0f0e0d0c0b0a0908)}};
static struct store *store;

/* A value is the test pattern from `position`. */
static struct record {
    size_t size;
    uint64_t position;
    int64_t expiry;
    unsigned visits;
    bool present;
} model[KEYS];

static int start(void **state)
{
    memset(model, 0, sizeof model);
    store = calloc(1, sizeof *store);
    REQUIRE(store && store_init(store, &secret, 1024 * MIB));
    store->now = 1000;
    return 0;
}

static int finish(void **state)
{
    store_free(store);
    free(store);
    return 0;
}

/* Valid until the next call. */
static const struct key *key_for(uint32_t number)
{
    static char text[16];
    static struct key key;

    key = key_make(&secret, (struct text){text, (size_t)sprintf(text, "%u", number)});
    return &key;
}

static bool is_alive(uint32_t number)
{
    return model[number].present && (!model[number].expiry || model[number].expiry >= store->now);
}

static void put(uint32_t number, size_t size, int64_t expiry, bool keep)
{
    struct record *record = &model[number];
    const size_t kept = keep && is_alive(number) ? MIN(size, record->size) : 0;
    uint8_t *value = (uint8_t *)store_put(store, key_for(number), size, expiry, keep);

    REQUIRE(value);
    *record =
        (struct record){size, record->position + (kept ? 0 : number + 1), expiry, .present = true};
    pattern_fill(value + kept, record->position + kept, size - kept);
}

static void drop(uint32_t number)
{
    assert_int_equal(store_delete(store, key_for(number)), is_alive(number));
    model[number].present = false;
}

/* Returns whether it is there, and if so it must be as the model says. */
static bool holds(uint32_t number)
{
    const struct entry *entry = store_find(store, key_for(number));

    if (!entry)
        return false;
    assert_int_equal(entry_value(entry).size, model[number].size);
    assert_int_equal(entry_expiry(entry), model[number].expiry);
    pattern_check(entry_value(entry).data, model[number].position, model[number].size);
    return true;
}

static void sweep_a_lap(void)
{
    store->sweep_at = 0;
    do
        store_sweep(store);
    while (store->sweep_at != 0);
}

static void tidy(void)
{
    while (store_trim(store) > 0)
        continue;
    for (size_t index = 0; index <= SIZE_CLASSES; index++)
        for (void *block; (block = pile_next_full_block(store_pile(store, index)));)
            pile_make_huge(block);
}

static size_t any_size(uint64_t *seed)
{
    return random_below(seed,
                        (uint64_t)1 << (random_below(seed, 200) ? 8 : random_below(seed, 21)));
}

/* The values are OpenSSL's, for the key 0 to 15 and the message 0, 1, 2 and so on. */
TEST(the_hash_is_siphash_1_3)
{
    static const uint64_t expected[][2] = {{0, 0xabac0158050fc4dc},  {1, 0xc9f49bf37d57ca93},
                                           {7, 0xd3927d989bb11140},  {8, 0x369095118d299a8e},
                                           {15, 0xd320d86d2a519956}, {63, 0x9d199062b7bbb3a8}};
    uint8_t message[64];

    for (size_t i = 0; i < sizeof message; i++)
        message[i] = (uint8_t)i;
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_int_equal(weft_hash(&secret, message, expected[i][0]), expected[i][1]);
}

TEST(it_agrees_with_the_model_as_it_grows_and_shrinks)
{
    const size_t empty = store_memory(store);
    uint64_t seed = 1;

    for (unsigned phase = 0; phase < 6; phase++) {
        size_t alive = 0;
        size_t expiring = 0;

        for (unsigned i = 0; i < 3 * KEYS; i++) {
            const uint32_t number = random_below(&seed, KEYS);
            const int64_t expiry = store->now + random_below(&seed, 400);

            if (random_below(&seed, 20) < (phase % 2 ? 19U : 2U))
                drop(number);
            else
                put(number, any_size(&seed), i % 3 ? NO_EXPIRY : expiry, random_below(&seed, 2));
            if (i % 200 == 0) {
                store->now++;
                store_sweep(store);
                tidy();
            }
        }
        sweep_a_lap();
        for (uint32_t number = 0; number < KEYS; number++) {
            alive += is_alive(number);
            expiring += is_alive(number) && model[number].expiry;
        }
        assert_int_equal(store->table.count, alive);
        assert_int_equal(store->expiring, expiring);
        assert_true((store->table.segments.count > 8) == (phase % 2 == 0));
        for (uint32_t number = 0; number < KEYS; number++)
            assert_int_equal(holds(number), is_alive(number));
    }
    for (uint32_t number = 0; number < KEYS; number++)
        drop(number);
    assert_int_equal(store->entry_memory, 0);
    assert_in_range(store_memory(store), empty, empty + KIB);
}

static void count_visit(const struct entry *entry, void *arg)
{
    int64_t number = 0;

    REQUIRE(text_to_integer(entry_key(entry), &number));
    model[number].visits++;
}

TEST(a_scan_sees_each_lasting_key_once_while_the_table_changes)
{
    enum { LASTING = 600 };
    uint64_t seed = 2;
    uint64_t position = 0;
    unsigned calls = 0;

    for (uint32_t number = 0; number < LASTING; number++)
        put(number, 1, NO_EXPIRY, false);
    do {
        position =
            table_scan(&store->table, position, 1 + random_below(&seed, 200), count_visit, NULL);
        for (uint32_t number = LASTING; number < KEYS && calls % 3 == 0; number++) {
            if (calls % 2)
                drop(number);
            else
                put(number, 1, NO_EXPIRY, false);
        }
        calls++;
    } while (position != 0);
    assert_true(calls > 6);
    for (uint32_t number = 0; number < LASTING; number++)
        assert_int_equal(model[number].visits, 1);
}

TEST(eviction_keeps_to_the_limit_and_spares_what_is_used)
{
    enum { HOT = 200 };
    uint64_t seed = 3;
    unsigned lost = 0;

    store->limit = MIN_STORE_LIMIT;
    for (uint32_t i = 0; i < 5 * KEYS; i++) {
        put(i < HOT ? i : HOT + i % (KEYS - HOT), 100 + random_below(&seed, 200), NO_EXPIRY, false);
        assert_true(store_memory(store) <= store->limit + 2 * sizeof(struct segment));
        if (i >= HOT && !holds(i % HOT)) {
            put(i % HOT, 100, NO_EXPIRY, false);
            lost++;
        }
    }
    /* Eviction at random would lose some 4,000. */
    assert_in_range(lost, 0, 40);
    assert_true(store->evicted > (uint64_t)4 * KEYS &&
                store_memory(store) > store->limit / 100 * 99);
}

TEST(a_value_may_push_out_every_other_but_one_too_large_changes_nothing)
{
    store->limit = MIN_STORE_LIMIT;
    for (uint32_t number = 0; number < KEYS; number++)
        put(number, 10, NO_EXPIRY, false);
    assert_null(store_put(store, key_for(7), store->limit, NO_EXPIRY, false));
    assert_int_equal(store->table.count, KEYS);
    put(7, store->limit - 80 * KIB, NO_EXPIRY, true);
    assert_true(holds(7) && store_memory(store) <= store->limit && store->table.count < KEYS / 8);
}

TEST(a_flush_empties_it_at_once_and_returns_the_memory_later)
{
    uint64_t seed = 4;

    for (unsigned round = 0; round < 2; round++) {
        for (uint32_t number = 0; number < KEYS; number++)
            put(number, number % 2 ? 500 : any_size(&seed), NO_EXPIRY, false);
        put(0, MIB, NO_EXPIRY, false);
        tidy();
        for (uint32_t number = 0; number < KEYS; number++)
            assert_true(holds(number));
        store_flush(store);
        assert_true(!holds(0) && !holds(1) && !store_sample(store) && store->entry_memory == 0);
    }
    tidy();
    assert_true(TAILQ_EMPTY(&store->spare));
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        assert_int_equal(store->piles[i].block_count, 0);
}

static size_t memory_held(void)
{
    size_t size = 0;

    for (size_t i = 0; i < SIZE_CLASSES; i++)
        size += store->piles[i].touched * store->piles[i].item_size;
    return size;
}

TEST(with_no_upkeep_spare_memory_does_not_pile_up)
{
    store->limit = 4 * MIB;
    for (uint32_t number = 0; number < 1000; number++) {
        put(number, 100 * KIB + number / 40 * (4 * KIB), NO_EXPIRY, false);
        assert_true(memory_held() <= store->limit + (size_t)2 * PILE_BLOCK);
    }
    for (unsigned round = 0; round < 3; round++) {
        put(0, 3 * MIB, NO_EXPIRY, false);
        assert_true(TAILQ_EMPTY(&store->spare));
        store_flush(store);
    }
}

TEST(a_pinned_block_stays_mapped_and_keeps_no_other)
{
    struct pile pile = {.item_size = KIB};

    for (size_t i = 0; i < PILE_BLOCK / KIB * 3; i++)
        REQUIRE(pile_push(&pile));

    char *const block = pile.blocks[2];

    pile.pinned = block;
    pile.count = 0;
    while (pile_trim(&pile) > 0)
        continue;
    assert_int_equal(pile.block_count, 0);
    assert_int_equal(msync(block, PILE_BLOCK, MS_ASYNC), 0);
    pile_unpin(&pile, block);
    assert_int_equal(msync(block, PILE_BLOCK, MS_ASYNC), -1);
    pile_free(&pile);
}

#define WITH_STORE(test) cmocka_unit_test_setup_teardown(test, start, finish)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_hash_is_siphash_1_3),
        cmocka_unit_test(a_pinned_block_stays_mapped_and_keeps_no_other),
        WITH_STORE(it_agrees_with_the_model_as_it_grows_and_shrinks),
        WITH_STORE(a_scan_sees_each_lasting_key_once_while_the_table_changes),
        WITH_STORE(eviction_keeps_to_the_limit_and_spares_what_is_used),
        WITH_STORE(a_value_may_push_out_every_other_but_one_too_large_changes_nothing),
        WITH_STORE(a_flush_empties_it_at_once_and_returns_the_memory_later),
        WITH_STORE(with_no_upkeep_spare_memory_does_not_pile_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
