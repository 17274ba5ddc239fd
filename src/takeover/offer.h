/*
 * What a process has that a successor could take: a bound address, or a device. Both then hold the
 * same descriptors, and the offer's state says which of them is to use those. Any thread may make
 * these calls. They take a lock, so none belongs on a request's path.
 */
#pragma once

#include "base/list.h"
#include "base/problem.h"
#include "net/endpoint.h"
#include "takeover/loan.h"

enum offer_state {
    OFFER_OWN,
    OFFER_BORROWED, /* the predecessor serves it, until this process is ready */
    OFFER_LENT,     /* this process serves it, until the successor is ready */
    OFFER_GIVEN,    /* the successor serves it */
};

/* The maker owns the record, zeroes it, and sets all before `state`. Its functions run locked. */
struct offer {
    char name[OFFER_NAME_SIZE];
    /* Fills the loan. An error of -EAGAIN has the successor ask again. */
    void (*lend)(struct offer *offer, struct loan *loan);
    /* Called just before the state changes. May be NULL. */
    void (*change)(struct offer *offer, enum offer_state next);
    /* Called once the predecessor has ended. May be NULL. */
    void (*outlive)(struct offer *offer);

    _Atomic enum offer_state state;
    bool listed;
    struct list link;
};

/* Names it for a bound address. A Unix socket's name is its file's identity. */
void offer_name_address(struct offer *offer, const struct endpoint *endpoint, int type);

/*
 * With --takeover and before the ready line, asks the running instances for what has the offer's
 * name, and blocks the thread meanwhile. Returns 0, and then the offer is OFFER_BORROWED and the
 * caller closes the loan; -ENOENT if there is no such thing to take, with `problem` as it was or
 * with a better fix; or another error.
 */
int offer_borrow(struct offer *offer, struct loan *loan, struct problem *problem);

void offer_publish(struct offer *offer);

/* When this returns, none of its functions is running. Does nothing unless it is published. */
void offer_withdraw(struct offer *offer);

static inline bool offer_is_served_here(const struct offer *offer)
{
    const enum offer_state state = offer->state;

    return state == OFFER_OWN || state == OFFER_LENT;
}

/* Whether a process that has lent to this one is still running. */
bool predecessor_lives(void);

/* The rest is for src/takeover. */

bool offers_include(const char *name);

/* Fills the loan from the offer of that name, unless `refusal` is an error to give for it. */
void offers_lend(const char *name, int refusal, struct loan *loan);
void offers_change(enum offer_state from, enum offer_state to);
void offers_outlive(void);
