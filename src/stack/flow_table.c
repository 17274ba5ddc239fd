/* The flow table's changes. */
#include "stack/flow_table.h"

#include <errno.h>

#include "os/pages.h"

enum { INITIAL_BUCKETS = 1024 };

int flow_table_init(struct flow_table *table, const struct hash_key *key)
{
    *table = (struct flow_table){
        .buckets = pages_new_table(INITIAL_BUCKETS * sizeof(struct flow_entry *)),
        .mask = INITIAL_BUCKETS - 1,
        .remote_key = hash_derive(key, 0),
        .local_key = hash_derive(key, 1),
    };
    return table->buckets ? 0 : -ENOMEM;
}

void flow_table_destroy(struct flow_table *table)
{
    pages_free_table(table->buckets, (table->mask + 1) * sizeof(struct flow_entry *));
}

static void insert(struct flow_table *table, struct flow_entry *entry)
{
    struct flow_entry **bucket = flow_bucket(table, &entry->flow);

    entry->next = *bucket;
    *bucket = entry;
}

/* Without memory the chains only get longer. */
static void grow(struct flow_table *table)
{
    struct flow_entry **old = table->buckets;
    const size_t old_count = table->mask + 1;
    struct flow_entry **larger = pages_new_table(2 * old_count * sizeof(struct flow_entry *));

    if (!larger)
        return;
    table->buckets = larger;
    table->mask = 2 * old_count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (struct flow_entry *entry = old[i], *next; entry; entry = next) {
            next = entry->next;
            insert(table, entry);
        }
    }
    pages_free_table(old, old_count * sizeof(struct flow_entry *));
}

void flow_table_add(struct flow_table *table, struct flow_entry *entry)
{
    if (++table->count > table->mask / 2)
        grow(table);
    insert(table, entry);
    if (table->filter)
        flow_filter_count(table->filter, &entry->flow, 1);
}

void flow_table_remove(struct flow_table *table, struct flow_entry *entry)
{
    struct flow_entry **link = flow_bucket(table, &entry->flow);

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    table->count--;
    if (table->filter)
        flow_filter_count(table->filter, &entry->flow, -1);
}

void flow_table_for_each(struct flow_table *table, void (*visit)(struct flow_entry *entry))
{
    for (size_t i = 0; table->count > 0 && i <= table->mask; i++) {
        for (struct flow_entry *entry = table->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            visit(entry);
        }
    }
}

/* The table only doubles, so what was in one bucket is now in those a multiple of `stride` on. */
bool flow_table_step(const struct flow_table *table, struct flow_walk *walk,
                     void (*visit)(const struct flow_entry *entry, void *argument), void *argument)
{
    if (walk->stride == 0)
        walk->stride = table->mask + 1;
    if (walk->next == walk->stride)
        return false;
    for (size_t i = walk->next++; i <= table->mask; i += walk->stride)
        for (const struct flow_entry *entry = table->buckets[i]; entry; entry = entry->next)
            visit(entry, argument);
    return true;
}
