/* A batch's plan, which batch.c writes and batch_run.c carries out. */
#pragma once

#include "batch.h"

/* A call, by index, since the parser's words move as they grow. */
struct step {
    const struct command *command; /* NULL for the head of an array of `count` */
    uint64_t hash;
    uint32_t first_arg;
    uint32_t count;
    uint32_t group;
    uint32_t reply_size : 31;
    uint32_t resp3 : 1;
};

/* A step's place among the replies. */
struct part {
    uint32_t lane;
    uint32_t joined; /* in the first of several that become one reply: how many they are */
};

static inline struct step *steps_of(const struct lane *lane)
{
    return (struct step *)(void *)lane->steps.data;
}

static inline size_t step_count(const struct lane *lane)
{
    return lane->steps.size / sizeof(struct step);
}

static inline struct part *parts_of(const struct batch *batch)
{
    return (struct part *)(void *)batch->order.data;
}

static inline size_t part_count(const struct batch *batch)
{
    return batch->order.size / sizeof(struct part);
}
