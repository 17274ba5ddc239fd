/* The takeover thread. It lends to a successor, retires the process, and tells the reactors. */
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/listener.h"
#include "net/server.h"
#include "os/runtime_dir.h"
#include "os/thread.h"
#include "takeover/predecessor.h"

/*
 * Shutdown closes idle connections, and so would fail a request that is on its way to one. For this
 * long before it, the process accepts nothing and asks each client that it answers to leave.
 */
#define LAST_CALL WEFT_SECOND

/* It goes on while Weft's own TCP has handshakes to finish, long enough for two retransmissions. */
#define LONGEST_LAST_CALL (5 * WEFT_SECOND)

enum { LAST_CALL_POLL_MS = 5 };

/* One for each reactor. */
struct request {
    struct message message;
    _Atomic bool posted;
    _Atomic bool has_handshakes;
    _Atomic unsigned runs;       /* since the process began to retire */
    _Atomic unsigned quiet_runs; /* the last of those, in a row */
};

static struct {
    struct takeover_config config;
    const struct reactor_group *group;
    struct request *requests;
    pthread_t thread;
    bool running;
    int doorbell;
    char socket_name[RUNTIME_DIR_NAME_SIZE];
    _Atomic int listener;
    _Atomic bool complete;
    _Atomic bool retiring;
    _Atomic bool stopping;

    /* The thread's, while it runs. */
    int successor;
    pid_t successor_id;
    weft_time last_call_ends; /* 0 outside it */
    bool announced;
} takeover;

static void ring_doorbell(void)
{
    if (takeover.doorbell >= 0)
        eventfd_write(takeover.doorbell, 1);
}

/* A kernel socket's are finished by the successor, which has the same socket. */
static bool has_handshakes(const struct net *net)
{
    list_for_each (node, &net->listeners) {
        const struct port *port = container_of(node, weft_listener, link)->ports[BYPASS];

        if (port && port->handshakes && *port->handshakes > 0)
            return true;
    }
    return false;
}

static void run_request(struct message *message, struct reactor *reactor)
{
    struct request *request = container_of(message, struct request, message);

    /* Cleared before the state is read, so that a later change posts it again. */
    request->posted = false;

    const bool retiring = takeover.retiring;
    const bool quiet = takeover.config.follow(reactor) && listeners_are_empty(reactor->net);

    if (retiring) {
        reactor->stopping = reactor->handed_over = true;
        request->has_handshakes = has_handshakes(reactor->net);
        request->runs++;
        request->quiet_runs = quiet ? request->quiet_runs + 1 : 0;
    }
}

static void tell_reactors(void)
{
    for (unsigned id = 0; id < takeover.group->count; id++)
        if (!atomic_exchange(&takeover.requests[id].posted, true))
            mailbox_post(&takeover.group->reactors[id]->mailbox, &takeover.requests[id].message);
}

static void go_on_with_last_call(void)
{
    weft_time ends = takeover.last_call_ends;
    bool told = true;
    bool quiet = true;

    for (unsigned id = 0; id < takeover.group->count; id++) {
        told &= takeover.requests[id].runs > 0;
        /* The first run stops accepting, and what a ring had accepted by then comes after it. */
        quiet &= takeover.requests[id].quiet_runs > 1;
        if (takeover.requests[id].has_handshakes)
            ends =
                takeover.last_call_ends + MIN(LONGEST_LAST_CALL - LAST_CALL, takeover.config.drain);
    }

    const bool over = weft_now() >= ends;

    if ((told || over) && !takeover.announced)
        weft_log(WEFT_INFO, "handed over", "pid", WEFT_TEXT("%d", takeover.successor_id));
    takeover.announced |= told;
    if (quiet || over) {
        takeover.last_call_ends = 0;
        takeover.config.shut_down();
    }
}

static int reason_to_refuse(int channel, const struct takeover_request *request)
{
    if (request->version != TAKEOVER_VERSION)
        return -EPROTO;
    if (strcmp(request->arrangement, takeover.config.arrangement) != 0)
        return -EXDEV;
    /* Or the predecessor might never be told to retire. */
    if (!takeover.complete && predecessor_lives())
        return -EAGAIN;
    return takeover.successor >= 0 && takeover.successor != channel ? -EBUSY : 0;
}

/* Returns whether it has lent, even if the loan never arrived. */
static bool answer(int channel, const struct takeover_request *request)
{
    struct loan loan = {.error = -ENOENT};

    if (request->network == network_cookie(takeover.listener) && !takeover.retiring)
        offers_lend(request->name, reason_to_refuse(channel, request), &loan);

    const bool lent = !loan.error;

    /* Half a loan would leave the two out of step, so the connection ends. */
    if (loan_send(channel, &loan) < 0)
        shutdown(channel, SHUT_RDWR);
    loan_close(&loan);
    return lent;
}

static void hear_newcomer(void)
{
    struct takeover_request request;
    pid_t id;
    const int channel = runtime_dir_accept(takeover.listener, &id);

    if (channel < 0) {
        usleep(LAST_CALL_POLL_MS * 1000); /* out of descriptors, it would spin */
    } else if (channel_prepare(channel) == 0 && request_receive(channel, &request) == 0 &&
               answer(channel, &request)) {
        takeover.successor = channel;
        takeover.successor_id = id;
    } else {
        close(channel);
    }
}

static void hear_successor(void)
{
    struct takeover_request request;

    if (request_receive(takeover.successor, &request) < 0) {
        offers_change(OFFER_LENT, OFFER_OWN);
        weft_log(WEFT_WARNING, "the new process ended before it was ready, so this one carries on",
                 "pid", WEFT_TEXT("%d", takeover.successor_id));
        close(takeover.successor);
        takeover.successor = -1;
    } else if (request.kind == REQUEST_LOAN) {
        answer(takeover.successor, &request);
    } else {
        offers_change(OFFER_LENT, OFFER_GIVEN);
        takeover.retiring = true;
        takeover.last_call_ends = weft_after(MIN(LAST_CALL, takeover.config.drain));
    }
}

static void *run(void *argument)
{
    enum { DOORBELL, PREDECESSOR, SUCCESSOR, LISTENER };

    while (!takeover.stopping) {
        struct pollfd waits[] = {
            [DOORBELL] = {takeover.doorbell, POLLIN},
            [PREDECESSOR] = {predecessor_channel(), POLLRDHUP},
            [SUCCESSOR] = {takeover.retiring ? -1 : takeover.successor, POLLIN},
            [LISTENER] = {takeover.listener, POLLIN},
        };
        const bool had_successor = takeover.successor >= 0;

        poll(waits, COUNT_OF(waits), takeover.last_call_ends ? LAST_CALL_POLL_MS : -1);
        eventfd_read(takeover.doorbell, &(eventfd_t){0});
        if (waits[PREDECESSOR].revents) {
            predecessor_forget();
            offers_outlive();
        }
        if (waits[SUCCESSOR].revents)
            hear_successor();
        else if (waits[LISTENER].revents)
            hear_newcomer();
        if (takeover.last_call_ends)
            go_on_with_last_call();
        if (takeover.config.wanted || had_successor || takeover.successor >= 0)
            tell_reactors();
    }
    return NULL;
}

void takeover_begin(const struct takeover_config *config)
{
    takeover =
        (typeof(takeover)){.config = *config, .doorbell = -1, .listener = -1, .successor = -1};
    predecessor_begin(&takeover.config, ring_doorbell);
}

int takeover_start(const struct reactor_group *group, struct problem *problem)
{
    takeover.group = group;
    takeover.requests = calloc(group->count, sizeof *takeover.requests);
    if (!takeover.requests)
        return problem_no_memory(problem);
    for (unsigned id = 0; id < group->count; id++)
        takeover.requests[id].message.deliver = run_request;
    takeover.doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    const int error = takeover.doorbell < 0
                          ? -errno
                          : thread_start_aside(&takeover.thread, "weft-takeover", run, NULL);

    takeover.running = !error;
    if (error)
        problem_set(problem, error, "raise the limits on threads and open files",
                    "cannot start the takeover thread: %s", strerror(-error));
    return error;
}

void takeover_ready(void)
{
    struct problem problem;

    predecessor_inherit();

    const int listener = runtime_dir_listen(RUNTIME_DIR_SUFFIX, takeover.socket_name, &problem);

    if (listener < 0)
        weft_log(WEFT_WARNING, problem.cause, "effect", "no process can take over from this one",
                 "fix", problem.fix);
    takeover.listener = MAX(listener, -1);
    ring_doorbell();
}

void takeover_complete(void)
{
    predecessor_dismiss();
    takeover.complete = true;
}

void takeover_stop(void)
{
    takeover.stopping = true;
    if (takeover.running) {
        ring_doorbell();
        pthread_join(takeover.thread, NULL);
    }
    takeover.running = false;
}

void takeover_end(void)
{
    if (takeover.successor >= 0)
        close(takeover.successor);
    predecessor_forget();
    if (takeover.listener >= 0)
        runtime_dir_close(takeover.socket_name, takeover.listener);
    if (takeover.doorbell >= 0)
        close(takeover.doorbell);
    free(takeover.requests);
}
