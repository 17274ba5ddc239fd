/* Starting and joining a team. */
#include "team.h"

#include <stdlib.h>

static int run_member(void *argument)
{
    struct team *team = argument;

    if (team->work)
        team->work(team->context, team->begun++);
    return 0;
}

int team_start(struct team *team, uint64_t size, void (*work)(void *context, uint64_t member),
               void *context)
{
    int error = 0;

    *team = (struct team){.context = context, .fibers = calloc(size, sizeof(weft_fiber *))};
    if (!team->fibers)
        return -ENOMEM;
    while (!error && team->size < size) {
        error = weft_spawn(&team->fibers[team->size], run_member, team);
        team->size += !error;
    }
    if (error)
        team_join(team);
    else
        team->work = work;
    return error;
}

void team_cancel(struct team *team)
{
    for (uint64_t i = 0; i < team->size; i++)
        weft_cancel(team->fibers[i]);
}

void join_regardless(weft_fiber *fiber)
{
    while (weft_join(fiber, NULL, WEFT_FOREVER) < 0)
        weft_yield();
}

void team_join(struct team *team)
{
    for (uint64_t i = 0; i < team->size; i++)
        join_regardless(team->fibers[i]);
    free(team->fibers);
}
