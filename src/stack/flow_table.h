/* Finding something by its flow: chains under a keyed hash, with two buckets or more for each. */
#pragma once

#include "stack/flow_filter.h"

/* It belongs to whoever added it. */
struct flow_entry {
    struct flow flow;
    struct flow_entry *next;
};

struct flow_table {
    struct flow_entry **buckets;
    size_t mask;
    size_t count;
    struct hash_key remote_key;
    struct hash_key local_key;
    struct flow_filter *filter; /* its user may set this while it is empty, to have it kept */
};

/* Returns 0 or -ENOMEM. */
int flow_table_init(struct flow_table *table, const struct hash_key *key);
void flow_table_destroy(struct flow_table *table);

void flow_table_add(struct flow_table *table, struct flow_entry *entry);
void flow_table_remove(struct flow_table *table, struct flow_entry *entry);

/* Calls `visit`, which may remove the entry that it is given, on each. */
void flow_table_for_each(struct flow_table *table, void (*visit)(struct flow_entry *entry));

/* A walk that the table may change during. It starts zeroed. */
struct flow_walk {
    size_t stride; /* the number of buckets when it began */
    size_t next;
};

/*
 * Visits the next few entries, and returns false if the walk was over. One that is in the table
 * throughout is visited exactly once. `visit` must not change the table.
 */
bool flow_table_step(const struct flow_table *table, struct flow_walk *walk,
                     void (*visit)(const struct flow_entry *entry, void *argument), void *argument);

static inline struct flow_entry **flow_bucket(const struct flow_table *table,
                                              const struct flow *flow)
{
    const uint64_t hash = flow_hash_quick(&table->remote_key, &table->local_key, flow);

    return &table->buckets[hash & table->mask];
}

static inline struct flow_entry *flow_find_from(struct flow_entry *entry, const struct flow *flow)
{
    while (entry && !flow_equal(&entry->flow, flow))
        entry = entry->next;
    return entry;
}

static inline struct flow_entry *flow_find(const struct flow_table *table, const struct flow *flow)
{
    return flow_find_from(*flow_bucket(table, flow), flow);
}
