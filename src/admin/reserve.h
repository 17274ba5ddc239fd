/*
 * Places in the table of descriptors, held so that the admin thread can still accept when clients
 * have taken all the rest. That thread alone uses them.
 */
#pragma once

#include <stdbool.h>

enum { RESERVE_SIZE = 4 };

struct reserve {
    int filler; /* the caller's; a copy of it holds each place */
    unsigned count;
    int places[RESERVE_SIZE];
};

/* Takes as many as it lacks and can get. */
void reserve_fill(struct reserve *reserve);

/* Frees one, and returns whether it had any. */
bool reserve_spend(struct reserve *reserve);

/* Closes `fd`. A reserve that is short keeps the place, in one step, or a reactor might get it. */
void reserve_reclaim(struct reserve *reserve, int fd);
