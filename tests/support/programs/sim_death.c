/* sim_death HOW: a simulation of seed 42 in which a fiber goes wrong in that way. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <weft/sim.h>
#include <weft/weft.h>

static int recurse(volatile int depth)
{
    volatile char padding[1024] = {1};

    return depth < 0 ? 0 : recurse(depth + 1) + padding[0];
}

static int go_wrong(void *argument)
{
    const char *how = argument;

    assert(strcmp(how, "assert") != 0);
    if (strcmp(how, "fault") == 0)
        *(volatile char *)"read-only" = 0;
    if (strcmp(how, "overflow") == 0)
        return recurse(0);
    if (strcmp(how, "exit") == 0)
        exit(3);
    if (strcmp(how, "misuse") == 0)
        weft_detach(weft_self());
    if (strcmp(how, "deadlock") == 0)
        weft_sleep(WEFT_FOREVER);
    while (strcmp(how, "stubborn") == 0)
        weft_sleep(WEFT_SECOND);
    while (strcmp(how, "busy") == 0)
        weft_yield();
    return strcmp(how, "error") == 0 ? -EIO : 0;
}

int main(int argc, char **argv)
{
    weft_sim *sim;
    weft_sim_host *host;

    if (argc != 2 || weft_sim_new(&sim, 42) < 0 ||
        weft_sim_add(
            sim, &host,
            &(weft_sim_config){"10.0.0.1/24", go_wrong, argv[1], .drain = WEFT_MILLISECOND}) < 0)
        return 2;
    weft_sim_wait(host, strcmp(argv[1], "busy") == 0 ? WEFT_MILLISECOND : WEFT_SECOND);
    return weft_sim_end(sim) != 0;
}
