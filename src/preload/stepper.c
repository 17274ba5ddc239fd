/* The lock, the turns and the sleeps. */
#include "preload/stepper.h"

#include <sys/eventfd.h>
#include <sys/syscall.h>

#include "bypass/driver.h"
#include "preload/table.h"

/* The reactor's thread takes over after one or two of these without a turn. */
#define ABSENCE WEFT_MILLISECOND
#define KERNEL_POLL_INTERVAL (20 * WEFT_MICROSECOND)

/* So that the peers have the first replies of a batch while the program makes the rest. */
enum { MOST_UNFLUSHED = 16 };

__thread struct thread this_thread;
struct net *running_net;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic unsigned contenders;

static struct {
    struct worker *worker;
    _Atomic bool shared;
    bool has_answered; /* the reactor's thread has seen `shared` */
    sem_t answer;
    void (*after_turn)(void);
    void (*stop)(void);
    struct list sleepers;
    struct thread *leader;
    weft_time leader_wakes_at;
    struct thread *background;
    bool background_parked; /* it sleeps with no timeout, until the leader wakes */
    _Atomic uint64_t turns; /* the reactor's thread reads it without the lock */
    unsigned unflushed;
} stepper = {.sleepers = {&stepper.sleepers, &stepper.sleepers}};

static void take_lock(void)
{
    if (likely(pthread_mutex_trylock(&lock) == 0))
        return;
    contenders++;
    pthread_mutex_lock(&lock);
    contenders--;
}

void stepper_enter(void)
{
    struct thread *self = &this_thread;

    self->inside = true;
    self->saved_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &self->cancel_state);
    take_lock();
    reactor_enter(running_net ? running_net->reactor : NULL);
}

SLOW_PATH static bool deliver_signals(struct thread *self)
{
    const uint64_t deferred = self->deferred_signals;
    const bool restarts = !self->interrupts;
    sigset_t set;

    self->deferred_signals = 0;
    self->interrupts = false;
    sigemptyset(&set);
    for (int number = 1; number < NSIG; number++)
        if (deferred >> (number - 1) & 1)
            sigaddset(&set, number);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    return restarts;
}

bool stepper_leave(void)
{
    struct thread *self = &this_thread;

    reactor_enter(NULL);
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(self->cancel_state, NULL);
    errno = self->saved_errno;
    self->inside = false;
    return unlikely(self->deferred_signals) && deliver_signals(self);
}

void stepper_ring(const struct thread *thread)
{
    if (thread->has_doorbell)
        syscall(SYS_write, thread->doorbell, &(uint64_t){1}, sizeof(uint64_t));
}

static void wake_thread(struct thread *thread)
{
    if (thread->asleep && !thread->rung) {
        thread->rung = true;
        stepper_ring(thread);
    }
}

void stepper_wake(const void *subject)
{
    list_for_each (node, &stepper.sleepers) {
        struct thread *thread = container_of(node, struct thread, link);

        if (!subject || !thread->wait->subject || thread->wait->subject == subject)
            wake_thread(thread);
    }
}

SLOW_PATH static void introduce_thread(void)
{
    struct packet_queue *queue = bypass_driver_of(running_net->drivers[BYPASS])->device_queue;

    if (queue->ops->add_thread)
        queue->ops->add_thread(queue);
    this_thread.is_known = true;
}

void stepper_turn(void)
{
    if (!running_net)
        return;

    struct reactor *reactor = running_net->reactor;
    struct thread *leader = stepper.leader;

    if (unlikely(!this_thread.is_known))
        introduce_thread();
    reactor_turn(reactor);
    reactor_step_away(reactor);
    atomic_store_explicit(&stepper.turns, stepper.turns + 1, memory_order_relaxed);
    stepper.unflushed = 0;
    stepper.after_turn();
    if (unlikely(stepper.worker->shared->phase > PHASE_RUNNING))
        stepper.stop();
    else if (leader && leader->asleep && !leader->rung &&
             (scheduler_has_work(&reactor->scheduler) ||
              reactor_next_turn_due(reactor) < stepper.leader_wakes_at))
        wake_thread(leader);
}

void stepper_note_output(void)
{
    if (!this_thread.has_loop || stepper.leader || ++stepper.unflushed >= MOST_UNFLUSHED)
        stepper_turn();
}

static void close_doorbell(void *thread)
{
    struct thread *self = thread;

    if (self->has_doorbell)
        table_close_own(self->doorbell);
    self->has_doorbell = false;
}

static pthread_key_t doorbell_key;

static void make_doorbell_key(void)
{
    pthread_key_create(&doorbell_key, close_doorbell);
}

static bool open_doorbell(struct thread *self)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (self->has_doorbell)
        return true;
    self->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->doorbell < 0)
        return false;
    table_mark_own(self->doorbell);
    pthread_once(&once, make_doorbell_key);
    pthread_setspecific(doorbell_key, self);
    return self->has_doorbell = true;
}

static void hand_over_lead(void)
{
    stepper.leader = NULL;
    list_for_each (node, &stepper.sleepers) {
        struct thread *thread = container_of(node, struct thread, link);

        if (thread->wait->needs_stack && thread != stepper.background) {
            wake_thread(thread);
            return;
        }
    }
}

static void end_sleep(struct thread *self)
{
    take_lock();
    self->asleep = self->rung = false;
    self->wait = NULL;
    list_remove(&self->link);
    reactor_enter(running_net ? running_net->reactor : NULL);
    if (!running_net || stepper.leader != self)
        return;
    reactor_end_rest(running_net->reactor);
    if (stepper.background_parked)
        wake_thread(stepper.background);
}

static void leave_when_cancelled(void *thread)
{
    end_sleep(thread);
    if (stepper.leader == thread)
        hand_over_lead();
    stepper_leave();
}

/* The one place inside where a thread may be cancelled. */
static void poll_unlocked(struct thread *self, const struct wait *wait, weft_time timeout)
{
    const struct timespec span = time_to_timespec(timeout);

    pthread_mutex_unlock(&lock);
    pthread_cleanup_push(leave_when_cancelled, self);
    pthread_setcancelstate(self->cancel_state, NULL);
    if (!self->deferred_signals)
        ppoll(wait->fds, wait->fd_count, &span, NULL);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    pthread_cleanup_pop(false);
}

static void sleep_for(struct thread *self, const struct wait *wait, weft_time timeout)
{
    const bool leads = running_net && stepper.leader == self;
    eventfd_t rings;

    if (!open_doorbell(self))
        timeout = MIN(timeout, ABSENCE);
    wait->fds[0] = (struct pollfd){self->has_doorbell ? self->doorbell : -1, POLLIN};
    wait->fds[1] =
        (struct pollfd){leads ? epoll_driver_descriptor(running_net->drivers[KERNEL]) : -1, POLLIN};
    self->wait = wait;
    self->asleep = true;
    list_append(&stepper.sleepers, &self->link);
    poll_unlocked(self, wait, timeout);
    if (wait->fds[0].revents)
        eventfd_read(self->doorbell, &rings);
    end_sleep(self);
    if (wait->fds[1].revents && running_net)
        epoll_driver_poll_soon(running_net->drivers[KERNEL]);
}

/* A mutex is not fair, so a thread that spins has to stand back. */
static void let_others_in(void)
{
    if (likely(contenders == 0))
        return;
    pthread_mutex_unlock(&lock);
    sched_yield();
    take_lock();
    reactor_enter(running_net ? running_net->reactor : NULL);
}

static bool take_lead(struct thread *self)
{
    if (stepper.leader && stepper.leader != self && stepper.leader != stepper.background)
        return false;
    if (stepper.leader && stepper.leader == stepper.background)
        wake_thread(stepper.background);
    stepper.leader = self;
    return true;
}

/* Returns whether it slept. */
static bool rest(struct thread *self, const struct wait *wait, weft_time now, weft_time timeout)
{
    if (running_net && wait->needs_stack && take_lead(self)) {
        const weft_time longest = reactor_begin_rest(running_net->reactor);

        if (longest == 0) {
            let_others_in();
            return false;
        }
        timeout = MIN(timeout, longest);
        stepper.leader_wakes_at = time_add(now, timeout);
    } else if (stepper.leader == self) {
        hand_over_lead();
    }
    sleep_for(self, wait, timeout);
    return true;
}

ssize_t stepper_wait(struct wait *wait)
{
    struct thread *self = &this_thread;
    weft_time asked_at = 0;
    ssize_t result;

    for (bool ask_kernel = true;;) {
        if (wait->needs_stack || stepper.unflushed)
            stepper_turn();
        wait->recheck_at = WEFT_FOREVER;
        result = wait->check(wait, ask_kernel);
        if (result != -EAGAIN)
            break;

        const weft_time now = clock_read(CLOCK_MONOTONIC);
        const weft_time until = MIN(wait->deadline, wait->recheck_at);

        if (self->deferred_signals)
            result = -EINTR;
        if (result == -EINTR || (now >= wait->deadline && ask_kernel))
            break;
        asked_at = ask_kernel ? now : asked_at;
        ask_kernel = now >= until || rest(self, wait, now, until - now) ||
                     now - asked_at >= KERNEL_POLL_INTERVAL;
    }
    if (stepper.leader == self)
        hand_over_lead();
    return result;
}

/* Without the lock, since waking to contend for it would cost a busy program several percent. */
static void await_absence(void)
{
    const struct timespec span = time_to_timespec(ABSENCE);
    uint64_t turns;

    pthread_mutex_unlock(&lock);
    do {
        turns = stepper.turns;
        nanosleep(&span, NULL);
    } while (stepper.turns != turns);
    take_lock();
    reactor_enter(running_net ? running_net->reactor : NULL);
}

/* One round of the reactor's own thread. */
static void stand_by(struct thread *self)
{
    struct pollfd fds[WAIT_OWN_FDS];
    const struct wait wait = {
        .subject = self, .needs_stack = true, .fds = fds, .fd_count = COUNT_OF(fds)};

    if (stepper.leader == self) {
        stepper_turn();
        rest(self, &wait, clock_read(CLOCK_MONOTONIC), running_net ? WEFT_FOREVER : 0);
        return;
    }
    await_absence();
    if (!running_net)
        return;
    if (!stepper.leader) {
        stepper.leader = self;
    } else if (stepper.leader->asleep) {
        stepper.background_parked = true;
        sleep_for(self, &wait, WEFT_FOREVER);
        stepper.background_parked = false;
    }
}

bool stepper_step(struct worker *worker)
{
    struct thread *self = &this_thread;

    if (!stepper.worker) {
        stepper.worker = worker;
        stepper.background = self;
    }
    if (!stepper.shared || stepper.has_answered)
        return worker_step(worker);
    stepper.has_answered = true;
    sem_post(&stepper.answer);
    take_lock();
    while (running_net)
        stand_by(self);
    pthread_mutex_unlock(&lock);
    reactor_enter(worker->reactor);
    return true;
}

void stepper_share(void (*after_turn)(void), void (*stop)(void))
{
    stepper.after_turn = after_turn;
    stepper.stop = stop;
    sem_init(&stepper.answer, 0, 0);
    stepper.shared = true;
    mailbox_alert(&stepper.worker->reactor->mailbox);
    while (sem_wait(&stepper.answer) < 0) {
    }
    running_net = &stepper.worker->net;
    reactor_enter(running_net->reactor);
}

void stepper_unshare(void)
{
    running_net = NULL;
    stepper.leader = NULL;
    reactor_enter(NULL);
    stepper_wake(NULL);
}

void stepper_forget(void)
{
    list_for_each (node, &stepper.sleepers)
        close_doorbell(container_of(node, struct thread, link));
    list_init(&stepper.sleepers);
    close_doorbell(&this_thread);
    contenders = 0;
    stepper_unshare();
}
