/*
 * The connection table: chains under a keyed hash, with at least two buckets for each connection.
 */
#include "stack/tcp_internal.h"

enum { INITIAL_BUCKETS = 1024 };

int tcp_table_init(struct tcp_table *table, const struct hash_key *secret)
{
    *table = (struct tcp_table){
        .buckets = calloc(INITIAL_BUCKETS, sizeof(struct tcp *)),
        .mask = INITIAL_BUCKETS - 1,
        /* Derived, so that whatever timing reveals of it says nothing about sequence numbers. */
        .key = {{hash_secure(secret, 0, 0), hash_secure(secret, 0, 1)}},
    };
    return table->buckets ? 0 : -ENOMEM;
}

void tcp_table_destroy(struct tcp_table *table)
{
    free(table->buckets);
}

static void insert(struct tcp_table *table, struct tcp *tcp)
{
    struct tcp **bucket = tcp_bucket(table, &tcp->flow);

    tcp->next_in_bucket = *bucket;
    *bucket = tcp;
}

/* Without memory the chains only get longer. */
static void grow(struct tcp_table *table)
{
    struct tcp **old = table->buckets;
    const size_t old_count = table->mask + 1;
    struct tcp **larger = calloc(2 * old_count, sizeof(struct tcp *));

    if (!larger)
        return;
    table->buckets = larger;
    table->mask = 2 * old_count - 1;
    for (size_t i = 0; i < old_count; i++) {
        for (struct tcp *tcp = old[i], *next; tcp; tcp = next) {
            next = tcp->next_in_bucket;
            insert(table, tcp);
        }
    }
    free(old);
}

void tcp_table_add(struct tcp_table *table, struct tcp *tcp)
{
    if (++table->count > table->mask / 2)
        grow(table);
    insert(table, tcp);
}

void tcp_table_remove(struct tcp_table *table, struct tcp *tcp)
{
    struct tcp **link = tcp_bucket(table, &tcp->flow);

    while (*link != tcp)
        link = &(*link)->next_in_bucket;
    *link = tcp->next_in_bucket;
    table->count--;
}

void tcp_table_for_each(struct tcp_table *table, void (*visit)(struct tcp *tcp))
{
    for (size_t i = 0; table->count > 0 && i <= table->mask; i++) {
        for (struct tcp *tcp = table->buckets[i], *next; tcp; tcp = next) {
            next = tcp->next_in_bucket;
            visit(tcp);
        }
    }
}
