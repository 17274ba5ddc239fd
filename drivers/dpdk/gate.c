/* The side of the gate that changes ports. */
#include "dpdk/gate.h"

#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LOOKS_BEFORE_SLEEPING = 10000 };

struct gate *gate_new(unsigned reactor_count)
{
    const size_t size = sizeof(struct gate) + reactor_count * sizeof(struct gate_slot);

    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) < 0)
        return NULL;

    struct gate *gate = aligned_alloc(CACHE_LINE, size);

    if (!gate)
        return NULL;
    memset(gate, 0, size);
    gate->slot_count = reactor_count;
    return gate;
}

bool gate_set_roles(struct gate *gate, struct port_roles roles)
{
    const uint64_t wanted = (uint64_t)(roles.running | roles.collecting << 8 | roles.sending << 16);
    const uint64_t changes = (gate->state ^ wanted) & (GATE_PAUSED - 1);

    if (changes)
        gate->state ^= changes;
    return changes != 0;
}

uint32_t gate_bursts_offered(const struct gate *gate, unsigned member)
{
    uint32_t sum = 0;

    for (unsigned i = 0; i < gate->slot_count; i++)
        sum += gate->slots[i].bursts_offered[member];
    return sum;
}

void gate_wait(const struct gate *gate)
{
    syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0);
    /* A burst takes microseconds, unless this thread has taken its CPU. */
    for (unsigned i = 0; i < gate->slot_count; i++)
        for (unsigned looks = 0; gate->slots[i].in_burst; looks++)
            if (looks > LOOKS_BEFORE_SLEEPING)
                usleep(1);
}
