/* Walking a flow table that changes between the steps. */
#include "stack/flow_table.h"
#include "support/support.h"

enum { STAYING = 500, CHANGING = 20000 };

static struct record {
    struct flow_entry entry;
    bool present;
    unsigned visits;
} records[STAYING + CHANGING];

static void count_visit(const struct flow_entry *entry, void *argument)
{
    struct record *record = container_of(entry, struct record, entry);

    assert_true(record->present);
    record->visits++;
}

static void toggle(struct flow_table *table, size_t index)
{
    struct record *record = &records[index];

    record->entry.flow.remote_port = (in_port_t)index;
    record->present = !record->present;
    (record->present ? flow_table_add : flow_table_remove)(table, &record->entry);
}

TEST(what_stays_is_seen_once_while_the_table_grows)
{
    struct flow_table table;
    struct flow_walk walk = {0};
    uint64_t seed = 1;

    REQUIRE(flow_table_init(&table, &(struct hash_key){{3, 4}}) == 0);
    for (size_t i = 0; i < STAYING; i++)
        toggle(&table, i);
    while (flow_table_step(&table, &walk, count_visit, NULL))
        for (int i = 0; i < 20; i++)
            toggle(&table, STAYING + random_below(&seed, CHANGING));
    assert_true(table.mask + 1 >= 16 * walk.stride);
    for (size_t i = 0; i < COUNT_OF(records); i++)
        assert_in_range(records[i].visits, i < STAYING, 1);
    flow_table_destroy(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_stays_is_seen_once_while_the_table_grows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
