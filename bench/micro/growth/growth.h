/*
 * What a feature costs for each item, at a given count of items. A case runs once in a process, on
 * one reactor that is both client and server, and what it sets up lasts until the process ends.
 */
#pragma once

#include <stdlib.h>
#include <weft/http.h>
#include <weft/weft.h>

struct growth_case {
    const char *name;
    void (*prepare)(void); /* is not measured, and may be NULL */
    void (*round)(void);   /* with none, the shutdown is measured */
};

/* Each ends with a zeroed entry. */
extern const struct growth_case connection_cases[], datagram_cases[], http_cases[],
    inspection_cases[], work_cases[];

extern const char *any_port; /* --listen */
extern uint64_t count;
extern uint64_t items_a_round; /* `count`, unless `prepare` changes it */

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

_Noreturn void give_up(const char *condition);

/* Zeroed, and resident already, so that it is not taken for the feature's memory. */
void *allocate(size_t items, size_t size);

/* Starts `count` fibers that wait until they are cancelled. `out` may be NULL. */
void park_fibers(weft_fiber **out);

/* Serves on `any_port` until shutdown, and returns the address. Call it once. */
const char *serve(weft_handler *handler, void *arg);

/* Sends `piece` bytes in each turn. */
void send_in_pieces(weft_conn *conn, weft_span text, size_t piece);
