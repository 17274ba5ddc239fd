/*
 * weft_select. Its channels are locked together, in order of address, so that looking at them and
 * leaving offers on them is one step.
 */
#include <stdlib.h>

#include "fiber/slice.h"
#include "net/conn.h"
#include "os/abi.h"
#include "reactor/chan.h"

struct selection {
    struct reactor *reactor;
    weft_case *cases;
    size_t count;
    size_t chan_count;
    weft_chan *chans[WEFT_SELECT_MAX];
};

static weft_chan *chan_of(const weft_case *one)
{
    return one->send ? one->send : one->recv;
}

static weft_conn *conn_of(const weft_case *one)
{
    return one->readable ? one->readable : one->writable;
}

static int by_address(const void *a, const void *b)
{
    const uintptr_t first = (uintptr_t) * (weft_chan *const *)a;
    const uintptr_t second = (uintptr_t) * (weft_chan *const *)b;

    return (first > second) - (first < second);
}

static void for_each_chan(const struct selection *selection, void (*act)(weft_chan *chan))
{
    for (size_t i = 0; i < selection->chan_count; i++)
        if (i == 0 || selection->chans[i] != selection->chans[i - 1])
            act(selection->chans[i]);
}

static bool prepare(struct selection *selection)
{
    selection->chan_count = 0;
    for (const weft_case *one = selection->cases; one < selection->cases + selection->count;
         one++) {
        if (!!one->send + !!one->recv + !!one->readable + !!one->writable + !!one->join +
                !!one->at + one->stopping >
            1)
            return false;
        if (conn_of(one))
            net_check_owner(conn_of(one)->net, "weft_select");
        if (one->join)
            fiber_check_joinable(one->join, "weft_select");
        if (chan_of(one) && chan_of(one)->shared)
            selection->chans[selection->chan_count++] = chan_of(one);
    }
    qsort(selection->chans, selection->chan_count, sizeof(weft_chan *), by_address);
    return true;
}

static bool conn_is_ready(const weft_case *one, const weft_conn *conn)
{
    if (one->readable)
        return conn->input.bytes > 0 || conn->input_ended;
    return conn->error || conn->output_ended || conn_has_room(conn);
}

/* Does the case if it is ready, and returns whether it was. */
static bool attempt(weft_case *one, const struct reactor *reactor)
{
    const weft_conn *conn = conn_of(one);
    int result = -EAGAIN;

    if (one->join && one->join->state == FIBER_ENDED)
        return weft_join(one->join, &one->result, WEFT_FOREVER) == 0;
    if (one->send)
        result = chan_try_send(one->send, one->item);
    else if (one->recv)
        result = chan_try_recv(one->recv, one->item);
    else if (conn && conn->closed)
        result = -EBADF;
    else if (one->stopping)
        result = reactor->stopping ? 0 : -EAGAIN;
    else if (conn ? conn_is_ready(one, conn) : one->at && one->at <= reactor->scheduler.now)
        result = 0;
    if (result != -EAGAIN)
        one->result = result;
    return result != -EAGAIN;
}

/* In a random order, made as it goes. Returns the index, or -EAGAIN. */
static int attempt_all(const struct selection *selection)
{
    struct scheduler *scheduler = &selection->reactor->scheduler;
    uint8_t order[WEFT_SELECT_MAX];

    for (size_t i = 0; i < selection->count; i++)
        order[i] = (uint8_t)i;
    for (size_t left = selection->count; left > 0; left--) {
        const size_t pick = scheduler_random_below(scheduler, (uint32_t)left);

        if (attempt(&selection->cases[order[pick]], selection->reactor))
            return order[pick];
        order[pick] = order[left - 1];
    }
    return -EAGAIN;
}

/*
 * Under the locks. Returns the index of a channel that was chosen, an error, or -EAGAIN to look
 * again.
 */
static int await_any(const struct selection *selection, weft_time deadline)
{
    struct scheduler *scheduler = &selection->reactor->scheduler;
    struct decision decision;

    struct offer offers[WEFT_SELECT_MAX];
    struct clause clauses[WEFT_SELECT_MAX];
    size_t offer_count = 0;
    weft_time wake_at = deadline;

    decision_init(&decision, scheduler->running);
    /* A callback is about to be refused, and could not wait to hear that an offer was taken. */
    for (size_t i = 0; i < selection->count && !scheduler->running->callback_depth; i++) {
        const weft_case *one = &selection->cases[i];

        if (chan_of(one)) {
            offers[offer_count] = (struct offer){.decision = &decision, one->item, (int)i};
            list_append(one->send ? &one->send->senders : &one->recv->receivers,
                        &offers[offer_count++].link);
        } else if (one->readable || one->join) {
            wait_add(scheduler, &clauses[i],
                     one->join ? &one->join->joiners : &one->readable->readers, 0);
        } else if (one->writable) {
            wait_add(scheduler, &clauses[i], &one->writable->writers, 0);
        } else if (one->stopping) {
            wait_add(scheduler, &clauses[i], &selection->reactor->net->stop_waiters, 0);
        } else if (one->at) {
            wake_at = MIN(wake_at, one->at);
        }
    }
    for_each_chan(selection, chan_unlock);

    const int error = wait_park(scheduler, "a select", wake_at);
    const int chosen = decision_settle(&decision);

    for_each_chan(selection, chan_lock);
    while (offer_count > 0)
        list_remove(&offers[--offer_count].link);
    if (chosen == WITHDRAWN)
        return error == -ECANCELED || (error && wake_at == deadline) ? error : -EAGAIN;
    selection->cases[chosen].result = decision.result;
    return chosen;
}

/* Another fiber may close a connection during the wait. */
static void hold_conns(const struct selection *selection, bool hold)
{
    for (const weft_case *one = selection->cases; one < selection->cases + selection->count;
         one++) {
        if (conn_of(one) && hold)
            conn_of(one)->references++;
        else if (conn_of(one))
            conn_unref(conn_of(one));
    }
}

static int select_whole(weft_case *cases, size_t count, weft_time deadline)
{
    struct selection selection;
    int result;

    selection.reactor = reactor_for("weft_select");
    selection.cases = cases;
    selection.count = count;
    if (count > WEFT_SELECT_MAX || !prepare(&selection))
        return -EINVAL;
    hold_conns(&selection, true);
    slice_checkpoint(&selection.reactor->scheduler);
    for_each_chan(&selection, chan_begin_select);
    while ((result = attempt_all(&selection)) == -EAGAIN &&
           (result = await_any(&selection, deadline)) == -EAGAIN) {
    }
    for_each_chan(&selection, chan_end_select);
    hold_conns(&selection, false);
    return result;
}

SLOW_PATH static int select_shorter(char *cases, size_t count, weft_time deadline, size_t case_size)
{
    weft_case whole[WEFT_SELECT_MAX];

    for (size_t i = 0; i < MIN(count, WEFT_SELECT_MAX); i++)
        abi_import(&whole[i], sizeof *whole, cases + i * case_size, case_size);

    const int chosen = select_whole(whole, count, deadline);

    if (chosen >= 0)
        abi_export(cases + (size_t)chosen * case_size, case_size, &whole[chosen], sizeof *whole);
    return chosen;
}

int weft_select_sized(weft_case *cases, size_t count, weft_time deadline, size_t case_size)
{
    return likely(case_size == sizeof *cases)
               ? select_whole(cases, count, deadline)
               : select_shorter((char *)cases, count, deadline, case_size);
}
