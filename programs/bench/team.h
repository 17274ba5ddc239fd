/* Fibers that start and end together, on one reactor. */
#pragma once

#include <weft/fiber.h>

struct team {
    void (*work)(void *context, uint64_t member);
    void *context;
    weft_fiber **fibers;
    uint64_t size;
    uint64_t begun;
};

/* They run once the caller waits. Returns 0, or -ENOMEM, and then none has worked or is left. */
int team_start(struct team *team, uint64_t size, void (*work)(void *context, uint64_t member),
               void *context);

void team_cancel(struct team *team);

/* These two wait to the end even if the caller is cancelled, as it is by Ctrl-C. */
void team_join(struct team *team);
void join_regardless(weft_fiber *fiber);
