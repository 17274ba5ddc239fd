/*
 * Who takes the reactor's turns. One lock guards the reactor and every record of this library. The
 * program's threads take turns inside their calls. Of those that wait, one leads: it polls the
 * device or sleeps on it, and wakes the others. The reactor's own thread leads while none does.
 */
#pragma once

#include <poll.h>
#include <signal.h>

#include "preload/interpose.h"
#include "runtime/worker.h"

struct thread {
    /* In this library, or a thread of the runtime. Its calls to libc then go straight there. */
    volatile bool inside;
    volatile bool asleep;
    bool has_loop; /* it last waited in epoll, poll or select, and so is likely to again soon */
    bool rung;
    bool has_doorbell;
    bool is_known; /* to the device */
    int doorbell;  /* an eventfd */
    int saved_errno;
    int cancel_state;
    volatile uint64_t deferred_signals; /* blocked until it leaves. Bit 0 is signal 1 */
    volatile bool interrupts;           /* one of those has no SA_RESTART */
    const struct wait *wait;
    struct list link; /* among those that sleep */
};

extern __thread struct thread this_thread;

/* NULL unless the stack runs in this process. */
extern struct net *running_net;

/* Takes the lock. Until the thread leaves, it is not cancelled, and its signal handlers wait. */
void stepper_enter(void);

/* Keeps the errno from before stepper_enter. Returns whether SA_RESTART restarts the call. */
bool stepper_leave(void);

void stepper_turn(void);

/* There is output. It is sent now, unless the thread is likely to wait soon. */
void stepper_note_output(void);

/* The first entries of a wait's `fds` are the stepper's. */
enum { WAIT_OWN_FDS = 2 };

struct wait {
    /* Returns -EAGAIN to go on waiting. `ask_kernel` is false for most calls of a spin. */
    ssize_t (*check)(struct wait *wait, bool ask_kernel);
    weft_time deadline;
    const void *subject; /* what stepper_wake wakes it for, or NULL for anything */
    bool needs_stack;    /* `check` may change this and the rest */
    weft_time recheck_at;
    struct pollfd *fds; /* the kernel's descriptors that end a sleep */
    nfds_t fd_count;
};

/* Gives up the lock while it sleeps. Returns as `check` does, or -EAGAIN at the deadline, or
 * -EINTR. */
ssize_t stepper_wait(struct wait *wait);

void stepper_wake(const void *subject);

/* Ends the thread's sleep. A signal handler may call it. */
void stepper_ring(const struct thread *thread);

/* The `step` of runtime_launch_shared. Until stepper_share, the reactor is that thread's alone. */
bool stepper_step(struct worker *worker);

/* `after_turn` is called after each turn, and `stop` if the runtime begins to stop by itself. */
void stepper_share(void (*after_turn)(void), void (*stop)(void));

/* Gives the reactor back to its own thread, for good. */
void stepper_unshare(void);

/* In the child of a fork, which has no other thread. */
void stepper_forget(void);
