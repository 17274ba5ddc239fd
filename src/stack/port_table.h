/* Finding a listener or a UDP socket by the address that a packet was sent to. */
#pragma once

#include "stack/wire.h"

struct port_entry {
    struct port_entry *next;
    in_addr_t ip; /* INADDR_ANY for every address */
    in_port_t port;
};

/* Zeroed memory is an empty table. Entries belong to whoever added them. */
struct port_table {
    struct port_entry *buckets[256];
};

static inline struct port_entry **port_bucket(struct port_table *table, in_port_t port)
{
    return &table->buckets[ntohs(port) % COUNT_OF(table->buckets)];
}

static inline struct port_entry *port_find(struct port_table *table, in_addr_t ip, in_port_t port)
{
    struct port_entry *entry = *port_bucket(table, port);

    while (entry && (entry->port != port || (entry->ip != INADDR_ANY && entry->ip != ip)))
        entry = entry->next;
    return entry;
}

static inline void port_add(struct port_table *table, struct port_entry *entry)
{
    struct port_entry **bucket = port_bucket(table, entry->port);

    entry->next = *bucket;
    *bucket = entry;
}

static inline void port_remove(struct port_table *table, struct port_entry *entry)
{
    struct port_entry **link = port_bucket(table, entry->port);

    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
}
