/* Changing the table, and walking through it. */
#include "table.h"

#include <stdlib.h>
#include <sys/param.h>

enum { SPLIT_AT = SEGMENT_SLOTS * 13 / 16, JOIN_AT = SEGMENT_SLOTS / 2 };
enum { MAX_DEPTH = POSITION_BITS - TAG_BITS, TAGS = 1 << TAG_BITS };

static uint64_t slot_for(uint64_t tag, const struct entry *entry)
{
    return tag << ADDRESS_BITS | (uintptr_t)entry;
}

static uint64_t tag_at(struct place place)
{
    return place.segment->slots[place.index] >> ADDRESS_BITS;
}

static uint64_t hash_of(const struct table *table, const struct entry *entry)
{
    return key_make(&table->secret, entry_key(entry)).hash;
}

static void add_routes(struct table *table, struct segment *segment)
{
    struct route *first = table->routes + (table_route(table, segment->prefix) - table->routes);

    for (size_t i = 0; i < (size_t)1 << (table->depth - segment->depth); i++)
        first[i] = (struct route){segment, segment->depth};
}

static void open_segment(struct table *table, struct segment *segment, uint64_t prefix,
                         uint32_t depth, int64_t first_expiry)
{
    *segment = (struct segment){.prefix = prefix, .depth = depth, .first_expiry = first_expiry};
    add_routes(table, segment);
}

static void fill_slot(struct segment *segment, uint64_t tag, const struct entry *entry)
{
    size_t index = home_of(tag);

    while (segment->slots[index])
        index = slot_after(index);
    segment->slots[index] = slot_for(tag, entry);
    segment->count++;
}

static void add_entry(struct table *table, uint64_t hash, const struct entry *entry)
{
    const struct route *route = table_route(table, hash);

    fill_slot(route->segment, tag_of(hash, route->depth), entry);
}

bool table_init(struct table *table, const weft_hash_key *secret)
{
    *table = (struct table){.secret = *secret,
                            .routes = malloc(sizeof *table->routes),
                            .segments.item_size = sizeof(struct segment)};
    if (!table->routes || !pile_push(&table->segments))
        return false;
    table_clear(table);
    return true;
}

void table_free(struct table *table)
{
    free(table->routes);
    pile_free(&table->segments);
}

void table_clear(struct table *table)
{
    table->depth = 0;
    table->count = 0;
    table->segments.count = 1;
    open_segment(table, pile_top(&table->segments), 0, 0, INT64_MAX);
}

static bool double_routes(struct table *table)
{
    const size_t count = (size_t)2 << table->depth;
    struct route *routes =
        table->depth < MAX_DEPTH ? reallocarray(table->routes, count, sizeof *routes) : NULL;

    if (!routes)
        return false;
    for (size_t i = count; i-- > 0;)
        routes[i] = routes[i / 2];
    table->routes = routes;
    table->depth++;
    return true;
}

static bool split(struct table *table, struct segment *low)
{
    if (low->depth == table->depth && !double_routes(table))
        return false;

    struct segment *high = pile_push(&table->segments);

    if (!high)
        return false;

    struct segment old = *low;

    open_segment(table, low, old.prefix, old.depth + 1, old.first_expiry);
    open_segment(table, high, segment_end(low), old.depth + 1, old.first_expiry);
    segment_prefetch_entries(&old);
    for (struct place place = {&old}; place.index < SEGMENT_SLOTS; place.index++)
        if (entry_at(place))
            add_entry(table, hash_of(table, entry_at(place)), entry_at(place));
    return true;
}

bool table_insert(struct table *table, uint64_t hash, struct entry *entry)
{
    struct segment *segment;

    while ((segment = table_route(table, hash)->segment)->count >= SPLIT_AT)
        if (!split(table, segment))
            return false;
    add_entry(table, hash, entry);
    table->count++;
    return true;
}

void table_replace(struct place place, struct entry *entry)
{
    place.segment->slots[place.index] = slot_for(tag_at(place), entry);
}

void table_remove(struct table *table, struct place place)
{
    uint64_t *const slots = place.segment->slots;
    size_t hole = place.index;

    /* An entry moves back into the hole unless that would put it before its home. */
    while (slots[place.index = slot_after(place.index)]) {
        if ((place.index - home_of(tag_at(place))) % SEGMENT_SLOTS >=
            (place.index - hole) % SEGMENT_SLOTS) {
            slots[hole] = slots[place.index];
            hole = place.index;
        }
    }
    slots[hole] = 0;
    place.segment->count--;
    table->count--;
}

/* The last bit of each prefix becomes the first of the tags, so no key is hashed again. */
static void join(struct table *table, struct segment *low, struct segment *high)
{
    struct segment old = *low;

    open_segment(table, low, old.prefix, old.depth - 1, MIN(old.first_expiry, high->first_expiry));
    for (uint64_t side = 0; side < 2; side++)
        for (struct place place = {side ? high : &old}; place.index < SEGMENT_SLOTS; place.index++)
            if (entry_at(place))
                fill_slot(low, (side * TAGS + tag_at(place)) / 2, entry_at(place));

    const struct segment *top = pile_top(&table->segments);

    if (top != high) {
        *high = *top;
        add_routes(table, high);
    }
    table->segments.count--;
}

void table_shrink(struct table *table, struct segment *segment)
{
    while (segment->depth > 0 && segment->count <= JOIN_AT / 2) {
        const uint64_t last_bit = (uint64_t)1 << (64 - segment->depth);
        const uint64_t prefix = segment->prefix & ~last_bit;
        struct segment *low = table_route(table, prefix)->segment;
        struct segment *high = table_route(table, prefix | last_bit)->segment;

        if (low->depth != high->depth || low->count + high->count > JOIN_AT)
            return;
        join(table, low, high);
        segment = table_route(table, prefix)->segment;
    }
}

struct place table_sample(const struct table *table, uint64_t random)
{
    struct place place = {table_route(table, random)->segment, random % SEGMENT_SLOTS};

    for (size_t tried = 1; !entry_at(place); tried++) {
        place.index = slot_after(place.index);
        if (tried % SEGMENT_SLOTS == 0)
            place.segment = table_route(table, segment_end(place.segment))->segment;
    }
    return place;
}

uint64_t table_scan(const struct table *table, uint64_t position, size_t wanted,
                    void (*visit)(const struct entry *entry, void *arg), void *arg)
{
    const uint64_t from = position << (64 - POSITION_BITS);
    struct segment *segment = table_route(table, from)->segment;
    const uint64_t first_tag = tag_of(from, segment->depth);
    const uint64_t width = MIN(wanted, SEGMENT_SLOTS) * TAGS / MAX(segment->count, 1);
    const uint64_t end_tag = MIN(first_tag + width, TAGS);

    /* They lie from the first tag's home to the first gap after the last one's. */
    for (size_t i = home_of(first_tag); i < home_of(first_tag) + SEGMENT_SLOTS; i++) {
        const struct place place = {segment, i % SEGMENT_SLOTS};
        const struct entry *entry = entry_at(place);
        const uint64_t tag = tag_at(place);

        if (!entry && i >= home_of(end_tag - 1))
            break;
        /* After a join, a position may be finer than a tag. */
        if (entry && tag >= first_tag && tag < end_tag &&
            (tag > first_tag || hash_of(table, entry) >= from))
            visit(entry, arg);
    }
    return (segment->prefix + (end_tag << (ADDRESS_BITS - segment->depth))) >> (64 - POSITION_BITS);
}
