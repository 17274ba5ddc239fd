/* Each fiber's own values: a list, since a fiber has few and most have none. */
#include <stdlib.h>

#include "fiber/internal.h"

struct key_value {
    struct key_value *older;
    const weft_key *key;
    void *value;
};

static struct key_value *find(const struct weft_fiber *self, const weft_key *key)
{
    struct key_value *entry = self->values;

    while (entry && entry->key != key)
        entry = entry->older;
    return entry;
}

static void destroy(const weft_key *key, void *value)
{
    if (value && key->destroy)
        key->destroy(value);
}

int weft_key_set(const weft_key *key, void *value)
{
    struct weft_fiber *self = fiber_for(__func__);
    struct key_value *entry = find(self, key);

    if (!entry) {
        entry = malloc(sizeof *entry);
        if (!entry)
            return -ENOMEM;
        *entry = (struct key_value){.older = self->values, .key = key};
        self->values = entry;
    }

    void *const old = entry->value;

    entry->value = value;
    if (old != value)
        destroy(key, old);
    return 0;
}

void *weft_key_get(const weft_key *key)
{
    const struct key_value *entry = find(scheduler_for(__func__)->running, key);

    return entry ? entry->value : NULL;
}

void keys_destroy_values(struct weft_fiber *self)
{
    while (self->values) {
        const struct key_value entry = *self->values;

        free(self->values);
        self->values = entry.older;
        destroy(entry.key, entry.value);
    }
}
