/* The bound on what all clients' buffers hold together. Every reactor shares its one count. */
#include <stdatomic.h>

#include "client.h"

/* A client that holds less is not counted, so it is never refused and touches nothing shared. */
enum { UNCOUNTED = 256 << 10 };

static _Atomic uint64_t total;

bool budget_settle(struct client *client)
{
    const size_t held =
        client->unfinished.capacity + client->unsent.capacity + client->queue.capacity;
    const size_t charge = held > UNCOUNTED ? held : 0;

    if (charge < client->charged) {
        total -= client->charged - charge;
    } else if (charge > client->charged) {
        const size_t growth = charge - client->charged;

        if (atomic_fetch_add(&total, growth) + growth > cache.all_buffers) {
            total -= growth;
            client->home->counts.evicted_clients++;
            return false;
        }
    }
    client->charged = charge;
    return true;
}
